"""A scene's goal vector is made of named entries, and each task cares about some of them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from goalrl_envs.common import Array


class GoalEntry(NamedTuple):
    """An entry is a few numbers of the goal, such as a body's position.

    Attributes:
        name: Its name. The observation's entry of that name is the sensors' reading of it.
        size: How many numbers it has.
        read: This returns its true value from an `MjData`.
        lifted_by: The objects that raise its last number by as much as they grow.
    """

    name: str
    size: int
    read: Callable[[Any], Array]
    lifted_by: tuple[str, ...] = ()


class Part(NamedTuple):
    """A part is an entry that has to come within a tolerance of its goal."""

    entry: GoalEntry
    tolerance: float
    is_quaternion: bool = False


class GoalVector:
    """This lays out the entries of all parts, each once and in the order of their first mention.

    Args:
        parts: All parts, by name.
        tasks: The names of each task's parts, by task.

    Attributes:
        indices: The indices of each entry, by its name.
        of_task: The indices of all of a task's parts, by task.
        leading: The indices of a task's first part, which says where its body is to go.
    """

    def __init__(self, parts: Mapping[str, Part], tasks: Mapping[str, list[str]]) -> None:
        self._parts, self._tasks = parts, tasks
        self._entries = list({part.entry.name: part.entry for part in parts.values()}.values())
        self.indices: dict[str, list[int]] = {}
        size = 0
        for entry in self._entries:
            self.indices[entry.name] = list(range(size, size := size + entry.size))
        by_part = {name: self.indices[part.entry.name] for name, part in parts.items()}
        self.of_task = {
            task: np.concatenate([by_part[name] for name in names]) for task, names in tasks.items()
        }
        self.leading = {task: np.array(by_part[names[0]]) for task, names in tasks.items()}

    def tables(self) -> tuple[dict[str, dict[str, Any]], dict[str, dict[str, Any]]]:
        """Return the parts and the tasks, as a config's tables of those names have them."""
        parts = {
            name: {"goal": self.indices[part.entry.name], "tolerance": part.tolerance}
            | ({"distance": "quaternion"} if part.is_quaternion else {})
            for name, part in self._parts.items()
        }
        return parts, {task: {"parts": names} for task, names in self._tasks.items()}

    def read(self, data: Any) -> Array:
        """Return the achieved goal in the state that `data` has."""
        return np.concatenate([entry.read(data) for entry in self._entries])

    def lift(self, goal: Array, growth: Mapping[str, float]) -> None:
        """Raise a goal for objects whose middle is higher than usual, by so many meters each."""
        for entry in self._entries if growth else ():
            goal[self.indices[entry.name][-1]] += sum(
                growth.get(name, 0) for name in entry.lifted_by
            )
