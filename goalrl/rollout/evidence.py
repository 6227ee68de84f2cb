"""Measurements from a finished episode of how the agent's actions influence each goal.

A behavior is an object that chooses actions for a batch of episodes, with or without exploration. A
task's goal mask marks the entries of the goal vector that the task uses.
"""

import numpy as np

from goalrl.core.data import NO_TASK, Array, Columns, Episode, InfluenceEvidence, row_of
from goalrl.core.protocols import GoalSpec
from goalrl.core.sensor_noise import measure_noise, steadied
from goalrl.curriculum.influence import responses
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.tasks import TaskSet
from goalrl.replay.useful_steps import met_tasks

# The first two are shares of the distance from an episode's start to its goal.
_MOVED = 0.2
_CHANGED = 0.01
# This is a multiple of the distance at which a guide hands over.
_ARRIVED = 2.0
# An object that comes to rest within so many states of the start was only settling.
_SETTLING = 7


def evidence_of(
    episode: Episode, memory: Columns, env_spec: EnvironmentSpec, spec: GoalSpec
) -> InfluenceEvidence:
    """Return an episode's evidence of influence. `memory` is the behavior's at its end."""
    tasks, achieved = env_spec.tasks, env_spec.tasks.steadied(episode.achieved.astype(np.float64))
    at_start, at_end = (
        met_tasks(spec, episode.achieved[row], episode.desired[row], row_of(episode.info, row))
        for row in (0, -1)
    )
    if not np.isnan(episode.successes[-1]):
        at_end[episode.task] = episode.successes[-1]
    mask, start = tasks.masks[episode.task], episode.achieved[:1]
    goal = spec.task_goals(start, episode.desired[:1], np.array([episode.task]))[0]
    distance = float(np.linalg.norm((goal - achieved[0])[mask]))
    several = tasks.practiced.sum() > 1
    return InfluenceEvidence(
        met_at_start=at_start,
        met_at_end=at_end,
        responses=_responses(episode, achieved, distance, env_spec) if several else np.zeros(0),
        promptness=_promptness(episode, achieved, goal, tasks),
        stone=int(memory.get("stone", NO_TASK)),
        met_stone=not memory.get("on_stone", False),
        guided=bool(memory.get("guided", False)),
        handed_over=bool(memory.get("touched", False)),
        terminated=bool(episode.terminated),
        head_start=_has_head_start(episode, tasks),
    )


def _promptness(episode: Episode, achieved: Array, goal: Array, tasks: TaskSet) -> float:
    """Return how early the task's object moved, from 1 at once to 0 for never.

    With several objects, this is the mean over those that started away from their goals.
    """
    objects = [np.flatnonzero(tasks.masks[episode.task])]
    if several := tasks.objects.get(episode.task):
        objects = list(several.positions[~several.placed(achieved[:1], goal[None])[0]]) or objects
    scores, has_objects = [], any(guide in tasks.toward for guide in tasks.guides[episode.task])
    for entries in objects:
        path = achieved[:, entries]
        distance = np.linalg.norm(goal[entries] - path[0])
        if not tasks.noisy_parts and (noise := measure_noise([path])):
            # A run without discovery knows only what this episode shows of its sensors.
            path = steadied(path, noise)
        # An object may drop into place after a reset, before anything touches it.
        moves = np.linalg.norm(np.diff(path[:_SETTLING], axis=0), axis=1) > _CHANGED * distance
        settled = moves.argmin() if has_objects else 0
        moved = np.linalg.norm(path[1:] - path[settled], axis=1) > _MOVED * distance
        moved[:settled] = False
        scores.append(moved.any() * (1 - moved.argmax() / len(moved)))
    return float(np.mean(scores))


def _has_head_start(episode: Episode, tasks: TaskSet) -> bool:
    """Return whether an episode starts with the end effector where its guide would lead it."""
    start, desired = episode.achieved[:1], episode.desired[:1]
    return any(
        tasks.within(
            guide,
            start,
            tasks.goals_of(guide, start, desired),
            tasks.configs[guide].hand_over,
            _ARRIVED,
        )[0]
        for guide in tasks.guides[episode.task]
        if guide in tasks.toward
    )


def _responses(
    episode: Episode, achieved: Array, distance: float, env_spec: EnvironmentSpec
) -> Array:
    """Return how the direction in which each goal entry changed goes with each action entry.

    A change below a tenth of its part's tolerance may be jitter, and is ignored.
    """
    least = env_spec.tasks.tolerances / 10
    least[np.isinf(least)] = _CHANGED * distance
    changes = np.diff(achieved, axis=0)
    return responses(
        np.sign(changes) * (np.abs(changes) > least), env_spec.actions.as_vectors(episode.actions)
    )
