"""Calibration chooses the control mode, the step sizes, the control period and PD gains."""

import math

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.calibrate.motion_limits import speed_ratio, with_limits, with_room_to_pass
from goalrl_envs.scene.calibrate.rounding import round_point, round_value
from goalrl_envs.scene.inspect import dynamics
from goalrl_envs.scene.inspect.actuator_choice import held_motors
from goalrl_envs.scene.inspect.actuators import Actuator, position_limits
from goalrl_envs.scene.inspect.arm_coordinates import ArmCoordinates
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.kinematic_tree import SLIDE
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.controller import is_slowed
from goalrl_envs.scene.runtime.proximity import obstacles
from goalrl_envs.scene.runtime.target_limits import top_speeds
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.task import Layout

# A full action moves the tool by this fraction of the goal region's half width.
_STEP_FRACTION = 0.25
_STEPS_PER_TRIP = 6
# These are radians. Under tool control the step is only a limit, for poses near a singularity.
_JOINT_STEP = {"joints": 0.1, "tool": 0.3}
_STEPS_TO_CLOSE_GRIPPER = 4
_EXPLORING_STARTS, _SCRIPTED_STARTS = 0.7, 0.3
# To grasp, a full action turns the tool by so many radians, and moves the grip by this fraction.
_YAW_STEP, _GRIP_STEP, _STEPS_TO_GRIP = 0.25, 0.55, 2
_OF_THE_TOOLS_BOX = 0.8
# To fit a speed limit, the period grows up to this many seconds. Then the step shrinks, to half.
_LONG_PERIOD, _SHORTEST_STEP = 0.2, 0.5
# Targets move at the first of these fractions of the speed limits at which the robot keeps to them.
_SPEED_FRACTIONS = (0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)


def with_control(settings: SceneSettings, layout: Layout) -> SceneSettings:
    """Return the settings with the control mode, limits, step sizes, period and PD gains."""
    scene, box = layout.solver.scene, layout.tool_box
    assert settings.actuators is not None
    chosen, arm = list(map(scene.actuator, settings.actuators)), scene.arm(settings.actuators)
    obstacle = _obstacle_to_tool_control(scene, settings, layout, arm)
    if settings.control == "tool" and obstacle is not None:
        raise SceneError(f'scene.control cannot be "tool", since {obstacle}. Set it to "joints".')
    control = settings.control or ("joints" if obstacle else "tool")
    half = min(
        float(region.start.joined(region.goal).half.max()) for region in layout.regions.values()
    )
    if settings.grasps and box is not None:
        # A joint's goals may be angles, and the tool's way is what counts.
        half = _OF_THE_TOOLS_BOX * float(box.half.max())
    step = settings.tool_step or round_value(_STEP_FRACTION * half)
    settings = with_limits(settings.filled(control=control), layout, half)
    in_the_way = obstacles(SceneModel(scene.assembly, settings), settings) if settings.avoid else []
    exploring = _SCRIPTED_STARTS if settings.grasps else _EXPLORING_STARTS if in_the_way else None
    settings = settings.filled(exploring_starts=exploring)
    if any(task.lifts for task in layout.tasks) and _can_yaw(layout):
        settings = settings.filled(start_yaw=3.1416)
    if control == "tool" and box is not None:
        box = with_room_to_pass(box, in_the_way, settings, layout)
        settings = settings.filled(
            tool_low=round_point(box.low),
            tool_high=round_point(box.high),
            upright=layout.down is not None,
        )
    period = settings.control_period or _control_period(layout, chosen, arm, step, half)
    if not any(is_slowed(scene, settings, actuator) for actuator in arm):
        return _with_steps(settings, layout, step, period)
    for fraction in _SPEED_FRACTIONS:
        slowed = settings.filled(speed_fraction=fraction)
        slowed = _with_steps(slowed, layout, *_within_speed_limits(slowed, layout, step, period))
        if settings.speed_fraction or speed_ratio(SceneModel(scene.assembly, slowed), slowed) <= 1:
            return slowed
    return slowed.noted(
        "Abrupt actions can break the speed limits, since the servos overshoot even at "
        f"{fraction} of them. They need more damping."
    )


