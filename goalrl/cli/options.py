"""The arguments that several commands share."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from goalrl.core.errors import InputError

Target = Annotated[str, Argument(help="A recipe, a TOML file, or a Gymnasium id.")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="The run folder. By default a new one in runs/.")
]
Seed = Annotated[int | None, Option(help="The seed of all random streams.")]
Steps = Annotated[int | None, Option(help="Environment steps, over all ranks.")]
UntilSuccess = Annotated[
    float | None, Option(metavar="P", help="Stop once every task's success reaches P.")
]
UntilReturn = Annotated[
    float | None, Option(metavar="R", help="Stop once every task's mean return reaches R.")
]
Workers = Annotated[int | None, Option(min=1, help="Start this many MPI ranks.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N.")]
Demos = Annotated[
    str | None,
    Option(metavar="DATASET", help="Learn from a Minari dataset (id or folder) or an .npz file."),
]
Init = Annotated[
    str | None, Option(metavar="DIR", help="Fine-tune this run's policy, or a policy file.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Set a config key, such as env.kwargs.links=3."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Check and print the whole config, and stop.")]
Resume = Annotated[bool, Option("--resume", help="Start, or go on if --out holds this run.")]
Run = Annotated[Path, Argument(help="A run folder, or a policy file.")]
Best = Annotated[bool, Option("--best", help="The best policy, not the latest.")]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Import the Python modules that the run names.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


def overrides(
    settings: list[str] | None,
    seed: int | None,
    steps: int | None,
    until_success: float | None,
    until_return: float | None,
    device: str | None,
    demos: str | None,
    init: str | None,
) -> dict[str, Any]:
    """Flags win over `--set`."""
    flags = {
        "train.seed": seed,
        "train.steps": steps,
        "train.until_success": until_success,
        "train.until_return": until_return,
        "train.device": device,
        "demos.dataset": demos,
        "init.run": init,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    return dict(map(parse_setting, settings or [])) | given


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
