"""Finds runs and reads their settings and metrics, without importing torch or the user's code.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from goalrl.core.errors import InputError
from goalrl.environments.scenes import is_model_key
from goalrl.evaluation.report import describe_environment
from goalrl.evaluation.thresholds import StoppingRule
from goalrl.runs.formats.description import holds_run, read_config_table, read_description
from goalrl.runs.formats.metrics import read_metrics
from goalrl.runs.user_code import Code
from goalrl.storage.lock import is_in_use
from goalrl.storage.outputs import FilePath
from goalrl.storage.paths import user_path
from goalrl.storage.toml_tables import dotted

SWEEP_LOG = "train.log"
SEARCH_RECORD = "search.json"


@dataclass(frozen=True)
class StoredRun:
    """The settings and metrics in a run's folder, whether or not the run has finished.

    Attributes:
        folder: The run's folder.
        settings: The config by dotted key, and `ranks`. It is the config from before discovery,
            whose results differ by seed.
        versions: The package versions of each job that trained the run.
        rows: The rows of metrics.jsonl.
        digests: The digests of the files that the settings name, by key, as far as the run has
            recorded them.
        paused_or_training: Whether a signal has stopped the run, or a job is using its folder.
        measured: The values that discovery set, by dotted key.
        code: The record of the user's code in each job that trained the run.
        ended: Whether a callback ended the run.
    """

    folder: Path
    settings: dict[str, Any]
    versions: list[dict[str, str]]
    rows: list[dict[str, Any]]
    digests: dict[str, str]
    paused_or_training: bool
    measured: dict[str, Any] = field(default_factory=dict)
    code: list[Code] = field(default_factory=list)
    ended: bool = False

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the run in a folder."""
        description = read_description(folder)
        settings = dict(dotted(read_config_table(folder))) | {"ranks": description["ranks"]}
        measured = {key: settings.pop(key, None) for key in description["measured"]}
        settings |= {
            key: before for key, before in description["measured"].items() if before is not None
        }
        jobs = description, *description["resumed"]
        versions, code = ([job[key] for job in jobs] for key in ("versions", "code"))
        paused_or_training = description["stopped"] or is_in_use(folder)
        rows = read_metrics(folder)
        digests = description["input_sha256"] | {
            "demos.dataset": description["dataset_sha256"],
            **dict.fromkeys(filter(is_model_key, settings), settings.get("scene.sha256")),
        }
        return cls(
            folder,
            settings,
            versions,
            rows,
            {key: digest for key, digest in digests.items() if digest and key in settings},
            paused_or_training,
            measured,
            code,
            description["ended"],
        )

    @property
    def crashed(self) -> bool:
        """Return whether the run is unfinished, though no signal stopped it and no job has it."""
        return not (self.finished or self.paused_or_training)

    @cached_property
    def environment(self) -> str:
        """Return a short description of the run's environment, with its arguments."""
        table = {
            key.removeprefix("env."): value
            for key, value in self.settings.items()
            if key.startswith("env.")
        }
        keywords = {
            key.removeprefix("kwargs."): value
            for key, value in table.items()
            if key.startswith("kwargs.")
        }
        if "scene.file" in self.settings:
            table["scene"] = {key: self.settings.get(f"scene.{key}") for key in ("file", "move")}
        return describe_environment(table | {"kwargs": keywords})

    @property
    def finished(self) -> bool:
        """Return whether the budget, the thresholds or a callback has ended the run."""
        rule = self.rule
        return self.ended or any(rule.finished(last[rule.clock], last) for last in self.rows[-1:])

    @cached_property
    def rule(self) -> StoppingRule:
        """Return the budget and thresholds at which the run stops."""
        return StoppingRule.of(self.settings)


def find_runs(paths: FilePath | Iterable[FilePath]) -> list[StoredRun]:
    """Return each run in or below the folders once, and the seeds of sweeps that never started."""
    folders: dict[Path, Path] = {}
    searched: set[Path] = set()
    for path in map(user_path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. Name runs, or folders that hold some.")
        walked = list(_walk(path))
        searched.update(walked)
        if not (found := sorted(filter(holds_run, walked))):
            raise InputError(f"there is no run in or below {path}.")
        folders |= {folder.resolve(): folder for folder in found}
    if not folders:
        raise InputError("name at least one folder with runs.")
    runs = [StoredRun.read(folder) for folder in folders.values()]
    return runs + _never_started(runs, searched)


def _walk(path: Path) -> Iterator[Path]:
    """Yield each folder in or below `path` once, however many links lead to it.

    Links are followed last, so a folder keeps its real name if that lies below `path`.
    """
    waiting, seen = deque([path]), set[Path]()
    while waiting:
        folder = waiting.popleft()
        if (place := folder.resolve()) in seen:
            continue
        seen.add(place)
        yield folder
        _, inner, files = next(os.walk(folder), ("", [], []))
        # A hyperparameter search's trials chose its winner, so their scores are biased upward.
        for name in sorted(set(inner) - ({"trials"} if SEARCH_RECORD in files else set())):
            if not (child := folder / name).is_symlink():
                waiting.appendleft(child)
            # A link that loops back would bring in the neighbors of the folder that was named.
            elif not any(
                below.is_relative_to(child.resolve()) for below in (place, path.resolve())
            ):
                waiting.append(child)


def _never_started(runs: list[StoredRun], searched: set[Path]) -> list[StoredRun]:
    """Return a run without metrics for each seed of a sweep that left only its log.

    It gets the settings of the seeds beside it.
    """
    failed = []
    for parent, sibling in {run.folder.parent: run for run in runs}.items():
        for log in parent.glob(f"seed-*/{SWEEP_LOG}") if parent in searched else ():
            seed = log.parent.name.removeprefix("seed-")
            if seed.isdigit() and not holds_run(log.parent):
                settings = sibling.settings | {"train.seed": int(seed)}
                training = is_in_use(parent) or is_in_use(parent.parent)
                failed.append(StoredRun(log.parent, settings, [], [], sibling.digests, training))
    return failed
