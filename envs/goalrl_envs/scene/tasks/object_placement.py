"""This module finds where an object can rest, for every task that moves one."""

import math
from collections.abc import Iterator
from itertools import chain, product

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.end_effector import pointing
from goalrl_envs.scene.inspect.inverse_kinematics import DOWN, IKSolver
from goalrl_envs.scene.inspect.kinematic_tree import FREE
from goalrl_envs.scene.inspect.object_shape import HORIZONTAL, Shape, bodies_of
from goalrl_envs.scene.inspect.scene_model import Keypoint
from goalrl_envs.scene.inspect.workspace import Box, Workspace, directions
from goalrl_envs.scene.runtime.proximity import surface_heights
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.task import Layout

# An added object is tried at these fractions of the arm's size from its base.
_DISTANCES = (0.5, 0.65, 0.35)
# This fraction of the solver's length scale is twice what it takes for a collision.
_SINKING = 0.01
# These are in units of the object's width.
_SHIFTS = np.linspace(-1.5, 1.5, 25)


class ObjectPlacement:
    """This finds places at which one object is supported and clear of other bodies."""

    def __init__(
        self,
        solver: IKSolver,
        arm: Workspace | None,
        keypoint: Keypoint,
        qpos: Array,
        settings: SceneSettings,
    ) -> None:
        """Measure the object in the pose `qpos`. `arm` is the tool's workspace, if it has one."""
        self._solver, self._arm, self._keypoint, self._qpos = solver, arm, keypoint, qpos
        self._settings = settings
        self._tree = solver.scene.tree
        self._shape = Shape.of(solver, qpos, keypoint)
        self._bodies = bodies_of(solver, keypoint)
        self._free = solver.model.jnt_type[keypoint.joints[0]] == FREE
        self._workspace = None if self._free else Workspace(solver, keypoint, qpos)
        # Three slides are as good as a free joint, and gravity keeps the object down.
        self._axes = (
            HORIZONTAL
            if self._workspace is None or len(keypoint.dofs) > 2
            else self._workspace.axes
        )
        self._on_a_curve = len(keypoint.dofs) < self._axes.sum()
        if self._workspace is not None and self._workspace.size < 1e-6:
            raise SceneError(
                f"nothing can move {keypoint.name!r}: it lies on the axis of its joint. Name a "
                "body or a site farther out."
            )

    @property
    def bottom(self) -> float:
        """Return the height of the object's underside, measured from its keypoint."""
        return self._shape.bottom

    @property
    def is_unplaced(self) -> bool:
        """Return whether it is left to the scene where the object starts."""
        return self._has_no_position and self.given_box("start", 0) is None

    @property
    def _has_no_position(self) -> bool:
        """Return whether the object is an added one, and has been given no position."""
        added = self._settings.objects.get(self._keypoint.name)
        return added is not None and added.position is None

    def given_box(self, key: str, height: float) -> Box | None:
        """Return the object's "start" or "goal" box if the user set it, or else None."""
        return Box.given(
            self._settings, key, self._keypoint.task, height, self._shape.top - self._shape.bottom
        )

    def places(self) -> Iterator[Array]:
        """Yield the places at which the object may start, best first."""
        solver, settings = self._solver, self._settings
        present, unplaced = solver.point(self._qpos, self._keypoint), self._has_no_position
        for height in self.resting_heights() if unplaced else [present[2]]:
            start, goal = (self.given_box(key, height) for key in ("start", "goal"))
            if start is not None:
                # What is to be avoided may stand in the middle of the box.
                places = [start.center, *start.points()] if settings.avoid else [start.center]
            elif not unplaced:
                places = [present]
            else:
                levels = self._points_in_front(height) if goal is None else [goal.center[:2]]
                places = [np.array([*level, height]) for level in levels]
            chosen = unplaced and start is None
            yield from (place for place in places if not unplaced or self.is_free(place, chosen))

    def needs_lifting(self) -> bool:
        """Return whether the user's goals lie at several heights, or higher than the starts."""
        place, tall = next(self.places(), None), self._shape.top - self._shape.bottom
        if place is None or (goal := self.given_box("goal", place[2])) is None:
            return False
        return bool(2 * goal.half[2] > 1.25 * tall or goal.low[2] > place[2] + tall / 4)

    def pose_at(self, point: Array, qpos: Array | None = None) -> Array:
        """Return the pose, by default the initial one, with the object moved to a point."""
        return self._solver.solve(self._qpos if qpos is None else qpos, self._keypoint, point).qpos

    def can_lie_at(self, point: Array, needs_support: bool) -> bool:
        """Return whether the object fits at a point and, if it needs that, is supported there."""
        if self._on_a_curve:
            return True
        solver, static = self._solver, self._tree.static
        rise = np.array([0, 0, 0.2 * (self._shape.top - self._shape.bottom) * self._free])
        there = self.pose_at(point + rise)
        if (
            np.linalg.norm(solver.point(there, self._keypoint) - point - rise)
            > 0.05 * solver.length
        ):
            return False
        sunk = self.pose_at(point + _SINKING * solver.length * DOWN)
        supported = not needs_support or solver.collides(sunk, self._bodies, static)
        return supported and not solver.collides(there, self._bodies, static)

    def is_touched(self, qpos: Array, place: Array) -> bool:
        """Return whether the robot touches the object here or nearby, as a tool may be hollow."""
        offsets = [
            np.zeros(3),
            *(self._shape.width * direction for direction in directions(self._axes)),
        ]
        return any(
            self._solver.collides(
                self.pose_at(place + offset, qpos), self._bodies, self._tree.robot
            )
            for offset in offsets
        )

    def clear_of_the_robot(self, place: Array) -> Array:
        """Return the nearest place outside the robot, for an object that the user has not placed.

        That is beside its fingers on the same surface if there is room, and else on top of them.
        """
        if not self.is_unplaced:
            return place
        steps = self._shape.width * _SHIFTS
        shifts = sorted(product(steps, steps, [0]), key=lambda shift: math.hypot(*shift))
        beside = (point for point in place + np.array(shifts) if self.is_supported(point))
        above = place - np.outer(steps - steps[0], DOWN)
        for point in chain([place], beside, above):
            if not self._solver.collides(self.pose_at(point), self._bodies, self._tree.robot):
                return np.asarray(point)
        return place

    def is_free(self, place: Array, needs_room: bool) -> bool:
        """Return whether the object can rest at a place, and optionally has room around it."""
        others = ~(self._bodies | self._tree.robot | self._tree.static) & needs_room
        around = [
            place + self._shape.width * direction
            for direction in (np.zeros(3), *directions(HORIZONTAL))
        ]
        crowded = any(
            self._solver.collides(self.pose_at(point), self._bodies, others) for point in around
        )
        # That keeps it from the top of a wall, and from right beside one.
        points = around if self._settings.avoid else [place]
        return all(self.can_lie_at(point, True) for point in points) and not crowded

    def is_supported(self, point: Array) -> bool:
        """Return whether the object would rest with its center over the surface, not an edge."""
        around = (point + self._shape.width / 2 * direction for direction in directions(HORIZONTAL))
        return all(self.can_lie_at(nearby, True) for nearby in (point, *around))

    def resting_heights(self) -> list[float]:
        """Return the object's heights on the fixed surfaces below the tool, highest first."""
        return [top - self._shape.bottom for top in surface_heights(self._solver, self._qpos)]

    def _points_in_front(self, height: float) -> Iterator[Array]:
        """Yield points of the horizontal plane, first those toward which the robot faces."""
        solver, arm = self._solver, self._arm
        tool, data = solver.scene.tool, solver.forward(self._qpos)
        if arm is None:
            base = data.xanchor[tool.joints[0], :2].copy()
            robot = self._tree.outline(data, self._tree.robot_bodies)
            yield base + (robot[:, 0].max() - base[0] + 3 * self._shape.width) * np.array([1, 0])
            return
        if arm.only_slides:
            yield arm.bounds.center[:2]
        elif arm.axes.all() and self._settings.upright is not False:
            # A short wrist can point down in only a part of the arm's reach.
            ahead = np.append(next(arm.points_in_front(_DISTANCES)), height + self._shape.top)
            if (middle := arm.middle_of_reach(ahead, pointing(solver, self._qpos))) is not None:
                yield middle[:2]
        yield from arm.points_in_front(_DISTANCES)


