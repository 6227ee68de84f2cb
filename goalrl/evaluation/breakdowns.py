"""Success is broken down by user-chosen goal, and by level of domain randomization.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

import os
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goalrl.core.errors import InputError
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.evaluation.evaluator import Evaluator
from goalrl.evaluation.goal_files import numbered_goals, read_goals
from goalrl.evaluation.report import EvaluatedEpisode, with_failures_scored
from goalrl.spaces.flattener import are_usable
from goalrl.storage.outputs import FilePath
from goalrl.storage.paths import user_path
from goalrl_envs.scene.settings import UNITS, SceneError

Goals = FilePath | ArrayLike
_LEVELS = 5


def chosen_goals(
    goals: Goals, environment: GoalEnvironment, tasks: Sequence[str]
) -> list[list[float]]:
    """Return the user's goals as lists, after checking all of them against the task."""
    layout = environment.env_spec.tasks
    if len(tasks) > 1:
        raise InputError(f"say which task the goals are for, with --task: {', '.join(tasks)}.")
    task = layout.index(tasks[0])
    size, config = len(layout.entries[task]), layout.configs[task]
    if not size or config.toward is not None or environment.env_spec.goal_image is not None:
        raise InputError(f"task {tasks[0]!r} has no numeric goal that could be chosen.")
    path = user_path(goals) if isinstance(goals, str | os.PathLike) else None
    listed = numbered_goals(goals, "goals") if path is None else read_goals(path)
    checked = []
    for where, goal in listed:
        if not are_usable(goal):
            raise InputError(f"{where}: a goal must be finite numbers, not {goal.tolist()}.")
        hint = " Are its commas decimal commas?" * (path is not None and len(goal) > size)
        if environment.is_scene_task(task):
            try:
                goal = environment.attribute("checked_goal")(tasks[0], goal)
            except SceneError as error:
                raise InputError(f"{where}: {error}{hint}") from error
        if len(goal) != size:
            raise InputError(f"{where}: a goal has {size} numbers, not {len(goal)}.{hint}")
        if config.low is not None and ((goal < config.low) | (goal > config.high)).any():
            raise InputError(
                f"{where}: {goal.tolist()} is outside the task's goals, "
                f"{config.low} to {config.high}."
            )
        checked.append(goal.tolist())
    return checked


def success_by_goal(
    attempts: list[EvaluatedEpisode], goals: list[list[float]], goal_of: dict[int, int]
) -> list[dict[str, Any]]:
    """Return the statistics of each goal. `goal_of` maps an episode's seed to its goal's index."""
    ordered = sorted(attempts, key=lambda attempt: goal_of[attempt.seed])
    return [
        {"goal": goals[number], **_statistics(list(group))}
        for number, group in groupby(ordered, key=lambda attempt: goal_of[attempt.seed])
    ]


def success_by_randomization(
    evaluator: Evaluator, tasks: Sequence[str], seeds: list[int]
) -> dict[str, list[dict[str, Any]]] | None:
    """Return the success at five levels of each randomized quantity, or None if there is none.

    One quantity at a time is fixed, at levels from one end of its range to the other, while the
    others are sampled as usual. Every level is evaluated on the same fifth of the seeds. A level's
    `factor` is the amount itself for a quantity that has a unit.
    """
    scene, base_options = evaluator.problem.config.scene, evaluator.options
    if scene is None:
        return None
    by_quantity: dict[str, list[dict[str, Any]]] = {}
    for name, bounds in scene.randomize.ranges.items():
        # A range of a single value is a constant, which the main evaluation already covers.
        spaced = np.linspace if name in UNITS else np.geomspace
        for factor in () if bounds[0] == bounds[1] else spaced(*bounds, _LEVELS).round(9).tolist():
            level_seeds = seeds[::_LEVELS]
            pinned = {"physics": {name: factor}, "watch": False}
            evaluator.options = {seed: base_options[seed] | pinned for seed in level_seeds}
            evaluator.run(tasks, level_seeds)
            statistics = _statistics(with_failures_scored(evaluator.attempts))
            by_quantity.setdefault(name, []).append({"factor": factor, **statistics})
    return by_quantity or None


def _statistics(attempts: list[EvaluatedEpisode]) -> dict[str, Any]:
    """Return the episodes' count, success rate and, for a scene, mean final distance."""
    statistics = {
        "episodes": len(attempts),
        "success_rate": fmean(bool(attempt.score.success) for attempt in attempts),
    }
    distances = [attempt.motion["distance"] for attempt in attempts if attempt.motion]
    return statistics | ({"mean_final_distance": fmean(distances)} if distances else {})
