"""This is the base class of environments that publish their tasks as plain data."""

from typing import Any

import gymnasium
import numpy as np

from goalrl_envs.common import Array, Observation, Step, check_render_mode


class TaskEnv(gymnasium.Env[Observation, Any]):
    """The reward is 0 if all of the task's goal parts are within tolerance, and otherwise -1.

    Args:
        parts: The goal parts, with the keys of a config's `parts` table. They are published as
            `goal_parts`.
        tasks: The tasks, with the keys of a config's `tasks` table. They are published as
            `goal_tasks`.
        task: The task of an episode, unless `reset(options={"task": name})` names another. None
            means the first.
        render_mode: None, or "rgb_array" for images.
    """

    ends_on_success = False
    goalrl_num_goals: int | None = None
    """A benchmark may have this many fixed goals, which an evaluation then takes in turn."""
    goal_index = 0
    """This says which of those the episode has."""

    def __init__(
        self,
        parts: dict[str, dict[str, Any]],
        tasks: dict[str, dict[str, Any]],
        task: str | None,
        render_mode: str | None,
    ) -> None:
        self.goal_parts = parts
        self.goal_tasks = tasks
        self._conditions = {
            name: [
                (
                    np.array(parts[part]["goal"]),
                    entry.get("tolerance", parts[part]["tolerance"]),
                    parts[part].get("distance") == "quaternion",
                )
                for part in entry["parts"]
            ]
            for name, entry in tasks.items()
        }
        self.task = self._default_task = self._checked_task(
            next(iter(tasks)) if task is None else task
        )
        self.render_mode = check_render_mode(render_mode)

    def start_episode(self) -> None:
        """Sample a start state and a goal for `self.task`."""
        raise NotImplementedError

    def advance(self, action: Any) -> None:
        """Apply an action, and simulate one step."""
        raise NotImplementedError

    def observe(self) -> Observation:
        """Return the present `observation`, `achieved_goal` and `desired_goal`."""
        raise NotImplementedError

    def judge(self, goal_is_met: bool) -> tuple[bool, bool]:
        """Return whether the last step counts as a success, and whether time has run out."""
        return goal_is_met, False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode of the task that `options` names, or else of the default task."""
        super().reset(seed=seed)
        self.task = self._checked_task((options or {}).get("task", self._default_task))
        if self.goalrl_num_goals is not None:
            drawn = int(self.np_random.integers(2**31)) if seed is None else seed
            self.goal_index = drawn % self.goalrl_num_goals
        self.start_episode()
        return self.observe(), {"task": self.task}

    def step(self, action: Any) -> Step:
        """Apply an action. The reward is sparse, and the info has `task` and `is_success`."""
        self.advance(action)
        observation = self.observe()
        achieved, desired = observation["achieved_goal"], observation["desired_goal"]
        met = bool(self._is_task_success(self.task, achieved, desired))
        success, truncated = self.judge(met)
        info = {"task": self.task, "is_success": success}
        return observation, met - 1.0, success and self.ends_on_success, truncated, info

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        """Return the sparse reward for a goal or a batch, under the tasks that `info` names."""
        return self._is_success(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        """Return for each goal whether it is achieved and that ends the episode."""
        return self._is_success(achieved_goal, desired_goal, info) & self.ends_on_success

    def compute_truncated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        """Return False for each goal, since only a time limit truncates an episode."""
        return np.zeros(achieved_goal.shape[:-1], bool)

    def _is_success(self, achieved: Array, desired: Array, info: Any) -> Any:
        """Return whether each goal is achieved. `info` is one dictionary, or one for each row.

        Rows that name no task are judged by the present one.
        """
        if info is None or isinstance(info, dict):
            return self._is_task_success((info or {}).get("task", self.task), achieved, desired)
        names = np.array([row.get("task", self.task) for row in info])
        success = np.zeros(len(names), bool)
        for name in np.unique(names):
            rows = names == name
            success[rows] = self._is_task_success(name, achieved[rows], desired[rows])
        return success

    def _is_task_success(self, name: str, achieved: Array, desired: Array) -> Any:
        """Return for each goal whether all parts of the named task are within tolerance."""
        squares, success = np.square(achieved - desired), np.True_
        for entries, tolerance, is_quaternion in self._conditions[name]:
            if is_quaternion:
                cosine = np.abs((achieved * desired).take(entries, axis=-1).sum(axis=-1))
                success = success & (cosine >= np.cos(tolerance / 2))
            else:
                success = success & (
                    np.sqrt(squares.take(entries, axis=-1).sum(axis=-1)) <= tolerance
                )
        return success

    def _checked_task(self, task: str) -> str:
        """Return the task's name, and raise a `ValueError` if there is no such task."""
        if task not in self._conditions:
            raise ValueError(f"unknown task {task!r}; the tasks are {', '.join(self._conditions)}")
        return task
