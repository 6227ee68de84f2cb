"""This module finds from which side an arm can take a handle, and how far it can follow it."""

from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.grasp import Fingers
from goalrl_envs.scene.inspect.handle import Handle, JointPath, is_pressed
from goalrl_envs.scene.inspect.inverse_kinematics import DOWN
from goalrl_envs.scene.inspect.object_shape import HORIZONTAL
from goalrl_envs.scene.inspect.scene_model import Keypoint
from goalrl_envs.scene.runtime.proximity import bounds_of, surface_heights
from goalrl_envs.scene.settings import SceneError
from goalrl_envs.scene.tasks.task import Layout

_POSITIONS, _POSES_TRIED = 9, 2
# The search ends at a grasp that follows the first share of the range, and needs the second.
_ENOUGH, _TOO_LITTLE = 0.99, 0.3
# The tool starts this fraction of the solver's length scale before the handle.
_STANDOFF = 0.6
# A bar is at least this many times as long as it is thick.
_ELONGATED = 1.5


class _Search(NamedTuple):
    """These are the places at which an added mechanism is tried.

    Attributes:
        distances: Its distances from the base, as fractions of the arm's reach.
        shifts: How far it is to the side, in its own widths.
        turn: The angle by which it is turned from facing the arm.
    """

    distances: tuple[float, ...]
    shifts: tuple[float, ...]
    turn: float


# A short wrist points down only near the base. And a hinged jaw has to open away from a door,
# which a wrist with less than a full turn manages only from the side.
_SEARCHES = (
    _Search((0.5, 0.6, 0.4), (0, 1, -1, 1.5, -1.5), 0),
    *(_Search((0.4, 0.33), (0, 0.5, -0.5), turn) for turn in (np.pi / 2, -np.pi / 2)),
)


class HandleGrasp(NamedTuple):
    """This is a way to take a handle.

    Attributes:
        start: A pose before the handle.
        positions: The joint's positions to which the tool can follow it.
    """

    start: Array
    positions: list[float]


