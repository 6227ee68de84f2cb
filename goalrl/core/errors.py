"""The errors that goalrl raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause and the cure."""


class TrainingError(RuntimeError):
    """A run that started well cannot go on."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the nearest right one, or to all of them."""
    names = list(choices)
    if nearest := get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "None is declared."
