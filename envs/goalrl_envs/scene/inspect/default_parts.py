"""This module chooses what the user left open of the tool, the moved bodies and the objects."""

from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.arms import are_one_hand, find_arms
from goalrl_envs.scene.inspect.default_objects import CUBE, objects_for_tasks
from goalrl_envs.scene.inspect.kinematic_tree import KinematicTree
from goalrl_envs.scene.inspect.object_sizer import ObjectSizer
from goalrl_envs.scene.inspect.part_lookup import check_tool, find_moved
from goalrl_envs.scene.settings import (
    MECHANISMS,
    SUPPORTS,
    ObjectSettings,
    SceneError,
    SceneSettings,
    list_names,
)


def default_parts(tree: KinematicTree, home: Array, settings: SceneSettings) -> dict[str, Any]:
    """Return the settings `task`, `move`, `tool`, `objects` and `on`, as given or by default."""
    if settings.tool is not None:
        # First, since it may stand in for what is moved, which is then not at fault.
        check_tool(tree, settings.tool)
    loose = _loose_bodies(tree)
    settings = settings.filled(task=_evident_task(tree, settings, loose))
    if settings.on and not {"place", "stack"} & {*settings.kinds}:
        raise SceneError('scene.on needs "place" or "stack" in scene.task.')
    if settings.orientation and "stack" in settings.kinds:
        raise SceneError('scene.orientation does not go with "stack", whose goals have none.')
    if settings.grasps or isinstance(settings.task, tuple):
        tool = settings.tool or _default_tool(tree, home, settings)
        return objects_for_tasks(ObjectSizer(tree, home, tool), settings, loose)
    parts = _parts_to_reach_or_push(tree, home, settings, loose)
    sizer = ObjectSizer(tree, home, parts["tool"])
    objects = {name: sizer.sized(added) for name, added in parts["objects"].items()}
    return parts | {"objects": objects, "on": None}


def _evident_task(tree: KinematicTree, settings: SceneSettings, loose: list[str]) -> str | None:
    """Return the task that the other settings leave no doubt about, or None."""
    model, objects = tree.model, settings.objects
    if not (settings.move or settings.tool or settings.on or objects or loose):
        return "reach"
    if settings.on is not None or any(added.shape in SUPPORTS for added in objects.values()):
        return "place"

    def is_a_joint(name: str) -> bool:
        if name in objects:
            return objects[name].shape in MECHANISMS
        kinds = (mujoco.mjtObj.mjOBJ_BODY, mujoco.mjtObj.mjOBJ_SITE, mujoco.mjtObj.mjOBJ_GEOM)
        is_a_part = any(mujoco.mj_name2id(model, kind, name) >= 0 for kind in kinds)
        is_named = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_JOINT, name) >= 0
        return not is_a_part and (is_named or name in MECHANISMS)

    return "open" if any(map(is_a_joint, settings.moved or objects)) else None


def _parts_to_reach_or_push(
    tree: KinematicTree, home: Array, settings: SceneSettings, loose: list[str]
) -> dict[str, Any]:
    """Return the settings `task`, `move`, `tool` and `objects`, where nothing is grasped."""
    task, objects, added = settings.task, dict(settings.objects), list(settings.loose_objects)
    is_taken = mujoco.mj_name2id(tree.model, mujoco.mjtObj.mjOBJ_BODY, CUBE) >= 0
    wants_cube = settings.moved == (CUBE,) and not is_taken if settings.move else not loose
    if task == "push" and not added and wants_cube:
        tool, name = settings.tool or _default_tool(tree, home, settings), CUBE + "_2" * is_taken
        objects[name] = ObjectSizer(tree, home, tool).cube(ObjectSettings().friction)
        return {"task": task, "move": settings.move or name, "tool": tool, "objects": objects}

    move = settings.move
    if move is None and task == "reach":
        move = settings.tool or _default_tool(tree, home, settings)
    elif move is None and added:
        move = tuple(added) if len(added) > 1 else added[0]
    elif move is None and task == "push":
        if len(loose) > 1:
            raise SceneError(f"set scene.move to the object to push, one of: {list_names(loose)}.")
        move = loose[0]
    move = move or settings.tool
    places = find_moved(tree, settings.model_copy(update={"move": move}))
    on_robot = (name for name, place in places.items() if tree.robot[place.body])
    tool = settings.tool or next(on_robot, None) or _default_tool(tree, home, settings)
    return {"task": task, "move": move, "tool": tool, "objects": objects}


def _loose_bodies(tree: KinematicTree) -> list[str]:
    """Return the name of each object of the model: a body that only contact can move."""
    model, tied = tree.model, tree.tied_joints(set(tree.robot_joints))
    return [
        model.body(body).name
        for body in np.flatnonzero(~tree.robot & (model.body_jntnum > 0)).tolist()
        if tree.static[model.body_parentid[body]] and tied.isdisjoint(tree.joints_beyond(body))
    ]


def _default_tool(tree: KinematicTree, home: Array, settings: SceneSettings) -> str:
    """Return the body that does the work: a vehicle's base, or the hand of the only arm."""
    model = tree.model
    for body in tree.robot_bodies:
        if tree.kind(body) == "roaming":
            return str(model.body(body).name)
    if not (arms := find_arms(tree, home)):
        raise SceneError(f"the actuators of {settings.file} move no joint.")
    hands = [str(model.body(arm.hand).name) for arm in arms]
    if len(arms) > 1 and not are_one_hand(tree, arms, home):
        raise SceneError(
            f"{settings.file} has {len(arms)} arms. Set scene.tool to the end of the one that is "
            f"to work: {list_names(hands)}."
        )
    return hands[0]
