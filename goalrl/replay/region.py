"""The goal region is the part of the goal space in which episodes start and goals are set."""

from typing import ClassVar

import numpy as np

from goalrl.core.data import Array, Episode
from goalrl.core.state import CheckpointedAttributes


class GoalRegion(CheckpointedAttributes):
    """This is the bounding box of all starts and desired goals so far, with a margin.

    The margin is half of the box's longest side.
    """

    checkpointed: ClassVar = {"low": "_low", "high": "_high"}
    """A checkpoint holds the box's corners."""

    def __init__(self, size: int) -> None:
        self._low, self._high = np.full(size, np.inf), np.full(size, -np.inf)

    def observe(self, episode: Episode) -> None:
        """Widen the box to hold the episode's first achieved goal and its desired goals."""
        # With each entry's values adjacent in memory, the extremes take a fraction of the time.
        points = np.concatenate([episode.achieved[:1], episode.desired]).T.copy()
        np.minimum(self._low, points.min(axis=1), out=self._low)
        np.maximum(self._high, points.max(axis=1), out=self._high)

    def contains(self, points: Array, mask: Array) -> Array:
        """Return a mask of the points that lie in the region, in the entries that `mask` marks."""
        low, high, points = self._low[mask], self._high[mask], points[:, mask]
        margin = (high - low).max(initial=0) / 2
        inside: Array = ((points >= low - margin) & (points <= high + margin)).all(axis=1)
        return inside