def place_beside_others(layout: Layout, keypoint: Keypoint) -> None:
    """Put an added object that has no position near the first body that has been laid out."""
    solver, settings, qpos = layout.solver, layout.settings, layout.qpos.copy()
    scene = solver.scene
    has_a_box = settings.of("start_low", keypoint.task)
    if layout.has_a_place(keypoint) or (has_a_box and not settings.grasps):
        return
    first = next(other for other in scene.moved if other.task in layout.regions)
    start, shape = layout.regions[first.task].start, Shape.of(solver, qpos, keypoint)
    ground = settings.floor_height or 0.0
    if first.goal_joint is not None:
        start = Box.around(solver.point(qpos, first), 4 * shape.width)
    elif first.kind == "object":
        ground = start.low[2] + Shape.of(solver, qpos, first).bottom
    is_object = np.arange(scene.model.nbody) == keypoint.body
    tool = solver.point(qpos, scene.tool) - start.center
    sides = sorted(
        directions(HORIZONTAL), key=lambda side: (np.abs(side).sum(), abs(side @ tool).round(3))
    )
    for distance, side in product(start.half.max() + shape.width * np.arange(1.5, 20), sides):
        place = start.center + distance * side
        place[2] = ground - shape.bottom
        scene.place_added(qpos, keypoint, place)
        if not solver.collides(qpos, is_object, ~is_object):
            layout.settings, layout.qpos = settings.placed(keypoint.name, place), qpos
            return
    raise SceneError(f"found no free place for {keypoint.name!r}. Give it a position.")
