"""The layout is the start pose, and the boxes in which each moved body's starts and goals lie."""

from typing import Any

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.calibrate.rounding import round_point, round_value
from goalrl_envs.scene.inspect.end_effector import with_gripper
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.settings import BY_BODY, SceneError, SceneSettings
from goalrl_envs.scene.tasks.object_placement import place_beside_others
from goalrl_envs.scene.tasks.task import Layout, Task

_SETTLING_SECONDS = 1.0
_POSES = 20


def lay_out(
    solver: IKSolver,
    settings: SceneSettings,
    tasks: list[Task],
    actuators: tuple[str, ...],
    home: Array,
) -> Layout:
    """Return the layout that the tasks choose in turn, for a policy that drives the `actuators`."""
    scene = solver.scene
    qpos, fixed = _settled(solver, home), _pose_is_given(solver, settings)
    qpos = solver.feasible(qpos)
    if not fixed and any(task.closes_gripper for task in tasks) and scene.gripper:
        # An object would slip between open fingers, unless the policy can close them.
        qpos = with_gripper(solver, qpos, not set(actuators).isdisjoint(scene.gripper.actuators))
    # Geoms that overlap in every pose were modeled so.
    joints = scene.tool.joints if scene.tool.kind == "driven" else []
    poses = scene.tree.random_poses(qpos, joints, _POSES, (solver.low, solver.high), solver.length)
    always = set.intersection(*map(solver.overlaps, [qpos, *poses]))
    solver.ignore_overlaps(set(filter(scene.may_overlap_by_design, always)))
    down = solver.downward(qpos, scene.tool) if fixed and settings.upright else None
    layout = Layout(solver, settings, tasks, actuators, qpos, fixed, down)
    # Objects come first, since they decide where the arm has to start.
    for task in sorted(tasks, key=lambda task: (task.keypoint.kind != "object", task.order)):
        task.lay_out(layout)
    for keypoint in scene.added:
        place_beside_others(layout, keypoint)
    for name in scene.fixed_bodies:
        if layout.settings.objects[name].position is None:
            raise SceneError(f"scene.objects: no task uses {name!r}, so give it a position.")
    return layout


def _pose_is_given(solver: IKSolver, settings: SceneSettings) -> bool:
    """Return whether the user's `start_pose` sets a joint of the arm."""
    arm = {solver.model.joint(joint).name for joint in solver.scene.tool.joints}
    return bool(arm.intersection(settings.start_pose or ()))


def _settled(solver: IKSolver, start: Array) -> Array:
    """Return the pose after loose bodies have dropped onto what is below. An arm stays as it is."""
    tree, model, qpos = solver.scene.tree, solver.model, start.copy()
    added = [keypoint.body for keypoint in solver.scene.added]
    tied = tree.tied_joints(set(tree.robot_joints)) - set(tree.robot_joints)
    loose = [
        joint
        for joint, body in enumerate(model.jnt_bodyid)
        if body not in added and tree.kind(body) != "driven" and joint not in tied
    ]
    if not loose:
        return qpos
    frames = solver.forward(start).xmat.copy()
    solver.reset(start)
    solver.simulate(_SETTLING_SECONDS)
    for joint in loose:
        entries = tree.positions(joint)
        # What has toppled, or is still falling, starts better as it was written.
        body = model.jnt_bodyid[joint]
        upright = solver.data.xmat[body, 6:] @ frames[body, 6:] > 0.9
        moving = np.abs(solver.data.qvel[tree.dofs(tree.chain(body)[:1])]).max() > 0.05
        if upright and not moving:
            # A joint's stop is soft, and a start pose beyond it would be refused.
            qpos[entries] = solver.data.qpos[entries]
            if model.jnt_limited[joint] and len(qpos[entries]) == 1:
                qpos[entries] = qpos[entries].clip(*model.jnt_range[joint])
    return qpos


def with_layout(scene: SceneModel, settings: SceneSettings, layout: Layout) -> SceneSettings:
    """Return the settings with the layout's start pose, boxes and tolerances, rounded."""
    model, tree, qpos = scene.model, scene.tree, layout.qpos
    tables: dict[str, Any] = {key: {} for key in BY_BODY}
    for name in settings.task_names:
        start, goal, tolerance = layout.regions[name]
        for key, corner in zip(BY_BODY, (*goal, *start), strict=False):
            given = (settings.of(key, name) or ())[:2]
            tables[key][name] = (*given, *round_point(corner)[len(given) :])
        tables["tolerance"][name] = settings.of("tolerance", name) or round_value(tolerance)
        if not tables["tolerance"][name]:
            raise SceneError(
                f"{name!r} starts at its only goal. Widen scene.goal_low and scene.goal_high."
                if settings.of("goal_low", name)
                else f"nothing can move {name!r} far enough from its start for a goal."
            )
    if len(settings.task_names) == 1:
        tables = {key: table[settings.task_names[0]] for key, table in tables.items()}
    added = {keypoint.joints[0]: keypoint.name for keypoint in scene.added}
    values = {
        joint: (qpos[tree.positions(joint)].round(4) + 0.0).tolist() for joint in range(model.njnt)
    }
    pose = {
        model.joint(joint).name: position[0] if len(position) == 1 else tuple(position)
        for joint, position in values.items()
        if joint not in added
    }
    objects = dict(layout.settings.objects) | {
        name: settings.objects[name].model_copy(update={"position": tuple(values[joint][:3])})
        for joint, name in added.items()
    }
    return settings.model_copy(update=tables | {"start_pose": pose, "objects": objects})
