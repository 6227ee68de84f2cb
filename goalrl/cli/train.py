"""`goalrl train`."""

import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import goalrl
from goalrl.cli.output import describe_report, progress_display
from goalrl.core.errors import InputError
from goalrl.parallel.communicator import connect, sharing_input_errors
from goalrl.parallel.launcher import forget_launcher, launch, launched_as


def train(
    target: Annotated[str, Argument(help="A recipe, a TOML file, or a Gymnasium id.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder. By default a new one in runs/.")
    ] = None,
    seed: Annotated[int | None, Option(help="The seed of all random streams.")] = None,
    steps: Annotated[int | None, Option(help="Environment steps, over all ranks.")] = None,
    until_success: Annotated[
        float | None, Option(metavar="P", help="Stop once every task's success reaches P.")
    ] = None,
    workers: Annotated[int | None, Option(min=1, help="Start this many MPI ranks.")] = None,
    device: Annotated[str | None, Option(help="cpu, cuda or cuda:N.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Set a config key, such as learner.name=sac."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check and print the whole config, and stop.")
    ] = False,
) -> None:
    """Train a policy."""
    overrides = dict(map(parse_setting, settings or []))
    flags = {"seed": seed, "steps": steps, "until_success": until_success, "device": device}
    overrides.update({f"train.{key}": value for key, value in flags.items() if value is not None})
    if workers == 1:
        forget_launcher()
    _, ranks = launched_as()
    if workers not in (None, ranks):
        if ranks > 1:
            raise InputError(
                f"--workers is {workers}, but the launcher started {ranks}. Use only one."
            )
        if not dry_run:
            # The ranks get the same arguments, and find --workers already satisfied.
            launch(workers, [sys.executable, "-m", "goalrl", *sys.argv[1:]])

    communicator = connect()
    with sharing_input_errors(communicator):
        config = goalrl.load_config(target, overrides)
    if dry_run:
        if communicator.rank == 0:
            print(f"# The budget is {config.train.budget(workers or ranks):,} steps.")
            print(config.to_toml(), end="")
        return
    with progress_display() as show:
        result = goalrl.train(config, out, on_progress=show)
    if communicator.rank == 0:
        print(f"trained for {result.env_steps:,} steps in {result.train_seconds:.1f} s")
        print(describe_report(result.report))
        print(f"saved in {result.folder}")


def parse_setting(setting: str) -> tuple[str, Any]:
    """Values are TOML, except that a word needs no quotes."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not (key and equals):
        raise InputError(f"--set takes KEY=VALUE, as in learner.name=sac, not {setting!r}.")
    # Python's spelling would otherwise become a string, and "False" counts as true in env.kwargs.
    text = text.lower() if text in ("True", "False") else text
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError as error:
        if text.startswith(("[", "{")):
            raise InputError(
                f"--set {key}: {text} is not a TOML list or table. Words in one need quotes, "
                """as in 'eval.tasks=["push"]'."""
            ) from error
        return key, text
