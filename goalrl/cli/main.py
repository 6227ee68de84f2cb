"""The `goalrl` command. Commands import what they need when they run, so that help is instant."""

import shlex
import sys
import time
import warnings

import typer

from goalrl.cli import check, demos, evaluate, recipes, train
from goalrl.core.errors import InputError, Stopped, TrainingError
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
app.command("expert", help="Train a demonstrator up to a threshold, by default with SAC.")(
    train.training_command(expert=True)
)
app.command("resume")(train.resume)
app.command("eval")(evaluate.evaluate)
app.command("check-env")(check.check_env)
app.command("doctor")(check.doctor)
app.command("recipes")(recipes.recipes)
demos_app = typer.Typer(help="Record and inspect demonstrations.", no_args_is_help=True)
demos_app.command("record")(demos.record)
demos_app.command("show")(demos.show)
app.add_typer(demos_app, name="demos")


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app(prog_name="goalrl")
    except InputError as error:
        if launched_as()[0] == 0:
            print(f"error: {error}", file=sys.stderr)
        elif not isinstance(error, SharedInputError):
            # The launcher may kill rank 0 as soon as this rank exits, so let it speak first.
            time.sleep(2)
        sys.exit(2)
    except Stopped as stop:
        if launched_as()[0] == 0:
            command = shlex.join(["goalrl", "resume", str(stop.folder)])
            print(
                f"stopped and saved at step {stop.env_steps:,}. To go on: {command}",
                file=sys.stderr,
            )
        raise
    except TrainingError as error:
        sys.exit(f"error: {error}")
