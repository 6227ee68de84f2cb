"""In the push task, the robot slides an object to the goal with its end effector."""

from collections.abc import Iterator
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect import dynamics
from goalrl_envs.scene.inspect.end_effector import hand, pointing
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.object_shape import HORIZONTAL, clearance
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.inspect.workspace import FOLDED, Box, Workspace, directions, fit_box
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.object_placement import ObjectPlacement, place_beside_others
from goalrl_envs.scene.tasks.task import Layout, Region, Script, Task

# Goals lie up to three tolerances from the middle, and a tolerance is at most the object's width.
_TOLERANCES_PER_HALF_WIDTH = 3
# The search tries these fractions of the widest goal box. Below `_ROOMY`, a box counts as cramped.
_SHRINKING = (1, 0.85, 0.7, 0.58, 0.45, 0.3, 0.2, 0.1)
_ROOMY = 0.4
# Goals reach at least this fraction of the arm's size, however small the object.
_MIN_HALF_WIDTH = 0.1
# The tool's lowest point is at this fraction of the object's height. Higher, it would tip it over.
_PUSH_HEIGHT = 0.2
_POSES_TRIED = 2
# A pose is twisted if its joints are on average this much farther from their middle than need be.
_TWISTED = 0.25
# The arm may reach this fraction of its size beyond the sampled workspace.
_BEYOND_THE_SAMPLES = 0.1
# The tool's box extends this many clearances beyond the object's, so that the tool can circle it.
_ROOM_TO_CIRCLE = 1.3
# These are radians. The script begins a push within the first angle of the line to the goal, keeps
# pushing within the second, and circles the object by at most the third in a step.
_ALIGNED, _STILL_ALIGNED, _ARC = 0.3, 0.7, 0.7


class Push(Task):
    """Goals lie around the object, on its surface, where the tool can get behind it."""

    kinds = ("push",)
    closes_gripper = True

    @staticmethod
    def applies(keypoint: Keypoint, settings: SceneSettings) -> bool:
        return keypoint.kind == "object"

    def lay_out(self, layout: Layout) -> None:
        solver, tool = layout.solver, layout.solver.scene.tool
        arm = Workspace(solver, tool, layout.qpos) if tool.kind == "driven" else None
        if layout.regions:
            place_beside_others(layout, self.keypoint)
        planner = _PushPlanner(solver, arm, self.keypoint, layout.qpos, layout.settings)
        layout.qpos, region, tool_box, layout.down = planner.find(layout.pose_is_fixed, layout.down)
        layout.pose_is_fixed = True
        layout.add(self.keypoint, region, tool_box)

    def shortest_period(self, layout: Layout, step: float) -> float:
        """Return the period at which the pushed object slides on by at most half its tolerance."""
        max_slide = layout.regions[self.name].tolerance / 2
        return dynamics.period_for_sliding(
            layout.solver, layout.qpos, self.keypoint, step, max_slide
        )

    def script(
        self, scene: SceneModel, settings: SceneSettings, controller: Controller, data: Any
    ) -> Script | None:
        """Return a script that circles the object and pushes it, if actions move only the tool."""
        if (diff_ik := controller.diff_ik) is None or controller.others or settings.orientation:
            return None
        solver = IKSolver(scene, 4 * diff_ik.step)
        tool, body = (solver.point(scene.start, point) for point in (scene.tool, self.keypoint))
        radius = clearance(
            solver, self.keypoint, scene.start, np.where(HORIZONTAL, tool, body), share=1
        )
        tolerance = settings.of("tolerance", self.name)

        def act(goal: Array) -> Array:
            tool, body = data.site_xpos[[scene.tool.site, self.keypoint.site], :2]
            waypoint = push_waypoint(tool, body, goal[:2], radius, diff_ik.step, tolerance)
            return diff_ik.action_toward(np.append(waypoint, diff_ik.low[2]))

        return act


TASK = Push


def push_waypoint(
    tool: Array, body: Array, goal: Array, radius: float, step: float, tolerance: float
) -> Array:
    """Return where in the horizontal plane the tool goes next, circling the body at `radius`."""
    to_goal, offset = goal - body, tool - body
    distance, gap = float(np.linalg.norm(to_goal)), np.linalg.norm(offset)
    behind, present = np.arctan2(-to_goal[1], -to_goal[0]), np.arctan2(offset[1], offset[0])
    turn = (behind - present + np.pi) % (2 * np.pi) - np.pi
    if distance < tolerance / 2:
        return tool
    if abs(turn) < (_STILL_ALIGNED if gap < 0.9 * radius else _ALIGNED):
        ahead = min(step, distance / 2)
        return np.asarray(body + to_goal / distance * (ahead - gap * np.cos(turn)))
    angle = present + np.clip(turn, -_ARC, _ARC) * (gap > 0.85 * radius)
    return np.asarray(body + 1.1 * radius * np.array([np.cos(angle), np.sin(angle)]))