def _within_speed_limits(
    settings: SceneSettings, layout: Layout, step: float, period: float
) -> tuple[float, float]:
    """Return the tool's step and the control period, changed so that a step keeps to the limits."""
    solver, scene = layout.solver, layout.solver.scene
    arm = scene.arm(settings.actuators or ())
    mujoco.mj_comPos(scene.model, data := solver.forward(layout.qpos))
    mujoco.mj_jacSite(
        scene.model, data, rows := np.zeros((3, scene.model.nv)), None, scene.tool.site
    )
    rows = ArmCoordinates(scene, arm).columns(rows, layout.qpos)
    # This is how fast the joints' limits let the tool go along the axis that is hardest for them.
    paces = np.abs(np.linalg.pinv(rows, rcond=0.1)).max(axis=1) / top_speeds(scene, settings, arm)
    fastest = settings.limits.of("tool_speed") * (settings.speed_fraction or 1)
    speed = min(fastest, 1 / max(paces.max(), 1e-9))
    if settings.control_period is None and step > speed * period:
        shortest = step * (1 if settings.tool_step else _SHORTEST_STEP)
        needed = max(min(step / speed, _LONG_PERIOD), shortest / speed, period)
        period = dynamics.usable_period(needed, scene.model.opt.timestep)
    return settings.tool_step or round_value(min(step, speed * period)), period


def _with_steps(
    settings: SceneSettings, layout: Layout, step: float, period: float
) -> SceneSettings:
    """Return the settings with this period, and the step sizes and PD gains that go with it."""
    solver, scene, control = layout.solver, layout.solver.scene, settings.control
    assert settings.actuators is not None
    assert control is not None
    chosen, arm = list(map(scene.actuator, settings.actuators)), scene.arm(settings.actuators)
    moves = top_speeds(scene, settings, chosen) * period
    steps = {
        actuator.name: settings.of("joint_steps", actuator.name)
        or _joint_step(scene, actuator, actuator in arm, control, step, move)
        for actuator, move in zip(chosen, moves.tolist(), strict=True)
    }
    for name, ends in (settings.grip or {}).items():
        stroke = abs(np.ptp(ends) / scene.actuator(name).scale)
        steps[name] = settings.of("joint_steps", name) or round_value(_GRIP_STEP * stroke)
    if settings.grasps and control == "tool":
        wrist = moves[chosen.index(arm[-1])]
        yaw_step = round_value(min(_YAW_STEP, wrist)) if _can_yaw(layout) else 0.0
        settings = settings.filled(yaw_step=yaw_step)
    settings = settings.filled(tool_step=step if control == "tool" else None)
    settings = settings.model_copy(update={"joint_steps": steps}).filled(control_period=period)
    # Only a target can be held to a speed limit, and a torque cannot.
    motors = [
        actuator
        for actuator in chosen
        if (actuator.kind == "torque" and actuator.joint is not None)
        and ((actuator in arm and control == "tool") or is_slowed(scene, settings, actuator))
    ]
    # A gripper or a second arm that the policy does not drive would otherwise go limp.
    motors += held_motors(scene, settings.actuators or ())
    servos = {
        actuator.name: _pd_gains(solver, layout.qpos, actuator, step, period) for actuator in motors
    }
    return settings.model_copy(update={"servos": servos | dict(settings.servos or {}) or None})


def _can_yaw(layout: Layout) -> bool:
    """Return whether the arm can turn its tool about the vertical, and otherwise keep it still."""
    solver = layout.solver
    rows = solver.jacobian(layout.qpos, solver.scene.tool)
    rows[:3] /= solver.length
    wanted = np.eye(6)[5]
    return bool(np.linalg.norm(rows @ np.linalg.pinv(rows, rcond=0.01) @ wanted - wanted) < 0.2)


