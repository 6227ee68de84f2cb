"""Declared tasks, laid out as arrays over one goal vector."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError, suggest
from goalrl.goals.declarations import PartConfig, TaskConfig, check_declarations
from goalrl.goals.distances import DISTANCES


def rows_by_task(tasks: Array) -> Iterator[tuple[int, Array | slice]]:
    """Each task in a batch with its rows; a slice where that is all of them, to spare a copy."""
    present = np.flatnonzero(np.bincount(tasks))
    for task in present:
        yield int(task), slice(None) if len(present) == 1 else np.flatnonzero(tasks == task)


class MappedPart(NamedTuple):
    """Its value is these entries, end to end, times `weights`, plus `offset`."""

    observation: list[int]
    goal: list[int]
    weights: Array
    offset: Array


class TaskSet:
    """The goal vector is the environment's goal, the entries `observed`, and the parts `mapped`."""

    def __init__(
        self,
        parts: Mapping[str, PartConfig],
        tasks: Mapping[str, TaskConfig],
        observation_size: int,
        environment_goal_size: int,
    ) -> None:
        check_declarations(parts, tasks, observation_size, environment_goal_size)
        self.parts = dict(parts)
        self.names = list(tasks)
        self.configs = list(tasks.values())
        plain = {name: part for name, part in parts.items() if not part.matrix}
        self.observed = sorted({index for part in plain.values() for index in part.observation})
        self.environment_goal_size = environment_goal_size
        self.goal_size = environment_goal_size + len(self.observed)
        self._part_entries = {
            name: [*part.goal]
            + [environment_goal_size + self.observed.index(index) for index in part.observation]
            for name, part in plain.items()
        }
        self.mapped: list[MappedPart] = []
        for name, part in sorted(parts.items()):
            if part.matrix:
                self._part_entries[name] = list(range(self.goal_size, self.goal_size + part.size))
                self.goal_size += part.size
                maps = np.array(part.matrix).T, np.array(part.offset or [0.0] * part.size)
                self.mapped.append(MappedPart([*part.observation], [*part.goal], *maps))
        self.entries = [
            self.entries_of(task.parts) if task.parts else list(range(environment_goal_size))
            for task in self.configs
        ]
        self.goal_sources = np.tile(np.arange(self.goal_size), (len(tasks), 1))
        """Where each task's goal is, in the desired goal followed by the achieved one."""
        for sources, entries, task in zip(
            self.goal_sources, self.entries, self.configs, strict=True
        ):
            if task.toward is not None:
                sources[entries] = np.add(self.entries_of(task.toward), self.goal_size)
        self.toward = {
            index: self.entries_of(task.toward)
            for index, task in enumerate(self.configs)
            if task.toward is not None
        }
        """For tasks whose goal is the present value of other entries, those entries."""
        self.masks = np.zeros((len(tasks), self.goal_size), bool)
        for mask, entries in zip(self.masks, self.entries, strict=True):
            mask[entries] = True
        self.tolerances = np.full(self.goal_size, np.inf)
        """For each entry, the least of any part that has it."""
        for name, part in parts.items():
            own = self._part_entries[name]
            self.tolerances[own] = np.minimum(self.tolerances[own], part.tolerance)
        self.practiced = np.array([task.practiced for task in self.configs])
        self.guides = [
            None if task.guide is None else self.names.index(task.guide) for task in self.configs
        ]

    def __len__(self) -> int:
        return len(self.names)

    @property
    def practiced_names(self) -> list[str]:
        return [self.names[task] for task in np.flatnonzero(self.practiced)]

    def index(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"unknown task {name!r}. {suggest(name, self.names)}")
        return self.names.index(name)

    def observe(self, observations: Array, achieved: Array) -> Array:
        """The rest of the goal vector, beyond the environment's own. For one state or for many."""
        values = observations[..., self.observed]
        for part in self.mapped:
            sources = [observations[..., part.observation], achieved[..., part.goal]]
            mapped = np.concatenate(sources, axis=-1) @ part.weights + part.offset
            values = np.concatenate([values, mapped], axis=-1)
        return values

    def task_goals(self, achieved: Array, desired: Array, tasks: Array) -> Array:
        goals = desired.copy()
        for task, sources in self.toward.items():
            rows = np.flatnonzero(tasks == task)[:, None]
            goals[rows, self.entries[task]] = achieved[rows, sources]
        return goals

    def within(
        self,
        task: int,
        achieved: Array,
        desired: Array,
        tolerance: float | None = None,
        slack: float = 1,
    ) -> Array:
        """Whether all its parts are within `slack` times `tolerance`, by default the task's own."""
        config = self.configs[task]
        tolerance = config.tolerance if tolerance is None else tolerance
        met = np.ones(len(achieved), bool)
        for name in config.parts or ():
            part, entries = self.parts[name], self._part_entries[name]
            distance = DISTANCES[part.distance](achieved[:, entries], desired[:, entries])
            met &= distance <= slack * (part.tolerance if tolerance is None else tolerance)
        return met

    def entries_of(self, parts: Sequence[str]) -> list[int]:
        return [entry for name in parts for entry in self._part_entries[name]]
