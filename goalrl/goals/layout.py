"""Conversion between an environment's goal, an array or a dictionary, and a flat vector."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.spaces.nested import leaf_at, leaves, nested

GOAL_KEYS = ("achieved_goal", "desired_goal")


def has_goal_keys(space: spaces.Space[Any]) -> bool:
    """Return whether a space is a dictionary with `achieved_goal` and `desired_goal`."""
    return isinstance(space, spaces.Dict) and set(GOAL_KEYS) <= {*space}


def without_goals(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Return a space without its goal keys. The achieved goal stays if nothing else would."""
    if not (isinstance(space, spaces.Dict) and has_goal_keys(space)):
        return space
    rest = [item for item in space.items() if item[0] not in GOAL_KEYS]
    return spaces.Dict(rest or [(GOAL_KEYS[0], space[GOAL_KEYS[0]])])


class GoalLayout:
    """The place of each array of an environment's goal in the flat goal vector."""

    def __init__(self, achieved: spaces.Space[Any], desired: spaces.Space[Any]) -> None:
        achieved_leaves, desired_leaves = (dict(leaves(space)) for space in (achieved, desired))
        self._shapes = {path: leaf.shape or () for path, leaf in achieved_leaves.items()}
        same_shapes = self._shapes == {path: leaf.shape for path, leaf in desired_leaves.items()}
        if not (achieved_leaves and same_shapes) or any(
            leaf.shape is None for leaf in achieved_leaves.values()
        ):
            raise InputError(
                "achieved_goal and desired_goal must be arrays of one shape, or dictionaries of "
                f"those with the same keys, but they are {achieved} and {desired}."
            )
        self.dtype, desired_dtype = (
            np.result_type(*(np.dtype(leaf.dtype) for leaf in side.values()))
            for side in (achieved_leaves, desired_leaves)
        )
        if not np.can_cast(desired_dtype, self.dtype, "same_kind"):
            raise InputError(
                f"achieved_goal is {self.dtype} and desired_goal {desired_dtype}. "
                "Hindsight relabeling puts one in place of the other, so give them the same dtype."
            )
        self.space = achieved
        self._dtypes = [leaf.dtype for leaf in achieved_leaves.values()]
        self.entries: dict[str, range] = {}
        """This maps each array's keys, joined by slashes, to its indices in the flat vector."""
        self.size = 0
        for path, shape in self._shapes.items():
            start, self.size = self.size, self.size + math.prod(shape)
            self.entries["/".join(map(str, path))] = range(start, self.size)
        self.has_parts = () not in achieved_leaves

    def flat(self, goal: Any) -> Array:
        """Return a goal as a new flat vector."""
        if not self.has_parts:
            return np.array(goal, self.dtype).ravel()
        parts = [np.ravel(leaf_at(path, goal)) for path in self._shapes]
        return np.concatenate(parts).astype(self.dtype)

    def flat_rows(self, goals: Any, rows: int) -> Array:
        """Return a batch of goals as new flat rows."""
        parts = [leaf_at(path, goals).reshape(rows, -1) for path in self._shapes]
        return np.concatenate(parts, axis=1).astype(self.dtype, copy=False)

    def as_given(self, flat: Array) -> Any:
        """Return a flat goal, or a batch of them, in the environment's structure and dtypes."""
        # Most goals are one array, and this runs on every step.
        if not self.has_parts:
            goal = flat[..., : self.size].astype(self.dtype, copy=False)
            return goal.reshape(flat.shape[:-1] + self._shapes[()])
        parts = zip(self.entries.values(), self._shapes.values(), self._dtypes, strict=True)
        values = (
            flat[..., span.start : span.stop]
            .astype(dtype, copy=False)
            .reshape(flat.shape[:-1] + shape)
            for span, shape, dtype in parts
        )
        return nested(self.space, values)
