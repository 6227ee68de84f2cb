"""A task suite joins several environments with the same spaces, as the tasks of one."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from goalrl_envs.common import Array, Expert, published
from goalrl_envs.experts import scripted_expert

Environment = gymnasium.Env[Any, Any]
TASK_INDEX = "task_index"
"""Under this key, each step's `info` says which environment's `compute_reward` applies to it."""


class TaskSuite(gymnasium.Env[Any, Any]):
    """Each episode takes place in one of several environments, which `options["task"]` names.

    Args:
        members: The environments by task name. Of one with several tasks, the default task is used.
            Each needs a `TimeLimit`, or an attribute `step_limit`.

    Raises:
        ValueError: If the environments' spaces differ.
    """

    def __init__(self, members: Mapping[str, Environment]) -> None:
        self._members = dict(members)
        self.task, self.active = next(iter(members.items()))
        self._indices = {name: index for index, name in enumerate(members)}
        self._check_spaces()
        self.action_space = self.active.action_space
        self.observation_space = reduce(_hull, (env.observation_space for env in members.values()))
        self.metadata, self.render_mode = self.active.metadata, self.active.render_mode
        self.step_limit = max(
            published(member, "_max_episode_steps") or published(member, "step_limit")
            for member in members.values()
        )
        counts = (published(member, "goalrl_num_goals") or 1 for member in members.values())
        self.goalrl_num_goals = math.lcm(*counts)
        self.goal_parts: dict[str, dict[str, Any]] = {}
        self.goal_tasks = {name: self._adopt_task(name) for name in members}
        self._share_descriptions()

    @property
    def data(self) -> Any:
        """Return the MuJoCo data of the environment that is in use, or None."""
        return getattr(self.active.unwrapped, "data", None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Start an episode of the task that `options` names, or else of the first."""
        super().reset(seed=seed)
        options = dict(options or {})
        if (task := options.pop("task", next(iter(self._members)))) not in self._members:
            raise ValueError(f"unknown task {task!r}; the tasks are {', '.join(self._members)}")
        self.task, self.active = task, self._members[task]
        # A member's generator would otherwise depend on which tasks came before.
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        observation, info = self.active.reset(seed=seed, options=options or None)
        return observation, self._named(info)

    def step(self, action: Any) -> Any:
        *result, info = self.active.step(action)
        return *result, self._named(info)

    def render(self) -> Any:
        return self.active.render()

    def close(self) -> None:
        for member in self._members.values():
            member.close()

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        """Return the reward for a goal or a batch, from the environments that `info` names."""
        return self._ask_members("compute_reward", achieved_goal, desired_goal, info)

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        """Return whether each goal ends the episode, in the environments that `info` names."""
        return self._ask_members("compute_terminated", achieved_goal, desired_goal, info)

    def scripted_expert(self) -> Expert | None:
        """Return an expert for those tasks whose environments have one, or None if none has."""
        found = {name: scripted_expert(member) for name, member in self._members.items()}
        experts = {name: expert for name, expert in found.items() if expert is not None}
        return (
            Expert(lambda seen: experts[self.task].act(seen), tuple(experts)) if experts else None
        )

    def _named(self, info: dict[str, Any]) -> dict[str, Any]:
        """Return a member's `info`, with the suite's name and index for its task."""
        return info | {"task": self.task, TASK_INDEX: self._indices[self.task]}

    def _ask_members(self, method: str, achieved: Any, desired: Any, info: Any) -> Any:
        """Call a method of each row's environment. Rows that name none go to the present one."""
        members, present = list(self._members.values()), self._indices[self.task]
        if info is None or isinstance(info, Mapping):
            member = members[int((info or {}).get(TASK_INDEX, present))]
            return _call(member, method, achieved, desired, _unnamed(info or {}))
        indices = np.array([row.get(TASK_INDEX, present) for row in info], int)
        answers = np.zeros(len(indices))
        for index in np.unique(indices):
            rows = np.flatnonzero(indices == index)
            goals = (_rows_of(goal, rows) for goal in (achieved, desired))
            infos = np.array([_unnamed(info[row]) for row in rows], object)
            answers[rows] = _call(members[index], method, *goals, infos)
        return answers

    def _check_spaces(self) -> None:
        """Raise a ValueError that names the first two environments whose spaces differ."""
        for name, member in self._members.items():
            for kind, form in (("observation", _form), ("action", repr)):
                first, other = (getattr(env, f"{kind}_space") for env in (self.active, member))
                if form(first) != form(other):
                    raise ValueError(
                        f"the tasks {self.task!r} and {name!r} need the same {kind} space. They "
                        f"have {form(first)} and {form(other)}"
                    )

    def _adopt_task(self, name: str) -> dict[str, Any]:
        """Return a member's task as one of the suite, and add its goal parts to the suite's."""
        member, table = self._members[name], {"separate": True}
        if not (tasks := published(member, "goal_tasks")):
            return table
        task = tasks[published(member, "task") or next(iter(tasks))]
        names = {}
        for part, fields in (published(member, "goal_parts") or {}).items():
            is_taken = self.goal_parts.get(part, fields) != fields
            names[part] = f"{name}-{part}" if is_taken else part
            self.goal_parts[names[part]] = fields
        kept = {"tolerance": task["tolerance"]} if "tolerance" in task else {}
        kept |= {"parts": [names[part] for part in task["parts"]]} if task.get("parts") else {}
        return table | kept

    def _share_descriptions(self) -> None:
        """Publish what all members say alike about their entries, and then their end effectors."""
        members = list(self._members.values())
        for name in ("observation_names", "goal_names", "goal_parts"):
            first, *others = (published(member, name) for member in members)
            if first is None or any(other != first for other in others):
                return
            setattr(self, name, first)
        publishers = [published(member, "goal_effectors") for member in members]
        if all(publishers):
            self.goal_effectors = lambda: {
                part: facts for publish in publishers for part, facts in publish().items()
            }


def _call(member: Environment, method: str, *arguments: Any) -> Any:
    """Call a member's method. One that it lacks or leaves abstract gives False."""
    try:
        return found(*arguments) if (found := published(member, method)) else False
    except NotImplementedError:
        return False


def _unnamed(info: Mapping[str, Any]) -> Any:
    """Return an `info` without the suite's name for the task, which the member does not know."""
    return {key: info[key] for key in info if key != "task"} if "task" in info else info


def _rows_of(goals: Any, rows: Array) -> Any:
    """Return some rows of a batch of goals, which may be a dictionary of arrays."""
    if isinstance(goals, Mapping):
        return {key: _rows_of(values, rows) for key, values in goals.items()}
    return goals[rows]


def _form(space: spaces.Space[Any]) -> str:
    """Return a description of an observation space that leaves out the bounds of its boxes."""
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{key}: {_form(item)}" for key, item in space.items()) + "}"
    return f"{space.dtype} of shape {space.shape}" if isinstance(space, spaces.Box) else repr(space)


def _hull(first: Any, second: Any) -> spaces.Space[Any]:
    """Return the smallest space that contains two spaces of the same form."""
    if isinstance(first, spaces.Dict):
        return spaces.Dict([(key, _hull(item, second[key])) for key, item in first.items()])
    if isinstance(first, spaces.Box):
        bounds = np.minimum(first.low, second.low), np.maximum(first.high, second.high)
        return spaces.Box(*bounds, dtype=first.dtype.type)
    same: spaces.Space[Any] = first
    return same
