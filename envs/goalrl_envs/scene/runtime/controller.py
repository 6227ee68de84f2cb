"""The controller turns a policy's action into the actuators' controls."""

import math
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.actuators import Actuator, hold_pose, position_limits
from goalrl_envs.scene.inspect.arm_coordinates import ArmCoordinates
from goalrl_envs.scene.inspect.inverse_kinematics import clip_norm, damped_least_squares
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.grip import Grip
from goalrl_envs.scene.runtime.target_limits import TargetLimiter, top_speeds
from goalrl_envs.scene.settings import SceneError, SceneSettings

LEAD = 2.0
"""A target stays within this many steps of the robot, so that a blocked robot does not press on."""
POSTURE_GAIN = 0.1
# A ramp takes this many seconds to change its speed, or a period if that is shorter.
_SMOOTHING = 0.06
# These are in units of the tool's step.
_DAMPING, _TILT_WEIGHT = 0.25, 4.0
# To grasp, a short wrist has to tilt where it cannot point down.
_SOFT_TILT_WEIGHT = 1.0
YAW_RANGE = math.pi / 2
"""The tool turns by up to this angle either way, which lines it up with any object."""


class Controller:
    """This applies actions, which have the tool's axes and yaw, other actuators, and the grip.

    Under joint control, `arm` is empty and every actuator has an entry. Each position servo has a
    target, to which an action is added. Adding it to the measured position would let a loaded arm
    sag. Under a speed limit, the servo's control moves to the new target evenly over the period.
    """

    def __init__(self, scene: SceneModel, settings: SceneSettings) -> None:
        assert settings.actuators is not None
        assert settings.control_period is not None
        self._scene = scene
        self.substeps = _substeps(settings.control_period, scene.model.opt.timestep)
        """This is the number of physics steps in a control period."""
        carrying = scene.arm(settings.actuators)
        self.arm = carrying if settings.control == "tool" else []
        self.others = other_actuators(scene, settings)
        self.grip = Grip(scene, settings) if settings.grip else None
        self.diff_ik = DiffIKController(scene, settings, self.arm) if self.arm else None
        self.axes = np.zeros(0, int) if self.diff_ik is None else self.diff_ik.axes
        self.size = action_size(scene, settings)
        self._tool_size = 0 if self.diff_ik is None else self.diff_ik.size

        driven = self.arm + self.others
        speeds = dict(zip(driven, top_speeds(scene, settings, driven).tolist(), strict=True))
        slowed = [actuator for actuator in driven if is_slowed(scene, settings, actuator)]
        self.servos = servos = self.arm + [
            actuator
            for actuator in self.others
            if actuator.kind == "position"
            or (actuator.kind == "velocity" and actuator in carrying and actuator in slowed)
        ]
        """These are the actuators that have position targets."""
        self.steps = np.array(
            [settings.of("joint_steps", actuator.name) for actuator in servos], float
        )
        self.low, self.high = (
            np.array([position_limits(scene.model, actuator) for actuator in servos])
            .reshape(-1, 2)
            .T
        )
        self.targets, self._changes = np.zeros((2, len(servos)))
        self.moves = np.array([speeds[servo] for servo in servos]) * settings.control_period
        """This is the most that the speed limits let each target move in a period."""
        self.limited = np.array([servos.index(link) for link in carrying if link in servos], int)
        """These are the places, among the servos, of those that carry the tool."""
        self.limiter = _limiter(scene, settings, [servos[index] for index in self.limited])
        self._coordinates = ArmCoordinates(scene, [servos[index] for index in self.limited])
        self.leads = LEAD * self.steps
        # A gripper's lead is what makes it squeeze, so only the arm's shrinks with its speed.
        self.leads[self.limited] = LEAD * np.minimum(self.steps, self.moves)[self.limited]
        fingers = [] if self.grip is None else self.grip.actuators
        self.ramped = [servo for servo in (*slowed, *fingers) if servo.kind == "position"]
        self.ramp = _ramp(self.substeps, scene.model.opt.timestep)
        self._is_ramped = np.isin(range(scene.model.nu), [servo.number for servo in self.ramped])
        # These are the controls that the last three actions asked for, the newest first.
        self._controls = np.zeros((3, scene.model.nu))
        self._numbers = np.array([actuator.number for actuator in servos], int)
        self._gears, self._scales, self._offsets = (
            np.array([(actuator.gear, actuator.scale, actuator.offset) for actuator in servos])
            .reshape(-1, 3)
            .T
        )
        # A velocity servo gets the speed that would take it to its target in one period.
        self._is_velocity = np.array([actuator.kind == "velocity" for actuator in servos], float)
        self._has_velocity_servos = bool(self._is_velocity[self.limited].any())
        self._scales = np.where(
            self._is_velocity, self._scales / settings.control_period, self._scales
        )
        self._control_low, self._control_high = (
            np.array([(actuator.low, actuator.high) for actuator in servos]).reshape(-1, 2).T
        )

        entries = self._tool_size + np.arange(len(self.others))
        stepped = np.array([actuator in servos for actuator in self.others], bool)
        self._stepped, self._direct = entries[stepped], entries[~stepped]
        direct = [actuator for actuator in self.others if actuator not in servos]
        self.ranges = {actuator: _control_range(actuator, speeds[actuator]) for actuator in direct}
        """An action spans this range of the control of each actuator that has no target."""
        self._direct_numbers = np.array([actuator.number for actuator in direct], int)
        low, high = np.array(list(self.ranges.values())).reshape(-1, 2).T
        # Zero stays zero where the range allows, so that doing nothing moves nothing.
        self._idle = np.where((low < 0) & (high > 0), 0, (low + high) / 2)
        self._below, self._above = self._idle - low, high - self._idle

    def positions(self, data: Any) -> Array:
        """Return the measured position of each actuator that has a target."""
        return np.asarray(data.actuator_length[self._numbers] / self._gears)

    def reset(self, data: Any) -> None:
        """Start an episode with all targets at the present pose."""
        hold_pose(self._scene.actuators, self._scene.model, data)
        if self.grip is not None:
            self.grip.reset(data)
        self._controls[:] = data.ctrl
        self.targets = self.positions(data).clip(self.low, self.high)
        if self.diff_ik is not None:
            self.diff_ik.reset(data.qpos, self.targets[: len(self.arm)])

    def apply(self, action: Array, data: Any) -> Array:
        """Move the targets by an action in [-1, 1], and return each physics step's controls.

        The controls that those rows lead to are written to `data`.
        """
        if len(self._direct):
            commands = action[self._direct]
            data.ctrl[self._direct_numbers] = self._idle + commands * np.where(
                commands < 0, self._below, self._above
            )
        if self.servos:
            self._drive_servos(action, data)
        if self.grip is not None:
            self.grip.apply(action[-1], data)
        self._controls[1:], self._controls[0] = self._controls[:-1], data.ctrl
        return np.where(self._is_ramped, self.ramp @ self._controls, data.ctrl)

    def _drive_servos(self, action: Array, data: Any) -> None:
        """Move the targets within all of their limits, and write the servos' controls to `data`."""
        count, positions, targets = len(self.arm), self.positions(data), self.targets
        changes = self._changes
        if len(self._stepped):
            changes[count:] = action[self._stepped] * self.steps[count:]
        if self.diff_ik is not None:
            arm_change = self.diff_ik.joint_change(action[: self._tool_size], data, targets[:count])
            changes[:count] = arm_change / max(*np.abs(arm_change / self.steps[:count]).tolist(), 1)
        changes[count:] = _clip(changes[count:], -self.moves[count:], self.moves[count:])
        moved = _clip(_move_targets(targets, changes, positions, self.leads), self.low, self.high)
        if self._coordinates.linkage is not None and len(self.limited):
            moved[self.limited] = self._coordinates.feasible(moved[self.limited], data.qpos)
        if (limiter := self.limiter) is not None:
            before = targets[arm := self.limited]
            moved[arm] = before + limiter.limited(before, moved[arm] - before, data.qpos)
        targets[:] = _clip(moved, self.low, self.high)
        commands = targets - self._is_velocity * positions
        if limiter is not None and self._has_velocity_servos:
            # One that has fallen behind would go too fast to catch up.
            gaps = limiter.slowed((commands * self._is_velocity)[arm], data)
            commands[arm] = np.where(self._is_velocity[arm], gaps, commands[arm])
        controls = self._scales * commands + self._offsets
        data.ctrl[self._numbers] = _clip(controls, self._control_low, self._control_high)
        if self.diff_ik is not None:
            self.diff_ik.set_targets(targets[:count])


