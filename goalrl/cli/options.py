"""Declares and parses the arguments that several commands share."""

import ast
import json
import re
import shlex
import tomllib
import warnings
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from goalrl.core.errors import InputError

_AMBIGUOUS_TEXT = re.compile(
    r"none|null|nil|yes|no|on|off|[-+\u2212(]?[.,]?\d[\d.,/ %)-]*|", re.IGNORECASE
)

_SUFFIX_FACTORS = {"k": 10**3, "K": 10**3, "M": 10**6}
_FLAG_KEYS = {
    "seed": "train.seed",
    "steps": "train.steps",
    "until_success": "train.until_success",
    "until_return": "train.until_return",
    "device": "train.device",
    "demos": "demos.dataset",
    "init": "init.run",
    "trust_code": "init.trust_code",
    "offline": "train.offline",
    "updates": "train.updates",
    "actors": "train.actors",
    "teacher": "learner.teacher",
    "camera": "scene.vision.cameras",
    "backgrounds": "scene.vision.backgrounds",
    "goal_picture": "scene.vision.goal_picture",
}


def whole_option(*flags: str, least: int = 0, most: int = 2**63 - 1, **options: Any) -> Any:
    """Return an integer option within bounds, which takes 100000, 100_000, 1e5 or 100k."""

    def parse(given: str | int) -> int:
        text = str(given).strip()
        with suppress(ArithmeticError, ValueError):
            factor = _SUFFIX_FACTORS.get(text[-1:], 1)
            number = Decimal(text[:-1] if factor > 1 else text) * factor
            if not least <= number <= most:
                limit = f"least is {least}" if number < least else f"most is {most:,}"
                raise BadParameter(f"the {limit}, and this is {text}.")
            if number == int(number):
                return int(number)
        raise BadParameter(f"{text!r} is not a whole number. Write it as 100000, 1e5 or 100k.")

    options.setdefault("metavar", "N")
    return Option(*flags, parser=parse, **options)


_TARGETS = (
    "A recipe, a TOML, MJCF or URDF file, a Gymnasium id, menagerie:NAME or pettingzoo:MODULE."
)
Target = Annotated[str, Argument(help=_TARGETS)]
TargetOrNone = Annotated[str | None, Argument(help=f"{_TARGETS} An offline run needs none.")]
Environment = Annotated[
    str, Argument(help="A Gymnasium id, an MJCF or URDF file, or a config that names one.")
]
Out = Annotated[
    str | None,
    Option(metavar="DIR", help="The folder to save the run in. By default, a new one in runs/."),
]
Seed = Annotated[int | None, whole_option(help="The seed of all random streams.")]
Steps = Annotated[
    int | None, whole_option(help="The budget: environment steps, summed over all MPI ranks.")
]
UntilSuccess = Annotated[
    float | None, Option(metavar="P", help="Stop once every task's success rate reaches P.")
]
UntilReturn = Annotated[
    float | None, Option(metavar="R", help="Stop once every task's mean return reaches R.")
]
Workers = Annotated[
    int | None, whole_option(least=1, help="Start this many MPI ranks, as `mpirun -n N` would.")
]
Actors = Annotated[
    int | None,
    whole_option(
        help="How many MPI ranks only collect steps. Without --workers, goalrl starts them."
    ),
]
Offline = Annotated[bool, Option("--offline", help="Learn from --demos alone, and take no step.")]
Updates = Annotated[
    int | None, whole_option(least=1, help="The budget of an offline run, in gradient updates.")
]
Device = Annotated[str | None, Option(help="Where the networks are trained: cpu, cuda or cuda:N.")]
Demos = Annotated[
    str | None,
    Option(
        metavar="DATASET", help="Demonstrations: an .npz or HDF5 file, a folder, or a Minari id."
    ),
]
Init = Annotated[
    str | None, Option(metavar="DIR", help="Fine-tune this run's policy, or a policy file.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Set a config key, such as env.kwargs.links=3."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Check and print the whole config, and stop.")]
Explain = Annotated[
    bool, Option("--explain", help="With --dry-run, print where each value came from.")
]
Resume = Annotated[
    bool, Option("--resume", help="Resume the run in --out, or start it if there is none yet.")
]
Run = Annotated[Path, Argument(help="A run folder, or a policy file.")]
Best = Annotated[bool, Option("--best", help="Use the run's best policy, not its latest.")]
TrustCode = Annotated[
    bool,
    Option("--trust-code", help="Allow a stored run to import Python modules and use paths."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


def flag_overrides(**flags: Any) -> dict[str, Any]:
    """Return the overrides, by dotted key, for those of these flags that were given."""
    given = {name: value for name, value in flags.items() if value is not None}
    return {_FLAG_KEYS[name]: value for name, value in given.items() if value is not False}


def flag_names(overrides: dict[str, Any]) -> dict[str, str]:
    """Return the flag as the user typed it, for each key of a result of `flag_overrides`."""
    names = {key: "--" + name.replace("_", "-") for name, key in _FLAG_KEYS.items()}
    return {key: names[key] for key in overrides}


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Return the overrides, by dotted key, that the `--set` options give."""
    return dict(map(parse_setting, settings or []))


def parse_setting(setting: str) -> tuple[str, Any]:
    """Return the key and value of `KEY=VALUE`. A value is TOML or Python, or an unquoted word."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not (key and equals):
        raise InputError(f"--set takes KEY=VALUE, as in learner.name=sac, not {setting!r}.")
    if text.lower() in ("true", "false"):
        return key, text.lower() == "true"
    ambiguous = bool(_AMBIGUOUS_TEXT.fullmatch(text))
    quoted = text.startswith(tuple("[{\"'"))
    # To TOML and to Python, the rest would be a comment.
    if quoted or "#" not in text:
        with suppress(tomllib.TOMLDecodeError):
            return key, tomllib.loads(f"value = {text}")["value"]
        with (
            suppress(ValueError, SyntaxError, TypeError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            value = ast.literal_eval(text)
            if isinstance(value, int | float | list | dict) or text.startswith("("):
                return key, list(value) if isinstance(value, tuple) else value
            ambiguous |= not isinstance(value, str)
    if text.lower().lstrip("+-") in ("inf", "infinity", "nan"):
        return key, float(text)
    if text.startswith(("[", "{")):
        raise InputError(
            f"--set {key}: {text} is not a TOML list or table. Words in one need quotes, "
            """as in 'eval.tasks=["push"]'."""
        )
    # goalrl's keys have types to check against. The user's code would take any text as true.
    if "kwargs" in key.split(".") and ambiguous:
        raise InputError(
            f"--set {key}: {text!r} would be passed as text. Write true, false, a number such as "
            "0.5 or a list such as [1, 2]. For None, leave the key out, since a run's TOML has no "
            f"null. If text is meant, quote it: {shlex.quote(f'{key}={json.dumps(text)}')}."
        )
    return key, text
