"""A linkage is a set of joints that do not each move freely under an actuator of their own.

Its joints are tied by equality constraints or tendon limits, or are driven through ball joints,
tendons, sites or slider-cranks. Newton's method finds its poses from MuJoCo's own constraints and
transmissions, so that one rule serves them all.
"""

from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.actuators import Actuator, position_limits
from goalrl_envs.scene.inspect.kinematic_tree import KinematicTree
from goalrl_envs.scene.inspect.transmissions import EQUALITY, JOINT_LIMIT, measure, moved

_ITERATIONS, _CONVERGED, _MAX_CHANGE = 12, 1e-6, 0.5
_DIFFERENCE, _SINGULAR = 1e-6, 1e-6
# Where the actuators' targets break a constraint, the constraint wins.
_CONSTRAINT_WEIGHT = 1e3


class Linkage:
    """This converts between a linkage's poses and the positions of its actuators.

    Attributes:
        joints: The joints that move together.
        dofs: Their degrees of freedom, as indices into `qvel`.
        actuators: The actuators that drive them.
    """

    def __init__(self, tree: KinematicTree, joints: list[int], actuators: list[Actuator]) -> None:
        self._model, self._data = tree.model, mujoco.MjData(tree.model)
        self.joints, self.dofs, self.actuators = joints, tree.dofs(joints), actuators
        self._numbers = np.array([actuator.number for actuator in actuators], int)
        self._gears = np.array([actuator.gear for actuator in actuators])
        limits = [position_limits(tree.model, actuator) for actuator in actuators]
        self._low, self._high = np.reshape(limits, (-1, 2)).T
        self._heeded = {(JOINT_LIMIT, joint) for joint in joints} | {
            (kind, number) for kind, number, tied in tree.couplings if not tied.isdisjoint(joints)
        }

    def positions(self, qpos: Array) -> Array:
        """Return each actuator's position in a pose."""
        measure(self._model, self._data, qpos)
        return np.asarray(self._data.actuator_length[self._numbers] / self._gears)

    def nearest(self, qpos: Array) -> Array:
        """Return the nearest pose that meets all constraints, and that the servos can hold."""
        for _ in range(_ITERATIONS):
            positions = self.positions(qpos)
            rows, errors = self._constraints(with_limits=True)
            excess = positions - positions.clip(self._low, self._high)
            if (beyond := excess != 0).any():
                rows = np.vstack([rows, self.transmission(qpos)[beyond]])
                errors = np.append(errors, excess[beyond])
            if np.abs(errors).max(initial=0) < _CONVERGED:
                break
            qpos = self._corrected(qpos, _inverse(rows) @ errors)
        return qpos

    def pose_at(self, qpos: Array, targets: Array) -> Array:
        """Return the pose near `qpos` in which the actuators are closest to their targets."""
        for _ in range(_ITERATIONS):
            inverse, errors = self._linearized(qpos, targets)
            if np.abs(change := inverse @ errors).max() < _CONVERGED:
                break
            qpos = self._corrected(qpos, change)
        return qpos

    def motion(self, qpos: Array) -> Array:
        """Return how far each degree of freedom moves, for a unit of each actuator's position."""
        return self._linearized(qpos, self.positions(qpos))[0][:, : len(self.actuators)]

    def transmission(self, qpos: Array) -> Array:
        """Return how far each actuator moves, for a unit of each degree of freedom."""
        # MuJoCo's moment arms are not the derivative of a ball joint's or a site's rotation.
        after = [self.positions(moved(self._model, qpos, dof, _DIFFERENCE)) for dof in self.dofs]
        return np.asarray(np.transpose(after - self.positions(qpos)) / _DIFFERENCE)

    def allowed_motion(self, qpos: Array) -> Array:
        """Return the projection onto the motions that the equality constraints allow."""
        measure(self._model, self._data, qpos)
        rows, _ = self._constraints(with_limits=False)
        return np.asarray(np.eye(len(self.dofs)) - _inverse(rows) @ rows)

    def loose_motion(self, qpos: Array) -> Array:
        """Return the projection onto the motions that no actuator or constraint resists."""
        rows = np.vstack([self.transmission(qpos), self._constraints(with_limits=False)[0]])
        return np.asarray(np.eye(len(self.dofs)) - _inverse(rows) @ rows)

    def _linearized(self, qpos: Array, targets: Array) -> tuple[Array, Array]:
        """Return the errors of the targets and constraints, and first their map to a motion."""
        transmission, missed = self.transmission(qpos), self.positions(qpos) - targets
        rows, errors = self._constraints(with_limits=False)
        inverse = np.linalg.pinv(
            np.vstack([transmission, _CONSTRAINT_WEIGHT * rows]), _SINGULAR / _CONSTRAINT_WEIGHT
        )
        return inverse, np.append(missed, _CONSTRAINT_WEIGHT * errors)

    def _constraints(self, with_limits: bool) -> tuple[Array, Array]:
        """Return the Jacobian and the errors of the constraints, in the pose last measured."""
        model, data = self._model, self._data
        mujoco.mj_makeConstraint(model, data)
        heeded = [
            row
            for row, key in enumerate(
                zip(data.efc_type.tolist(), data.efc_id.tolist(), strict=True)
            )
            if key in self._heeded and (with_limits or key[0] == EQUALITY)
        ]
        if not heeded:
            return np.zeros((0, len(self.dofs))), np.zeros(0)
        jacobian = _jacobian_rows(model, data, heeded)
        return jacobian[:, self.dofs], (data.efc_pos - data.efc_margin)[heeded]

    def _corrected(self, qpos: Array, error: Array) -> Array:
        """Return the pose after one step of Newton's method, which is kept short."""
        return moved(
            self._model, qpos, self.dofs, -error / max(np.abs(error).max() / _MAX_CHANGE, 1)
        )


def _inverse(rows: Array) -> Array:
    """Return the pseudoinverse, which ignores rows that only repeat others."""
    return np.linalg.pinv(rows, _SINGULAR)


def _jacobian_rows(model: Any, data: Any, rows: list[int]) -> Array:
    """Return rows of the constraints' Jacobian, whether MuJoCo stores it as dense or sparse."""
    jacobian = np.zeros((len(rows), model.nv))
    for row, unit in zip(jacobian, np.eye(data.nefc)[rows], strict=True):
        mujoco.mj_mulJacTVec(model, data, row, unit)
    return jacobian
