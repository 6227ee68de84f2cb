"""A workspace is the set of points that a keypoint can reach. Boxes are fitted into it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.kinematic_tree import SLIDE
from goalrl_envs.scene.inspect.scene_model import Keypoint
from goalrl_envs.scene.settings import SceneError, SceneSettings

_SAMPLES = 400
_RESTARTS = 12
_UNLIMITED_SLIDE_IN_LENGTHS = 12
_FLAT, _CRAMPED = 0.02, 0.02
_MAX_SHIFTS = 4
FOLDED = 0.22
"""Within this fraction of its size from its base, an arm is folded up."""
_SCAN_STEP = 0.04
# A pose is relaxed in steps of this fraction of the way, while it keeps this far from its limits.
_RELAXATIONS, _RELAXATION, _ROOMY = 6, 0.3, 0.3
# An arm faces where its tool is, if that is this fraction of its size from its base.
_LEANS = 0.15
# The first is a fraction of the solver's length scale, and the second is in radians.
_NEAR, _ALIGNED = 0.02, 0.1


class Box(NamedTuple):
    """This is an axis-aligned box in the world's frame."""

    low: Array
    high: Array

    @classmethod
    def around(cls, center: Array, half: Array | float) -> "Box":
        """Return the box with this center and these half widths."""
        return cls(center - half, center + half)

    @classmethod
    def given(
        cls, settings: SceneSettings, key: str, name: str, height: float, tall: float = 0
    ) -> "Box | None":
        """Return the box that the user set in `KEY_low` and `KEY_high` for a body, or None.

        A corner without z lies at `height`. For a body that rests at that height and is so `tall`,
        any z from its supporting surface to a little above `height` also means `height`.
        """
        ends = [settings.of(f"{key}_{end}", name) for end in ("low", "high")]
        if ends == [None, None]:
            return None
        if None in ends:
            raise SceneError(f"give both scene.{key}_low and scene.{key}_high, or neither.")
        if min(map(len, ends)) < 2:
            raise SceneError(f"scene.{key}_low and scene.{key}_high are each [x, y] or [x, y, z].")
        box = cls(*(np.array([*end, height][:3]) for end in ends))
        if (box.low > box.high).any():
            raise SceneError(f"scene.{key}_low, {ends[0]}, exceeds scene.{key}_high, {ends[1]}.")
        for corner in box:
            if height - tall <= corner[2] <= height + tall / 4:
                corner[2] = height
        return box

    @property
    def center(self) -> Array:
        """Return the point in the middle of the box."""
        return np.asarray((self.low + self.high) / 2)

    @property
    def half(self) -> Array:
        """Return half of the box's width along each axis."""
        return np.asarray((self.high - self.low) / 2)

    def joined(self, other: "Box") -> "Box":
        """Return the smallest box that contains this one and the other."""
        return Box(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def points(self) -> list[Array]:
        """Return the box's corners and the centers of its faces."""
        return [self.center + self.half * direction for direction in directions(self.half > 0)]


class Workspace:
    """This samples random poses of a keypoint's joints, and keeps those without a collision."""

    def __init__(self, solver: IKSolver, keypoint: Keypoint, qpos: Array) -> None:
        self.solver, self.keypoint = solver, keypoint
        tree, limits = solver.scene.tree, (solver.low, solver.high)
        self.only_slides = bool((solver.model.jnt_type[keypoint.joints] == SLIDE).all())
        stroke = _UNLIMITED_SLIDE_IN_LENGTHS * solver.length
        poses = tree.random_poses(qpos, keypoint.joints, _SAMPLES, limits, stroke)
        if keypoint.kind == "driven":
            poses = np.array([solver.feasible(pose) for pose in poses])
        self.all_poses = poses
        self._middle = (poses.min(axis=0) + poses.max(axis=0)) / 2
        free = [pose for pose in poses if not solver.is_blocked(pose)]
        self.poses = np.array([qpos, *free])
        self.points = np.array([solver.point(pose, keypoint) for pose in self.poses])
        self.bounds = Box(self.points.min(axis=0), self.points.max(axis=0))
        self.size = float(self.bounds.half.max())
        self.axes = self.bounds.half > _FLAT * self.size
        """This marks the axes along which the keypoint can move."""

    def reaches(self, qpos: Array, point: Array, down: Array | None) -> Array | None:
        """Return a collision-free pose at the point, if IK finds one from `qpos`, or else None."""
        point = np.where(self.axes, point, self.points[0])
        pose = self.solver.solve(qpos, self.keypoint, point, down, gives_up=True)
        near = np.linalg.norm(pose.point - point) <= _NEAR * self.solver.length
        good = near and pose.angle_error <= _ALIGNED and not self.solver.is_blocked(pose.qpos)
        return pose.qpos if good else None

    def poses_at(self, point: Array, down: Array | None) -> Iterator[Array]:
        """Yield poses at a point, by restarting IK from several samples.

        The pose that the home pose leads to comes first, and any near a joint's limit come last.
        """
        cramped = []
        distances = np.linalg.norm(self.points - point, axis=1) / self.size
        strain = self.strain(self.poses)
        for index in dict.fromkeys([0, *np.argsort(distances + strain)[:_RESTARTS].tolist()]):
            if (pose := self.reaches(self.poses[index], point, down)) is None:
                continue
            pose = self._relaxed(pose, point, down) if index else pose
            if self.limit_margin(pose) < _CRAMPED:
                cramped.append(pose)
            else:
                yield pose
        yield from cramped

    def _relaxed(self, pose: Array, point: Array, down: Array | None) -> Array:
        """Return a pose at the same point, with the arm's spare joints nearer to their middle."""
        spare = self.keypoint.freedom > self.axes.sum() + 2 * (down is not None)
        for _ in range(_RELAXATIONS * spare):
            eased = self.reaches(pose + _RELAXATION * (self._middle - pose), point, down)
            if eased is None or self.limit_margin(eased) < min(self.limit_margin(pose), _ROOMY):
                break
            pose = eased
        return pose

    def middle_of_reach(self, point: Array, down: Array | None) -> Array | None:
        """Return the middle of the stretch that the keypoint reaches, on a level ray from the base.

        The ray passes through the point. It is None if no pose is found there or nearer in.
        """
        foot = np.append(self.base[:2], point[2])
        step = (point - foot) / np.linalg.norm(point - foot) * _SCAN_STEP * self.size
        for start in (point, (2 * point + foot) / 3):
            if (first := next(self.poses_at(start, down), None)) is not None:
                break
        else:
            return None
        ends = []
        for way in (step, -step):
            pose, end = first, start
            while (end + way - foot) @ step >= FOLDED * self.size * np.linalg.norm(step) and (
                further := self.reaches(pose, end + way, down)
            ) is not None:
                pose, end = further, end + way
            ends.append(end)
        return np.asarray(np.mean(ends, axis=0))

    def strain(self, poses: Array) -> Array:
        """Return for each pose the mean distance of the joints from the middle of their ranges."""
        entries = self.solver.scene.tree.entries(self.keypoint.joints)
        return np.asarray(np.abs(poses - self._middle)[..., entries].mean(axis=-1))

    def limit_margin(self, pose: Array) -> float:
        """Return the smallest distance of any of the keypoint's joints from a limit."""
        entries = self.solver.model.jnt_qposadr[self.keypoint.joints]
        return float(np.minimum(pose - self.solver.low, self.solver.high - pose)[entries].min())

    def dexterity(self, pose: Array) -> float:
        """Return a pose's manipulability, weighted by its distance from the joints' limits."""
        jacobian = self.solver.jacobian(pose, self.keypoint)[:3]
        singular_values = np.linalg.svd(jacobian, compute_uv=False)
        return float(singular_values[: self.axes.sum()].min() * min(self.limit_margin(pose), 1))

    def most_dexterous(self, count: int) -> list[Array]:
        """Return the sampled poses with the best dexterity."""
        return sorted(self.poses, key=self.dexterity, reverse=True)[:count]

    @cached_property
    def base(self) -> Array:
        """Return the position of the keypoint's first joint."""
        return np.array(self.solver.forward(self.poses[0]).xanchor[self.keypoint.joints[0]])

    @cached_property
    def reach(self) -> float:
        """Return the greatest distance from the base at which the keypoint was found."""
        return float(np.linalg.norm(self.points - self.base, axis=1).max())

    def points_in_front(self, fractions: Sequence[float]) -> Iterator[Array]:
        """Yield x and y at these fractions of the reach, first where the arm faces."""
        base = self.base[:2]
        offset = self.points[0, :2] - base
        angle = (
            np.arctan2(offset[1], offset[0]) if np.linalg.norm(offset) > _LEANS * self.size else 0
        )
        reach = np.linalg.norm(self.points[:, :2] - base, axis=1).max()
        ahead = round(angle / (np.pi / 2))
        for quarter in (ahead, ahead + 1, ahead - 1, ahead + 2):
            direction = np.array([np.cos(quarter * np.pi / 2), np.sin(quarter * np.pi / 2)])
            yield from (base + fraction * reach * direction for fraction in fractions)


def directions(axes: Array) -> list[Array]:
    """Return the directions to the corners and face centers of a box with these axes."""
    signs = np.array(list(product(*((-1, 0, 1) if axis else (0,) for axis in axes))))
    return list(signs[np.isin(np.abs(signs).sum(axis=1), (1, axes.sum()))])


def fit_box(
    center: Array, halves: Iterable[float], axes: Array, passes: Callable[[Array, Array], bool]
) -> Box | None:
    """Return a box of the first half width that fits around `center`, or None.

    The box may be shifted, as long as it still contains `center`. `passes` tests a point of the
    box, and also gets the direction in which that lies from the box's center.
    """
    for half in halves:
        middle, fewest = center, np.inf
        for _ in range(_MAX_SHIFTS):
            failed = [
                direction
                for direction in directions(axes)
                if not passes(middle + half * direction, direction)
            ]
            if not failed:
                return Box.around(middle, half * axes)
            shift = np.sum(failed, axis=0)
            if not shift.any() or len(failed) > fewest:
                break
            fewest = len(failed)
            middle = middle - shift / np.abs(shift).max() * half / (_MAX_SHIFTS - 1)
    return None
