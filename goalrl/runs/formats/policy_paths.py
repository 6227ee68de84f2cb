"""Keeps the author's paths out of a policy file, and restores them from the run's config.toml."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from goalrl.config.tables import Table
from goalrl.core.errors import InputError
from goalrl.runs.formats.description import holds_run, read_config_table
from goalrl.storage.paths import redact_path

# Elsewhere a leading slash belongs to a name, as that of a body or of an HDF5 field.
_KEYS_WITH_PATHS = {
    "file",
    "gripper",
    "mesh",
    "backgrounds",
    "dataset",
    "run",
    "kwargs",
    "learner",
    "agents",
}


def without_paths(value: Any, holds_paths: bool = False) -> Any:
    """Return a config's tables with every full path cut down to its last name."""
    if isinstance(value, dict):
        return {
            key: without_paths(item, holds_paths or key in _KEYS_WITH_PATHS)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [without_paths(item, holds_paths) for item in value]
    return redact_path(value) if holds_paths and isinstance(value, str) else value


def with_paths_from(folder: Path, config: Table) -> Table:
    """Return a policy's config with the paths that the run in `folder` has for it, if any."""
    # A policy file stands alone, so it opens beside a damaged run too.
    with suppress(InputError):
        if holds_run(folder):
            restored: Table = _restored(config, read_config_table(folder))
            return restored
    return config


def _restored(value: Any, run_value: Any) -> Any:
    """Return a config value in which each shortened path is replaced by the run's matching path."""
    if isinstance(value, dict) and isinstance(run_value, dict):
        return {key: _restored(item, run_value.get(key)) for key, item in value.items()}
    if isinstance(value, list) and isinstance(run_value, list) and len(value) == len(run_value):
        return list(map(_restored, value, run_value))
    return run_value if isinstance(run_value, str) and redact_path(run_value) == value else value
