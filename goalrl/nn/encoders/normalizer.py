"""Normalization of the networks' inputs by their running mean and standard deviation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from goalrl.core.data import Array
from goalrl.core.protocols import Communicator
from goalrl.nn.rows import clipped, like

CLIP = 5.0
_FLOAT32 = np.finfo(np.float32)
_SURPRISING_DEVIATIONS = 20
# A glitch lies beyond the other values by so many times their range.
_GLITCH_RANGES = 10
_MOST_QUARTILE_RANGES = 20
_BURST_FACTOR = 5
_MOST_SINGLE_GLITCHES = 3
_MOST_GLITCH_SHARE = 0.1


class Normalizer(nn.Module):
    """Standardizes and clips each column by its running statistics, which are float64.

    Each column has its count, so that it counts only the rows in which it is unmasked. No constant
    here has a unit. A column that has never varied tells nothing, and gives 0.

    The columns in each of the `groups` are all scaled as the one that varies most.
    """

    count: Tensor
    mean: Tensor
    squares: Tensor
    """This is the sum of squared distances from the mean."""
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int, groups: Sequence[Array] = ()) -> None:
        super().__init__()
        self._groups = groups
        for name in ("count", "mean", "squares"):
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, values: Any) -> Any:
        """Return the standardized and clipped values, for an array or a tensor."""
        scaled = values - like(values, self.shift)
        scaled *= like(values, self.scale)
        return clipped(scaled, CLIP)

    def surprised_by(self, values: Array, weights: Array) -> bool:
        """Return whether any value is so far from its mean that it might be a glitch."""
        scale, count = self.scale.numpy(), self.count.numpy()
        deviations = (np.abs(values - self.shift.numpy()) * weights).max(axis=0)
        unknown = (count == 0) | (scale == 0)
        return bool(
            np.where(unknown, deviations > 0, deviations * scale > _SURPRISING_DEVIATIONS).any()
        )

    def update(
        self,
        values: Array,
        weights: Array,
        communicator: Communicator,
        resolution: Array | float = 0.0,
    ) -> None:
        """Add the rows of all ranks, so that they all end with the same statistics.

        `weights` masks single values. A standard deviation up to `resolution` is only rounding.
        """
        count, mean, squares = self.count.numpy(), self.mean.numpy(), self.squares.numpy()
        # Sums about the shared old mean add up over ranks, and lose little to cancellation.
        offsets = (values - mean) * weights
        sums = np.stack([weights.sum(0, np.float64), offsets.sum(0), (offsets**2).sum(0)])
        communicator.average(sums)
        added, offset_sum, square_sum = sums * communicator.size
        count += added
        divisor = np.maximum(count, 1)
        mean += offset_sum / divisor
        squares += square_sum - offset_sum**2 / divisor
        deviation = np.sqrt(np.maximum(squares / divisor, 0))
        varies = deviation > resolution + _FLOAT32.eps * np.abs(mean) + _FLOAT32.smallest_normal
        for group in self._groups:
            deviation[group] = deviation[group].max()
        scale = np.divide(1, deviation, out=(count == 0).astype(float), where=varies & (count > 0))
        self.shift.copy_(self.mean)
        self.scale.copy_(torch.from_numpy(scale))


def find_glitches(values: Array) -> Array:
    """Return a mask of each column's glitches: a few values beyond a wide gap."""
    marks = np.zeros(values.shape, bool)
    most = int(_MOST_GLITCH_SHARE * len(values))
    columns = np.array(values.T, np.float64, order="C")
    rising = np.sort(columns)
    # These are the quartiles as np.quantile interpolates them, which would sort again.
    below, shares = np.divmod(np.array([1, 3]) * (len(values) - 1), 4)
    above = rising[:, below + (shares > 0)]
    quartile_ranges = np.diff(above + (rising[:, below] - above) * (1 - shares / 4))
    for signed, ordered in ((columns, rising), (-columns, -rising[:, ::-1])):
        tails = ordered[:, -most - 1 :] - ordered[:, most, None]
        wide = np.diff(tails) > _GLITCH_RANGES * tails[:, :-1]
        # An object that mostly rests has outliers of all sizes, and those are what matters.
        gaps = wide & (tails[:, :-1] < _MOST_QUARTILE_RANGES * quartile_ranges)
        for index in np.flatnonzero(gaps.any(axis=1)):
            tail, firsts = np.unique(tails[index], return_index=True)
            alike = (tail[-1] < _BURST_FACTOR * tail[1:]) | (
                np.arange(len(tail) - 1, 0, -1) <= _MOST_SINGLE_GLITCHES
            )
            if (edges := np.flatnonzero(gaps[index, firsts[1:] - 1] & alike)).size:
                marks[:, index] |= signed[index] - ordered[index, most] > tail[edges[0]]
    return marks
