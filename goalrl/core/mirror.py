"""This module defines mirror symmetries of a problem, and the data that they are tested on."""

from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array


class Mirror(NamedTuple):
    """A mirror symmetry reflects some entries of the concatenated observation, goal and action."""

    signs: Array
    """The sign is -1 for each reflected entry, and 1 for the others."""
    shifts: Array
    """The shift is twice the point that an entry is reflected about, or 0 if it is unchanged."""

    def of(self, values: Array, start: int = 0) -> Array:
        """Return the mirror image of rows whose first column is the entry at index `start`."""
        columns = slice(start, start + values.shape[1])
        mirrored: Array = values * self.signs[columns] + self.shifts[columns]
        return mirrored

    def reflect(self, values: Array, start: int) -> None:
        """Do the same as `of` in place, and touch only the columns that change."""
        entries = slice(start, start + values.shape[1])
        signs, shifts = self.signs[entries].tolist(), self.shifts[entries].tolist()
        for index, (sign, shift) in enumerate(zip(signs, shifts, strict=True)):
            if sign < 0:
                np.subtract(np.float64(shift), values[:, index], out=values[:, index])
            elif shift:
                values[:, index] += np.float64(shift)

    def then(self, other: "Mirror") -> "Mirror":
        """Return the composition that applies this mirror first and `other` second."""
        return Mirror(self.signs * other.signs, self.shifts * other.signs + other.shifts)


class MirrorSamples(NamedTuple):
    """These consecutive transitions are the data on which a candidate symmetry is tested.

    A state, in `before` and `after`, is the observation followed by the achieved goal.
    """

    before: Array
    actions: Array
    after: Array
    extra_rewards: Array
    """These are the rewards apart from the goal's, which a symmetry must leave unchanged."""
    episodes: Array
    desired: Array
    """These are the desired goals, with NaN for each entry that is not part of the goal."""
