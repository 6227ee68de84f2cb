"""This module finds how a gripper takes an object: where, how wide and along which axis."""

from itertools import combinations
from typing import NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.end_effector import pointing
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver

_FRACTIONS = np.linspace(0, 1, 21)
# Fingers reach this far down an object, unless that takes more than this share of their length.
_OF_THE_OBJECT, _OF_THE_FINGERS = 0.8, 0.7
# A fixed jaw passes the object at this share of its width, and at most so many meters.
_MARGIN, _WIDEST_MARGIN = 0.35, 0.009
# A link that ends this fraction of the opening behind the fingertips is none of them.
_BEHIND = 0.25
ANGLES = np.radians(np.arange(0, 180, 3))
"""An object's width is measured in the horizontal directions at these angles."""
_DIRECTIONS = np.array([np.cos(ANGLES), np.sin(ANGLES)])


class Extent(NamedTuple):
    """This is the size of what a gripper takes: between the fingers, and along them."""

    width: float
    height: float


def horizontal_widths(points: Array) -> Array:
    """Return how wide a set of points is in the direction of each of `ANGLES`."""
    return np.asarray(np.ptp(points[:, :2] @ _DIRECTIONS, axis=0))


class Fingers:
    """This measures the scene's gripper in the tool's frame. Suction has no fingertips.

    Attributes:
        ahead: The direction in which the fingers point.
        across: The direction in which they close, or None if there are none.
    """

    def __init__(self, solver: IKSolver, qpos: Array) -> None:
        self._solver, self._qpos, self._gripper = solver, qpos, solver.scene.gripper
        self.ahead = pointing(solver, self._pose(0))
        self.across: Array | None = None
        if self._gripper is None or len(self._gripper.tips) < 2:
            return
        # The outer links of a four-bar linkage branch off like fingers, and end well before them.
        depths = self._tips(0) @ self.ahead
        self._pads = depths >= np.sort(depths)[-2] - _BEHIND * self._gripper.opening
        tips = np.array([self._tips(fraction)[self._pads] for fraction in _FRACTIONS])
        spans = np.array(
            [
                tips[:, first] - tips[:, second]
                for first, second in combinations(range(tips.shape[1]), 2)
            ]
        )
        spans -= spans[:, :1]
        spans -= (spans @ self.ahead)[..., None] * self.ahead
        gaps = np.linalg.norm(spans, axis=2)
        widest = gaps.max(axis=1).argmax()
        # A hinged jaw that swings far out comes back toward the wrist.
        self._gaps = self._gripper.closed_gap + np.maximum.accumulate(gaps[widest])
        middle = spans[widest, len(_FRACTIONS) // 2]
        self.across = middle / max(np.linalg.norm(middle), 1e-12)

    @property
    def opening(self) -> float:
        """Return the width of the widest thing that fits between the fingers, or infinity."""
        return np.inf if self.across is None else float(self._gaps[-1])

    def fraction_for(self, gap: float) -> float:
        """Return how far the gripper is open, from 0 to 1, when its fingertips are so far apart."""
        return (
            1.0
            if gap >= self.opening or self.across is None
            else float(np.interp(gap, self._gaps, _FRACTIONS))
        )

    def grasp_point(self, extent: Extent) -> Array:
        """Return where the middle of a held object is. It lies beyond the tips if it is tall."""
        fraction = self.fraction_for(extent.width + 2 * min(_MARGIN * extent.width, _WIDEST_MARGIN))
        between = self._tips(fraction)[self._pads].mean(axis=0)
        overlap = min(_OF_THE_OBJECT * extent.height, _OF_THE_FINGERS * self._length(between))
        return np.asarray(between + (extent.height / 2 - overlap) * self.ahead)

    def _length(self, between: Array) -> float:
        """Return how far the palm is behind a point between the fingertips, in the last pose."""
        model, data = self._solver.model, self._solver.data
        frame = data.site_xmat[site := self._solver.scene.tool.site].reshape(3, 3)
        start, back = data.site_xpos[site] + frame @ between, -frame @ self.ahead
        distance = mujoco.mj_ray(model, data, start, back, None, False, -1, np.zeros(1, np.int32))
        return float(distance) if distance > 0 else np.inf

    def _tips(self, fraction: float) -> Array:
        """Return the fingertips' positions at an opening."""
        assert self._gripper is not None
        site = (data := self._solver.forward(self._pose(fraction))).site(
            self._solver.scene.tool.site
        )
        return np.asarray((self._gripper.fingertips(data) - site.xpos) @ site.xmat.reshape(3, 3))

    def _pose(self, fraction: float) -> Array:
        """Return the pose with any gripper between closed, at 0, and open, at 1."""
        return self._qpos if self._gripper is None else self._gripper.opened(self._qpos, fraction)
