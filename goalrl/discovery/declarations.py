"""Conversion of a detected end effector into the `parts` and `tasks` tables of a relay."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from goalrl.discovery.effector_detection import Detection
from goalrl.discovery.effectors import Effector
from goalrl.goals.tasks import TaskSet

# These are fractions of the contact distance. A guide that stopped at the first touch would leave a
# gripper beside its object, not around it.
_HAND_OVER_IN_CONTACTS = 0.4
_TOLERANCE_IN_CONTACTS = 0.65
_OBJECT = "object"


class GoalTarget(NamedTuple):
    """A piece of the goal, such as an object's position, that some tasks have to move."""

    part: str | None
    """This is the part's name, or None for the whole of the environment's goal."""
    entries: list[int]
    tasks: list[str]
    detected: bool = False
    """This is whether discovery found the piece within a larger goal, so that it is no part yet."""
    tolerance: float | None = None
    """This is how near to its goal a detected piece has to be, if there are several."""

    @property
    def label(self) -> str:
        """Return what a message calls the piece."""
        if self.detected:
            return f"the position at goal entries {self.entries}"
        return self.part or "the achieved goal"


def find_targets(tasks: TaskSet, loose: Container[str] | None = None) -> list[GoalTarget]:
    """Return the pieces of the goal to find an end effector for.

    They are each task's first part, and its other parts of that size, which may be further objects.
    If the parts that are `loose` objects are known, only those count as such. There are no targets
    if the tasks already have guides, or parts of the observation.
    """
    if tasks.goal_size > tasks.environment_goal_size or any(tasks.guides):
        return []
    loose = tasks.parts if loose is None else loose
    targets: dict[str | None, GoalTarget] = {}
    for name in tasks.practiced_names:
        task = tasks.configs[tasks.index(name)]
        if not task.parts:
            whole = GoalTarget(None, list(range(tasks.goal_size)), [])
            targets.setdefault(None, whole).tasks.append(name)
            continue
        first, *others = task.parts
        alike = [part for part in others if tasks.parts[part].size == tasks.parts[first].size]
        for part in [first, *(part for part in alike if first in loose and part in loose)]:
            if task.toward is None and tasks.parts[part].distance == "euclidean":
                new = GoalTarget(part, tasks.entries_of([part]), [])
                targets.setdefault(part, new).tasks.append(name)
    return list(targets.values())


def declare_relay(target: GoalTarget, detection: Detection) -> dict[str, dict[str, Any]]:
    """Return the `parts` and `tasks` tables of a relay that leads the end effector to a target."""
    assert detection.effector is not None
    return relay_tables(target, _effector_part(detection.effector, target), detection.contact)


def declare_noise(target: GoalTarget, detection: Detection, tasks: TaskSet) -> dict[str, Any]:
    """Return the `parts` table that records the noise of a target's sensor, unless it has one."""
    name = target.part or _OBJECT
    known = tasks.parts.get(name)
    if detection.noise is None or (known and known.noise is not None):
        return {}
    part = (
        known.model_dump(mode="json", exclude_defaults=True) if known else {"goal": target.entries}
    )
    return {"parts": {name: part | {"noise": _rounded(detection.noise)}}}


def relay_tables(
    target: GoalTarget, effector_part: dict[str, Any], contact: float, after: str | None = None
) -> dict[str, dict[str, Any]]:
    """Return the tables of a relay whose end effector touches the target at `contact` from it.

    If `after` names a task, that acts until it is done, before the target is approached.
    """
    suffix = "" if target.part is None else f"-{target.part}"
    effector, guide, moved = f"effector{suffix}", f"approach{suffix}", target.part or _OBJECT
    parts = {effector: effector_part | {"tolerance": _rounded(_TOLERANCE_IN_CONTACTS * contact)}}
    if target.part is None or target.detected:
        parts[moved] = {"goal": target.entries}
        parts[moved] |= {"tolerance": _rounded(target.tolerance)} if target.tolerance else {}
    approach: dict[str, Any] = {
        "parts": [effector],
        "toward": [moved],
        "hand_over": hand_over_distance(contact),
    }
    approach |= {} if after is None else {"guide": after}
    return {
        "parts": parts,
        "tasks": {name: {"guide": guide} for name in target.tasks} | {guide: approach},
    }


def guide_lists(relays: Sequence[tuple[GoalTarget, Any]]) -> dict[str, Any]:
    """Return the `tasks` table that lists the guides of each task that has several targets."""
    guides: dict[str, list[str]] = {}
    for target, _ in relays:
        for task in target.tasks:
            guides.setdefault(task, []).append(f"approach-{target.part}")
    return {"tasks": {task: {"guide": names} for task, names in guides.items() if len(names) > 1}}


def describe(detections: list[tuple[GoalTarget, Detection]]) -> str:
    """Return a one-line summary of the detections. Targets with the same result share a clause."""
    clauses: dict[str, list[str]] = {}
    for target, detection in detections:
        clause = f"{detection.reason}, so relay exploration is not used for it"
        if detection.effector is not None:
            moved = detection.reason or f"{'is' if detection.sure else 'may be'} moved by"
            clause = (
                f"{moved} an end effector at observation entries "
                f"{detection.effector.entries.tolist()}"
                + ", and slides on after a hit"
                * detection.coasts
                + ". Exploration will first bring the end effector to within "
                f"{hand_over_distance(detection.contact):g} of it"
            )
        if detection.noise:
            clause = f"has a sensor noise of {_rounded(detection.noise):g}, and {clause}"
        clauses.setdefault(clause, []).append(target.label)
    return ". Also, ".join(
        f"{'each of ' * (len(names) > 1)}{', '.join(names)} {clause}"
        for clause, names in clauses.items()
    )


def _effector_part(effector: Effector, target: GoalTarget) -> dict[str, Any]:
    """Return the simplest part whose value is the target plus the end effector's offset from it."""
    entries, scale, slope, shift, _ = effector
    part: dict[str, Any] = {"observation": entries.tolist()}
    goal_weights = np.eye(len(scale)) - scale @ slope
    if not np.allclose(goal_weights, 0):
        part |= {"goal": target.entries, "matrix": np.hstack([scale, goal_weights]).tolist()}
    elif shift.any() or not np.array_equal(scale, np.eye(len(entries))):
        part["matrix"] = scale.tolist()
    return part | {"offset": (-scale @ shift).tolist()} if shift.any() else part


def hand_over_distance(contact: float) -> float:
    """Return the distance from the object at which the guide hands over to the task."""
    return _rounded(_HAND_OVER_IN_CONTACTS * contact)


def _rounded(length: float) -> float:
    """Round a length to two significant digits."""
    return float(f"{length:.2g}")
