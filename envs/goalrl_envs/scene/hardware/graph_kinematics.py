"""This module has forward and inverse kinematics as nodes of an ONNX graph."""

from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.hardware.onnx_builder import Value
from goalrl_envs.scene.inspect.kinematic_tree import HINGE, SLIDE
from goalrl_envs.scene.settings import SceneError

# A vector times this, as a 3 by 3 matrix, takes the cross product of that vector with another.
_CROSS = np.array([np.cross(axis, np.eye(3)).T.ravel() for axis in np.eye(3)])


class GraphPose:
    """This computes, on demand, where a model's bodies are for a `qpos` in the graph."""

    def __init__(self, model: Any, qpos: Value) -> None:
        self._model, self._graph, self._moves = model, qpos.graph, qpos - model.qpos0
        self._cosines, self._sines = self._moves.function("Cos"), self._moves.function("Sin")
        self._frames = {0: self._graph.constant(np.eye(4))}
        self._joint_frames: dict[int, Value] = {}

    def frame(self, body: int) -> Value:
        """Return a body's homogeneous transform."""
        if body not in self._frames:
            view = self._model.body(body)
            frame = self.frame(view.parentid.item()) @ transform(view.pos, view.quat)
            for joint in range(view.jntadr.item(), view.jntadr.item() + view.jntnum.item()):
                self._joint_frames[joint] = frame = frame @ self._motion(joint)
            self._frames[body] = frame
        return self._frames[body]

    def site(self, site: int) -> tuple[Value, Value]:
        """Return a site's position and rotation matrix."""
        view = self._model.site(site)
        frame = np.eye(4)[:3] @ self.frame(view.bodyid.item()) @ transform(view.pos, view.quat)
        return frame @ np.eye(4)[3], frame @ np.eye(4)[:, :3]

    def jacobian(self, point: Value, joints: list[int]) -> Value:
        """Return the six rows of a point's Jacobian, for joints that all carry it."""
        columns = []
        for joint in joints:
            view = self._model.joint(joint)
            self.frame(view.bodyid.item())
            frame = np.eye(4)[:3] @ self._joint_frames[joint]
            axis, anchor = frame @ [*view.axis, 0], frame @ [*view.pos, 1]
            linear = (axis @ _CROSS).reshape(3, 3) @ (point - anchor)
            columns += [linear, axis] if view.type == HINGE else [axis, np.zeros(3)]
        return self._graph.join(*columns).reshape(-1, 6).transposed()

    def _motion(self, joint: int) -> Any:
        """Return the transform by which a joint moves its body."""
        view = self._model.joint(joint)
        entry, generator = view.qposadr.item(), np.zeros((4, 4))
        if view.type == SLIDE:
            generator[:3, 3] = view.axis
            return np.eye(4) + generator * self._moves[entry]
        if view.type != HINGE:
            raise SceneError(f"the joint {view.name!r} is neither a hinge nor a slide.")
        # This is Rodrigues' formula, for a turn about an axis through the joint's position.
        generator[:3, :3] = (view.axis @ _CROSS).reshape(3, 3)
        generator[:3, 3] = -generator[:3, :3] @ view.pos
        turned = generator * self._sines[entry] + generator @ generator * (1 - self._cosines[entry])
        return np.eye(4) + turned


def transform(position: Array, quaternion: Array) -> Array:
    """Return a pose as a homogeneous transform."""
    matrix, rotation = np.eye(4), np.zeros((3, 3))
    mujoco.mju_quat2Mat(rotation.ravel(), quaternion)
    matrix[:3, :3], matrix[:3, 3] = rotation, position
    return matrix


def rotation_table() -> Array:
    """Return the 16 by 9 matrix that turns a unit quaternion's outer square into its rotation."""

    def rotation(quaternion: Array) -> Array:
        return transform(np.zeros(3), quaternion)[:3, :3].ravel()

    # The rotation is a quadratic form, so sums and differences of basis vectors give its terms.
    basis = np.eye(4)
    return np.array(
        [
            rotation(one) if one @ other else (rotation(one + other) - rotation(one - other)) / 4
            for one in basis
            for other in basis
        ]
    )


def least_squares(rows: Value, wanted: Value, damping: float, size: int) -> Any:
    """Return the damped least-squares solution for a matrix of `size` rows."""
    identity = np.eye(size)
    square, right = rows @ rows.transposed() + damping**2 * identity, wanted
    # ONNX cannot solve equations. This is Gauss-Jordan, and a definite matrix needs no pivots.
    for index in range(size):
        row, column = square[index], square @ identity[index]
        factors = (column - identity[index]) / row[index]
        square, right = square - factors.reshape(-1, 1) * row, right - factors * right[index]
    return right @ rows
