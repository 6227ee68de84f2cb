"""The errors that goalrl raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from goalrl.core.signals import STOPPED_AND_SAVED


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause and the cure."""


class TrainingError(RuntimeError):
    """A run that started well cannot go on."""


class BrokenContractError(InputError):
    """An environment gave what Gymnasium's interface, or its own spaces, do not allow."""


class LostConnectionError(TrainingError):
    """An environment no longer reaches its robot or simulator."""


class NotFiniteError(TrainingError):
    """An environment gave NaN or infinity."""


class Stopped(SystemExit):
    """A signal stopped a run, and it is saved in `folder`. Uncaught, this exits with code 75."""

    def __init__(self, folder: Path, env_steps: int) -> None:
        super().__init__(STOPPED_AND_SAVED)
        self.folder = folder
        self.env_steps = env_steps


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the nearest right one, or to all of them."""
    names = list(choices)
    if nearest := get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "None is declared."