class _PushLayout(NamedTuple):
    """This is a start pose with the tool beside the object, and the object's region."""

    qpos: Array
    region: Region
    tool_box: Box | None
    """The tool stays in this box, which is None where no arm can go around the object."""
    down: Array | None
    """This direction in the tool's frame can be kept pointing down throughout."""


class _PushPlanner(ObjectPlacement):
    """This searches for a region in which the tool can get behind an object from every side."""

    def find(self, pose_is_fixed: bool, down: Array | None) -> _PushLayout:
        """Return the best layout. With `pose_is_fixed`, `down` is as the start pose has it."""
        self._check_given()
        places = list(self.places())
        if not places:
            raise SceneError(
                f"found nothing for {self._keypoint.name!r} to rest on. Set scene.floor = true, or "
                "give the object a position."
            )
        arm = self._arm
        tolerance: float = self._settings.of("tolerance", self._keypoint.task) or 0
        widest = _TOLERANCES_PER_HALF_WIDTH * max(tolerance, self._shape.width)
        if arm is not None:
            widest = min(max(widest, _MIN_HALF_WIDTH * arm.size), arm.size)
            downs = [down] if pose_is_fixed else self._tool_directions()
            candidates = [
                candidate
                for held in downs
                for place in places
                for candidate in self._pushing_poses(place, held, pose_is_fixed)
            ]
            # A somewhat smaller region is better than a tool that tilts, or an arm that is twisted.
            strains = [float(arm.strain(pose)) for _, pose, _ in candidates]
            upright = [
                strain
                for strain, (*_, held) in zip(strains, candidates, strict=True)
                if held is not None
            ]
            easy = min(upright or strains, default=0) + _TWISTED
            tries = sorted(
                product(_SHRINKING, candidates),
                key=lambda pair: (
                    pair[0] < _ROOMY,
                    pair[1][2] is None,
                    arm.strain(pair[1][1]) > easy,
                ),
            )
            for fraction, (place, pose, held) in tries:
                if found := self._try_layout(place, pose, held, fraction * widest, pose_is_fixed):
                    return found
        return self._layout_in_place(self.clear_of_the_robot(places[0]), widest)

    def _check_given(self) -> None:
        """Refuse a box of the user's that goes far beyond the arm's reach."""
        if (arm := self._arm) is None:
            return
        slack = self._shape.width + _BEYOND_THE_SAMPLES * arm.size
        lowest, highest = arm.bounds.low - slack, arm.bounds.high + slack
        for key in ("start", "goal"):
            box = self.given_box(key, 0)
            if box and ((box.low < lowest) | (box.high > highest))[:2].any():
                low, high = (end[:2].round(2).tolist() for end in arm.bounds)
                raise SceneError(
                    f"scene.{key}_low and scene.{key}_high go out of reach: in x and y, the tool "
                    f"moves only within {low} to {high}, in metres."
                )

    def _tool_directions(self) -> list[Array | None]:
        """Return the directions in the tool's frame to try to keep down. None lets it tilt."""
        solver, upright = self._solver, self._settings.upright
        held = [pointing(solver, self._qpos), solver.downward(self._qpos, solver.scene.tool)]
        return [*held * (upright is not False), *[None] * (upright is not True)]

    def _pushing_poses(
        self, place: Array, down: Array | None, pose_is_fixed: bool
    ) -> Iterator[tuple[Array, Array, Array | None]]:
        """Yield the place, a pose with the tool there at pushing height, and `down`."""
        arm, solver, shape = self._arm, self._solver, self._shape
        assert arm is not None
        above = place + np.array([0, 0, shape.top + shape.width])
        for pose in (
            [self._qpos] if pose_is_fixed else islice(arm.poses_at(above, down), _POSES_TRIED)
        ):
            point = solver.point(pose, arm.keypoint)
            drop = point[2] - self._tree.outline(solver.data, hand(solver))[:, 2].min()
            lowest = (
                shape.bottom + _PUSH_HEIGHT * (shape.top - shape.bottom) if self._free else -drop
            )
            for rise in (0, 0.3 * (shape.top - shape.bottom)):
                height = np.array([0, 0, lowest + drop + rise])
                low = arm.reaches(pose, place + height, down)
                if low is not None and self.is_touched(self.pose_at(place, low), place):
                    yield place, low, down
                    break

    def _try_layout(
        self, place: Array, pose: Array, down: Array | None, half: float, pose_is_fixed: bool
    ) -> _PushLayout | None:
        """Return a layout around a place with goals of this half width, or None if none fits."""
        arm, solver = self._arm, self._solver
        assert arm is not None
        offset = solver.point(pose, arm.keypoint) - place
        # At this distance from the object, the tool is behind it.
        room = clearance(solver, self._keypoint, pose, place)
        supported = self._free and self.can_lie_at(place, True)
        base = solver.forward(pose).xanchor[arm.keypoint.joints[0]].copy()

        def passes(point: Array, direction: Array) -> bool:
            behind = point + offset + room * direction / np.linalg.norm(direction)
            # Folded up near its base, an arm would be in the object's way.
            if not arm.only_slides and np.linalg.norm((point - base)[:2]) < FOLDED * arm.size:
                return False
            return self.can_lie_at(point, supported) and arm.reaches(pose, behind, down) is not None

        goal = self.given_box("goal", place[2])
        if goal is not None and all(
            arm.reaches(pose, point + offset, down) is None
            for point in (goal.center, *goal.points())
        ):
            return None
        if (goal := goal or fit_box(place, [half], self._axes, passes)) is None:
            return None
        region = self._region(place, goal)
        beside = self._pose_beside(region.start, pose, offset, down)
        if beside is None and not pose_is_fixed:
            return None
        qpos = self._qpos if pose_is_fixed or beside is None else beside
        tool = solver.point(qpos, arm.keypoint)
        both = region.start.joined(region.goal)
        margin = HORIZONTAL * room * _ROOM_TO_CIRCLE
        box = Box(both.low + offset - margin, both.high + offset + margin)
        if goal.low[2] > place[2]:
            # The object has to clear the edge of what it is set down on.
            box.high[2] += self._shape.top - self._shape.bottom
        box = box.joined(Box.around(tool, 0))
        box = Box(*(np.where(arm.axes, end, tool) for end in box))
        return _PushLayout(self.pose_at(place, qpos), region, box, down)

    def _pose_beside(
        self, start: Box, pose: Array, offset: Array, down: Array | None
    ) -> Array | None:
        """Return a pose that is clear of the object at any start, at best on the base's side."""
        arm, solver = self._arm, self._solver
        assert arm is not None
        base = solver.forward(pose).xanchor[arm.keypoint.joints[0]] - start.center
        sides = sorted(
            directions(HORIZONTAL & arm.axes),
            key=lambda direction: (np.abs(direction).sum(), -direction @ base),
        )
        starts = [start.center, *start.points()]
        for distance in start.half.max() + self._shape.width * np.arange(0.75, 6, 0.25):
            for direction in sides:
                near, far = (
                    arm.reaches(pose, start.center + offset + gap * direction, down)
                    for gap in (distance, distance + 0.25 * self._shape.width)
                )
                if near is None or far is None:
                    continue
                placed = (self.pose_at(point, qpos) for point in starts for qpos in (near, far))
                if not any(
                    solver.collides(qpos, self._bodies, self._tree.robot) for qpos in placed
                ):
                    return far
        return None

    def _region(self, place: Array, goal: Box) -> Region:
        """Return the region for a goal box, with a start box and a tolerance that suit it."""
        shape = self._shape
        if self._workspace is not None and self.given_box("goal", 0) is None:
            goal = Box(
                *(np.where(self._axes, end.clip(*self._workspace.bounds), end) for end in goal)
            )
        start = self.given_box("start", place[2])
        half = float(goal.joined(start or Box.around(place, 0)).half.max())
        on_a_line = min(len(self._keypoint.dofs), self._axes.sum()) < 2
        tolerance = min(
            half / _TOLERANCES_PER_HALF_WIDTH / (1 + 2 * on_a_line), max(shape.width, half / 6)
        )
        start = start or Box.around(place, self._axes * min(tolerance, half / 3) * (not on_a_line))
        return Region(start, goal, tolerance)

    def _layout_in_place(self, place: Array, widest: float) -> _PushLayout:
        """Return a layout for a hand or a vehicle, which starts as the file has it."""
        solver, name, qpos = self._solver, self._keypoint.name, self.pose_at(place)
        robot = self._tree.robot
        if self._arm is None:
            beside = self.pose_at(
                solver.point(qpos, solver.scene.tool) * HORIZONTAL + place * ~HORIZONTAL
            )
            touched = self.is_touched(beside, solver.point(beside, self._keypoint))
        else:
            entries = self._tree.entries(self._arm.keypoint.joints)
            poses = np.tile(qpos, (len(self._arm.all_poses), 1))
            poses[:, entries] = self._arm.all_poses[:, entries]
            touched = any(solver.collides(pose, self._bodies, robot) for pose in poses)
            widest = self._shape.width / 2
        if self._arm is not None and not self._tree.solid[self._tree.geoms(hand(solver))].any():
            raise SceneError(
                f"nothing can move {name!r}: the tool {solver.scene.tool.name!r} has no geom that "
                "collides. Give it one in the model's file."
            )
        if not touched:
            raise SceneError(
                f"nothing can move {name!r}: the robot never touches it at "
                f"{place.round(3).tolist()}. It is out of reach, or their geoms do not collide."
            )
        goal = self.given_box("goal", place[2])
        region = self._region(place, goal or Box.around(place, widest * self._axes))
        start = self.given_box("start", place[2]) or Box.around(place, 0)
        return _PushLayout(qpos, region._replace(start=start), None, None)
