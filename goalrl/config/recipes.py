"""The recipes that ship with goalrl. Imports no torch."""

from pathlib import Path

_FOLDER = Path(__file__).parent.parent / "recipes"


def recipe_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}


def recipe_summary(path: Path) -> str:
    """A recipe's first line is a comment that says what it does."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
