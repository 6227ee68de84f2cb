"""Calibration chooses limits of speed and force that suit a desk, and sees that the speeds hold."""

import math
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.scene.calibrate.rounding import round_point, round_value
from goalrl_envs.scene.inspect.actuators import Actuator
from goalrl_envs.scene.inspect.kinematic_tree import HINGE, SLIDE
from goalrl_envs.scene.inspect.object_shape import HORIZONTAL
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.runtime.motion_monitor import MotionMonitor
from goalrl_envs.scene.runtime.physics import Physics
from goalrl_envs.scene.runtime.proximity import box_corners
from goalrl_envs.scene.runtime.target_limits import reach_of
from goalrl_envs.scene.settings import OFF, Limits, SceneSettings
from goalrl_envs.scene.tasks.task import Layout

# ISO 10218-1 allows an industrial arm this many meters a second while a person teaches it.
_TOOL_SPEED = 0.25
# A machine that is too large for a desk gets this long to go from the middle to the farthest goal.
_SECONDS_TO_GOAL = 2.0
# A hinge may swing the outstretched arm's tip at this many meters a second, within these rad/s.
_SWING_SPEED, _HINGE_SPEEDS = 1.0, (1.0, 2.0)
# A contact may be as hard as the arm is heavy, within these newtons.
_FORCES = (20.0, 100.0)
# A push begins with an impact of several times the object's weight.
_OBJECT_WEIGHTS = 10
_WEDGING_FRICTION = 1.0
_GRAVITY = 9.81
_TRIAL_SWINGS = 6


def with_limits(settings: SceneSettings, layout: Layout, half: float) -> SceneSettings:
    """Return the settings with all three limits, for goals up to `half` from their middle.

    Only an arm that has a fixed base and a motor at each joint gets speed limits by default. A
    vehicle or a pendulum may need any speed for its task.
    """
    scene, given = layout.solver.scene, settings.limits
    arm = scene.arm(settings.actuators or ())
    is_arm = scene.tool.kind == "driven" and bool(arm) and scene.holds_tool(layout.qpos)
    is_arm &= all(actuator.takes_targets for actuator in arm)
    speed = round_value(max(_TOOL_SPEED, half / _SECONDS_TO_GOAL))
    limits = Limits(
        tool_speed=given.tool_speed or (speed if is_arm else OFF),
        joint_speed=_joint_speeds(settings, layout, arm if is_arm else [], speed),
        contact_force=given.contact_force or _contact_force(settings, layout),
    )
    return settings.model_copy(update={"limits": limits})


def with_room_to_pass(
    box: Box, obstacles: list[Box], settings: SceneSettings, layout: Layout
) -> Box:
    """Return the tool's box, widened to let it and an object pass around the obstacles.

    It is not widened for one that is as long as the arm, since no way leads around that.
    """
    half = np.ptp(box_corners(layout.solver.scene, settings), axis=0) / 2
    room, reach = 2 * float((box.half - half).max()), reach_of(layout.solver, layout.qpos)
    # The tool may go up to pass, but not down.
    above = np.less(round_point(box.low), round_point(box.high))
    below = above & HORIZONTAL
    for low, high in obstacles:
        if (high - low).max() < reach:
            ends = np.where(below, low - room, box.low), np.where(above, high + room, box.high)
            box = box.joined(Box(*ends))
    return box


def speed_ratio(scene: SceneModel, settings: SceneSettings) -> float:
    """Return the highest speed under the most abrupt actions, as a multiple of its limit.

    A servo that has fallen behind its target, as after a reversal, goes faster to catch up.
    """
    model, random = scene.model, np.random.default_rng(0)
    controller, data = Controller(scene, settings), mujoco.MjData(model)
    if controller.limiter is None:
        return 0.0
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT.value
    monitor, physics = MotionMonitor(scene, settings), Physics(model, data, controller.substeps)
    data.qpos = scene.start
    controller.reset(data)
    mujoco.mj_forward(model, data)
    for action in random.choice([-1.0, 1.0], (_TRIAL_SWINGS, controller.size)):
        for sign in (1, 1, -1, -1):
            physics.advance(controller.apply(sign * action, data))
            monitor.record(physics)
    peaks = monitor.peaks()
    speeds = [*peaks["joint_speeds"].values(), peaks["tool_speed"]]
    return float((speeds / monitor.speed_limits).max())


def _joint_speeds(
    settings: SceneSettings, layout: Layout, arm: list[Actuator], slide_speed: float
) -> Any:
    """Return the speed limits by joint. A gripper has only those of its file or the user."""
    scene, given = layout.solver.scene, settings.limits.joint_speed
    model = scene.model
    names = {
        model.joint(joint).name: joint
        for joint in scene.tree.robot_joints
        if model.jnt_type[joint] in (SLIDE, HINGE)
    }
    driven = [name for name, joint in names.items() if joint in scene.tree.driven_joints]
    if not isinstance(given, Mapping | None):
        return given if given == OFF else dict.fromkeys(driven, given)
    speeds = {name: speed for name, speed in scene.assembly.joint_speeds.items() if name in driven}
    swing = float(np.clip(_SWING_SPEED / reach_of(layout.solver, layout.qpos), *_HINGE_SPEEDS))
    moved = set().union(*(scene.tree.joints_of_actuators[actuator.number] for actuator in arm))
    for name in (name for name, joint in names.items() if joint in moved):
        default = round_value(swing) if model.jnt_type[names[name]] == HINGE else slide_speed
        speeds[name] = min(default, speeds.get(name, math.inf))
    return speeds | dict(given or {}) or OFF


def _contact_force(settings: SceneSettings, layout: Layout) -> Any:
    """Return a force limit that the task's own contacts stay below, or none for a mobile robot."""
    scene = layout.solver.scene
    model = scene.model
    if scene.tool.kind == "roaming":
        return OFF
    grip = _finger_force(layout) if settings.grip else 0
    arm = float(np.clip(max(_GRAVITY * model.body_mass[scene.tree.robot].sum(), grip), *_FORCES))
    objects = [keypoint for keypoint in scene.moved if keypoint.kind == "object"]
    masses = [model.body_subtreemass[model.jnt_bodyid[moved.joints[0]]] for moved in objects]
    posed = SceneModel(scene.assembly, settings)
    resting = MotionMonitor(posed, settings).resting_force
    return round_value(max(arm, _OBJECT_WEIGHTS * _GRAVITY * max(masses, default=0), 2 * resting))


def _finger_force(layout: Layout) -> float:
    """Return the force of the finger that touches an object first, which is the whole grip's."""
    scene = layout.solver.scene
    if (gripper := scene.gripper) is None:
        return 0.0
    tree, lifting = scene.tree, [task.keypoint for task in layout.tasks if task.lifts]
    geoms = tree.geoms([body for point in lifting for body in tree.subtree(point.body)])
    friction = float(scene.model.geom_friction[geoms, 0].max(initial=0))
    # A rough object wedges between a slanted finger and the table, and friction adds to the force.
    return gripper.force * (math.hypot(1, friction) if friction >= _WEDGING_FRICTION else 1)
