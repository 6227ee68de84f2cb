"""The arm's targets keep to the speed limits and clear of the floor, whatever the action."""

import math
from itertools import product
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.actuators import Actuator
from goalrl_envs.scene.inspect.arm_coordinates import ArmCoordinates
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver, damped_least_squares
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.proximity import box_corners, geom_bounds
from goalrl_envs.scene.settings import SceneSettings

# These are fractions of the arm's reach.
_CLEARANCE, _LIFT_DAMPING = 0.005, 0.01
# The links that so many of the arm's last joints carry stay above the floor.
_WRIST_JOINTS = 3
# An outline is reduced to its farthest point in each of these directions.
_DIRECTIONS = np.array([ray for ray in product(range(-3, 4), repeat=3) if math.gcd(*ray) == 1])


def top_speeds(scene: SceneModel, settings: SceneSettings, actuators: list[Actuator]) -> Array:
    """Return the speed at which each actuator's target may move, or infinity without a limit.

    The joints on one tendon are taken to move equally fast, as a gripper's fingers do.
    """
    model, data = scene.model, IKSolver(scene, 1).reset(scene.start)
    speeds = np.full(len(actuators), math.inf)
    for index, actuator in enumerate(actuators):
        joints = scene.tree.joints_of_actuators[actuator.number]
        limits = [settings.limits.of("joint_speed", model.joint(joint).name) for joint in joints]
        first = data.moment_rowadr[actuator.number]
        moments = data.actuator_moment[first : first + data.moment_rownnz[actuator.number]]
        if lever := np.abs(moments).sum() / abs(actuator.gear):
            speeds[index] = min(limits, default=math.inf) * lever
    return np.asarray(speeds * (settings.speed_fraction or 1))


def reach_of(solver: IKSolver, qpos: Array) -> float:
    """Return the length of the arm, from joint to joint and on to the tool."""
    tool, data = solver.scene.tool, solver.forward(qpos)
    points = np.vstack([data.xanchor[tool.joints], data.site_xpos[tool.site]])
    return max(float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum()), 0.01)


