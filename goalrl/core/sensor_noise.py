"""These functions tell a sensor's noise from motion, in the readings of a position over time.

A *path* has one row for each reading. The noise is a standard deviation on each coordinate.
"""

import math
from collections.abc import Iterable

import numpy as np

from goalrl.core.data import Array

# Noise takes back each change in the next step, so the cosine between two is usually below this.
_TAKEN_BACK = -0.3
_FEWEST_CHANGES = 12
_STRIDE, _CLEARLY_MORE = 4, 1.3
# Whole numbers up to this may be the cells of a grid, where zero is a place like any other.
_MOST_CELLS = 30
# A reading lies this many standard deviations beyond its usual error about once in thirty times.
_UNUSUAL = 1.3


def measure_noise(paths: Iterable[Array]) -> float:
    """Return the noise of a sensor whose object mostly rests, or 0 if its readings show none.

    Readings that repeat, or that are lost, are left out. Rounding counts as noise where it makes a
    reading flicker. A smoothed sensor shows its noise only between readings that lie further apart.
    """
    fresh = [path[_fresh_rows(path)] for path in paths]
    near, far = (_noise_between([path[::stride] for path in fresh]) for stride in (1, _STRIDE))
    return far if far > _CLEARLY_MORE * near else near


def _noise_between(paths: list[Array]) -> float:
    """Return the noise that consecutive readings show, if their errors are independent."""
    changes = [np.diff(path.astype(np.float64), axis=0) for path in paths]
    if sum(len(steps[1:]) for steps in changes) < _FEWEST_CHANGES:
        return 0.0
    lengths = [np.linalg.norm(steps, axis=1) for steps in changes]
    cosines = [
        (steps[1:] * steps[:-1]).sum(axis=1) / np.maximum(sizes[1:] * sizes[:-1], math.ulp(0))
        for steps, sizes in zip(changes, lengths, strict=True)
    ]
    if np.median(np.concatenate(cosines)) > _TAKEN_BACK:
        return 0.0
    # This is the median length of the difference of two standard normal vectors.
    size = changes[0].shape[1]
    usual = math.sqrt(2 * size * (1 - 2 / (9 * size)) ** 3)
    return float(np.median(np.concatenate(lengths))) / usual


def usual_change(noise: float, size: int) -> float:
    """Return how far apart two readings of `size` numbers seldom are, if their object rests."""
    return math.sqrt(2) * (math.sqrt(size) + _UNUSUAL) * noise


def steadied(path: Array, noise: float) -> Array:
    """Return the path with each stretch of rest replaced by its mean, so that only motion is left.

    A rest ends where two fresh readings in a row are farther from its mean than noise explains. A
    reading that repeats or is lost gets the value before it.
    """
    rows = _fresh_rows(path)
    readings = path[rows].astype(np.float64)
    limit, start, mean = usual_change(noise, path.shape[1]), 0, readings[0].copy()
    for index in range(1, len(readings) if noise else 0):
        gaps = np.square(readings[index : index + 2] - mean).sum(axis=1)
        if gaps.min() > limit**2 * (1 + 1 / (index - start)) / 2:
            readings[start:index], start, mean = mean, index, readings[index].copy()
        else:
            mean += (readings[index] - mean) / (index - start + 1)
    if noise:
        readings[start:] = mean
    latest = np.searchsorted(rows, np.arange(len(path)), side="right") - 1
    return np.asarray(readings[latest.clip(0)], path.dtype)


def _fresh_rows(path: Array) -> Array:
    """Return the rows that are not lost, and differ from the last one that was not.

    Many trackers give all zeros while they do not see their object.
    """
    is_measured = path.shape[1] > 1 and ((path % 1).any() or np.abs(path).max() > _MOST_CELLS)
    rows = np.flatnonzero(path.any(axis=1) | (not is_measured))
    return np.asarray(rows[np.append(True, np.diff(path[rows], axis=0).any(axis=1))])