class DiffIKController:
    """Differential inverse kinematics turns a move of the tool into a change of joint targets."""

    def __init__(self, scene: SceneModel, settings: SceneSettings, arm: list[Any]) -> None:
        assert settings.tool_step is not None
        self._model, self._site = scene.model, scene.tool.site
        self._scratch = mujoco.MjData(scene.model)
        self.step = settings.tool_step
        self.low, self.high = np.array(settings.tool_low), np.array(settings.tool_high)
        self.axes = np.flatnonzero(self.high > self.low)
        if (self.low > self.high).any() or not len(self.axes):
            raise SceneError(
                "scene.tool_low must be below scene.tool_high on some axis, and above it on none."
            )
        self.coordinates = ArmCoordinates(scene, arm)
        self.posture = self.coordinates.positions(scene.start)
        self.damping = _DAMPING * self.step
        self.yaw_step = settings.yaw_step or 0.0
        self.size = len(self.axes) + bool(self.yaw_step)
        self.yields_at_limits = settings.grasps
        """This says whether the other joints make up for one that is at its limit."""
        self._limits = np.array([position_limits(scene.model, actuator) for actuator in arm]).T
        weight = _SOFT_TILT_WEIGHT if settings.grasps else _TILT_WEIGHT
        self.tilt_weight = weight * self.step * bool(settings.upright)
        self.point = self._scratch.site_xpos[self._site]
        """This is where the tool would be with all joints at their targets."""
        self._frame = self._scratch.site_xmat[self._site].reshape(3, 3)
        self._jacobian = np.zeros((6, scene.model.nv))
        weights = [1, 1, 1, self.tilt_weight, self.tilt_weight, *[self.step] * bool(self.yaw_step)]
        self.weights = np.array(weights)[:, None]
        """These weigh the Jacobian's rows: the position, the tilt and any yaw."""
        self._move, self._wanted = np.zeros(3), np.zeros(len(weights))
        self.reset(scene.start, self.posture)
        self.down = -self._frame[2].copy()
        """This is the direction in the tool's frame that is kept pointing down."""
        self.heading = self._frame[0].copy()
        """This is the direction in the tool's frame whose angle from the x axis is the yaw."""

    @property
    def yaw(self) -> float:
        """Return the angle by which the tool's target has turned from the start pose."""
        x, y, _ = (self._frame @ self.heading).tolist()
        return math.atan2(y, x)

    def reset(self, qpos: Array, targets: Array) -> None:
        """Start an episode from a pose and the arm's targets."""
        self._scratch.qpos = qpos
        self.set_targets(targets)

    def action_toward(self, destination: Array, yaw: float | None = None) -> Array:
        """Return the action entries that move the tool's target toward a point, and any yaw."""
        move = clip_norm((destination - self.point)[self.axes] / self.step, 1)
        if not self.yaw_step:
            return move
        return np.append(
            move, 0 if yaw is None else np.clip((yaw - self.yaw) / self.yaw_step, -1, 1)
        )

    def set_targets(self, targets: Array) -> None:
        """Compute where these joint targets would put the end effector, and keep it in `point`."""
        self.coordinates.place(self._scratch.qpos, targets)
        mujoco.mj_kinematics(self._model, self._scratch)

    def joint_change(self, action: Array, data: Any, targets: Array) -> Array:
        """Return the change of the arm's targets, by one step of damped least squares.

        In the null space, redundant joints drift back to the start pose.
        """
        self._move[self.axes] = action[: len(self.axes)] * self.step
        point = _move_targets(self.point, self._move, data.site_xpos[self._site], LEAD * self.step)
        point = _clip(point, self.low, self.high)
        mujoco.mj_comPos(self._model, self._scratch)
        mujoco.mj_jacSite(
            self._model, self._scratch, self._jacobian[:3], self._jacobian[3:], self._site
        )
        rows = self.coordinates.columns(self._jacobian[: len(self._wanted)], self._scratch.qpos)
        rows = rows * self.weights
        x, y, _ = (self._frame @ self.down).tolist()
        self._wanted[:3] = point - self.point
        self._wanted[3:5] = -y * self.tilt_weight, x * self.tilt_weight
        if self.yaw_step:
            turned = (yaw := self.yaw) + action[-1] * self.yaw_step
            self._wanted[5] = (min(max(turned, -YAW_RANGE), YAW_RANGE) - yaw) * self.step
        drift = POSTURE_GAIN * (self.posture - targets)
        change = drift + damped_least_squares(rows, self._wanted - rows @ drift, self.damping)
        if self.yields_at_limits:
            possible = _clip(change, self._limits[0] - targets, self._limits[1] - targets)
            if not (is_free := possible == change).all():
                missing = rows @ (change - possible)
                change = possible + damped_least_squares(rows * is_free, missing, self.damping)
        return np.asarray(change)


