"""Runs in groups that differ only in their seeds."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from goalrl.analysis.counting import NO_DIFFERENCE, with_silence_as_failure, without_copies
from goalrl.core.errors import InputError, suggest
from goalrl.runs.own_code import as_it_is_now, changed_modules, describe_change
from goalrl.runs.stored import StoredRun, find_runs
from goalrl.storage.outputs import FilePath

Groups = dict[str, list[StoredRun]]

# Runs that differ in these are never pooled: a longer one has more chances.
_BUDGETS = ("train.steps", "train.updates", "train.until_success", "train.until_return")
# This splits only runs that share a seed.
_WEAK = ("eval.interval", "eval.most_share")
LABEL = "train.label"
# Many defaults follow from these, and need no mention beside them.
_LEADING = (
    LABEL,
    "env.id",
    "scene.file",
    "scene.sha256",
    "scene.move",
    "scene.tool",
    "scene.control",
    "learner.name",
    "relabeling.name",
    "bonus.name",
    "goal_choice.name",
    "ranks",
    "demos.dataset",
    "init.run",
)
_NOT_SIMULATORS = ("goalrl", "torch", "numpy")


def read_groups(paths: FilePath | Iterable[FilePath], by: Sequence[str] = ()) -> Groups:
    """By the keys `by`, or else by all that differ. A label has the keys that tell groups apart."""
    runs = with_silence_as_failure(without_copies(find_runs(paths)))
    by = [by] if isinstance(by, str) else by
    stated = [key for run in runs for key in run.settings]
    known = list(dict.fromkeys([*_LEADING, *filter(_leads, stated), *stated]))
    for key in by:
        if key not in known:
            raise InputError(f"no run has the key {key!r}. {suggest(key, known)}")
    keys = sorted(
        set(known) - {*NO_DIFFERENCE, "train.seed"},
        key=lambda key: (key in (*_BUDGETS, *_WEAK), known.index(key)),
    )
    chosen = list(dict.fromkeys([*by, *_BUDGETS])) if by else keys
    groups = _split(runs, chosen, (), () if by else _WEAK)
    _warn_of_versions(runs)
    _warn_of_code(runs)
    return groups if by else _split_by_code(groups)


def common_clock(groups: Groups) -> str:
    """Offline runs have taken no steps, so by themselves they are compared by updates."""
    clocks = {run.rule.clock for runs in groups.values() for run in runs}
    return clocks.pop() if len(clocks) == 1 else "env_steps"


def metric_names(groups: Groups) -> list[str]:
    rows = (row for runs in groups.values() for run in runs for row in run.rows)
    return list({name: None for row in rows for name, value in row.items() if value is not None})


def check_metric(metric: str, names: list[str]) -> None:
    if not names:
        raise InputError("no run has been evaluated yet.")
    if metric not in names:
        raise InputError(f"no run has a value for {metric!r}. {suggest(metric, names)}")


def _split(
    runs: list[StoredRun], keys: Sequence[str], label: tuple[str, ...], weak: Sequence[str]
) -> Groups:
    """`weak` keys split only runs that share a seed."""
    repeated = len({run.settings.get("train.seed") for run in runs}) < len(runs)
    for key in keys:
        if key in weak and not repeated:
            continue
        if len(parts := _parts(runs, key)) > 1:
            # Keys that change in step with this one are just as likely to be the cause.
            together = [other for other in keys if _layout(_parts(runs, other)) == _layout(parts)]
            groups: Groups = {}
            # Named runs come in the order in which their folders were given.
            for value in parts if key == LABEL else sorted(parts, key=_natural_order):
                first = parts[value][0]
                settings = dict.fromkeys(first.measured, "measured") | first.settings
                named = [key] if _leads(key) else together
                words = [f"{one}={_spelled(settings.get(one))}" for one in named]
                if key == LABEL:
                    words = [settings.get(LABEL, "unnamed")]
                groups |= _split(parts[value], keys, (*label, *words), weak)
            return groups
    name = Path(runs[0].settings.get("scene.file", "")).name or ", ".join(_parts(runs, "env.id"))
    return {", ".join(label) or runs[0].settings.get(LABEL, name): runs}


def _split_by_code(groups: Groups) -> Groups:
    """The same config on other code is another method."""
    split: Groups = {}
    for label, runs in groups.items():
        changed = changed_modules(*(run.code[-1] for run in runs if run.code))
        for run in runs:
            last = run.code[-1] if run.code else {}
            marks = [f"{one}@{last[one]['sha256'][:6]}" for one in changed if one in last]
            split.setdefault(", ".join([label, *marks]), []).append(run)
    return split


def _warn_of_code(runs: list[StoredRun]) -> None:
    records = [code for run in runs for code in run.code]
    if changed := changed_modules(*records):
        names = ", ".join(changed)
        warnings.warn(
            f"these runs learned with different versions of your code: {names}.", stacklevel=1
        )
    merged = {
        module: own for code in records for module, own in code.items() if module not in changed
    }
    if edited := changed_modules(merged, as_it_is_now(merged)):
        warnings.warn(
            f"your code has changed since these runs: {describe_change(merged, edited)}.",
            stacklevel=1,
        )


def _leads(key: str) -> bool:
    return key in _LEADING or (key.startswith("agents.") and key.endswith(".name"))


def _parts(runs: list[StoredRun], key: str) -> Groups:
    parts = defaultdict(list)
    for run in runs:
        value = run.settings.get(key)
        # A run may well be named "none".
        parts[repr(value) if key == LABEL else _spelled(value)].append(run)
    return parts


def _layout(parts: Groups) -> list[list[int]]:
    return [list(map(id, runs)) for runs in parts.values()]


def _spelled(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "none" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def _natural_order(value: str) -> tuple[float, str]:
    try:
        return float(value), value
    except ValueError:
        return float("inf"), value


def _warn_of_versions(runs: list[StoredRun]) -> None:
    seen = defaultdict(set)
    for versions in (versions for run in runs for versions in run.versions):
        for package, version in versions.items():
            seen[package].add(version)
    for package, found in seen.items():
        if len(found) > 1 and package not in _NOT_SIMULATORS:
            warnings.warn(
                f"these runs learned with {package} {' and '.join(sorted(found))}, so their "
                "environments may behave differently.",
                stacklevel=1,
            )
