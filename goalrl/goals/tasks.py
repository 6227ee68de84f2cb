"""A set of declared tasks, with their parts laid out in one shared goal vector.

A practiced task is one that gets training episodes. A task's goal mask marks the entries of the
goal vector that the task uses. A part is a named group of those entries, such as a position.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError, suggest
from goalrl.core.moved_objects import MovedObjects
from goalrl.core.sensor_noise import steadied
from goalrl.goals.declarations import PartConfig, TaskConfig, check_declarations
from goalrl.goals.distances import DISTANCES


def rows_by_task(tasks: Array) -> Iterator[tuple[int, Array | slice]]:
    """Yield each task in a batch with its rows, as a slice if it has all, to avoid a copy."""
    present = np.bincount(tasks).nonzero()[0].tolist()
    for task in present:
        yield task, slice(None) if len(present) == 1 else (tasks == task).nonzero()[0]


def rows_at(values: Array, rows: Array | slice) -> Array:
    """Return `values[rows]`. For indices, `take` needs half the time."""
    return values[rows] if isinstance(rows, slice) else values.take(rows, axis=0)


def _columns(entries: Sequence[int]) -> Array | slice:
    """Return an index for some entries, as a slice if they are consecutive, to avoid a copy."""
    whole = range(entries[0], entries[-1] + 1)
    return slice(whole.start, whole.stop) if list(whole) == list(entries) else np.array(entries)


class MappedPart(NamedTuple):
    """A part that is an affine map of observation entries followed by goal entries."""

    observation: list[int]
    goal: list[int]
    weights: Array
    offset: Array


class TaskSet:
    """Validated tasks and parts, with the index arrays that locate them in the goal vector.

    The goal vector is the environment's goal, then the observation entries in `observed`, then the
    values of the parts in `mapped`.
    """

    def __init__(
        self,
        parts: Mapping[str, PartConfig],
        tasks: Mapping[str, TaskConfig],
        observation_size: int,
        environment_goal_size: int,
        sensed_goal: Sequence[int] = (),
    ) -> None:
        """Lay the parts out. A `matrix` reads any `sensed_goal` in place of the achieved goal."""
        check_declarations(parts, tasks, observation_size, environment_goal_size)
        observations = {name: list(map(int, part.observation)) for name, part in parts.items()}
        goals = {name: list(map(int, part.goal)) for name, part in parts.items()}
        self.parts = dict(parts)
        self.names = list(tasks)
        self.configs = list(tasks.values())
        unmapped = [name for name, part in parts.items() if not part.matrix]
        self.observed = sorted({index for name in unmapped for index in observations[name]})
        self.environment_goal_size = environment_goal_size
        self.goal_size = environment_goal_size + len(self.observed)
        self._part_entries = {
            name: goals[name]
            + [environment_goal_size + self.observed.index(index) for index in observations[name]]
            for name in unmapped
        }
        self.mapped: list[MappedPart] = []
        for name, part in sorted(parts.items()):
            if part.matrix:
                self._part_entries[name] = list(range(self.goal_size, self.goal_size + part.size))
                self.goal_size += part.size
                affine = np.array(part.matrix).T, np.array(part.offset or [0.0] * part.size)
                sources = observations[name], goals[name]
                if sensed_goal:
                    sources = sources[0] + [sensed_goal[index] for index in sources[1]], []
                self.mapped.append(MappedPart(*sources, *affine))
        self._part_columns = {
            name: _columns(entries) for name, entries in self._part_entries.items()
        }
        self._observed_columns = np.array(self.observed, int)
        self.entries = [
            self.entries_of(task.parts) if task.parts else list(range(environment_goal_size))
            for task in self.configs
        ]
        """These are the indices in the goal vector of each task's parts."""
        self.toward = {
            index: self.entries_of(task.toward)
            for index, task in enumerate(self.configs)
            if task.toward is not None
        }
        """This maps each task that follows other parts to those parts' indices."""
        self._toward_columns = {
            task: (_columns(self.entries[task]), _columns(sources))
            for task, sources in self.toward.items()
        }
        self.goal_sources = np.tile(np.arange(self.goal_size), (len(tasks), 1))
        """Each row indexes a task's goal in the desired goal followed by the achieved goal."""
        for index, followed in self.toward.items():
            self.goal_sources[index, self.entries[index]] = np.add(followed, self.goal_size)
        self.masks = np.zeros((len(tasks), self.goal_size), bool)
        for mask, entries in zip(self.masks, self.entries, strict=True):
            mask[entries] = True
        self.tolerances = np.full(self.goal_size, np.inf)
        """Each entry of the goal vector has the smallest tolerance of the parts that include it."""
        for name, part in parts.items():
            part_entries = self._part_entries[name]
            self.tolerances[part_entries] = np.minimum(
                self.tolerances[part_entries], part.tolerance
            )
        self.noisy_parts = [
            (self._part_entries[name], part.noise)
            for name, part in parts.items()
            if part.noise is not None
        ]
        """These are the indices and the noise of each part whose sensor is imperfect."""
        self.practiced = np.array([task.practiced for task in self.configs])
        self.guides = [tuple(map(self.names.index, task.guides)) for task in self.configs]
        """A task has no guide, one, or one for each of its objects."""
        self.objects = {
            task: self._objects_of(task) for task, guides in enumerate(self.guides) if guides[1:]
        }
        """These are the objects of each task that has several, in the order of its guides."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def practiced_names(self) -> list[str]:
        """Return the names of the tasks that get training episodes."""
        return [self.names[task] for task in np.flatnonzero(self.practiced)]

    @property
    def positions(self) -> list[tuple[int, ...]]:
        """Return the goal vector's indices for each Euclidean part, and any goal without parts."""
        parts = [name for name, part in self.parts.items() if part.distance == "euclidean"]
        positions = {tuple(self.entries_of([name])) for name in parts}
        if self.environment_goal_size and any(task.parts is None for task in self.configs):
            positions.add(tuple(range(self.environment_goal_size)))
        return sorted(positions)

    def index(self, name: str) -> int:
        """Return the index of a named task, or raise `InputError` if there is none."""
        if name not in self.names:
            raise InputError(f"unknown task {name!r}. {suggest(name, self.names)}")
        return self.names.index(name)

    def observe(self, observations: Array, achieved: Array) -> Array:
        """Return the achieved goal's entries beyond the environment's, for a state or a batch."""
        values = observations.take(self._observed_columns, axis=-1)
        for part in self.mapped:
            sources = [observations[..., part.observation], achieved[..., part.goal]]
            mapped = np.concatenate(sources, axis=-1) @ part.weights + part.offset
            values = np.concatenate([values, mapped], axis=-1)
        return values

    def task_goals(self, achieved: Array, desired: Array, tasks: Array) -> Array:
        """Return a copy of `desired`, with the current target for each task that follows a part."""
        goals = desired.copy()
        for task in self.toward:
            if len(rows := (tasks == task).nonzero()[0]):
                goals[rows] = self.goals_of(task, rows_at(achieved, rows), rows_at(desired, rows))
        return goals

    def goals_of(self, task: int, achieved: Array, desired: Array) -> Array:
        """Return what `task_goals` does, for rows that all have the same task."""
        goals = desired.copy()
        if task in self.toward:
            entries, sources = self._toward_columns[task]
            goals[:, entries] = achieved[:, sources]
        return goals

    def within(
        self,
        task: int,
        achieved: Array,
        desired: Array,
        tolerance: float | None = None,
        slack: float = 1,
    ) -> Array:
        """Return, for each row, whether all of a task's parts are near enough to their goals.

        The limit is `slack` times `tolerance`, which defaults to the task's and then to each
        part's.
        """
        config = self.configs[task]
        tolerance = config.tolerance if tolerance is None else tolerance
        met = np.ones(len(achieved), bool)
        for name in config.parts or ():
            part, entries = self.parts[name], self._part_columns[name]
            distance = DISTANCES[part.distance](achieved[:, entries], desired[:, entries])
            met &= distance <= slack * (part.tolerance if tolerance is None else tolerance)
        return met

    def steadied(self, achieved: Array) -> Array:
        """Return an episode's achieved goals without the changes that are only a sensor's."""
        steady = achieved.copy() if self.noisy_parts else achieved
        for entries, noise in self.noisy_parts:
            steady[:, entries] = steadied(achieved[:, entries], noise)
        return steady

    def is_lost(self, achieved: Array) -> Array:
        """Return for each row whether an imperfect sensor gave all zeros for a position."""
        lost = np.zeros(len(achieved), bool)
        for entries, _ in self.noisy_parts:
            lost |= ~achieved[:, entries].any(axis=1) & (len(entries) > 1)
        return lost

    def entries_of(self, parts: Sequence[str]) -> list[int]:
        """Return the indices in the goal vector of the named parts, in order."""
        return [entry for name in parts for entry in self._part_entries[name]]

    def _objects_of(self, task: int) -> MovedObjects:
        """Return the objects that a task's guides lead to."""
        guides, tolerance = self.guides[task], self.configs[task].tolerance
        parts = [self.parts[name] for guide in guides for name in self.configs[guide].toward or ()]
        return MovedObjects(
            np.array([self.toward[guide] for guide in guides]),
            np.array([self.entries[guide] for guide in guides]),
            np.array([part.tolerance if tolerance is None else tolerance for part in parts]),
        )