def other_actuators(scene: SceneModel, settings: SceneSettings) -> list[Actuator]:
    """Return the actuators that have an entry of the action each."""
    names = [name for name in settings.actuators or () if name not in (settings.grip or ())]
    arm = scene.arm(names) if settings.control == "tool" else []
    return [actuator for actuator in map(scene.actuator, names) if actuator not in arm]


def action_size(scene: SceneModel, settings: SceneSettings) -> int:
    """Return the number of an action's entries."""
    size = len(other_actuators(scene, settings)) + bool(settings.grip)
    if settings.control != "tool":
        return size
    axes = np.greater(settings.tool_high or (), settings.tool_low or ()).sum()
    return size + int(axes) + bool(settings.yaw_step)


def is_slowed(scene: SceneModel, settings: SceneSettings, actuator: Actuator) -> bool:
    """Return whether a speed limit applies to an actuator: that of its joints, or of the tool."""
    joints, limits = scene.tree.joints_of_actuators[actuator.number], settings.limits
    speeds = [limits.of("joint_speed", scene.model.joint(joint).name) for joint in joints]
    speeds += [limits.of("tool_speed")] * (actuator in scene.arm([actuator.name]))
    return any(map(math.isfinite, speeds))


def _limiter(
    scene: SceneModel, settings: SceneSettings, arm: list[Actuator]
) -> TargetLimiter | None:
    """Return the limiter of the arm's targets, or None if it would have nothing to do."""
    if not arm:
        return None
    limiter = TargetLimiter(scene, settings, arm)
    return limiter if limiter.has_limits else None


