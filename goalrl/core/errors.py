"""These are the exceptions that goalrl raises on purpose."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

from goalrl.core.signals import STOPPED_AND_SAVED


class InputError(ValueError):
    """Something that the user gave is invalid, such as a config, a file or an environment.

    The message names the cause and how to fix it.
    """


class TrainingError(RuntimeError):
    """A run that has started cannot continue, for example because its loss is not finite."""


class EnvironmentApiError(InputError):
    """An environment returned something that breaks Gymnasium's API or its declared spaces."""


class LostConnectionError(TrainingError):
    """An environment lost the connection to its robot or simulator, or can no longer trust it."""


class NotFiniteError(TrainingError):
    """An environment returned NaN or infinity."""


class Stopped(SystemExit):
    """A signal stopped a run, which was saved and can be resumed.

    If nothing catches this exception, the process exits with code 75.

    Attributes:
        folder: The folder in which the run is saved.
        env_steps: The number of environment steps that the run had taken.
    """

    def __init__(self, folder: Path, env_steps: int) -> None:
        super().__init__(STOPPED_AND_SAVED)
        self.folder = folder
        self.env_steps = env_steps


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to a mistyped word, or lists them all."""
    names = list(choices)
    if nearest := get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "None is declared."


@contextmanager
def prefixing_errors(prefix: str) -> Iterator[None]:
    """Put `prefix` before the message of any `InputError` that is raised within the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}{error}") from error
