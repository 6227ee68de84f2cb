"""The recipes that ship with goalrl, and reading TOML. Imports no torch."""

import tomllib
from pathlib import Path
from typing import Any

from goalrl.core.errors import InputError

_FOLDER = Path(__file__).parent.parent / "recipes"
# What word processors and web pages put into pasted text.
_LOOKALIKES = {
    "\u201c\u201d\u2018\u2019": ' It has curly quotes; TOML needs straight ones (").',
    "\u00a0": " It has non-breaking spaces; TOML needs plain ones.",
}


def recipe_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}


def recipe_summary(path: Path) -> str:
    """A recipe's first line is a comment that says what it does."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        hint = next((cure for marks, cure in _LOOKALIKES.items() if set(marks) & set(text)), "")
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from error
