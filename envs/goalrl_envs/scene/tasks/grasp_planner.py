"""This module finds where an arm can take an object from above, and how high it can lift it."""

from collections.abc import Callable, Iterable
from itertools import islice

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.end_effector import hand, pointing
from goalrl_envs.scene.inspect.inverse_kinematics import DOWN
from goalrl_envs.scene.inspect.kinematic_tree import HINGE
from goalrl_envs.scene.inspect.object_shape import HORIZONTAL
from goalrl_envs.scene.inspect.scene_model import Keypoint
from goalrl_envs.scene.inspect.workspace import FOLDED, Box, directions
from goalrl_envs.scene.runtime.controller import YAW_RANGE
from goalrl_envs.scene.runtime.proximity import surface_heights
from goalrl_envs.scene.settings import SceneError
from goalrl_envs.scene.tasks.object_placement import ObjectPlacement, place_beside_others
from goalrl_envs.scene.tasks.task import Layout

UP = -DOWN
# These are in widths of the object: how far the work area reaches from its middle, how high it is,
# and how far above the object the tool starts. The first of each list that is possible is taken.
_HALF_WIDTH, _LIFTS, _HOVERS = 3.0, (4.0, 3.0, 2.25), (2.5, 2.0, 1.5)
# An area is roomy if it has this fraction of the wanted one.
_ROOMY = 0.45
_SHRINKING, _MOST_SHRINKS, _PLACES_TRIED, _POSES_TRIED = 0.12, 16, 6, 4
# Above the object, a wrist that cannot point down may tilt by this many radians.
_MOST_TILT = 0.5
_LOWERING_STEPS = 20