class TargetLimiter:
    """This shortens a move of the arm's targets that is too fast, and lifts one that is too low.

    Attributes:
        coordinates: The conversion between the arm's targets and its poses.
        joint_moves: The most that each joint's target may move in a control period.
        tool_move: The most that the tool's target may move in a control period.
        lowest: The height that the gripper's outline stays above, or None if it has no such bound.
        bodies: The bodies that stay above it: those of the gripper and the wrist.
        outlines: The points that span each of those, in its own frame.
        lift_damping: The damping of the inverse kinematics that lifts the gripper.
    """

    def __init__(self, scene: SceneModel, settings: SceneSettings, arm: list[Actuator]) -> None:
        assert settings.control_period is not None
        self._model = model = scene.model
        self._site = scene.tool.site
        self.coordinates = ArmCoordinates(scene, arm)
        self.joint_moves = top_speeds(scene, settings, arm) * settings.control_period
        speed = settings.limits.of("tool_speed") * (settings.speed_fraction or 1)
        self.tool_move = speed * settings.control_period
        self._jacobian = np.zeros((3, model.nv))

        solver, tree = IKSolver(scene, 1), scene.tree
        reach = reach_of(solver, scene.start)
        self._scratch = data = solver.forward(scene.start)
        self.lift_damping = _LIFT_DAMPING * reach
        self.lowest: float | None = None
        bottoms = {
            body: float(tree.outline(data, [body])[:, 2].min())
            for body in tree.subtree(model.jnt_bodyid[scene.tool.joints[-_WRIST_JOINTS:][0]])
            if tree.solid[model.geom_bodyid == body].any()
        }
        guarded = math.isfinite(settings.limits.of("contact_force")) and bottoms
        if guarded and (floor := _floor_height(scene, settings, data)) is not None:
            gripper = tree.subtree(model.jnt_bodyid[scene.tool.joints[-1]])
            # A small object can only be pushed from as low as the gripper starts.
            starts = [bottom for body, bottom in bottoms.items() if body in gripper]
            self.lowest = min([floor + _CLEARANCE * reach, *starts])
        # A link that starts lower stands beside the table, or belongs to the base.
        lowest = math.inf if self.lowest is None else self.lowest
        self.bodies = np.array([body for body, bottom in bottoms.items() if bottom >= lowest], int)
        self.outlines = _outlines(scene, data, self.bodies.tolist())

    @property
    def has_limits(self) -> bool:
        """Return whether there is any limit to hold."""
        shortest = min(self.tool_move, *self.joint_moves)
        return bool(len(self.bodies)) or math.isfinite(shortest)

    def limited(self, targets: Array, changes: Array, qpos: Array) -> Array:
        """Return the changes of the targets within the limits. The fingers are as in `qpos`."""
        model, scratch = self._model, self._scratch
        scratch.qpos = qpos
        self._pose(targets)
        mujoco.mj_comPos(model, scratch)
        mujoco.mj_jacSite(model, scratch, self._jacobian, None, self._site)
        rows = self._rows(scratch)
        changes = self._slowed(changes, rows)
        if self.lowest is None or not len(self.bodies):
            return changes
        self._pose(targets + changes)
        heights = self._heights()
        if (depth := self.lowest - heights.min()) <= 0:
            return changes
        index, corner = divmod(int(heights.argmin()), heights.shape[1])
        body = self.bodies[index]
        point = scratch.xpos[body] + scratch.xmat[body].reshape(3, 3) @ self.outlines[index, corner]
        mujoco.mj_comPos(model, scratch)
        mujoco.mj_jac(model, scratch, self._jacobian, None, point, body)
        wanted = np.array([0, 0, depth])
        lift = damped_least_squares(self._rows(scratch), wanted, self.lift_damping)
        return self._slowed(changes + lift, rows)

    def slowed(self, changes: Array, data: Any) -> Array:
        """Return a move of the joints from their pose in `data`, within the speed limits."""
        mujoco.mj_jacSite(self._model, data, self._jacobian, None, self._site)
        return self._slowed(changes, self._rows(data))

    def _rows(self, data: Any) -> Array:
        """Return the last Jacobian, with a column for each of the arm's actuators."""
        return self.coordinates.columns(self._jacobian, data.qpos)

    def _slowed(self, changes: Array, rows: Array) -> Array:
        """Scale all changes alike, which keeps the direction of the move, to within the limits."""
        tool = math.hypot(*(rows @ changes).tolist()) / self.tool_move
        return np.asarray(changes / max(1, tool, *np.abs(changes / self.joint_moves).tolist()))

    def _pose(self, targets: Array) -> None:
        """Run forward kinematics with the arm's joints at these targets."""
        self.coordinates.place(self._scratch.qpos, targets)
        mujoco.mj_kinematics(self._model, self._scratch)

    def _heights(self) -> Array:
        """Return the height of each point of each outline, in the last pose."""
        ups = self._scratch.xmat[self.bodies, 6:, None]
        return np.asarray((self.outlines @ ups)[..., 0] + self._scratch.xpos[self.bodies, 2:])


def _outlines(scene: SceneModel, data: Any, bodies: list[int]) -> Array:
    """Return equally many of the outermost points of each body, in its own frame."""
    outlines = []
    for body in bodies:
        points = (scene.tree.outline(data, [body]) - data.xpos[body]) @ data.xmat[body].reshape(
            3, 3
        )
        outlines.append(points[sorted({int((points @ ray).argmax()) for ray in _DIRECTIONS})])
    count = max(map(len, outlines), default=0)
    return np.array([np.resize(points, (count, 3)) for points in outlines])


def _floor_height(scene: SceneModel, settings: SceneSettings, data: Any) -> float | None:
    """Return the height of the highest floor or table that lies under all starts and goals."""
    model, tree = scene.model, scene.tree
    points = np.array([*box_corners(scene, settings), data.site_xpos[scene.tool.site]])
    # A box may reach a little beyond a table's edge.
    inner, tops = (3 * points + points.mean(axis=0)) / 4, []
    for geom in np.flatnonzero(tree.solid & tree.static[model.geom_bodyid]).tolist():
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_PLANE.value:
            tops += [data.geom_xpos[geom, 2]] * math.isclose(data.geom_xmat[geom, 8], 1)
            continue
        low, high = geom_bounds(model, data, geom)
        if ((low <= inner) & (inner <= high))[:, :2].all():
            tops.append(high[2])
    return max((float(top) for top in tops if top <= points[:, 2].min()), default=None)
