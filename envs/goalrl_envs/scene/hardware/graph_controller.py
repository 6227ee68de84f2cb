"""This is a scene's controller as nodes of an ONNX graph. Export checks it against the original."""

import math
from typing import Any

import numpy as np

from goalrl_envs.scene.hardware.graph_kinematics import GraphPose, least_squares
from goalrl_envs.scene.hardware.onnx_builder import Value
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.controller import LEAD, POSTURE_GAIN, YAW_RANGE, Controller


class GraphController:
    """This moves the servos' targets by an action, as `Controller.apply` does.

    Args:
        scene: The scene's model.
        controller: The controller to copy.
        qpos: The measured pose.
        positions: The measured position of each servo.
        targets: The servos' targets before the action.
    """

    def __init__(
        self,
        scene: SceneModel,
        controller: Controller,
        qpos: Value,
        positions: Value,
        targets: Value,
    ) -> None:
        self._scene, self._controller, self._graph = scene, controller, qpos.graph
        self._qpos, self._positions, self._targets = qpos, positions, targets
        self.measured = GraphPose(scene.model, qpos)
        self._planned = self._pose_at(targets)
        self.target_point, self._target_frame = self._planned.site(scene.tool.site)
        """This is where the tool would be with the arm at its targets."""

    def moved_targets(self, action: Value) -> Value:
        """Return the targets after an action."""
        controller, count = self._controller, len(self._controller.arm)
        first, changes = controller.diff_ik.size if controller.diff_ik else 0, []
        if count:
            change = self._arm_change(action)
            changes.append(change / (change / controller.steps[:count]).largest().maximum(1))
        if len(controller.servos) > count:
            entries = [first + controller.others.index(link) for link in controller.servos[count:]]
            most = controller.moves[count:]
            changes.append((action[entries] * controller.steps[count:]).clip(-most, most))
        moved = _advanced(
            self._targets, self._graph.join(*changes), self._positions, controller.leads
        ).clip(controller.low, controller.high)
        if controller.limiter is None:
            return moved
        arm = np.eye(len(controller.servos))[controller.limited]
        wanted = arm @ (moved - self._targets)
        limited: Value = moved + (self._limited(wanted, arm) - wanted) @ arm
        return limited.clip(controller.low, controller.high)

    def _pose_at(self, targets: Value) -> GraphPose:
        """Return the measured pose with the arm at these targets."""
        model, controller = self._scene.model, self._controller
        placing = np.zeros((len(controller.servos), model.nq))
        placing[controller.limited, model.jnt_qposadr[self._joints]] = 1
        return GraphPose(model, self._qpos * (1 - placing.sum(axis=0)) + targets @ placing)

    @property
    def _joints(self) -> list[Any]:
        """Return the joints of the servos that carry the tool."""
        return [self._controller.servos[index].joint for index in self._controller.limited]

    def _arm_change(self, action: Value) -> Any:
        """Return the change of the arm's targets, as `DiffIKController.joint_change` does."""
        controller, diff_ik, here = self._controller, self._controller.diff_ik, self.target_point
        assert diff_ik is not None
        count, tool = len(controller.arm), self.measured.site(self._scene.tool.site)[0]
        move = action[range(len(diff_ik.axes))] @ np.eye(3)[diff_ik.axes] * diff_ik.step
        point = _advanced(here, move, tool, LEAD * diff_ik.step).clip(diff_ik.low, diff_ik.high)
        tilt = (self._target_frame @ diff_ik.down)[[1, 0]] * np.array([-1, 1])
        parts = [point - here, tilt * diff_ik.tilt_weight]
        if diff_ik.yaw_step:
            yaw = _angle(self._target_frame @ diff_ik.heading)
            turned = (yaw + action[diff_ik.size - 1] * diff_ik.yaw_step).clip(-YAW_RANGE, YAW_RANGE)
            parts.append((turned - yaw) * diff_ik.step)
        size, targets = len(diff_ik.weights), self._targets[range(count)]
        rows = self._planned.jacobian(here, self._joints)[range(size)] * diff_ik.weights
        drift = POSTURE_GAIN * (diff_ik.posture - targets)
        missing = self._graph.join(*parts) - rows @ drift
        change = drift + least_squares(rows, missing, diff_ik.damping, size)
        if not diff_ik.yields_at_limits:
            return change
        possible = change.clip(controller.low[:count] - targets, controller.high[:count] - targets)
        free_rows = rows * (1 - (change - possible).apply("Abs").exceeds(0))
        return possible + least_squares(
            free_rows, rows @ (change - possible), diff_ik.damping, size
        )

    def _limited(self, changes: Value, arm: Any) -> Any:
        """Return the arm's changes within the limits, as `TargetLimiter.limited` does."""
        limiter, joints, tree = self._controller.limiter, self._joints, self._scene.tree
        assert limiter is not None
        rows = self._planned.jacobian(self.target_point, joints)[range(3)]

        def slowed(move: Value) -> Any:
            excess = ((rows @ move).norm() / limiter.tool_move).maximum(1)
            return move / excess.maximum((move / limiter.joint_moves).largest())

        changes = slowed(changes)
        if limiter.lowest is None or not len(limiter.bodies):
            return changes
        pose, corners = self._pose_at(self._targets + changes @ arm), limiter.outlines.shape[1]
        outlines = np.concatenate([limiter.outlines, np.ones((len(limiter.bodies), corners, 1))], 2)
        placed = zip(outlines, map(pose.frame, limiter.bodies.tolist()), strict=True)
        points = self._graph.join(*(outline @ frame.transposed() for outline, frame in placed))
        points = points.reshape(-1, 4)
        lowest = (points @ np.eye(4)[2]).apply("ArgMin", keepdims=0)
        point = points[lowest][range(3)]
        carried = [np.isin(joints, tree.chain(body)) for body in limiter.bodies.repeat(corners)]
        lifting = pose.jacobian(point, joints)[range(3)] * self._graph.constant(carried)[lowest]
        wanted = (limiter.lowest - point[2]).maximum(0) * np.eye(3)[2]
        return slowed(changes + least_squares(lifting, wanted, limiter.lift_damping, 3))


def _advanced(targets: Value, changes: Any, positions: Value, lead: Any) -> Value:
    """Return the changed targets, which no action takes farther than `lead` from the robot."""
    behind, ahead = (positions - lead).minimum(targets), (positions + lead).maximum(targets)
    moved: Value = (targets + changes).clip(behind, ahead)
    return moved


def _angle(direction: Value) -> Any:
    """Return the angle of a direction's x and y, by the tangent of its half."""
    x, y = direction[0], direction[1]
    return 2 * (y / (direction[[0, 1]].norm() + x).maximum(math.ulp(1.0))).function("Atan")
