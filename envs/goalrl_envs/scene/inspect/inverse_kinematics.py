"""Inverse kinematics (IK) and collision checks work on a scratch copy of the simulation.

The solver uses damped least squares (Wampler, 1986, "Manipulator Inverse Kinematic Solutions Based
on Vector Formulations and Damped Least-Squares Methods").
"""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.actuators import hold_pose, position_limits
from goalrl_envs.scene.inspect.kinematic_tree import FREE
from goalrl_envs.scene.inspect.linkage import Linkage
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel

DOWN = np.array([0.0, 0, -1])
# These are fractions of the solver's length scale.
_MAX_MOVE, _DAMPING, _CONVERGED, _STALLED, _MIN_PENETRATION = 0.7, 0.05, 2e-4, 1e-4, 0.005
_MAX_ITERATIONS = 40
# After this many iterations, one that leaves this fraction of the error shows a point out of reach.
_PATIENCE, _HEADWAY = 4, 0.97
_MAX_TURN = 0.5


class Pose(NamedTuple):
    """This is a solution of IK: all of `qpos`, and the point that the keypoint got to."""

    qpos: Array
    point: Array
    angle_error: float
    """This is the angle by which it misses the orientation or direction that was asked for."""


class IKSolver:
    """This solves IK, checks collisions and runs short trials, without touching an episode."""

    def __init__(self, scene: SceneModel, length: float) -> None:
        """Make a solver whose steps and thresholds scale with `length`, typical of the task."""
        self.scene, self.model, self.data = scene, scene.model, mujoco.MjData(scene.model)
        self.length = length
        self._jacobian = np.zeros((6, scene.model.nv))
        self.low, self.high = _qpos_limits(scene)
        """These are the limits of `qpos`."""
        self._ignored: set[tuple[int, int]] = set()

    def forward(self, qpos: Array) -> Any:
        """Run forward kinematics for a pose, and return the scratch `MjData`."""
        self.data.qpos = qpos
        mujoco.mj_kinematics(self.model, self.data)
        return self.data

    def point(self, qpos: Array, keypoint: Keypoint) -> Array:
        """Return a keypoint's position in a pose."""
        return np.array(self.forward(qpos).site_xpos[keypoint.site])

    def quaternion(self, qpos: Array, keypoint: Keypoint) -> Array:
        """Return a keypoint's orientation in a pose."""
        mujoco.mju_mat2Quat(quaternion := np.zeros(4), self.forward(qpos).site_xmat[keypoint.site])
        return quaternion

    def downward(self, qpos: Array, keypoint: Keypoint) -> Array:
        """Return the direction, in the keypoint's frame, that points down in a pose."""
        return np.asarray(DOWN @ self.forward(qpos).site_xmat[keypoint.site].reshape(3, 3))

    def dofs(self, keypoint: Keypoint) -> Array:
        """Return the degrees of freedom that move a keypoint: its own, or all of its linkage's."""
        return (self._linkage_of(keypoint) or keypoint).dofs

    def jacobian(self, qpos: Array, keypoint: Keypoint) -> Array:
        """Return the Jacobian of a keypoint: three rows for position, and three for rotation.

        It has a column for each of `dofs`.
        """
        mujoco.mj_comPos(self.model, self.forward(qpos))
        mujoco.mj_jacSite(
            self.model, self.data, self._jacobian[:3], self._jacobian[3:], keypoint.site
        )
        if (linkage := self._linkage_of(keypoint)) is None:
            return self._jacobian[:, keypoint.dofs]
        return np.asarray(self._jacobian[:, linkage.dofs] @ linkage.allowed_motion(qpos))

    def feasible(self, qpos: Array) -> Array:
        """Return the nearest pose that the arm's couplings and tendon limits allow."""
        linkage = self.scene.linkage
        return qpos if linkage is None else linkage.nearest(qpos)

    def solve(
        self,
        qpos: Array,
        keypoint: Keypoint,
        point: Array,
        down: Array | None = None,
        quaternion: Array | None = None,
        gives_up: bool = False,
    ) -> Pose:
        """Return the pose nearest to a target point that small moves from `qpos` lead to.

        The keypoint also turns to the `quaternion`, or so that the direction `down` in its frame
        points down, if either is given. A search that `gives_up` ends once it makes little headway.
        """
        qpos, velocity, length = qpos.copy(), np.zeros(self.model.nv), self.length
        if self.model.jnt_type[keypoint.joints[0]] == FREE:
            first = self.model.jnt_qposadr[keypoint.joints[0]]
            qpos[first : first + 3] += point - self.point(qpos, keypoint)
        linkage, last_error = self._linkage_of(keypoint), np.inf
        for iteration in range(_MAX_ITERATIONS + 1):
            jacobian = self.jacobian(qpos, keypoint)
            found = self.data.site_xpos[keypoint.site].copy()
            offset, frame = point - found, self.data.site_xmat[keypoint.site].reshape(3, 3)
            turn, projection = _rotation_error(frame, down, quaternion)
            error = float(np.linalg.norm(offset) / length + np.linalg.norm(turn))
            if (
                error < _CONVERGED
                or abs(last_error - error) < _STALLED
                or (gives_up and iteration >= _PATIENCE and error > _HEADWAY * last_error)
                or iteration == _MAX_ITERATIONS
            ):
                break
            last_error = error
            wanted = [
                clip_norm(offset, _MAX_MOVE * length),
                length * clip_norm(turn, _MAX_TURN),
            ]
            rows = np.vstack([jacobian[:3], length * projection @ jacobian[3:]])
            change = damped_least_squares(rows, np.concatenate(wanted), _DAMPING * length)
            velocity[self.dofs(keypoint)] = clip_norm(change, max(_MAX_TURN, length))
            mujoco.mj_integratePos(self.model, qpos, velocity, 1)
            qpos = qpos.clip(self.low, self.high) if linkage is None else linkage.nearest(qpos)
        return Pose(qpos, found, float(np.linalg.norm(turn)))

    def overlaps(self, qpos: Array) -> set[tuple[int, int]]:
        """Return the pairs of geoms that penetrate each other deeply, except for ignored pairs."""
        mujoco.mj_collision(self.model, self.forward(qpos))
        contacts = self.data.contact
        deep = contacts.geom[contacts.dist < -_MIN_PENETRATION * self.length]
        return {(min(pair), max(pair)) for pair in deep.tolist()} - self._ignored

    def ignore_overlaps(self, pairs: set[tuple[int, int]]) -> None:
        """Leave these pairs of geoms out of all later collision checks."""
        self._ignored |= pairs

    def collides(self, qpos: Array, bodies: Array, others: Array) -> bool:
        """Return whether any of the `bodies` penetrates any of the `others`. Both are masks."""
        owners = (self.model.geom_bodyid[list(pair)] for pair in self.overlaps(qpos))
        return any((bodies[pair] & others[pair[::-1]]).any() for pair in owners)

    def is_blocked(self, qpos: Array) -> bool:
        """Return whether the robot penetrates itself or anything fixed."""
        tree = self.scene.tree
        return self.collides(qpos, tree.robot, tree.robot | tree.static)

    def reset(self, qpos: Array) -> Any:
        """Reset the scratch simulation to rest in a pose that the servos hold, and return it."""
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos = qpos
        hold_pose(self.scene.actuators, self.model, self.data)
        return self.data

    def simulate(self, seconds: float) -> None:
        """Run the scratch simulation for some seconds, and for at least one time step."""
        mujoco.mj_step(self.model, self.data, max(round(seconds / self.model.opt.timestep), 1))
        mujoco.mj_kinematics(self.model, self.data)

    def _linkage_of(self, keypoint: Keypoint) -> Linkage | None:
        """Return the linkage that carries a keypoint, if one does."""
        linkage = self.scene.linkage
        return linkage if linkage is not None and keypoint.joints[0] in linkage.joints else None


