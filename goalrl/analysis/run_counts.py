"""Every run is counted exactly once, so that copies and crashes cannot inflate a statistic."""

import json
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from typing import Any

from goalrl.core.metric_names import is_success_rate
from goalrl.evaluation.thresholds import SUCCESS
from goalrl.runs.stored_run import StoredRun

# These keys say how a run was checked and saved, and do not affect what it learned.
IGNORED_KEYS = frozenset(
    {
        "env.check",
        "env.subprocesses",
        "init.trust_code",
        "scene.notes",
        "train.base_steps",
        "train.checkpoint_interval",
        "train.cores",
        "train.stall_seconds",
    }
)
_TIMES = ("wall_time", "train_seconds")


def without_copies(runs: list[StoredRun]) -> list[StoredRun]:
    """Drop each run whose settings and metrics so far repeat another's, keeping the longest."""
    alike = defaultdict(list)
    for run in runs:
        alike[_canonical(run.settings | run.measured, without=IGNORED_KEYS)].append(run)
    copies = {
        copy.folder for members in alike.values() if len(members) > 1 for copy in _copies(members)
    }
    return [run for run in runs if run.folder not in copies]


def _copies(runs: list[StoredRun]) -> Iterator[StoredRun]:
    """Yield each run whose rows of metrics are a prefix, or all, of another run's."""
    # A prefix tree of rows avoids comparing every pair of runs.
    tree: dict[str, Any] = {}
    for number, run in enumerate(sorted(runs, key=lambda run: -len(run.rows))):
        branch, is_copy = tree, number > 0
        for row in run.rows:
            text = _canonical(row, without=_TIMES)
            is_copy &= text in branch
            branch = branch.setdefault(text, {})
        if is_copy:
            yield run


def _canonical(table: dict[str, Any], without: Container[str]) -> str:
    """Return the table as JSON with sorted keys, leaving out the keys in `without`."""
    kept = {key: value for key, value in table.items() if key not in without}
    return json.dumps(kept, sort_keys=True, default=str)


def with_missing_success_as_zero(runs: list[StoredRun]) -> list[StoredRun]:
    """Return the runs with missing success rates as 0, where their environment reports success.

    If an environment reports success in one run and not in another, it evidently reports it only
    when an episode succeeds.
    """
    reporting = {
        run.environment for run in runs if any(row.get(SUCCESS) is not None for row in run.rows)
    }

    def filled(row: dict[str, Any]) -> dict[str, Any]:
        return {
            name: 0.0 if value is None and is_success_rate(name) else value
            for name, value in row.items()
        }

    return [
        replace(run, rows=list(map(filled, run.rows))) if run.environment in reporting else run
        for run in runs
    ]


def failure_value(runs: Iterable[StoredRun], metric: str) -> float | None:
    """Return the score of a crashed run: 0 for a success rate, or the lowest return in `runs`.

    The result is None for a metric in which no value means failure, such as a loss.
    """
    if is_success_rate(metric):
        return 0.0
    values = [row[metric] for run in runs for row in run.rows if row.get(metric) is not None]
    return min(values, default=None) if metric.endswith("mean_return") else None


def counts_as_failed(run: StoredRun) -> bool:
    """Return whether the run crashed or was never evaluated."""
    return run.crashed or not run.rows


def unfinished_notes(unfinished: int, crashed: int) -> list[str]:
    """Return notes such as "2 unfinished" and "1 crashed". `unfinished` includes crashed runs."""
    counts = {"unfinished": unfinished - crashed, "crashed": crashed}
    return [f"{count} {word}" for word, count in counts.items() if count]
