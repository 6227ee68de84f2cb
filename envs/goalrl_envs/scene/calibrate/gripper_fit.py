"""Calibration fits the gripper to what it has to hold: its controls, and the tool's point."""

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.calibrate.rounding import round_point, round_value
from goalrl_envs.scene.inspect.actuators import limits_of, standstill_forces
from goalrl_envs.scene.inspect.end_effector import tip
from goalrl_envs.scene.inspect.grasp import Fingers
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.settings import SceneError, SceneSettings, list_names
from goalrl_envs.scene.tasks.task import Task

# The gripper opens by this share of the object's width on each side, and at least so many meters.
_SLACK, _LEAST_SLACK = 0.75, 0.015
# An object needs this many meters less than the opening, or no grasp would ever hit it.
_PLAY = 0.004
# The tool lets go of an object by moving away this many times its width.
_RELEASE = 1.75
# A finger's PD controller gives full force at this share of its range, and lags by these seconds.
_FULL_FORCE, _LAG = 0.25, 0.04


def with_finger_servos(scene: SceneModel, settings: SceneSettings) -> SceneSettings:
    """Return the settings with a PD controller for each torque motor on a finger's joint."""
    model, servos = scene.model, {}
    names = scene.gripper.actuators if settings.grasps and scene.gripper is not None else ()
    for motor in map(scene.actuator, names):
        if motor.kind == "torque" and motor.joint is not None and model.jnt_limited[motor.joint]:
            forces = standstill_forces(model, motor).clip(
                *limits_of(model, "actuator_force", motor.number)
            )
            force = abs(motor.gear) * np.abs(forces).min()
            stiffness = force / (_FULL_FORCE * np.ptp(model.jnt_range[motor.joint]))
            servos[motor.name] = round_value(stiffness), round_value(stiffness * _LAG)
    return settings.model_copy(update={"servos": servos | dict(settings.servos or {}) or None})


def fit_gripper(
    solver: IKSolver, settings: SceneSettings, tasks: list[Task]
) -> tuple[SceneSettings, Array]:
    """Return the settings with the grip and the tool's point, and the pose with that grip open."""
    scene, gripper, qpos = solver.scene, solver.scene.gripper, solver.scene.start
    if gripper is None or not gripper.actuators:
        offset = round_point(tip(solver, qpos))
        return _with_tool_offset(scene, settings, offset), qpos
    if settings.grip is not None and not set(settings.grip) & set(gripper.actuators):
        names = list_names(list(gripper.actuators))
        raise SceneError(f"scene.grip has none of the gripper's actuators: {names}.")
    fingers = Fingers(solver, qpos)
    holding = sorted(
        (task for task in tasks if task.drives_gripper), key=lambda task: not task.lifts
    )
    extents = [task.held_extent(solver) for task in holding]
    widest = 0.0
    for task, extent in zip(holding, extents, strict=True):
        name = task.keypoint.name
        least, most = settings.size_factors if name in settings.loose_objects else (1, 1)
        width = extent.width * most
        if task.lifts and width > fingers.opening - _PLAY:
            raise SceneError(
                f"{name!r} is too wide for the gripper: as it lies, it is {1000 * width:.0f} mm "
                f"across where it is narrowest, and the gripper opens {1000 * fingers.opening:.0f} "
                f"mm, of which {1000 * _PLAY:.0f} have to be spare."
            )
        if task.lifts and (narrowest := extent.width * least) < gripper.closed_gap:
            raise SceneError(
                f"{name!r} is too narrow for the gripper: it is {1000 * narrowest:.0f} mm across, "
                f"and the closed fingers are {1000 * gripper.closed_gap:.0f} mm apart."
            )
        widest = max(widest, width)
    if fingers.across is None:
        point = tip(solver, qpos) + fingers.ahead * extents[0].height / 2
    else:
        point = fingers.grasp_point(extents[0])
    settings = _with_tool_offset(scene, settings, round_point(point))
    servos = list(map(scene.actuator, gripper.actuators))
    fraction = fingers.fraction_for(widest + 2 * max(_SLACK * widest, _LEAST_SLACK))
    # Only a servo can stop half way, and a jaw that swings wide open takes long to close.
    stops = fraction < 1 and all(servo.kind == "position" for servo in servos)
    qpos = gripper.opened(qpos, fraction if stops else 1)
    opened = (
        solver.reset(qpos).ctrl[[servo.number for servo in servos]]
        if stops
        else gripper.open_controls
    )
    controls = zip(gripper.actuators, gripper.closed_controls, opened, strict=True)
    grip = {name: round_point(np.array(ends)) for name, *ends in controls}
    lets_go = any(task.lets_go for task in tasks)
    release = round_value(_RELEASE * max(widest, extents[0].height)) if lets_go else None
    return settings.filled(grip=grip, release_distance=release), qpos


def _with_tool_offset(
    scene: SceneModel, settings: SceneSettings, offset: tuple[float, ...]
) -> SceneSettings:
    """Move the tool's point by an offset and record that, unless the user has set one."""
    if settings.tool_offset is None:
        scene.shift(scene.tool, np.array(offset))
    return settings.filled(tool_offset=offset)