class HandlePlanner:
    """This tries to take a handle from above and from the front, or to press on it."""

    def __init__(self, layout: Layout, keypoint: Keypoint) -> None:
        self._layout, self._solver, self._keypoint = layout, layout.solver, keypoint
        self._tool = layout.solver.scene.tool
        if self._tool.kind != "driven":
            raise SceneError(f"only an arm with a fixed base can open {keypoint.name!r}.")
        self._fingers = Fingers(layout.solver, layout.qpos)
        self._added = layout.settings.objects.get(keypoint.name)
        self.standoff = _STANDOFF * layout.solver.length
        self.path = JointPath(layout.solver, layout.qpos, keypoint)

    def find(self) -> HandleGrasp:
        """Return the grasp that follows the joint farthest, with any added mechanism in place."""
        for search in _SEARCHES:
            if self._share(best := self._best_grasp(search)) >= _TOO_LITTLE:
                return best
        point, arm = self.path.point(self.path.rest), self._layout.arm
        advice = (
            "If it is not the handle, set scene.move to the handle's site or geom"
            if self._added is None
            else "Try another size or position for it, in scene.objects"
        )
        raise SceneError(
            f"the gripper cannot move {self._keypoint.name!r} by its handle at "
            f"{point.round(3).tolist()}, from above or from the front. That is "
            f"{np.linalg.norm(point - arm.base):.2f} m from the base of an arm that reaches about "
            f"{arm.reach:.2f} m. {advice}."
        )

    def _best_grasp(self, search: _Search) -> HandleGrasp:
        """Return the best grasp of one search, and leave any added mechanism where that is."""
        best, best_place = HandleGrasp(self._layout.qpos, []), None
        for place in self._places(search):
            for grasp in self._grasps():
                if len(grasp.positions) > len(best.positions):
                    best, best_place = grasp, place
                if self._share(best) > _ENOUGH:
                    return best
        if best_place is not None:
            self._layout.place_fixed(self._keypoint.name, *best_place)
        return best

    def _share(self, grasp: HandleGrasp) -> float:
        """Return the share of the joint's range through which a grasp follows it."""
        return float(np.ptp(grasp.positions or [0]) / np.ptp(self.path.limits))

    def _places(self, search: _Search) -> Iterator[tuple[Array, float] | None]:
        """Move an added mechanism that has no position to one place after another."""
        layout, solver, name = self._layout, self._solver, self._keypoint.name
        added, arm, scene = self._added, layout.arm, solver.scene
        if added is None or added.position is not None:
            yield None
            return
        geoms = scene.tree.geoms(scene.tree.subtree(scene.model.body(scene.fixed_bodies[name]).id))
        levels = list(islice(arm.points_in_front(search.distances), len(search.distances)))
        outward = np.append(levels[0] - arm.base[:2], 0)
        facing = float(np.arctan2(outward[1], outward[0]))
        yaw = facing + search.turn if added.yaw is None else added.yaw
        scene.place_fixed(name, [0, 0, 0], yaw)
        middle = self.path.point(self.path.limits.mean()) * HORIZONTAL
        width = 2 * bounds_of(solver.model, solver.forward(layout.qpos), geoms).half.max()
        side = np.cross(DOWN, outward) / np.linalg.norm(outward)
        for shift, level in product(search.shifts, levels):
            position = np.append(level, 0) - middle + shift * (width + self.standoff) * side
            position[2] = next(iter(surface_heights(solver, layout.qpos, position)), 0)
            layout.place_fixed(name, position, yaw)
            low, high = bounds_of(solver.model, solver.forward(layout.qpos), geoms)
            taken = [box for box in layout.tool_boxes if box is not None]
            if not any(((low < box.high) & (high > box.low))[:2].all() for box in taken):
                yield position, yaw

    def _grasps(self) -> Iterator[HandleGrasp]:
        """Yield how far the tool follows the handle, for each way to point and to close."""
        layout, solver, arm = self._layout, self._solver, self._layout.arm
        point = self.path.point(self.path.rest)
        for ahead, across in self._orientations(point):
            frame = _basis(ahead, across) @ _basis(self._fingers.ahead, self._fingers.across).T
            before, down = point - self.standoff * ahead, DOWN @ frame
            if layout.pose_is_fixed:
                has_the_tilt = solver.downward(layout.qpos, self._tool) @ down > 0.99
                seeds = [layout.qpos] * bool(has_the_tilt)
            else:
                seeds = list(islice(arm.poses_at(before, down), _POSES_TRIED))
            for seed in seeds:
                held = None if across is None else frame
                if (start := self._reach(seed, before, down, held, 0, False)) is not None:
                    pressed = is_pressed(self.path, ahead)
                    yield HandleGrasp(start, self._follow(start, down, held, pressed))

    def _orientations(self, point: Array) -> Iterator[tuple[Array, Array | None]]:
        """Yield directions in which to point, each with one to close in or with None for any."""
        way = self.path.opening_direction()
        handle = Handle.at(self._solver, self._layout.qpos, self._keypoint)
        outward = (point - self._layout.arm.base) * HORIZONTAL
        outward /= max(np.linalg.norm(outward), 1e-9)
        if is_pressed(self.path, DOWN) or is_pressed(self.path, outward):
            yield way, None
        sideways = np.cross(way, DOWN)
        fronts = [-way * HORIZONTAL, sideways, -sideways, outward]
        fronts = [front / length for front in fronts if (length := np.linalg.norm(front)) > 0.7]
        is_bar = handle.sides[2] > _ELONGATED * handle.sides[1]
        for ahead in [DOWN, *[front for front in fronts if front @ outward > 0.5][:1]]:
            choices = [np.cross(ahead, handle.long_axis) * is_bar, way - (way @ ahead) * ahead]
            choices += [np.cross(ahead, DOWN), outward]
            across = next(choice for choice in choices if np.linalg.norm(choice) > 0.5)
            across = across / np.linalg.norm(across)
            yield from ((ahead, across), (ahead, -across), (ahead, None))

    def _follow(self, start: Array, down: Array, frame: Array | None, pressed: bool) -> list[float]:
        """Return the joint's positions, on both sides of its rest, that the tool can follow."""
        path, reached = self.path, []
        samples = np.linspace(path.limits[0], path.limits[1], _POSITIONS)
        for side in (samples[samples > path.rest], samples[samples < path.rest][::-1]):
            pose: Array | None = start
            for position in (path.rest, *side.tolist()):
                assert pose is not None
                turn = path.turning * (position - path.rest)
                moved, point = path.pose(position, pose), path.point(position)
                if (pose := self._reach(moved, point, down, frame, turn, pressed)) is None:
                    break
                reached.append(position)
        return sorted(set(reached))

    def _reach(
        self, qpos: Array, point: Array, down: Array, frame: Array | None, yaw: float, pressed: bool
    ) -> Array | None:
        """Return a pose at a point, with a frame turned by `yaw` or else only with its tilt."""
        solver, tree, quaternion = self._solver, self._solver.scene.tree, None
        if frame is not None:
            cosine, sine = np.cos(yaw), np.sin(yaw)
            turned = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]]) @ frame
            mujoco.mju_mat2Quat(quaternion := np.zeros(4), turned.ravel())
        pose = solver.solve(qpos, self._tool, point, down, quaternion)
        is_there = (
            np.linalg.norm(pose.point - point) < 0.02 * solver.length and pose.angle_error < 0.1
        )
        # What is pressed is in the way on purpose.
        others = tree.robot | tree.static if pressed else np.ones(solver.model.nbody, bool)
        return (
            pose.qpos if is_there and not solver.collides(pose.qpos, tree.robot, others) else None
        )


def _basis(ahead: Array, across: Array | None) -> Array:
    """Return the frame with these two first axes, as columns. Any second axis will do for None."""
    if across is None:
        across = np.cross(ahead, np.eye(3)[np.abs(ahead).argmin()])
        across /= np.linalg.norm(across)
    return np.column_stack([ahead, across, np.cross(ahead, across)])
