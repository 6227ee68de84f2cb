"""Runs are sorted into labelled groups, whose members differ only in their seeds.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from goalrl.analysis.file_names import with_files_named_by_content
from goalrl.analysis.run_counts import IGNORED_KEYS, with_missing_success_as_zero, without_copies
from goalrl.core.errors import InputError, suggest
from goalrl.evaluation.thresholds import RETURN, SUCCESS
from goalrl.runs.stored_run import StoredRun, find_runs
from goalrl.runs.user_code import changed_modules, current_digests, describe_change
from goalrl.storage.outputs import FilePath

Groups = dict[str, list[StoredRun]]

# Runs that differ in these are never pooled: a longer one has more chances.
_BUDGET_KEYS = ("train.steps", "train.updates", "train.until_success", "train.until_return")
# These keys separate runs only if the runs share a seed.
_WEAK_KEYS = ("eval.interval", "eval.most_share")
LABEL = "train.label"
# Many defaults follow from these keys, so a label that names one omits the keys that vary with it.
_PRIMARY_KEYS = (
    LABEL,
    "env.id",
    "scene.file",
    "scene.gripper",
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
_UNSET = "none"


class _Member(NamedTuple):
    """A member is a run that is being grouped."""

    run: StoredRun
    formatted: dict[str, str]
    """These are the run's settings as text, without those that are unset."""


def read_groups(paths: FilePath | Iterable[FilePath], by: Sequence[str] = ()) -> Groups:
    """Read the runs in or below `paths`, and return them in groups by label.

    Runs are grouped by the config keys `by`, or else by every key that differs, apart from the
    seed. A label names the keys that tell its group from the others.
    """
    runs = with_missing_success_as_zero(
        without_copies(with_files_named_by_content(find_runs(paths)))
    )
    by = [by] if isinstance(by, str) else by
    stated = dict.fromkeys(key for run in runs for key in run.settings)
    known = list(dict.fromkeys([*_PRIMARY_KEYS, *filter(_is_primary, stated), *stated]))
    for key in by:
        if key not in known:
            raise InputError(f"no run has the key {key!r}. {suggest(key, known)}")
    keys = sorted(
        (key for key in known if key not in IGNORED_KEYS and key != "train.seed"),
        key=lambda key: key in (*_BUDGET_KEYS, *_WEAK_KEYS),
    )
    chosen = list(dict.fromkeys([*by, *_BUDGET_KEYS])) if by else keys
    groups = _split(runs, chosen, () if by else _WEAK_KEYS)
    _warn_of_versions(runs)
    _warn_of_code(runs)
    return groups if by else _split_by_code(groups)


def common_clock(groups: Groups) -> str:
    """Return the metric that measures progress: updates if all runs are offline, or else steps."""
    clocks = {run.rule.clock for runs in groups.values() for run in runs}
    return clocks.pop() if len(clocks) == 1 else "env_steps"


def metric_names(groups: Groups) -> list[str]:
    """Return the names of the metrics for which any run has a value."""
    rows = (row for runs in groups.values() for run in runs for row in run.rows)
    return list({name: None for row in rows for name, value in row.items() if value is not None})


def default_metric(names: list[str]) -> str:
    """Return the success rate if any run has one, and else the return."""
    return SUCCESS if SUCCESS in names else RETURN


def check_metric(metric: str, names: list[str]) -> None:
    """Raise InputError unless the metric is among those that the runs have recorded."""
    if not names:
        raise InputError("no run has been evaluated yet.")
    if metric not in names:
        raise InputError(f"no run has a value for {metric!r}. {suggest(metric, names)}")


def _split(runs: list[StoredRun], keys: Sequence[str], weak: Sequence[str]) -> Groups:
    """Divide the runs by the first of `keys` in which they differ, and each part again.

    `weak` keys divide only runs that share a seed.
    """
    order = {key: place for place, key in enumerate(keys)}
    groups: Groups = {}
    stack = [([_Member(run, _format_settings(run, order)) for run in runs], list[str]())]
    while stack:
        members, words = stack.pop()
        differing = sorted(_differing_keys(members), key=order.__getitem__)
        repeated = len({run.settings.get("train.seed") for run, _ in members}) < len(members)
        key = next((key for key in differing if repeated or key not in weak), None)
        if key is None:
            group = [run for run, _ in members]
            groups[_unique_label(", ".join(words) or _default_label(group), groups)] = group
            continue
        parts = _partition(members, key)
        # Keys that vary together with this one are just as likely to cause a difference.
        named = [key] if _is_primary(key) else _covarying_keys(parts, differing)
        # Named runs come in the order in which their folders were given.
        values = list(parts) if key == LABEL else sorted(parts, key=_natural_order)
        stack += [
            (parts[value], words + _label_parts(parts[value][0].run, named))
            for value in reversed(values)
        ]
    return groups


