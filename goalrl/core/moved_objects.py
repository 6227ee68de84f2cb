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
        limits = self.tolerances**2
        limits = limits if isinstance(achieved, np.ndarray) else achieved.new_tensor(limits)
        return (self.gaps(achieved, desired) ** 2).sum(-1) <= limits

    def next(self, achieved: Any, desired: Any) -> Any:
        """Return for each row the nearest object that is not at its goal, or else the nearest."""
        distances = (self.offsets(achieved) ** 2).sum(-1)
        beyond_all = distances.sum(-1)[:, None] + 1
        return (distances + beyond_all * self.placed(achieved, desired)).argmin(-1)
