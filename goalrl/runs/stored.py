"""Reading what a run has measured, finished or not. Imports neither torch nor the run's code."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from goalrl.core.errors import InputError
from goalrl.evaluation.thresholds import StoppingRule
from goalrl.runs.formats.description import holds_run, read_config_table, read_description
from goalrl.runs.formats.metrics import read_metrics
from goalrl.storage.outputs import FilePath
from goalrl.storage.tables import dotted


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    settings: dict[str, Any]
    """The config by dotted key, and `ranks`."""
    versions: list[dict[str, str]]
    """Of each job that trained it."""
    rows: list[dict[str, Any]]

    @classmethod
    def read(cls, folder: Path) -> Self:
        first = read_description(folder)
        settings = dict(dotted(read_config_table(folder))) | {"ranks": first["ranks"]}
        versions = [job["versions"] for job in (first, *first["resumed"])]
        return cls(folder, settings, versions, read_metrics(folder))

    @property
    def finished(self) -> bool:
        """Whether it has used its budget, or met its thresholds."""
        rule = StoppingRule.of(self.settings)
        return any(rule.finished(last["env_steps"], last) for last in self.rows[-1:])


def find_runs(paths: FilePath | Iterable[FilePath]) -> list[StoredRun]:
    """Each run in or below the folders, once."""
    folders: dict[Path, Path] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. Name runs, or folders that hold some.")
        walked = (Path(folder) for folder, _, _ in os.walk(path, followlinks=True))
        if not (found := sorted(filter(holds_run, walked))):
            raise InputError(f"there is no run in or below {path}.")
        folders |= {folder.resolve(): folder for folder in found}
    if not folders:
        raise InputError("name at least one folder with runs.")
    return [StoredRun.read(folder) for folder in folders.values()]