def damped_least_squares(rows: Array, wanted: Array, damping: float) -> Array:
    """Solve `rows @ change = wanted`, with damping that bounds the change near a singularity."""
    square = rows @ rows.T
    square.flat[:: len(square) + 1] += damping**2
    mujoco.mju_cholFactor(square, 0)
    mujoco.mju_cholSolve(weights := np.empty(len(square)), square, wanted)
    return np.asarray(weights @ rows)


def clip_norm(vector: Array, max_norm: float) -> Array:
    """Return the vector, scaled down if it is longer than `max_norm`."""
    length = float(vector @ vector) ** 0.5
    return vector if length <= max_norm else vector * (max_norm / length)


def _rotation_error(
    frame: Array, down: Array | None, quaternion: Array | None
) -> tuple[Array, Array]:
    """Return the remaining rotation, and the projection onto the rotations that are constrained."""
    turn = np.zeros(3)
    if quaternion is not None:
        mujoco.mju_mat2Quat(present := np.zeros(4), frame.ravel())
        mujoco.mju_subQuat(turn, quaternion, present)
        return frame @ turn, np.eye(3)
    if down is None:
        return turn, np.zeros((3, 3))
    x, y, z = frame @ down
    axis = np.array([-y, x, 0]) if x or y else np.array([1.0, 0, 0])
    return axis / np.linalg.norm(axis) * np.arccos(np.clip(-z, -1, 1)), np.diag([1.0, 1, 0])


def _qpos_limits(scene: SceneModel) -> tuple[Array, Array]:
    """Return the limits of `qpos` that the joints' ranges and the servos' control ranges set."""
    model = scene.model
    low, high = scene.tree.position_limits()
    for actuator in scene.actuators:
        if actuator.joint is not None and scene.tree.enabled[actuator.number]:
            entry = model.jnt_qposadr[actuator.joint]
            lowest, highest = position_limits(model, actuator)
            low[entry], high[entry] = max(low[entry], lowest), min(high[entry], highest)
    return low, high
