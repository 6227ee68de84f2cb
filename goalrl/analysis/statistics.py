"""Figures over seeds. They take values that are sorted along the last axis."""

from collections.abc import Callable
from functools import cache

import numpy as np

from goalrl.core.data import Array

_RESAMPLES = 2000


def interquartile_mean(values: Array) -> Array:
    """Without the lowest and the highest quarter, each rounded down."""
    count = values.shape[-1]
    middle: Array = values[..., count // 4 : count - count // 4].mean(axis=-1)
    return middle


def median(values: Array) -> Array:
    count = values.shape[-1]
    middle: Array = (values[..., (count - 1) // 2] + values[..., count // 2]) / 2
    return middle


def bootstrap_interval(values: Array, figure: Callable[[Array], Array]) -> tuple[float, float]:
    """The 95% percentile interval. The same values always give the same one."""
    low, high = np.quantile(figure(values[_resamples(len(values))]), [0.025, 0.975])
    return float(low), float(high)


@cache
def _resamples(count: int) -> Array:
    return np.sort(np.random.default_rng(0).integers(count, size=(_RESAMPLES, count)))
