"""Reading what a run has measured, finished or not. Imports neither torch nor the run's code."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from goalrl.core.errors import InputError
from goalrl.storage.files import check_version
from goalrl.storage.outputs import FilePath
from goalrl.runs.formats.metrics import read_metrics
from goalrl.storage.tables import dotted, read_toml

FORMAT_VERSION = 1
SUCCESS = "eval/success_rate"


def read_description(folder: Path) -> dict[str, Any]:
    path = folder / "run.json"
    try:
        description: dict[str, Any] = json.loads(path.read_bytes())
        version = description["format_version"]
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not goalrl's: {error}") from error
    check_version(path, version, FORMAT_VERSION)
    if missing := {"ranks", "versions", "resumed"} - description.keys():
        raise InputError(f"{path} is damaged: it lacks {min(missing)!r}.")
    return description


def holds_run(folder: Path) -> bool:
    return (folder / "run.json").is_file() and (folder / "config.toml").is_file()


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
        settings = dict(dotted(read_toml(folder / "config.toml"))) | {"ranks": first["ranks"]}
        versions = [job["versions"] for job in (first, *first["resumed"])]
        return cls(folder, settings, versions, read_metrics(folder / "metrics.jsonl"))

    @property
    def finished(self) -> bool:
        """Whether it has used its budget, or met its thresholds."""
        if not self.rows:
            return False
        last, setting = self.rows[-1], self.settings.get
        thresholds = {
            SUCCESS: setting("train.until_success"),
            "eval/mean_return": setting("train.until_return"),
        }
        met = [meets(last, key, least) for key, least in thresholds.items() if least is not None]
        budget = 0 if setting("demos.cloning_only") else setting("train.steps", 0)
        return last["env_steps"] >= budget or (bool(met) and all(met))


def task_metrics(names: Iterable[str], metric: str) -> dict[str, str]:
    """`eval/TASK/success_rate` by task, for `eval/success_rate`."""
    kind, _, figure = metric.partition("/")
    start, end = f"{kind}/", f"/{figure}"
    return {
        name[len(start) : -len(end)]: name
        for name in names
        if name != metric and name.startswith(start) and name.endswith(end)
    }


def meets(row: dict[str, Any], metric: str, threshold: float) -> bool:
    """On every task."""
    values = [row.get(name) for name in (metric, *task_metrics(row, metric).values())]
    return all(value is not None and value >= threshold for value in values)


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
