"""Calibration completes a scene's settings: first the actuators, then the layout and control."""

from collections.abc import Mapping
from contextlib import suppress

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.calibrate.assembly import assemble, refusing_fatal_errors
from goalrl_envs.scene.calibrate.camera_placement import with_cameras
from goalrl_envs.scene.calibrate.control import with_control
from goalrl_envs.scene.calibrate.control_ranges import control_ranges
from goalrl_envs.scene.calibrate.given_layout import repeats, with_less_given
from goalrl_envs.scene.calibrate.gripper_fit import fit_gripper, with_finger_servos
from goalrl_envs.scene.calibrate.implied_task import implied_task
from goalrl_envs.scene.calibrate.layout import lay_out, with_layout
from goalrl_envs.scene.calibrate.rounding import round_point
from goalrl_envs.scene.calibrate.sensing import with_sensing
from goalrl_envs.scene.inspect import dynamics
from goalrl_envs.scene.inspect.actuator_choice import (
    carrying_actuators,
    check_actuators,
    coupled_joints,
    helping_actuators,
)
from goalrl_envs.scene.inspect.end_effector import tip, with_gripper
from goalrl_envs.scene.inspect.handle import offset_to_handle
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.object_shape import offset_to_center
from goalrl_envs.scene.inspect.scene_model import Assembly, SceneModel
from goalrl_envs.scene.settings import BY_BODY, SceneError, SceneSettings, list_names
from goalrl_envs.scene.tasks.registry import make_tasks
from goalrl_envs.scene.tasks.reset_sampler import ResetSampler
from goalrl_envs.scene.tasks.task import Task, sample_episode

_TOOL_KEYS = ("tool_step", "tool_low", "tool_high", "upright")


@refusing_fatal_errors()
def calibrate(settings: SceneSettings) -> SceneSettings:
    """Return complete settings. Those that are complete already need no simulation."""
    settings = _with_layout_and_control(settings)
    assembly = assemble(settings)[0]
    return with_cameras(assembly, with_sensing(assembly, settings))


def _with_layout_and_control(settings: SceneSettings) -> SceneSettings:
    """Return settings that are complete, except for what the policy senses."""
    assembly, named = assemble(settings)
    if _is_complete(named):
        return named
    # A stored scene keeps the task that it has, whatever else is changed in it.
    if settings.sha256 is None and (task := _implied_task(assembly, named)):
        try:
            return _with_layout_and_control(settings.filled(task=task))
        except SceneError:
            # What has no handle can still be pushed.
            if task != "open":
                raise
    # These keep what is moved, but not the other choices that assembly made for the given layout.
    kept = {key: getattr(named, key) for key in ("task", "move", "objects", "on")}
    for fewer in with_less_given(settings.model_copy(update=kept)):
        with suppress(SceneError):
            if repeats(named, found := _calibrate(*assemble(fewer))):
                return found
    return _calibrate(assembly, named)


def _implied_task(assembly: Assembly, settings: SceneSettings) -> str | None:
    """Return the task for the gripper that the settings ask for without naming it, or None."""
    scene = SceneModel(assembly, settings)
    return implied_task(IKSolver(scene, _typical_length(scene)), settings)


