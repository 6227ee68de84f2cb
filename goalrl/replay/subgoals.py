"""A task with several objects is replayed as subgoals, each of which is about its next object.

Hindsight seldom finds an episode that has moved two objects on purpose, but many that moved one.
"""

import numpy as np

from goalrl.core.data import Array, GoalOutcome, Info
from goalrl.core.protocols import GoalSpec


def ignored_entries(spec: GoalSpec, achieved: Array, goals: Array, tasks: Array) -> Array:
    """Return a mask of the goals' entries that are the position of another object than the next."""
    ignored = np.zeros(goals.shape, bool)
    for task, objects in spec.objects.items():
        others = objects.next(achieved, goals)[:, None] != np.arange(len(objects.positions))
        ignored[:, objects.positions] |= (others & (tasks == task)[:, None])[..., None]
    return ignored


def replayed_outcome(
    spec: GoalSpec, achieved: Array, goals: Array, tasks: Array, info: Info
) -> GoalOutcome:
    """Return what `spec.evaluate` does, except that each object must be within its own tolerance.

    A reward for the whole goal would let one object use up the tolerance that all have to share.
    """
    outcome = spec.evaluate(achieved, goals, tasks, info)
    for task, objects in spec.objects.items():
        missed = (tasks == task) & ~objects.placed(achieved, goals).all(axis=1)
        outcome = GoalOutcome(
            np.where(missed, spec.unmet_rewards(outcome, tasks), outcome.reward),
            outcome.success & ~missed,
            outcome.terminated & ~missed,
        )
    return outcome
