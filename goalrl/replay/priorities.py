"""Proportional prioritized replay (Schaul et al. 2016)."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from goalrl.core.data import Array
from goalrl.core.settings import Settings, Share
from goalrl.core.state import StateDict, Stateful
from goalrl.replay.store import EpisodeStore

# Keeps a step that was once fitted exactly from never being drawn again.
_SMALLEST_ERROR = 1e-3


class PrioritiesConfig(Settings):
    prioritized: bool = False
    priority_exponent: Annotated[float, Field(ge=0, le=2)] = 0.6
    importance_exponent: Share = 0.4
    importance_updates: PositiveInt = 100_000


class SumTree:
    """Node n is the sum of nodes 2n and 2n + 1. Each level is one array operation for all rows."""

    def __init__(self, size: int) -> None:
        self._depth = max(size - 1, 1).bit_length()
        self._first_leaf = 2**self._depth
        self._nodes = np.zeros(2 * self._first_leaf)
        self._children = self._nodes.reshape(-1, 2)
        self.leaves = self._nodes[self._first_leaf :][:size]

    def set(self, rows: Array, values: Array | float) -> None:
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

    def find(self, shares: Array) -> Array:
        """The rows at these shares of the running total. None of them has the value zero."""
        targets, nodes = shares * self._nodes[1], np.ones(len(shares), np.int64)
        for _ in range(self._depth):
            left, right = self._children.take(nodes, axis=0).T
            # Rounding may leave a target just beyond the last value.
            goes_right = (targets >= left) & (right > 0)
            targets -= left * goes_right
            nodes = 2 * nodes + goes_right
        rows: Array = nodes - self._first_leaf
        return rows


class Priorities(Stateful):
    """One priority for each task and step that is useful to it, whatever the goal."""

    saved = ("_highest", "_updates")

    def __init__(self, config: PrioritiesConfig, store: EpisodeStore, task_count: int) -> None:
        self._config = config
        self._store = store
        self._trees = [SumTree(store.capacity) for _ in range(task_count)]
        self._highest = 1.0
        self._updates = 0

    def admit(self, useful: Array) -> None:
        """After the store took an episode: its steps start at the highest priority so far."""
        store = self._store
        if store.capacity != len(self._trees[0].leaves):
            self.start_afresh()
            return
        rows = np.arange(store.end - useful.shape[1] - 1, store.end) % store.capacity
        for tree, marks in zip(self._trees, useful, strict=True):
            tree.set(rows, np.append(marks, False) * self._highest)

    def start_afresh(self) -> None:
        """All stored steps alike."""
        store = self._store
        self._trees = [SumTree(store.capacity) for _ in self._trees]
        for task, tree in enumerate(self._trees):
            if len(steps := store.useful_steps(task)):
                tree.set(steps % store.capacity, self._highest)

    def inherit(self, state: StateDict) -> None:
        """The annealing goes on, but steps that came from several ranks start alike."""
        super().load_state_dict(state)
        self.start_afresh()

    def draw(self, task: int, shares: Array) -> Array:
        store, rows = self._store, self._trees[task].find(shares)
        steps: Array = store.oldest + (rows - store.oldest) % store.capacity
        return steps

    def weights(self, steps: Array, tasks: Array) -> Array:
        """Importance weights, with a mean of 1 in each task so that the tasks' shares hold."""
        start = self._config.importance_exponent
        exponent = start + (1 - start) * min(self._updates / self._config.importance_updates, 1)
        weights = np.empty(len(steps), np.float32)
        for task in np.unique(tasks):
            own = tasks == task
            raw = self._trees[task].leaves[steps[own] % self._store.capacity] ** -exponent
            weights[own] = raw / raw.mean()
        return weights

    def update(self, steps: Array, tasks: Array, errors: Array, updates: int) -> None:
        values = (np.abs(errors, dtype=float) + _SMALLEST_ERROR) ** self._config.priority_exponent
        self._highest = float(values.max(initial=self._highest))
        self._updates += updates
        for task in np.unique(tasks):
            own = tasks == task
            self._trees[task].set(steps[own] % self._store.capacity, values[own])

    def state_dict(self) -> StateDict:
        leaves = [tree.leaves[: self._store.end] for tree in self._trees]
        return super().state_dict() | {"leaves": leaves}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """After the store's."""
        super().load_state_dict(state)
        self._trees = [SumTree(self._store.capacity) for _ in self._trees]
        for tree, leaves in zip(self._trees, state["leaves"], strict=True):
            if len(leaves):
                tree.set(np.arange(len(leaves)), leaves)