def _obstacle_to_tool_control(
    scene: SceneModel, settings: SceneSettings, layout: Layout, arm: list[Actuator]
) -> str | None:
    """Return why actions cannot move the tool through IK, or None if they can."""
    if scene.tool.kind == "roaming":
        return "the robot has no fixed base"
    if not arm:
        return "none of the policy's actuators carries the tool"
    if forcing := [actuator.name for actuator in arm if not actuator.takes_targets]:
        return f"the actuator {forcing[0]!r} is neither a servo nor a motor on a hinge or slide"
    if settings.orientation and any(keypoint is scene.tool for keypoint in scene.moved):
        return "that does not turn the tool, whose orientation is a goal"
    if layout.tool_box is None:
        return "inverse kinematics cannot take the tool to all starts and goals"
    return None


def _joint_step(
    scene: SceneModel, actuator: Actuator, in_arm: bool, control: str, step: float, move: float
) -> float:
    """Return the most that one action may change an actuator's target, given its longest `move`."""
    low, high = position_limits(scene.model, actuator)
    if not in_arm and math.isfinite(high - low):
        return round_value((high - low) / _STEPS_TO_CLOSE_GRIPPER)
    if actuator.joint is None and scene.linkage is not None and in_arm:
        # It moves as far as it does when one of its joints takes a step.
        linkage, model = scene.linkage, scene.model
        rates = linkage.transmission(scene.start)[linkage.actuators.index(actuator)]
        slides = model.jnt_type[model.dof_jntid[linkage.dofs]] == SLIDE
        steps = np.abs(rates) * np.where(slides, step, _JOINT_STEP[control])
        return round_value(min(float(steps.max()) or step, move))
    if actuator.turns:
        return round_value(min(_JOINT_STEP[control], move))
    return round_value(min(step * (2 if control == "tool" else 1), move))


def _control_period(
    layout: Layout,
    chosen: list[Actuator],
    arm: list[Actuator],
    step: float,
    half: float,
) -> float:
    """Return a control period in which the robot can follow a step, and that suits every task."""
    solver, scene, qpos = layout.solver, layout.solver.scene, layout.qpos
    if scene.tool.kind == "roaming":
        results = dynamics.vehicle_trips(solver, qpos, scene.tool, chosen, half)
        times = [
            min(
                (time for traveled, time in results if traveled >= half),
                default=dynamics.LONGEST_TRIP,
            )
            / _STEPS_PER_TRIP
        ]
    else:
        servos = [actuator for actuator in arm or chosen if actuator.kind == "position"]
        others = [actuator for actuator in arm or chosen if actuator.kind != "position"]
        times = [dynamics.response_time(solver, qpos, servos, step)] if servos else []
        times += [dynamics.travel_time(solver, qpos, scene.tool, others, step)] if others else []
    if grip := layout.settings.grip:
        # With a slower gripper, random actions would never close it.
        times.append(dynamics.closing_time(solver, qpos, grip) / _STEPS_TO_GRIP)
    times += [task.shortest_period(layout, step) for task in layout.tasks]
    return dynamics.usable_period(max(times), scene.model.opt.timestep)


def _pd_gains(
    solver: IKSolver, qpos: Array, motor: Actuator, step: float, period: float
) -> tuple[float, float]:
    """Return the stiffness and damping of a PD controller for a torque motor.

    It gives full torque at two steps from its target, and responds in about half a period without
    overshoot.
    """
    model, tool = solver.model, solver.scene.tool
    dof = model.jnt_dofadr[motor.joint]
    lever = max(float(np.linalg.norm(solver.jacobian(qpos, tool)[:3], axis=0).max()), 1e-6)
    torque = (
        abs(motor.gear * model.actuator_gainprm[motor.number, 0]) * (motor.high - motor.low) / 2
    )
    # The file's own pose is often a stretched one, in which a joint has next to no inertia.
    mujoco.mj_fwdPosition(model, data := solver.forward(qpos))
    inverse = np.zeros((model.nv, model.nv))
    mujoco.mj_solveM(model, data, inverse, np.eye(model.nv))
    inertia, lag = np.linalg.inv(inverse)[dof, dof], period / 2
    # Any stiffer, and it would chatter between its limits.
    max_stiffness = 1 / (inverse[dof, dof] * model.opt.timestep * lag)
    stiffness = min(max(torque * lever / (2 * step), 4 * inertia / lag**2), max_stiffness)
    return round_value(stiffness), round_value(
        max(stiffness * lag - model.dof_damping[dof], 0.1 * stiffness * lag)
    )
