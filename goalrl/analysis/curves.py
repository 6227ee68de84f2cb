"""One curve with a band, from the curves of several seeds."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from goalrl.analysis.statistics import bootstrap_interval, median
from goalrl.core.data import Array
from goalrl.runs.stored import StoredRun

_MOST_POINTS = 200

BANDS: dict[str, tuple[str, Callable[[Array], Any]]] = {
    "quartiles": ("quartiles", partial(np.quantile, q=[0.25, 0.75])),
    "range": ("range", partial(np.quantile, q=[0, 1])),
    "bootstrap": ("its 95% interval", partial(bootstrap_interval, figure=median)),
}
"""Each band's name in a legend, and its ends."""


class Curve(NamedTuple):
    places: Array
    middle: Array
    low: Array
    high: Array


def combine(runs: list[StoredRun], across: str, metric: str, band: str) -> Curve | None:
    """A run keeps its last value, so that seeds that stop early or crash stay in the median."""
    pairs = (
        [(row[across], row[metric]) for row in run.rows if row.get(metric) is not None]
        for run in runs
    )
    points = [np.array(own, float).T for own in pairs if own]
    if not points:
        return None
    places = np.unique(np.concatenate([own for own, _ in points]))
    places = places[np.unique(np.linspace(0, len(places) - 1, _MOST_POINTS).round().astype(int))]
    values = [np.interp(places, own, heights, left=np.nan) for own, heights in points]
    columns = [np.sort(column[~np.isnan(column)]) for column in np.transpose(values)]
    low, high = np.transpose([BANDS[band][1](column) for column in columns])
    return Curve(places, np.array([median(column) for column in columns]), low, high)