def _format_settings(run: StoredRun, keys: Container[str]) -> dict[str, str]:
    """Return the run's settings for these keys as text, without those that are unset."""
    # A label is quoted, since a run may be named "none".
    formatted = {
        key: repr(value) if key == LABEL else _format_value(value)
        for key, value in run.settings.items()
        if key in keys
    }
    return {key: value for key, value in formatted.items() if value != _UNSET}


def _differing_keys(members: list[_Member]) -> set[str]:
    """Return the keys whose values are not the same in all members."""
    counts = Counter(chain.from_iterable(member.formatted.items() for member in members))
    return {key for (key, _), holders in counts.items() if holders < len(members)}


def _partition(members: list[_Member], key: str) -> dict[str, list[_Member]]:
    """Return the members, partitioned by their value of the key."""
    parts = defaultdict(list)
    for member in members:
        parts[member.formatted.get(key, _UNSET)].append(member)
    return parts


def _covarying_keys(parts: dict[str, list[_Member]], keys: list[str]) -> list[str]:
    """Return the keys that are constant within each part, and differ between any two parts."""
    within = set[str]().union(*map(_differing_keys, parts.values()))
    firsts = [members[0].formatted for members in parts.values()]
    return [
        key
        for key in keys
        if key not in within and len({first.get(key) for first in firsts}) == len(firsts)
    ]


def _label_parts(run: StoredRun, keys: list[str]) -> list[str]:
    """Return the parts of a label for these keys, as `key=value` or as the run's given name."""
    settings = dict.fromkeys(run.measured, "measured") | run.settings
    if keys == [LABEL]:
        return [settings.get(LABEL, "unnamed")]
    return [f"{key}={_format_value(settings.get(key))}" for key in keys]


def _default_label(runs: list[StoredRun]) -> str:
    """Return the label of a group that need not be told apart from any other."""
    identifiers = dict.fromkeys(_format_value(run.settings.get("env.id")) for run in runs)
    name = Path(runs[0].settings.get("scene.file", "")).name or ", ".join(identifiers)
    return str(runs[0].settings.get(LABEL, name))


def _unique_label(name: str, groups: Groups) -> str:
    """Return the label, with a number if it is taken, as by a run that is named "unnamed"."""
    numbered = chain([name], (f"{name} ({number})" for number in count(2)))
    return next(candidate for candidate in numbered if candidate not in groups)


def _split_by_code(groups: Groups) -> Groups:
    """Split each group by the version of the user's code, since other code is another method."""
    split: Groups = {}
    for label, runs in groups.items():
        changed = changed_modules(*(run.code[-1] for run in runs if run.code))
        for run in runs:
            last = run.code[-1] if run.code else {}
            marks = [
                f"{module}@{last[module]['sha256'][:6]}" for module in changed if module in last
            ]
            split.setdefault(", ".join([label, *marks]), []).append(run)
    return split


def _warn_of_code(runs: list[StoredRun]) -> None:
    """Warn if the user's code differs between the runs, or has changed since they were trained."""
    records = [code for run in runs for code in run.code]
    if changed := changed_modules(*records):
        names = ", ".join(changed)
        warnings.warn(
            f"these runs were trained with different versions of your code: {names}.", stacklevel=1
        )
    merged = {
        module: record
        for code in records
        for module, record in code.items()
        if module not in changed
    }
    if edited := changed_modules(merged, current_digests(merged)):
        warnings.warn(
            f"your code has changed since these runs: {describe_change(merged, edited)}.",
            stacklevel=1,
        )


def _is_primary(key: str) -> bool:
    """Return whether the key is a primary choice, from which many defaults follow."""
    return key in _PRIMARY_KEYS or (key.startswith("agents.") and key.endswith(".name"))


def _format_value(value: Any) -> str:
    """Return a setting's value as text for a label."""
    if isinstance(value, str):
        return value
    return _UNSET if value is None else json.dumps(value, ensure_ascii=False, default=str)


def _natural_order(value: str) -> tuple[float, str]:
    """Return a sort key that puts numbers first, in numeric order, and then text."""
    try:
        return float(value), value
    except ValueError:
        return float("inf"), value


def _warn_of_versions(runs: list[StoredRun]) -> None:
    """Warn if the runs were trained with different versions of a simulator."""
    seen = defaultdict(set)
    for versions in (versions for run in runs for versions in run.versions):
        for package, version in versions.items():
            seen[package].add(version)
    for package, found in seen.items():
        if len(found) > 1 and package not in _NOT_SIMULATORS:
            warnings.warn(
                f"these runs were trained with {package} {' and '.join(sorted(found))}, so "
                "their environments may behave differently.",
                stacklevel=1,
            )