def _control_range(actuator: Actuator, speed: float) -> tuple[float, float]:
    """Return an actuator's control range, which for a velocity servo is within the `speed`."""
    most = abs(actuator.scale) * speed if actuator.kind == "velocity" else math.inf
    low, high = np.clip(
        [actuator.offset - most, actuator.offset + most], actuator.low, actuator.high
    )
    return float(low), float(high)


def _ramp(substeps: int, timestep: float) -> Array:
    """Return for each physics step the weights of the last three controls, the newest first.

    This is linear interpolation over the period, smoothed by a moving average. The speed then
    changes gradually, where a jump would make a stiff servo overshoot.
    """
    window = min(math.ceil(_SMOOTHING / timestep), substeps)
    times = (np.arange(1, substeps + 1)[:, None] - np.arange(window)) / substeps
    weights = [times.clip(0, 1), 1 - np.abs(times), (-times).clip(0, 1)]
    return np.asarray(np.stack(weights, axis=2).mean(axis=1))


def _substeps(period: float, timestep: float) -> int:
    """Return the number of physics steps in a control period, which must be whole."""
    count = round(period / timestep)
    if not math.isclose(count * timestep, period, rel_tol=1e-3):
        raise SceneError(
            f"scene.control_period must be a multiple of the model's time step, {timestep:g} s, "
            f"such as {max(count, 1) * timestep:g}."
        )
    return count


def _move_targets(targets: Array, changes: Array, positions: Array, lead: Array | float) -> Array:
    """Return the changed targets, which no action takes farther than `lead` from the robot.

    A robot that is pushed away does not drag its targets along.
    """
    behind, ahead = np.minimum(positions - lead, targets), np.maximum(positions + lead, targets)
    return _clip(targets + changes, behind, ahead)


def _clip(values: Array, low: Array, high: Array) -> Array:
    """Clip the values, several times as fast as `np.clip` does for so few numbers."""
    return np.asarray(np.minimum(np.maximum(values, low), high))
