"""The goal spec of a set of tasks."""

import warnings

import numpy as np

from goalrl.core.data import Array, Ending, Episode, Info, Outcome
from goalrl.core.errors import InputError
from goalrl.core.state import StateDict
from goalrl.goals.own_goal import OwnGoal
from goalrl.goals.tasks import TaskSet, rows_by_task


class TaskSpec:
    """A task with parts earns 0 within tolerance and -1 outside; one without, the environment's.

    `native` marks the tasks that the environment knows. Only those can end an episode by success.
    """

    def __init__(
        self, tasks: TaskSet, own_goal: OwnGoal | None, native: Array, ends_on_success: bool
    ) -> None:
        self._tasks = tasks
        self._own_goal = own_goal
        self._native = native
        self._ends_on_success = ends_on_success
        self.info_keys = own_goal.info_keys if own_goal else []
        self.dense = own_goal is not None and own_goal.dense
        """If so, only the environment can say which steps are successes."""

    @property
    def masks(self) -> Array:
        return self._tasks.masks

    def task_goals(self, achieved: Array, desired: Array, tasks: Array) -> Array:
        return self._tasks.task_goals(achieved, desired, tasks)

    def evaluate(self, achieved: Array, desired: Array, tasks: Array, info: Info) -> Outcome:
        reward, success = np.zeros(len(tasks)), np.zeros(len(tasks), bool)
        for task, rows in rows_by_task(tasks):
            if self._tasks.configs[task].parts is not None:
                met = self._tasks.within(task, achieved[rows], desired[rows])
                reward[rows], success[rows] = met - 1.0, met
            elif self._own_goal is not None:
                own_info = {key: values[rows] for key, values in info.items()}
                reward[rows], success[rows] = self._own_goal.evaluate(
                    achieved[rows], desired[rows], own_info
                )
        return Outcome(reward, success, success & self._native[tasks] & self._ends_on_success)

    def calibrate(self, episode: Episode) -> None:
        """Learn from a real episode what an environment's functions do not tell."""
        if not self._native[episode.task]:
            return
        self._ends_on_success |= episode.terminated and episode.ending is Ending.OPEN
        if self._own_goal is not None and self._tasks.configs[episode.task].parts is None:
            if self.dense and episode.terminated and np.isnan(episode.successes[-1]):
                raise InputError(
                    "an episode ended, and with a dense reward goalrl cannot tell success from a "
                    "crash. Make step() set info['is_success'] on every step."
                )
            self._own_goal.calibrate(
                episode.achieved[1:], episode.desired, episode.info, episode.successes
            )
        if in_proportion(episode.extra_rewards, episode.rewards - episode.extra_rewards):
            warnings.warn(
                "step() scales compute_reward or adds a bonus for the goal, so hindsight pays the "
                "wrong rewards. Move that into compute_reward.",
                stacklevel=1,
            )

    def state_dict(self) -> StateDict:
        own_goal = self._own_goal and self._own_goal.state_dict()
        return {"own_goal": own_goal, "ends_on_success": self._ends_on_success}

    def load_state_dict(self, state: StateDict) -> None:
        if self._own_goal is not None:
            self._own_goal.load_state_dict(state["own_goal"])
        self._ends_on_success = state["ends_on_success"]


def in_proportion(first: Array, second: Array) -> bool:
    """Only if both vary by more than rounding, and over too many steps for chance."""
    if len(first) < 8 or min(np.ptp(first), np.ptp(second)) < 1e-4:
        return False
    return bool(abs(np.corrcoef(first, second)[0, 1]) > 0.9999)
