"""The base of environments that publish their tasks as plain data."""

from typing import Any

import gymnasium
import numpy as np

from goalrl_envs.common import Array, Observation, Step, check_render_mode


class TaskEnv(gymnasium.Env[Observation, Any]):
    """A step earns 0 if all of the task's parts are within tolerance of the goal, and else -1.

    `goal_parts` and `goal_tasks` have the keys of the `parts` and `tasks` tables of a config.
    An episode's task is `task`, unless `reset(options={"task": name})` names another.
    """

    ends_on_success = False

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
        self.task = self._default_task = self._known(next(iter(tasks)) if task is None else task)
        self.render_mode = check_render_mode(render_mode)

    def start_episode(self) -> None:
        """Draw a start state and a goal for `self.task`."""
        raise NotImplementedError

    def advance(self, action: Any) -> None:
        raise NotImplementedError

    def observe(self) -> Observation:
        raise NotImplementedError

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.task = self._known((options or {}).get("task", self._default_task))
        self.start_episode()
        return self.observe(), {"task": self.task}

    def step(self, action: Any) -> Step:
        self.advance(action)
        observation = self.observe()
        achieved, desired = observation["achieved_goal"], observation["desired_goal"]
        success = bool(self._task_met(self.task, achieved, desired))
        info = {"task": self.task, "is_success": success}
        return observation, success - 1.0, success and self.ends_on_success, False, info

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        return self._met(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        return self._met(achieved_goal, desired_goal, info) & self.ends_on_success

    def compute_truncated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        return np.zeros(achieved_goal.shape[:-1], bool)

    def _met(self, achieved: Array, desired: Array, info: Any) -> Any:
        """`info` is one dictionary or one per row. Rows that name no task get the present one."""
        if info is None or isinstance(info, dict):
            return self._task_met((info or {}).get("task", self.task), achieved, desired)
        names = np.array([row.get("task", self.task) for row in info])
        met = np.zeros(len(names), bool)
        for name in np.unique(names):
            rows = names == name
            met[rows] = self._task_met(name, achieved[rows], desired[rows])
        return met

    def _task_met(self, name: str, achieved: Array, desired: Array) -> Any:
        squares, met = np.square(achieved - desired), np.True_
        for entries, tolerance, is_quaternion in self._conditions[name]:
            if is_quaternion:
                cosine = np.abs((achieved * desired).take(entries, axis=-1).sum(axis=-1))
                met = met & (cosine >= np.cos(tolerance / 2))
            else:
                met = met & (np.sqrt(squares.take(entries, axis=-1).sum(axis=-1)) <= tolerance)
        return met

    def _known(self, task: str) -> str:
        if task not in self._conditions:
            raise ValueError(f"unknown task {task!r}; the tasks are {', '.join(self._conditions)}")
        return task
