"""A task may have several objects to move, and then deals with them one at a time."""

from typing import Any, NamedTuple

import numpy as np

from goalrl.core.data import Array


class MovedObjects(NamedTuple):
    """This locates a task's objects in the goal vector. Each array has a row for each object.

    The methods take batches of goals, as NumPy arrays or, in an export, as tensors.
    """

    positions: Array
    """These are the indices of an object's position."""
    effectors: Array
    """These are the indices of the position of the end effector that moves it."""
    tolerances: Array

    def gaps(self, achieved: Any, desired: Any) -> Any:
        """Return the vectors from the objects to their goals, as [rows, objects, axes]."""
        return (desired - achieved)[:, self.positions]

    def offsets(self, achieved: Any) -> Any:
        """Return the vectors from the end effector to the objects, as [rows, objects, axes]."""
        return achieved[:, self.positions] - achieved[:, self.effectors]

    def placed(self, achieved: Any, desired: Any) -> Any:
        """Return a mask [rows, objects] of those that are at their goals."""
        return (self.gaps(achieved, desired) ** 2).sum(-1) <= self._tolerances_like(achieved) ** 2

    def next(self, achieved: Any, desired: Any) -> Any:
        """Return for each row the nearest object that is ready to be moved, or else the nearest.

        An object is ready if it is not at its goal, and all that it is to be stacked on are.
        """
        placed = self.placed(achieved, desired)
        waiting = (self._rests_on(desired) & ~placed[:, None]).any(-1)
        distances = (self.offsets(achieved) ** 2).sum(-1)
        beyond_all = distances.sum(-1)[:, None] + 1
        return (distances + beyond_all * (placed | waiting)).argmin(-1)

    def _rests_on(self, desired: Any) -> Any:
        """Return a mask [rows, upper, lower] of the objects whose goal is above another's.

        The third axis of a position points up, so objects in a plane rest on none.
        """
        goals, tolerances = desired[:, self.positions], self._tolerances_like(desired)
        apart = goals[:, :, None] - goals[:, None]
        in_line = (apart[..., :2] ** 2).sum(-1) < tolerances**2
        return in_line & (apart[..., 2:].sum(-1) > tolerances / 2)

    def _tolerances_like(self, values: Any) -> Any:
        """Return the tolerances as the same kind of array as `values`."""
        is_array = isinstance(values, np.ndarray)
        return self.tolerances if is_array else values.new_tensor(self.tolerances)
