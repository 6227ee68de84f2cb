"""A robot's signs and offsets are found from its readings in poses that a person sets by hand."""

import math
from typing import NamedTuple

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.hardware.approach import Approach
from goalrl_envs.scene.hardware.motor_map import FULL_SCALE, everyday_scale
from goalrl_envs.scene.hardware.robot_settings import MotorSettings
from goalrl_envs.scene.hardware.shadow_scene import ShadowScene
from goalrl_envs.scene.settings import SceneError

# People can set these angles by eye, in degrees. The first that is possible is used.
_TURNS = (90, -90, 45, -45, 30, -30, 15, -15)
_ROUNDINGS = (90, 45, 15, 1)
# A turn by hand may be off by this factor, and a normalized motor has to change by this much.
_SLOPPIEST, _LEAST_CHANGE = 1.3, 5.0


class Pose(NamedTuple):
    """This is a pose to set by hand: the motors' positions, and what to tell the person."""

    positions: Array
    instruction: str


class MotorCalibration:
    """This has a base pose, and for each joint one pose in which only that joint differs.

    Args:
        scene: A shadow whose motors are the model's joints.
        units: The units that the real robot is said to count in.
    """

    def __init__(self, scene: ShadowScene, units: str) -> None:
        self._motors = motors = scene.motors
        self._units, model = units, scene.stages[0]
        self._approach = Approach(model, scene.settings, motors)
        base = self._base(motors.positions_in(model.start))
        angles = (f"{name} {motors.describe(at, base[at])}" for at, name in enumerate(motors.names))
        self.poses = [Pose(base, f"Set the arm as in picture 1: {', '.join(angles)}.")]
        for index, name in enumerate(motors.names):
            moved = self._moved(base, index)
            change = f"{name} at {motors.describe(index, moved[index])}"
            self.poses.append(
                Pose(
                    moved, f"Set it as in picture {index + 2}: as in the first, but with {change}."
                )
            )
        self.found: dict[str, MotorSettings] = {}

    def identify(self, index: int, at_base: dict[str, float], now: dict[str, float]) -> str:
        """Find the motor of the joint with this index from two readings, and return its name.

        Raises:
            SceneError: If no motor has moved as that joint should have.
        """
        changes = {name: now[name] - at_base[name] for name in now if name not in self.found}
        name, joint = max(changes, key=lambda name: abs(changes[name])), self._motors.names[index]
        before, after = (self.poses[number].positions[index] for number in (0, index + 1))
        if (actuator := self._motors.actuators[index]) is None:
            if abs(changes[name]) < _LEAST_CHANGE:
                raise SceneError("no motor has moved, so the gripper cannot have opened.")
            self.found[name] = MotorSettings(
                closed=round(at_base[name], 1), open=round(now[name], 1)
            )
            return name
        scale = 1 if self._units == "radians" else everyday_scale(actuator)
        expected, span = abs(scale * (after - before)), None
        if self._units == "normalized" and abs(changes[name]) >= _LEAST_CHANGE:
            span = round(2 * FULL_SCALE * expected / abs(changes[name]), 1)
            scale *= 2 * FULL_SCALE / span
        elif not 1 / _SLOPPIEST < abs(changes[name]) / expected < _SLOPPIEST:
            raise SceneError(
                f"{name!r} has moved most, by {abs(changes[name]):.3g}, and {joint!r} should have "
                f'moved by {expected:.3g}. Is it as shown, and is units = "{self._units}" right?'
            )
        sign = 1 if changes[name] * (after - before) > 0 else -1
        offset = round((at_base[name] + now[name] - sign * scale * (before + after)) / 2, 3)
        table = {"joint": joint, "sign": sign, "offset": float(offset), "span": span}
        self.found[name] = MotorSettings.model_validate(table)
        return name

    def _base(self, start: Array) -> Array:
        """Return the first free pose of the model's zero and ever finer roundings of the start."""
        motors = self._motors
        steps = (math.radians(degrees) * motors.levers for degrees in _ROUNDINGS)
        for pose in (0 * start, *(np.round(start / step) * step for step in steps)):
            pose = pose * motors.is_joint + 0.0
            is_inside = ((motors.low <= pose) & (pose <= motors.high))[motors.is_joint].all()
            if is_inside and self._approach.is_clear(pose, start):
                return np.asarray(pose)
        return np.asarray(start * motors.is_joint)

    def _moved(self, base: Array, index: int) -> Array:
        """Return the base pose with one joint turned by a round angle, or the gripper open."""
        motors, alone = self._motors, np.eye(len(base))[index]
        if not motors.is_joint[index]:
            return np.asarray(base + alone)
        poses = [base + alone * math.radians(turn) * motors.levers for turn in _TURNS]
        poses = [pose for pose in poses if motors.low[index] <= pose[index] <= motors.high[index]]
        if not poses:
            raise SceneError(f"{motors.names[index]!r} moves too little to be calibrated by eye.")
        free = (pose for pose in poses if self._approach.is_clear(pose, base))
        return np.asarray(next(free, poses[-1]))