class GraspPlanner(ObjectPlacement):
    """This lays out the work area of one object, and answers whether the tool gets to a point.

    Attributes:
        width: The object's width.
        height: Its height.
    """

    def __init__(self, layout: Layout, keypoint: Keypoint) -> None:
        if layout.solver.scene.tool.kind != "driven":
            raise SceneError("only an arm with a fixed base can grasp, and this robot is mobile.")
        super().__init__(layout.solver, layout.arm, keypoint, layout.qpos, layout.settings)
        self._layout, self._tool = layout, layout.solver.scene.tool
        self.width, self.height = self._shape.width, self._shape.top - self._shape.bottom
        self._largest = layout.settings.size_factors[1]
        self._down = pointing(layout.solver, layout.qpos) if layout.down is None else layout.down

    def work_area(self, places: Iterable[Array] | None = None) -> Box:
        """Return the box in which the object can be held, and start the arm above it.

        The bottom of the box is where the object rests. All tasks share the first one's area.
        """
        layout = self._layout
        if layout.area is not None:
            place_beside_others(layout, self._keypoint)
            raised = self._solver.point(layout.qpos, self._keypoint)[2] - layout.area.low[2]
            return Box(layout.area.low + raised * UP, layout.area.high + raised * UP)
        tried, found = list(islice(self.places() if places is None else places, _PLACES_TRIED)), []
        wanted = (2 * _HALF_WIDTH * self.width) ** 2
        for place in tried:
            if (pose := self._start_pose(place)) is None:
                continue
            for lift in _LIFTS:
                area = self._fit_area(place, pose, lift * self.width)
                found.append(
                    (min(4 * area.half[0] * area.half[1] / wanted, _ROOMY), place, pose, area)
                )
                if found[-1][0] == _ROOMY:
                    break
            if found[-1][0] == _ROOMY:
                break
        if not found:
            raise self._unreachable(tried)
        _, place, pose, layout.area = max(found, key=lambda candidate: candidate[0])
        layout.qpos = self._qpos = self.pose_at(place, pose)
        layout.down, layout.pose_is_fixed = self._down, True
        return layout.area

    def start_box(self, area: Box, half_widths: float) -> Box:
        """Return where the object starts: as the user or an earlier task says, or in the area."""
        layout, keypoint = self._layout, self._keypoint
        place = self._solver.point(layout.qpos, keypoint)
        if (given := self.given_box("start", place[2])) is not None:
            return given
        for other in self._solver.scene.moved:
            if other.name == keypoint.name and other.task in layout.regions:
                return layout.regions[other.task].start
        middle = np.where(HORIZONTAL, area.center, place) if half_widths == np.inf else place
        wanted = Box.around(middle, np.where(HORIZONTAL, half_widths * self.width, 0))
        return Box(*(np.where(HORIZONTAL, end.clip(*area), place) for end in wanted))

    def tool_box(self, start: Box, goal: Box, headroom: float) -> Box:
        """Return the box that the tool needs for these starts and goals, and for some headroom."""
        both, tool = start.joined(goal), self._solver.point(self._layout.qpos, self._tool)
        margin = 0.75 * self.width * HORIZONTAL
        box = Box(both.low - margin, both.high + margin + headroom * UP)
        # Any lower, it could press an object that it holds into the floor.
        smallest = self._settings.size_factors[0]
        box.low[2] += self._shape.bottom * (1 - smallest)
        box.high[2] -= self._shape.bottom * (self._largest - 1)
        return box.joined(Box.around(tool, 0))

    def holds_at(self, point: Array, pose: Array | None = None) -> bool:
        """Return whether the tool gets to a point, without a collision and with little tilt."""
        solver = self._solver
        upright = solver.solve(self._qpos if pose is None else pose, self._tool, point, self._down)
        tilted = solver.solve(upright.qpos, self._tool, point)
        is_there = np.linalg.norm(tilted.point - point) < 0.05 * self.width
        is_steep = solver.downward(tilted.qpos, self._tool) @ self._down > np.cos(_MOST_TILT)
        return bool(is_there and is_steep and not solver.is_blocked(tilted.qpos))

    def resting_point(self, level: Array, geoms: list[int], top: float) -> Array | None:
        """Return where the object rests on some geoms, once lowered from `top` at an x and y."""
        solver, model = self._solver, self._solver.model
        heights = top - self._shape.bottom - np.arange(0, 20, 1 / _LOWERING_STEPS) * self.height
        for point in (np.append(level[:2], height) for height in heights):
            mujoco.mj_collision(model, data := solver.forward(self.pose_at(point)))
            pairs = data.contact.geom
            rests = (self._bodies[model.geom_bodyid[pairs]] & np.isin(pairs, geoms)[:, ::-1]).any(
                axis=1
            )
            if rests.any() and (depth := -data.contact.dist[rests].min()) > 0:
                return np.asarray(point + depth * UP)
        return None

    def room_beside(self, height: float) -> float:
        """Return how far the object has to be from something so high, for the hand to take it."""
        solver = self._solver
        tool = solver.point(self._qpos, self._tool)
        points = self._tree.outline(solver.data, hand(solver)) - tool
        points = points @ solver.data.site_xmat[self._tool.site].reshape(3, 3)
        above_ground = -points @ self._down - self._shape.bottom
        low = np.cross(points, self._down)[above_ground < height + self.height / 4]
        return float(np.linalg.norm(low, axis=1).max(initial=self.width)) + self.width / 4

    def shrunk(self, box: Box, center: Array, passes: Callable[[Array], bool]) -> Box:
        """Return a box whose sides are pulled toward `center` until its level outline passes."""
        low, high = box.low.copy(), box.high.copy()
        for _ in range(_MOST_SHRINKS):
            box = Box(low, high)
            failed = [
                way for way in directions(HORIZONTAL) if not passes(box.center + box.half * way)
            ]
            if not failed:
                return box
            # A side that fails in its middle is the cause of its corners' failure.
            failed = [way for way in failed if np.abs(way).sum() == 1] or failed
            for end, sign in ((low, -1), (high, 1)):
                end += (center - end) * 2 * _SHRINKING * (np.array(failed) == sign).any(axis=0)
        return Box(np.where(HORIZONTAL, center, low), np.where(HORIZONTAL, center, high))

    def _start_pose(self, place: Array) -> Array | None:
        """Return a pose above the object, from which the tool can come straight down to it."""
        layout, arm = self._layout, self._layout.arm
        if layout.pose_is_fixed:
            return layout.qpos if arm.reaches(layout.qpos, place, self._down) is not None else None
        for hover in _HOVERS:
            above = place + hover * max(self.width, self.height) * self._largest * UP
            poses = map(self._free_to_turn, islice(arm.poses_at(above, self._down), _POSES_TRIED))
            if usable := [
                pose for pose in poses if arm.reaches(pose, place, self._down) is not None
            ]:
                # The first is nearest to the model's own pose, and stays unless it is twisted.
                return min(usable, key=lambda pose: arm.strain(pose) - 0.25 * (pose is usable[0]))
        return None

    def _free_to_turn(self, pose: Array) -> Array:
        """Return a pose at the same point, in which the wrist has room to turn either way."""
        solver, joint = self._solver, self._tool.joints[-1]
        entry, point = solver.model.jnt_qposadr[joint], solver.point(pose, self._tool)
        low, high = solver.low[entry], solver.high[entry]
        is_vertical = abs(solver.data.xaxis[joint, 2]) > 0.9
        if solver.model.jnt_type[joint] != HINGE or not is_vertical:
            return pose
        room, turned = min(1.2 * YAW_RANGE, (high - low) / 2), pose.copy()
        turned[entry] = np.clip(pose[entry], low + room, high - room)
        found = self._layout.arm.reaches(turned, point, self._down)
        return pose if found is None else found

    def _fit_area(self, place: Array, pose: Array, lift: float) -> Box:
        """Return the largest box around a place in which the object can be taken and lifted."""
        arm, supported = self._layout.arm, self._free and self.can_lie_at(place, True)

        def passes(point: Array) -> bool:
            is_folded = np.linalg.norm((point - arm.base)[:2]) < FOLDED * arm.size
            return (
                (arm.only_slides or not is_folded)
                and self.can_lie_at(point, supported)
                and arm.reaches(pose, point, self._down) is not None
                and self.holds_at(point + lift * UP, pose)
            )

        half = _HALF_WIDTH * self.width * HORIZONTAL * arm.axes
        low, high = self.shrunk(Box.around(place, half), place, passes)
        return Box(low, high + lift * UP)

    def _unreachable(self, places: list[Array]) -> SceneError:
        """Return the error for an object that the gripper cannot come down on."""
        name, arm = self._keypoint.name, self._layout.arm
        if not places:
            return SceneError(
                f"found no free place for {name!r} to rest on. Set scene.floor = true, or give the "
                "object a position."
            )
        for top in surface_heights(self._solver, self._qpos, places[0]):
            if self.height / 4 < top - self.bottom - places[0][2] <= self.height:
                return SceneError(
                    f"at {places[0].round(3).tolist()}, {name!r} is sunk into the floor or table. "
                    f"Its position is that of its middle, which rests at z = {top - self.bottom:g}."
                )
        return SceneError(
            f"the gripper cannot point down at {name!r} at {places[0].round(3).tolist()}, which is "
            f"{np.linalg.norm(places[0] - arm.base):.2f} m from the arm's base. Stretched out, the "
            f"arm reaches about {arm.reach:.2f} m."
        )
