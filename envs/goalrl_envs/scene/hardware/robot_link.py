"""All readings and commands pass through the link, which trusts a robot until its first fault."""

import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.hardware.motor_map import MotorMap
from goalrl_envs.scene.hardware.robot_settings import RobotFaultError, RobotSettings

# In radians, how far a reading may be beyond the model's range, and may jump at any moment.
_BEYOND_RANGE, _ANY_JUMP = 0.35, 0.1
# No servo of an arm turns faster than this, in radians a second.
_FASTEST = 8.0
# The controller holds the limits of speed. This only catches a command that is plainly wrong.
_SPEED_SLACK = 1.5
# Commands that cover this fraction of the following error have to change some reading.
_NOTICEABLE = 0.5


class Clock(Protocol):
    """The module `time` is a clock, and so is a simulation that runs as fast as it can."""

    def monotonic(self) -> float:
        """Return the time in seconds."""

    def sleep(self, seconds: float, /) -> None:
        """Let so many seconds pass."""


class RobotLink:
    """This sends target positions at an even pace, and checks every reading.

    Args:
        robot: An object with LeRobot's `Robot` interface, which is connected.
        motors: The map of its motors.
        settings: Its settings.
        clock: The clock that it runs by.

    Attributes:
        positions: The motors' positions at the last reading.
        observation: That reading, as the robot gave it.
        targets: The last command, or None if nothing has been sent.
        commands: The number of commands so far.
        late_commands: How many of them were over half a tick late.
    """

    positions: Array
    observation: Mapping[str, Any]

    def __init__(
        self, robot: Any, motors: MotorMap, settings: RobotSettings, clock: Clock = time
    ) -> None:
        self._robot, self._motors, self._settings, self.clock = robot, motors, settings, clock
        self.targets: Array | None = None
        self.commands = self.late_commands = 0
        self._recent: deque[tuple[float, Array]] = deque()
        self._due: float | None = None
        self._read_at: float | None = None
        self._unchanged: tuple[float, Array | None] = 0.0, None
        self._frames: dict[str, tuple[float, Array]] = {}
        self._is_holding = False

    def pause(self) -> None:
        """Note that the commands have a gap, so that the next one is not late."""
        self._due, self._frames = None, {}

    def move(self, targets: Array, seconds: float) -> None:
        """Send one command, and read the robot once its `seconds` are over."""
        if self._is_holding:
            raise RobotFaultError("the robot was stopped, and takes no more commands")
        last = self.positions if self.targets is None else self.targets
        if not (np.abs(targets - last) <= _SPEED_SLACK * self._motors.speeds * seconds).all():
            raise RobotFaultError("a command would have broken a limit of speed, and was not sent")
        now = self.clock.monotonic()
        is_late = self._due is not None and now - self._due > seconds / 2
        # Lost time is never made up, since that would hurry the arm.
        self._due = now + seconds
        self.commands, self.late_commands = self.commands + 1, self.late_commands + is_late
        self._send(targets)
        self._recent.append((now, targets))
        self.clock.sleep(max(self._due - self._reading_seconds - self.clock.monotonic(), 0))
        self.read()
        self.clock.sleep(max(self._due - self.clock.monotonic(), 0))

    def read(self) -> None:
        """Take a reading.

        Raises:
            RobotFaultError: If it is stale, missing or absurd, or a joint does not follow.
        """
        started = self.clock.monotonic()
        observation = self._robot.get_observation()
        now = self.clock.monotonic()
        self.check_prompt("the robot", now - started)
        self._reading_seconds = now - started
        positions = self._motors.positions(readings_in(observation, self._motors.keys))
        self._check_plausible(positions, now)
        has_changed = self._read_at is None or not np.array_equal(positions, self.positions)
        self.observation, self.positions, self._read_at = observation, positions, now
        if has_changed or self._unchanged[1] is None:
            self._unchanged = now, self.targets
        self._check_following(now)

    def frame(self, key: str) -> Array:
        """Return a camera's image at the last reading, and refuse a missing or a frozen one."""
        frame = np.asarray(self.observation.get(key))
        shape = tuple(self._robot.observation_features[key])
        if frame.shape != shape or frame.dtype != np.uint8:
            given = f"{frame.dtype} in {frame.shape}" if frame.ndim else "no image"
            raise RobotFaultError(f"the camera {key!r} gives {given}, and not uint8 in {shape}")
        if (frame == frame[0, 0]).all():
            raise RobotFaultError(f"the camera {key!r} gives a blank image")
        now = self.clock.monotonic()
        since, last = self._frames.get(key, (now, frame[:0]))
        if not np.array_equal(frame, last):
            self._frames[key] = now, frame.copy()
        elif now - since > self._settings.timeout:
            raise RobotFaultError(f"the camera {key!r} has given one image for {now - since:.1f} s")
        return frame

    def check_prompt(self, source: str, seconds: float) -> None:
        """Refuse an answer that took too long to be true any more."""
        if seconds > self._settings.timeout:
            raise RobotFaultError(
                f"{source} took {seconds:.1f} s to answer, so its answer is stale"
            )

    def hold(self) -> None:
        """Repeat the last command, and send nothing after that.

        The measured pose would be no safer. A loaded arm would sag from it, and after a fault it
        may be far from the truth.
        """
        was_holding, self._is_holding = self._is_holding, True
        if self.targets is not None and not was_holding:
            # If the connection is what failed, the servos keep their last command anyway.
            with suppress(Exception):
                self._send(self.targets)

    def _send(self, targets: Array) -> None:
        """Send target positions, in the robot's units."""
        self.targets, readings = targets, self._motors.readings(targets).tolist()
        self._robot.send_action(dict(zip(self._motors.keys, readings, strict=True)))

    def _check_plausible(self, positions: Array, now: float) -> None:
        """Refuse positions that are far beyond the joints' ranges, or that nothing could reach."""
        motors = self._motors
        beyond = np.maximum(motors.low - positions, positions - motors.high) / motors.levers
        if beyond[index := int(beyond.argmax())] > _BEYOND_RANGE:
            low, high = (motors.describe(index, end[index]) for end in (motors.low, motors.high))
            raise RobotFaultError(
                f"{motors.names[index]!r} reads {motors.readings(positions)[index]:.4g}, which "
                f"would be {motors.describe(index, positions[index])}, and the model allows {low} "
                f"to {high}. Check the units, and that motor's sign and offset"
            )
        if self._read_at is None:
            return
        jumps = np.abs(positions - self.positions) * motors.is_joint
        index, seconds = int((jumps / motors.levers).argmax()), now - self._read_at
        if jumps[index] / motors.levers[index] > _ANY_JUMP + _FASTEST * seconds:
            raise RobotFaultError(
                f"the reading of {motors.names[index]!r} jumped by "
                f"{motors.describe(index, jumps[index])} in {seconds:.2f} s"
            )

    def _check_following(self, now: float) -> None:
        """Refuse readings that stay away from the commands, or that no command changes."""
        if self.targets is None:
            return
        motors, allowed = self._motors, self._settings.following_error
        # A joint may be wherever it was told to be within the timeout.
        while len(self._recent) > 1 and self._recent[1][0] < now - self._settings.timeout:
            self._recent.popleft()
        recent = np.array([targets for _, targets in self._recent])
        gaps = np.maximum(recent.min(axis=0) - self.positions, self.positions - recent.max(axis=0))
        # The gripper is meant to be stopped by what it holds.
        errors = gaps * motors.is_joint / motors.levers
        since, targets_then = self._unchanged
        assert targets_then is not None
        moved = np.abs(recent[0] - targets_then) * motors.is_joint / motors.levers
        if now - since > self._settings.timeout and moved.max() > _NOTICEABLE * allowed:
            raise RobotFaultError(
                f"the readings have not changed for {now - since:.1f} s, though the arm was told "
                "to move. They are stale, or its motors are off"
            )
        if errors[index := int(errors.argmax())] > allowed:
            raise RobotFaultError(
                f"{motors.names[index]!r} does not follow: it is "
                f"{motors.describe(index, gaps[index])} from its command. If something blocks it, "
                "it is still pressing, so switch the motors off"
            )


def readings_in(observation: Any, keys: list[str]) -> Array:
    """Return the numbers under these keys, and refuse any that is missing or no finite number."""
    readings = []
    for key in keys:
        given = observation.get(key) if isinstance(observation, Mapping) else None
        try:
            reading = float(np.asarray(given).item())
        except (TypeError, ValueError):
            reading = np.nan
        if not np.isfinite(reading):
            found = "no reading" if given is None else repr(given)
            raise RobotFaultError(f"the robot gives {found} for {key!r}")
        readings.append(reading)
    return np.array(readings)