def _calibrate(assembly: Assembly, settings: SceneSettings) -> SceneSettings:
    """Run every step of calibration, and check that an episode can be sampled."""
    given = {key for key, value in settings if value is not None}
    scene = SceneModel(assembly, settings)
    check_actuators(scene, settings)
    carrying = settings.actuators or carrying_actuators(scene)
    settings = settings.filled(coupled_joints=coupled_joints(scene, carrying))
    settings = settings.model_copy(update={"control_ranges": control_ranges(scene, settings)})
    settings = settings.filled(
        armature=dynamics.stabilizing_armature(IKSolver(scene, 1), scene.start) or None
    )
    settings = with_finger_servos(scene, settings)
    scene = SceneModel(assembly, settings)
    solver = IKSolver(scene, _typical_length(scene))
    tasks, home = make_tasks(scene, settings), scene.start
    if settings.move_offsets is None:
        settings = _with_centered_objects(solver, settings)
    if settings.grasps:
        settings, home = fit_gripper(solver, settings, tasks)
    elif settings.tool_offset is None:
        scene.shift(scene.tool, offset := _tool_offset(solver, settings, tasks))
        settings = settings.filled(tool_offset=tuple(offset.tolist()))
    chosen = tuple(dict.fromkeys((*carrying, *(settings.grip or ()))))
    if settings.actuators not in (None, chosen):
        missing = list_names(list(chosen[len(carrying) :]))
        raise SceneError(f"scene.actuators has to list the gripper's too: {missing}.")
    layout = lay_out(solver, settings, tasks, chosen, home)
    # Where no arm can go around an object, as in a hand, any actuator may help to move it.
    if layout.tool_box is None and any(keypoint.kind == "object" for keypoint in scene.moved):
        chosen = settings.actuators or helping_actuators(scene)
    settings = with_layout(scene, settings.filled(actuators=chosen), layout)
    settings = with_control(settings, layout)
    # Only here is it known which keys the user set, so that a refusal can name those.
    sampler = ResetSampler(scene := SceneModel(assembly, settings), settings, given)
    for task in (tasks := make_tasks(scene, settings)):
        sample_episode(tasks, sampler, np.random.default_rng(0), task)
    return settings


def _is_complete(settings: SceneSettings) -> bool:
    """Return whether calibration has nothing left to fill in."""
    keys = ["tool_offset", "start_pose", "control", "control_period", "actuators"]
    keys += _TOOL_KEYS if settings.control == "tool" else ()
    by_body = [settings.of(key, name) for key in BY_BODY for name in settings.task_names]
    return (
        isinstance(settings.joint_steps, Mapping)
        and set(settings.joint_steps) == set(settings.actuators or ())
        and all(getattr(settings, key) is not None for key in keys)
        and all(limit is not None for _, limit in settings.limits)
        and all(value is not None and np.size(value) != 2 for value in by_body)
        and all(added.position is not None for added in settings.objects.values())
    )


def _typical_length(scene: SceneModel) -> float:
    """Return the length scale for IK, which is about a sixth of the robot's size."""
    data = IKSolver(scene, 1).forward(scene.start)
    points = scene.tree.outline(data, scene.tree.robot_bodies)
    return max(float(np.linalg.norm(np.ptp(points, axis=0))) / 6, 0.01)


def _tool_offset(solver: IKSolver, settings: SceneSettings, tasks: list[Task]) -> Array:
    """Return the offset to the tool's tip if it is a body that pushes or has a named task."""
    scene, name = solver.scene, solver.scene.tool.name
    kinds = (mujoco.mjtObj.mjOBJ_SITE, mujoco.mjtObj.mjOBJ_GEOM)
    is_body = all(mujoco.mj_name2id(scene.model, kind, name) < 0 for kind in kinds)
    works = settings.task is not None or any(task.closes_gripper for task in tasks)
    if not (is_body and works and scene.tool.kind == "driven"):
        return np.zeros(3)
    return tip(solver, with_gripper(solver, scene.start, opened=False)).round(4) + 0.0


def _with_centered_objects(solver: IKSolver, settings: SceneSettings) -> SceneSettings:
    """Move each body's keypoint to its handle, or to its geoms if they are away from its origin."""
    scene, offsets = solver.scene, {}
    for keypoint in {point.name: point for point in (*scene.moved, *scene.bases)}.values():
        is_named = scene.model.body(keypoint.body).name == keypoint.name
        offset, what = None, "its geoms"
        if keypoint.goal_joint is not None and keypoint.name not in settings.objects:
            is_named |= scene.model.joint(keypoint.goal_joint).name == keypoint.name
            opening = np.inf if scene.gripper is None else scene.gripper.opening
            offset, what = offset_to_handle(solver, scene.start, keypoint, opening), "its handle"
        elif keypoint.kind == "object" and keypoint.name not in settings.objects:
            offset = offset_to_center(solver, scene.start, keypoint)
        if is_named and offset is not None:
            offsets[keypoint.name] = rounded = round_point(offset)
            scene.shift(keypoint, np.array(rounded))
            settings = settings.noted(
                f"The position of {keypoint.name!r} is the middle of {what}, which is at "
                f"{list(rounded)} from its origin (scene.move_offsets)."
            )
    return settings.filled(move_offsets=offsets or None)
