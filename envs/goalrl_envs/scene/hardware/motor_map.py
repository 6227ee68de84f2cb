"""The motor map converts between a robot's readings and the joints of its model.

A motor's *position* is its joint's, in radians or meters. The gripper's position is how far it is
open, from 0 to 1.
"""

import math
from collections import Counter
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.hardware.robot_settings import MotorSettings, RobotSettings
from goalrl_envs.scene.inspect.actuators import Actuator, hold_pose, position_limits
from goalrl_envs.scene.inspect.arm_coordinates import ArmCoordinates
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.target_limits import top_speeds
from goalrl_envs.scene.settings import SceneError, SceneSettings, list_names, name_hint

GRIPPER = "gripper"
FULL_SCALE = 100.0
"""A gripper reads from 0 to this, and a normalized joint from minus this to this."""
_METERS_PER_RADIAN = 0.2


class MotorMap:
    """This knows which actuator each motor stands for, and in which units it counts.

    Without `robot.motors`, the motors are named after the model's joints, and have its zeros.

    Attributes:
        names: The motors' names. All arrays are in this order.
        keys: Their keys in a robot's observations and actions.
        actuators: The actuator of each motor, or None for the gripper.
        is_joint: A mask of the motors that are not the gripper.
        levers: For each motor, the change of position that counts as much as a radian does.
        scales: The readings for each unit of position.
        offsets: The reading at position 0.
        low: The lowest position of each motor.
        high: The highest position.
        speeds: The fastest that the scene lets each target move, which may be infinite.
    """

    def __init__(self, scene: SceneModel, settings: SceneSettings, robot: RobotSettings) -> None:
        self._scene, self._gripper = scene, scene.gripper
        self._fingers = list(map(scene.actuator, scene.gripper.actuators if scene.gripper else ()))
        needed = _needed_actuators(scene, settings, self._fingers)
        motors = robot.motors or self._model_motors(needed, robot)
        self.names = list(motors)
        self.keys = [f"{name}.pos" for name in motors]
        self.actuators = [self._actuator_of(*item) for item in motors.items()]
        self._check_complete(needed, settings)
        self.is_joint = np.array([actuator is not None for actuator in self.actuators])
        self.levers = np.array(
            [_METERS_PER_RADIAN if link and not link.turns else 1.0 for link in self.actuators]
        )
        pairs = zip(motors.items(), self.actuators, strict=True)
        self.scales, self.offsets = np.array(
            [_scale_and_offset(name, motor, link, robot) for (name, motor), link in pairs]
        ).T
        self.low, self.high = np.array(
            [position_limits(scene.model, link) if link else (0, 1) for link in self.actuators]
        ).T
        self.speeds = np.full(len(self.names), math.inf)
        self.speeds[self.is_joint] = top_speeds(scene, settings, list(filter(None, self.actuators)))
        arm = scene.arm([link.name for link in self.actuators if link])
        self._arm, self._coordinates = self._places(arm), ArmCoordinates(scene, arm)
        others = [link for link in self.actuators if link and link not in arm]
        self._others = self._places(others)
        self._entries = scene.model.jnt_qposadr[[link.joint for link in others]]
        self._controls_at_zero, self._controls_per_unit = self._control_lines()

    def positions(self, readings: Array) -> Array:
        """Return the positions that these readings stand for."""
        return np.asarray((readings - self.offsets) / self.scales)

    def readings(self, positions: Array) -> Array:
        """Return what the motors read in these positions."""
        return np.asarray(self.offsets + self.scales * positions)

    def place(self, qpos: Array, positions: Array) -> None:
        """Change `qpos` so that the motors are in these positions."""
        self._coordinates.place(qpos, positions[self._arm])
        qpos[self._entries] = positions[self._others]
        if self._gripper is not None and not self.is_joint.all():
            qpos[:] = self._gripper.opened(qpos, positions[~self.is_joint].item())

    def positions_in(self, qpos: Array) -> Array:
        """Return the motors' positions in a pose. A gripper without fingers counts as open."""
        positions = np.ones(len(self.names))
        positions[self._arm] = self._coordinates.positions(qpos)
        positions[self._others] = qpos[self._entries]
        if (gripper := self._gripper) is not None and (way := gripper.open - gripper.closed).any():
            positions[~self.is_joint] = (qpos[gripper.entries] - gripper.closed) @ way / (way @ way)
        return positions

    def target_line(self) -> tuple[Array, Array]:
        """Return the matrix and the offset that turn the actuators' controls into positions."""
        per_unit = self._controls_per_unit
        matrix = per_unit.T / np.square(per_unit).sum(axis=1)
        return matrix, -self._controls_at_zero @ matrix

    def controls(self, targets: Array, held: Array) -> Array:
        """Return the controls for these target positions, and the `held` ones where no motor is."""
        controls = self._controls_at_zero + targets @ self._controls_per_unit
        return np.where(self._controls_per_unit.any(axis=0), controls, held)

    def describe(self, index: int, position: float) -> str:
        """Return a motor's position, or a change of it, in the units that people read."""
        if (actuator := self.actuators[index]) is None:
            return f"{position:.0%} open"
        return f"{round(everyday_scale(actuator) * position)}{'°' if actuator.turns else ' mm'}"

    def _places(self, actuators: list[Actuator]) -> Array:
        """Return the indices of these actuators' motors."""
        return np.array([self.actuators.index(actuator) for actuator in actuators], int)

    def _model_motors(
        self, needed: list[Actuator], robot: RobotSettings
    ) -> dict[str, MotorSettings]:
        """Return motors that count as the model's joints do."""
        motors = {}
        for link in needed:
            low, high = position_limits(self._scene.model, link)
            span = everyday_scale(link) * min(high - low, 2 * math.pi)
            name = joint_name(self._scene.model, link)
            motors[name] = MotorSettings(
                joint=name, span=span if robot.units == "normalized" else None
            )
        return motors | (
            {GRIPPER: MotorSettings(closed=0, open=FULL_SCALE)} if self._fingers else {}
        )

    def _actuator_of(self, name: str, motor: MotorSettings) -> Actuator | None:
        """Return the actuator that a motor stands for, or None for the gripper."""
        if motor.joint is None:
            if not self._fingers:
                raise SceneError(f"motors.{name} is a gripper, and the policy's model has none.")
            return None
        model = self._scene.model
        servos = [link for link in self._scene.actuators[::-1] if link.kind == "position"]
        known = {link.name: link for link in servos}
        known |= {joint_name(model, link): link for link in servos}
        if (actuator := known.get(motor.joint)) is None:
            raise SceneError(
                f"motors.{name}.joint: the model has no servo on a joint {motor.joint!r}. "
                f"{name_hint(motor.joint, known)}."
            )
        if actuator in self._fingers:
            raise SceneError(f"motors.{name} is the gripper. Give it closed and open, not a joint.")
        if actuator.joint is None and not self._scene.arm([actuator.name]):
            raise SceneError(f"motors.{name}.joint: {motor.joint!r} is on no joint of its own.")
        return actuator

    def _check_complete(self, needed: list[Actuator], settings: SceneSettings) -> None:
        """Refuse motors that leave out something that the policy needs, or name it twice."""

        def label(link: Actuator | None) -> str:
            return GRIPPER if link is None else joint_name(self._scene.model, link)

        grips = any(finger.name in (settings.actuators or ()) for finger in self._fingers)
        wanted = [*needed, *[None] * grips]
        if lacking := [label(link) for link in wanted if link not in self.actuators]:
            raise SceneError(
                f"motors has nothing for {list_names(lacking)}, which the policy needs."
            )
        link, count = Counter(self.actuators).most_common(1)[0]
        if count > 1:
            raise SceneError(f"motors has {label(link)!r} twice.")

    def _control_lines(self) -> tuple[Array, Array]:
        """Return the controls with all targets at 0, and their change by each motor's target."""
        model = self._scene.model
        at_zero, per_unit = np.zeros(model.nu), np.zeros((len(self.names), model.nu))
        for row, link in zip(per_unit, self.actuators, strict=True):
            if link is not None:
                at_zero[link.number], row[link.number] = link.offset, link.scale
                continue
            assert self._gripper is not None
            ends = self._gripper.closed_controls, self._gripper.open_controls
            numbers = [finger.number for finger in self._fingers]
            is_servo = [finger.kind == "position" for finger in self._fingers]
            # A real gripper's range ends where its fingers meet, even if the model's goes on.
            closed, opened = (
                np.where(is_servo, self._holding_controls(fraction)[numbers], end)
                for fraction, end in enumerate(ends)
            )
            at_zero[numbers], row[numbers] = closed, opened - closed
        return at_zero, per_unit

    def _holding_controls(self, fraction: float) -> Array:
        """Return the controls that hold the gripper so far open."""
        assert self._gripper is not None
        data = mujoco.MjData(self._scene.model)
        data.qpos = self._gripper.opened(self._scene.start, fraction)
        hold_pose(self._scene.actuators, self._scene.model, data)
        return np.array(data.ctrl)


