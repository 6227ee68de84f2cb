"""A handle is the part of a drawer, door, button or knob by which the robot moves its joint."""

import re
from typing import Any, NamedTuple

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.kinematic_tree import HINGE, distance_to_box, geom_outline
from goalrl_envs.scene.inspect.scene_model import Keypoint

_NAMED = re.compile("handle|knob|grip", re.IGNORECASE)


class JointPath:
    """This follows a keypoint as its goal joint moves.

    Attributes:
        entry: The joint's entry of `qpos`.
        rest: The joint's position in the pose that was given.
        limits: The ends of the joint's range. A hinge without one gets a quarter turn each way.
        turning: The yaw that one unit of the joint's position gives to the handle.
    """

    def __init__(self, solver: IKSolver, qpos: Array, keypoint: Keypoint) -> None:
        self._solver, self._qpos, self._keypoint = solver, qpos, keypoint
        joint = solver.model.joint(keypoint.goal_joint)
        self.entry = int(joint.qposadr[0])
        self.rest = float(qpos[self.entry])
        self._is_hinge = joint.type[0] == HINGE
        free = self.rest + np.array([-1, 1]) * (np.pi / 2 if self._is_hinge else solver.length)
        self.limits = np.array(joint.range if joint.limited[0] else free)
        self.turning = float(solver.forward(qpos).xaxis[joint.id, 2]) * self._is_hinge

    @property
    def far_end(self) -> float:
        """Return the end of the range that is farther from the joint's resting position."""
        return float(self.limits[np.abs(self.limits - self.rest).argmax()])

    def pose(self, position: float, qpos: Array | None = None) -> Array:
        """Return a pose, by default the given one, with the joint at a position."""
        qpos = (self._qpos if qpos is None else qpos).copy()
        qpos[self.entry] = position
        return qpos

    def point(self, position: float) -> Array:
        """Return where the keypoint is with the joint at a position."""
        return self._solver.point(self.pose(position), self._keypoint)

    def opening_direction(self) -> Array:
        """Return the way that the keypoint first goes toward the far end. On an axis, it is 0."""
        step = 1e-3 * (self.far_end - self.rest)
        move = self.point(self.rest + step) - self.point(self.rest)
        length = float(np.linalg.norm(move))
        is_on_axis = length <= 1e-2 * abs(step) * self._solver.length
        return np.zeros(3) if is_on_axis else np.asarray(move / length)


class Handle(NamedTuple):
    """This is the geom at a keypoint, with the sides of the box around it, shortest first."""

    geom: int
    sides: Array
    long_axis: Array
    """This is the direction of the longest side, in the world's frame."""

    @classmethod
    def at(cls, solver: IKSolver, qpos: Array, keypoint: Keypoint) -> "Handle":
        """Return the geom of a keypoint's mechanism that is nearest to it, in a pose."""
        model, data = solver.model, solver.forward(qpos)
        point, geoms = data.site_xpos[keypoint.site], moving_geoms(solver, keypoint)
        geom = min(geoms, key=lambda geom: distance_to_box(model, data, geom, point))
        sides = 2 * model.geom_aabb[geom, 3:]
        return cls(
            geom, np.sort(sides), data.geom_xmat[geom].reshape(3, 3)[:, sides.argmax()].copy()
        )

    def outline(self, model: Any, data: Any) -> Array:
        """Return points that span the handle, in the pose that `data` has."""
        frame = data.geom_xmat[self.geom].reshape(3, 3)
        return np.asarray(data.geom_xpos[self.geom] + geom_outline(model, self.geom) @ frame.T)


def moving_geoms(solver: IKSolver, keypoint: Keypoint) -> list[int]:
    """Return the geoms that a keypoint's goal joint moves."""
    tree = solver.scene.tree
    return tree.geoms(tree.subtree(solver.model.jnt_bodyid[keypoint.goal_joint]))


def offset_to_handle(solver: IKSolver, qpos: Array, keypoint: Keypoint, opening: float) -> Array:
    """Return the way from a body's origin to the middle of its handle, in the body's frame.

    The handle is a geom that fits into the gripper's `opening`, with a name that says so if there
    is one. Of several, it is that which stands out farthest toward the robot.
    """
    model, data = solver.model, solver.forward(qpos)
    base = data.xanchor[solver.scene.tool.joints[0]]

    def middle(geom: int) -> Array:
        offset = data.geom_xmat[geom].reshape(3, 3) @ model.geom_aabb[geom, :3]
        return np.asarray(data.geom_xpos[geom] + offset)

    geoms = moving_geoms(solver, keypoint)
    toward_robot = base - np.mean(list(map(middle, geoms)), axis=0)

    def rank(geom: int) -> tuple[bool, bool, float]:
        names = model.geom(geom).name + model.body(model.geom_bodyid[geom]).name
        fits = 2 * np.median(model.geom_aabb[geom, 3:]) < opening
        return bool(fits), bool(_NAMED.search(names)), float(middle(geom)[:2] @ toward_robot[:2])

    offset = middle(max(geoms, key=rank)) - data.site_xpos[keypoint.site]
    return np.asarray(offset @ data.site_xmat[keypoint.site].reshape(3, 3))


def is_pressed(path: JointPath, ahead: Array) -> bool:
    """Return whether a tool that points `ahead` can move a joint through its range by pressing."""
    is_at_an_end = abs(path.far_end - path.rest) > 0.9 * np.ptp(path.limits)
    return bool(is_at_an_end and path.opening_direction() @ ahead > 0.7)
