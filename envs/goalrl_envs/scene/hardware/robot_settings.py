"""These settings describe a real robot to a scene: its motors, its cameras and its rate."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from goalrl_envs.scene.frozen_settings import FrozenSettings

_Rate = Annotated[float, Field(ge=1, le=1000)]


class RobotFaultError(RuntimeError):
    """This error says why a robot that had been moving was stopped."""


class MotorSettings(FrozenSettings):
    """These settings say what a motor's reading means. Give `joint`, or `closed` and `open`.

    Attributes:
        joint: The model's joint that the motor moves, or that joint's actuator.
        sign: 1 if the reading grows as the joint's position does, and otherwise -1.
        offset: The reading when the joint is at the model's zero.
        span: With normalized units, the degrees that the readings from -100 to 100 cover. For a
            sliding joint it is in millimeters.
        closed: For the gripper, the reading at which its fingertips meet.
        open: For the gripper, the reading at which it is as far open as the model's can be.
    """

    joint: str | None = None
    sign: Literal[1, -1] = 1
    offset: float = 0.0
    span: PositiveFloat | None = None
    closed: float | None = None
    open: float | None = None

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        """Refuse a motor that is neither a joint nor the gripper, or is both."""
        if self.joint is not None and (self.closed, self.open) == (None, None):
            return self
        is_plain = (self.joint, self.sign, self.offset, self.span) == (None, 1, 0, None)
        if not is_plain or self.closed is None or self.open is None:
            raise ValueError("give either a joint, or for the gripper just closed and open")
        if self.closed == self.open:
            raise ValueError("closed and open have to differ")
        return self


class TwinSettings(FrozenSettings):
    """These settings give a simulated robot the faults of a real one.

    Attributes:
        rate: How many times a second its servos take a command and report their positions.
        delay: The number of those cycles by which a command arrives late.
        resolution: The number of positions that an encoder tells apart in a full turn.
        joint_offset: The radians by which each of the arm's zeros is off. Each episode draws the
            directions.
        position_noise: The standard deviation of the tracker's noise on each coordinate, in meters.
    """

    rate: _Rate = 30.0
    delay: Annotated[int, Field(ge=0, le=100)] = 2
    resolution: Annotated[int, Field(ge=16)] = 4096
    joint_offset: Annotated[float, Field(ge=0, le=0.1)] = 0.0175
    position_noise: Annotated[float, Field(ge=0, le=0.05)] = 0.005


class RobotSettings(FrozenSettings):
    """These settings say how a scene's commands reach a robot, and when to stop trusting it.

    Attributes:
        rate: How many commands the robot is sent in a second.
        units: The unit of the arm's readings and commands. "normalized" runs from -100 to 100. A
            sliding joint is in millimeters with "degrees", and in meters with "radians".
        motors: The meaning of each motor's reading, by the motor's name without `.pos`.
        cameras: The robot's name for each of the policy's cameras, where the two differ.
        offset_error: The radians by which each motor's `offset` may be wrong. The gripper stays
            high enough above the floor for that.
        following_error: The radians by which a joint may stray from its recent commands. A sliding
            joint may stray by a fifth of that, in meters.
        timeout: The seconds after which a reading counts as stale.
        twin: With this table, the robot is the scene's own simulation.
    """

    rate: _Rate = 30.0
    units: Literal["degrees", "normalized", "radians"] = "degrees"
    motors: Mapping[str, MotorSettings] | None = None
    cameras: Mapping[str, str] = Field(default_factory=dict)
    offset_error: Annotated[float, Field(ge=0, le=0.1)] = 0.0175
    following_error: Annotated[float, Field(gt=0, le=1)] = 0.1
    timeout: Annotated[float, Field(gt=0, le=5)] = 0.5
    twin: TwinSettings | None = None

    def ticks_in(self, period: float) -> int:
        """Return the number of commands for each action. It is rounded up, which is slower."""
        return max(math.ceil(period * self.rate - 1e-3), 1)
