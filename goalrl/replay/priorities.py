"""This module implements prioritized experience replay (PER), in its proportional variant.

Schaul et al., 2016, "Prioritized Experience Replay". A goal selection strategy may also give whole
episodes a priority, which multiplies that of their steps.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from goalrl.core.data import Array
from goalrl.core.settings import Settings, Share
from goalrl.core.state import StateDict
from goalrl.replay.chunks import ChangeChunks
from goalrl.replay.episode_store import EpisodeStore

# This lets a step be sampled again even if its error was once zero.
_PRIORITY_EPSILON = 1e-3
EPISODE_PRIORITY = "favor"
"""This key of an episode's extras holds each step's share of the episode's priority."""


class PrioritiesConfig(Settings):
    """These are the hyperparameters of prioritized experience replay.

    Attributes:
        prioritized: Whether to use prioritized experience replay (PER), which samples steps by
            their temporal-difference (TD) error.
        priority_exponent: The alpha of prioritized replay: the power to which the error is raised.
        importance_exponent: The beta of prioritized replay at the start of training: the exponent
            of the importance weights.
        importance_updates: The number of updates over which beta is annealed to 1.
    """

    prioritized: bool = False
    priority_exponent: Annotated[float, Field(ge=0, le=2)] = 0.6
    importance_exponent: Share = 0.4
    importance_updates: PositiveInt = 100_000

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        """Yield the keys that have no effect without prioritized replay, after that reason."""
        if not self.prioritized:
            keys = "priority_exponent", "importance_exponent", "importance_updates"
            yield "without replay.prioritized", keys


class SumTree:
    """A sum tree samples rows in proportion to their values, in logarithmic time.

    Node n is the sum of nodes 2n and 2n + 1. Each level takes one array operation for all rows.
    """

    def __init__(self, size: int) -> None:
        self._depth = max(size - 1, 1).bit_length()
        self._first_leaf = 2**self._depth
        self._nodes = np.zeros(2 * self._first_leaf)
        self._children = self._nodes.reshape(-1, 2)
        self.leaves = self._nodes[self._first_leaf :][:size]

    def set(self, rows: Array, values: Array | float) -> None:
        """Set the values of some rows, and update the sums above them."""
        self.leaves[rows] = values
        nodes = np.sort(rows) + self._first_leaf
        for _ in range(self._depth):
            nodes >>= 1
            # Near the root most rows share their nodes, and a whole span is then less work.
            first, last = int(nodes[0]), int(nodes[-1])
            if last - first < len(nodes):
                nodes = np.arange(first, last + 1)
            children = self._children.take(nodes, axis=0)
            self._nodes[nodes] = children[:, 0] + children[:, 1]

    def find(self, fractions: Array) -> Array:
        """Return the rows at these fractions of the cumulative sum. None has the value zero."""
        targets, nodes = fractions * self._nodes[1], np.ones(len(fractions), np.int64)
        for _ in range(self._depth):
            left, right = self._children.take(nodes, axis=0).T
            # Rounding may leave a target just beyond the last value.
            goes_right = (targets >= left) & (right > 0)
            targets -= left * goes_right
            nodes = 2 * nodes + goes_right
        rows: Array = nodes - self._first_leaf
        return rows


class Priorities:
    """This keeps a priority for each task and each step that is useful to it, whatever the goal.

    A priority comes from the step's TD error, times its share of the episode's priority if there is
    one. Importance weights correct only for the first factor.
    """

    def __init__(self, config: PrioritiesConfig, store: EpisodeStore, task_count: int) -> None:
        self._config = config
        self._store = store
        self._task_count = task_count
        self._highest = 1.0
        self._updates = 0
        self._clear()

    def add(self, useful: Array) -> None:
        """Give the steps of the episode that was just stored the highest priority so far."""
        store = self._store
        if store.capacity != len(self._trees[0].leaves):
            self._reset()
            return
        rows = np.arange(store.end - useful.shape[1] - 1, store.end) % store.capacity
        for task, marks in enumerate(useful):
            self._set(task, rows, np.append(marks, False) * self._highest)

    def draw(self, task: int, fractions: Array) -> Array:
        """Return the step numbers at these fractions of the task's cumulative priority."""
        store, rows = self._store, self._trees[task].find(fractions)
        steps: Array = store.oldest + (rows - store.oldest) % store.capacity
        return steps

    def can_draw(self, steps: Array, tasks: Array) -> Array:
        """Return a mask of the steps that have a priority above zero for their task."""
        rows = steps % self._store.capacity
        return np.array([tree.leaves[rows] for tree in self._trees])[tasks, range(len(rows))] > 0

    def weights(self, steps: Array, tasks: Array) -> Array:
        """Return importance weights, with a mean of 1 in each task to preserve the task shares."""
        start = self._config.importance_exponent
        exponent = start + (1 - start) * min(self._updates / self._config.importance_updates, 1)
        weights = np.empty(len(steps), np.float32)
        for task in np.unique(tasks):
            in_task = tasks == task
            rows = steps[in_task] % self._store.capacity
            raw = (self._trees[task].leaves[rows] / self._episode_factors(rows)) ** -exponent
            weights[in_task] = raw / raw.mean()
        return weights

    def update(self, steps: Array, tasks: Array, errors: Array, updates: int) -> None:
        """Set the steps' priorities from their TD errors, and anneal beta by `updates` updates."""
        if not self._config.prioritized:
            return
        values = (np.abs(errors, dtype=float) + _PRIORITY_EPSILON) ** self._config.priority_exponent
        # More digits would only double what a checkpoint writes.
        values = values.astype(np.float32)
        self._highest = float(values.max(initial=self._highest))
        self._updates += updates
        for task in np.unique(tasks):
            in_task = tasks == task
            self._set(task, steps[in_task] % self._store.capacity, values[in_task])

    def state_dict(self) -> StateDict:
        """Return the priorities and the progress of the annealing, for a checkpoint."""
        leaves = self._changes.state_dict(self._store.end)
        return {"highest": self._highest, "updates": self._updates, "leaves": leaves}

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the priorities. The episode store must have been restored first."""
        self._highest, self._updates = state["highest"], state["updates"]
        self._clear()
        self._changes.load_state_dict(state["leaves"])
        if len(rows := np.arange(min(self._store.end, self._store.capacity))):
            for tree in self._trees:
                tree.set(rows, tree.leaves[rows])

    def redistribute(self, state: StateDict) -> None:
        """Continue the annealing, but reset the priorities of steps from several ranks."""
        self._highest, self._updates = state["highest"], state["updates"]
        self._reset()

    def _set(self, task: int, rows: Array, values: Array | float) -> None:
        """Set a task's priorities, times the episodes' factors, and mark them as changed."""
        self._trees[task].set(rows, values * self._episode_factors(rows))
        self._changes.changed[task, rows] = True

    def _episode_factors(self, rows: Array) -> Array | float:
        """Return each row's share of its episode's priority, or 1 if episodes have none."""
        column = f"extras/{EPISODE_PRIORITY}"
        return self._store.read(column, rows) if self._store.has(column) else 1.0

    def _clear(self) -> None:
        """Replace the sum trees with empty ones of the store's capacity."""
        self._trees = [SumTree(self._store.capacity) for _ in range(self._task_count)]
        self._changes = ChangeChunks([tree.leaves for tree in self._trees])

    def _reset(self) -> None:
        """Give every stored step the highest priority so far."""
        self._clear()
        for task in range(self._task_count):
            if len(steps := self._store.useful_steps(task)):
                self._set(task, steps % self._store.capacity, self._highest)