def joint_name(model: Any, actuator: Actuator) -> str:
    """Return the name of an actuator's joint, or its own if it has no named joint."""
    return (actuator.joint is not None and model.joint(actuator.joint).name) or actuator.name


def everyday_scale(actuator: Actuator) -> float:
    """Return the degrees in a radian, or for a sliding joint the millimeters in a meter."""
    return math.degrees(1) if actuator.turns else 1000.0


def _needed_actuators(
    scene: SceneModel, settings: SceneSettings, fingers: list[Actuator]
) -> list[Actuator]:
    """Return the actuators that carry the tool and any others that the policy drives."""
    driven = [scene.actuator(name) for name in settings.actuators or ()]
    taken = {link.joint for link in driven}
    idle = [link for link in scene.actuators if link.kind == "position" and link.joint not in taken]
    arm = scene.arm([link.name for link in (*driven, *idle)])
    needed = [*arm, *(link for link in driven if link not in (*arm, *fingers))]
    if other := next((link for link in needed if link.kind != "position"), None):
        raise SceneError(
            f"a robot is sent positions, and the policy gives {other.name!r} another command. "
            "Train on a model whose arm has position servos."
        )
    return needed


def _scale_and_offset(
    name: str, motor: MotorSettings, actuator: Actuator | None, robot: RobotSettings
) -> tuple[float, float]:
    """Return a motor's readings for each unit of position, and its reading at position 0."""
    if actuator is None:
        assert motor.open is not None
        assert motor.closed is not None
        return motor.open - motor.closed, motor.closed
    if (motor.span is None) == (robot.units == "normalized"):
        raise SceneError(f'motors.{name} needs a span if units = "normalized", and only then.')
    scale = 1 if robot.units == "radians" else everyday_scale(actuator)
    return motor.sign * scale * (2 * FULL_SCALE / motor.span if motor.span else 1), motor.offset
