"""A task with several objects is replayed as subgoals, each of which is about its next object.

Hindsight seldom finds an episode that has moved two objects on purpose, but many that moved one.
"""

import numpy as np

from goalrl.core.data import Array, GoalOutcome, Info
from goalrl.core.protocols import GoalSpec

# Moving another object by its tolerance or more costs as much as this many steps do.
_DISTURBANCE_COST = 2.0


def subgoals(
    spec: GoalSpec, before: Array, after: Array, goals: Array, tasks: Array
) -> tuple[Array, Array, Array]:
    """Return the goals before and after some transitions, and a penalty for each transition.

    Only the next object keeps its goal, and each other one's is wherever it is at the time. The
    penalty is for moving those others.

    Args:
        spec: The goal spec.
        before: The achieved goals before the transitions.
        after: The achieved goals after them.
        goals: The whole goal of each transition.
        tasks: The task of each transition.
    """
    ignored, penalties = np.zeros(goals.shape, bool), np.zeros(len(goals), np.float32)
    for task, objects in spec.objects.items():
        others = objects.next(before, goals)[:, None] != np.arange(len(objects.positions))
        others &= (tasks == task)[:, None]
        ignored[:, objects.positions] |= others[..., None]
        moves = np.linalg.norm(objects.gaps(before, after), axis=2) / objects.tolerances
        penalties += _DISTURBANCE_COST * (moves.clip(max=1) * others).max(axis=1)
    return np.where(ignored, before, goals), np.where(ignored, after, goals), penalties


def replayed_outcome(
    spec: GoalSpec, achieved: Array, goals: Array, tasks: Array, info: Info
) -> GoalOutcome:
    """Return what `spec.evaluate` does, but with stricter rules for a task with several objects.

    Each has to be within its own tolerance, or one could use up what all have to share. And no
    success ends the episode, or it would be enough to knock an object through its goal.
    """
    outcome = spec.evaluate(achieved, goals, tasks, info)
    for task, objects in spec.objects.items():
        rows = tasks == task
        missed = rows & ~objects.placed(achieved, goals).all(axis=1)
        outcome = GoalOutcome(
            np.where(missed, spec.unmet_rewards(outcome, tasks), outcome.reward),
            outcome.success & ~missed,
            outcome.terminated & ~rows,
        )
    return outcome
