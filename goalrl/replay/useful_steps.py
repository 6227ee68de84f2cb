"""These functions decide which steps of an episode are worth replaying for which task.

A task's goal mask marks the entries of the goal vector that the task uses.
"""

import numpy as np

from goalrl.core.data import Array, Episode, Info, row_of
from goalrl.core.protocols import GoalSpec

# Comparing every state with every later one is quadratic, so long episodes are thinned to this.
_MAX_LATER_STATES = 64


def useful_steps(episode: Episode, spec: GoalSpec, influenced: Array | None = None) -> Array:
    """Return a mask, of the shape [tasks, steps], of the steps to replay for each task.

    A step is useful to the episode's task, and to any task whose achieved goal later moves beyond
    its tolerance. If `influenced` is given, only the tasks that it marks count, since the agent
    cannot have moved the others.
    """
    useful = np.zeros((len(spec.masks), len(episode)), bool)
    useful[episode.task] = True
    changed = episode.achieved[1:] != episode.achieved[:-1]
    others = ~spec.separate if influenced is None else influenced & ~spec.separate
    for task, mask in enumerate(spec.masks):
        if task == episode.task or not others[task]:
            continue
        changes = np.flatnonzero(changed[:, mask].any(axis=1)) + 1
        if len(changes) == 0:
            continue
        stride = -(-len(changes) // _MAX_LATER_STATES)
        later = changes[::-stride]
        steps, columns = np.nonzero(np.arange(len(episode))[:, None] < later)
        stayed = spec.evaluate(
            episode.achieved[steps],
            episode.achieved[later[columns]],
            np.full(len(steps), task),
            {key: values[steps] for key, values in episode.info.items()},
        ).success
        useful[task, steps[~stayed]] = True
    return useful


def achieved_tasks(episode: Episode, spec: GoalSpec) -> Array:
    """Return a mask of the tasks whose goal is unmet at the episode's start and met at its end."""
    before = met_tasks(spec, episode.achieved[0], episode.desired[0], row_of(episode.info, 0))
    after = met_tasks(spec, episode.achieved[-1], episode.desired[-1], row_of(episode.info, -1))
    return after & ~before & tasks_of_its_environment(episode, spec)


def tasks_of_its_environment(episode: Episode, spec: GoalSpec) -> Array:
    """Return a mask of the tasks that take place in the same environment as an episode."""
    mask: Array = ~spec.separate | (np.arange(len(spec.masks)) == episode.task)
    return mask


def met_tasks(spec: GoalSpec, achieved: Array, desired: Array, info: Info) -> Array:
    """Return a mask of the tasks whose goal is met in a single state."""
    tasks = np.arange(len(spec.masks))
    achieved, desired = (np.tile(goal, (len(tasks), 1)) for goal in (achieved, desired))
    info = {key: np.stack([value] * len(tasks)) for key, value in info.items()}
    return spec.evaluate(achieved, spec.task_goals(achieved, desired, tasks), tasks, info).success
