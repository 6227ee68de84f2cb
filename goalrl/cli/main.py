"""The `goalrl` command's entry point. Commands import what they need late, so help is instant."""

import gc
import io
import shlex
import sys
import time
import warnings
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from goalrl.cli import analyze, check, demos, deploy, evaluate, recipes, sweep, train
from goalrl.core.errors import InputError, Stopped, TrainingError
from goalrl.core.signals import stop_with_parent
from goalrl.core.user_code.error_origin import attributing_user_errors, location_in_user_code
from goalrl.parallel.communicator import SharedInputError
from goalrl.parallel.launcher import launched_as

app = typer.Typer(
    help="Goal-conditioned and multi-task robot learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("train", help="Train a policy.")(train.training_command(expert=False))
app.command("expert", help="Train an expert up to a threshold, by default with SAC.")(
    train.training_command(expert=True)
)
app.command("distill")(train.distill)
app.command("resume")(train.resume)
app.command("eval")(evaluate.evaluate)
app.command("export")(evaluate.export)
app.command("deploy")(deploy.deploy)
app.command("calibrate")(deploy.calibrate)
app.command("sweep")(sweep.sweep)
app.command("plot")(analyze.plot)
app.command("compare")(analyze.compare)
app.command("check-env")(check.check_env)
app.command("doctor")(check.doctor)
app.command("recipes")(recipes.recipes)
demos_app = typer.Typer(help="Record and inspect demonstrations.", no_args_is_help=True)
demos_app.command("record")(demos.record)
demos_app.command("show")(demos.show)
app.add_typer(demos_app, name="demos")


def _print_version(wanted: bool) -> None:
    """Print the version and exit, if `--version` was given."""
    if wanted:
        print(f"goalrl {metadata.version('goalrl')}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
) -> None:
    """Declare the options that come before any command."""


def main() -> None:
    """Run the command line, and turn goalrl's errors into a message and an exit code."""
    # At the default threshold, garbage collection takes a quarter of the time of importing torch.
    gc.set_threshold(100_000)
    stop_with_parent()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # Configs and JSON are UTF-8, whatever the locale says.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        _run_command()
    except InputError as error:
        if launched_as().rank == 0:
            print(f"error: {error}", file=sys.stderr)
        elif not isinstance(error, SharedInputError):
            # The launcher may kill rank 0 as soon as this rank exits, so let it speak first.
            time.sleep(2)
        sys.exit(2)
    except Stopped as stop:
        if launched_as().rank == 0:
            step = f" at step {stop.env_steps:,}" * (sys.argv[1] != "sweep")
            saved = f"stopped and saved{step}"
            advice = f"{saved}. To resume{_resume_hint(stop.folder)}"
            print(advice if stop.folder.exists() else "stopped before it began", file=sys.stderr)
        raise
    except TrainingError as error:
        sys.exit(f"error: {error}")


def _run_command() -> None:
    """Run the command, and report a lack of memory or a `sys.exit` in the user's code as errors."""
    try:
        with attributing_user_errors():
            app(prog_name="goalrl")
    except MemoryError as error:
        raise TrainingError(
            f"out of memory: {error}. Lower replay.capacity or the networks' sizes, or allow more."
        ) from error
    except SystemExit as error:
        if (place := location_in_user_code(error)) is not None:
            raise InputError(f"your code called sys.exit({error.code!r}): {place}.") from error
        raise


def _resume_hint(folder: Path) -> str:
    """Return the end of a message that gives the command with which to resume.

    It repeats the user's command, since that has their ranks and the modules that they trust.
    """
    words = ["goalrl", *sys.argv[1:]]
    flags = {word.partition("=")[0] for word in words}
    if words[1] in ("train", "expert", "distill"):
        words += ["--out", str(folder)] * ("--out" not in flags)
        words += ["--resume"] * ("--resume" not in flags)
    launcher = ", under the same launcher" * (not launched_as().alone and "--workers" not in flags)
    return f"{launcher}: {shlex.join(words)}"
