"""The part of the goal space that the tasks are about."""

import numpy as np

from goalrl.core.data import Array, Episode
from goalrl.core.state import StateDict


class GoalRegion:
    """The box around all starts and goals so far, with half its longest side as a margin."""

    def __init__(self, size: int) -> None:
        self._low, self._high = np.full(size, np.inf), np.full(size, -np.inf)

    def observe(self, episode: Episode) -> None:
        points = np.vstack([episode.achieved[0], episode.desired])
        np.minimum(self._low, points.min(axis=0), out=self._low)
        np.maximum(self._high, points.max(axis=0), out=self._high)

    def contains(self, points: Array, mask: Array) -> Array:
        """Judged on the entries in `mask`."""
        low, high, points = self._low[mask], self._high[mask], points[:, mask]
        margin = (high - low).max(initial=0) / 2
        inside: Array = ((points >= low - margin) & (points <= high + margin)).all(axis=1)
        return inside

    def state_dict(self) -> StateDict:
        return {"low": self._low, "high": self._high}

    def load_state_dict(self, state: StateDict) -> None:
        self._low, self._high = state["low"].copy(), state["high"].copy()
