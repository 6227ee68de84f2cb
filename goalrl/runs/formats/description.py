"""Reads run.json and config.toml, and writes the former, without importing the user's code."""

import json
from pathlib import Path
from typing import Any

from goalrl.core.errors import InputError
from goalrl.runs.formats.migrations import FORMAT_VERSION, check_version, migrate
from goalrl.storage.files import replace_file
from goalrl.storage.links import require_inside
from goalrl.storage.toml_tables import read_toml


def holds_run(folder: Path) -> bool:
    """Return whether a folder has a run's run.json and config.toml."""
    return (folder / "run.json").is_file() and (folder / "config.toml").is_file()


def read_description(folder: Path) -> dict[str, Any]:
    """Return the content of a run's run.json, migrated to the present format."""
    path = require_inside(folder, folder / "run.json")
    try:
        description: dict[str, Any] = json.loads(path.read_bytes())
        version = description["format_version"]
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not goalrl's: {error}") from error
    check_version(path, version)
    if missing := {"ranks", "versions", "resumed"} - description.keys():
        raise InputError(f"{path} is damaged: it lacks {min(missing)!r}.")
    return migrate("description", description, version)


def read_config_table(folder: Path) -> dict[str, Any]:
    """Return the tables of a run's config.toml, migrated to the present format."""
    description = read_description(folder)
    table = read_toml(require_inside(folder, folder / "config.toml"))
    return migrate("config", table, description["format_version"], last_ranks(description))


def last_ranks(description: dict[str, Any]) -> int:
    """Return the number of learner ranks of the last job that a run.json records."""
    ranks: int = [description, *description["resumed"]][-1]["ranks"]
    return ranks


def write_description(folder: Path, description: dict[str, Any]) -> None:
    """Replace a run's run.json atomically, and mark it as of the present format."""
    stamped = description | {"format_version": FORMAT_VERSION}
    replace_file(folder / "run.json", json.dumps(stamped, indent=2).encode())
