"""This module chooses what the user left open of the tool, the moved bodies and the objects."""

from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.arms import are_one_hand, find_arms
from goalrl_envs.scene.inspect.gripper import find_gripper
from goalrl_envs.scene.inspect.kinematic_tree import KinematicTree
from goalrl_envs.scene.inspect.part_lookup import arm_of, check_tool, find_moved, find_place
from goalrl_envs.scene.settings import ObjectSettings, SceneError, SceneSettings, list_names

_CUBE = "cube"
# The cube's width is this fraction of the arm's length or the vehicle's, and of the opening.
_OF_ARM, _OF_VEHICLE, _OF_OPENING = 0.045, 0.3, 0.5
# It is as dense as wood, unless that is more than this fraction of the robot's mass.
_DENSITY, _OF_ROBOT = 500.0, 0.05
# The friction of two fingers can bear this many times its weight.
_SAFETY, _GRAVITY = 8.0, 9.81
# With more friction, a fingertip would tip the cube over instead of pushing it.
_FRICTION = 0.5


def default_parts(tree: KinematicTree, home: Array, settings: SceneSettings) -> dict[str, Any]:
    """Return the settings `task`, `move`, `tool` and `objects`, each as given or by default."""
    if settings.tool is not None:
        # First, since it may stand in for what is moved, which is then not at fault.
        check_tool(tree, settings.tool)
    task, objects, loose = settings.task, dict(settings.objects), _loose_bodies(tree)
    if not (task or settings.move or settings.tool or objects or loose):
        task = "reach"
    is_taken = mujoco.mj_name2id(tree.model, mujoco.mjtObj.mjOBJ_BODY, _CUBE) >= 0
    wants_cube = settings.moved == (_CUBE,) and not is_taken if settings.move else not loose
    if task == "push" and not objects and wants_cube:
        tool, name = settings.tool or _default_tool(tree, home, settings), _CUBE + "_2" * is_taken
        objects = {name: _default_cube(tree, home, tool)}
        return {"task": task, "move": settings.move or name, "tool": tool, "objects": objects}

    move = settings.move
    if move is None and task == "reach":
        move = settings.tool or _default_tool(tree, home, settings)
    elif move is None and objects:
        move = tuple(objects) if len(objects) > 1 else next(iter(objects))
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


def _default_cube(tree: KinematicTree, home: Array, tool: str) -> ObjectSettings:
    """Return a cube that suits the robot's size and strength, and that its gripper can hold."""
    model, gripper = tree.model, None
    if (arm := arm_of(tree, home, find_place(model, "tool", tool, []).body)) is None:
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        width = _OF_VEHICLE * np.ptp(tree.outline(data, tree.robot_bodies), axis=0).max()
    else:
        width, gripper = _OF_ARM * arm.length, find_gripper(tree, arm, home)
    heaviest = _OF_ROBOT * model.body_mass[tree.robot].sum()
    if gripper is not None and gripper.force > 0:
        width = min(width, _OF_OPENING * gripper.opening)
        heaviest = min(heaviest, 2 * _FRICTION * gripper.force / (_SAFETY * _GRAVITY))
    size = float(f"{width / 2:.2g}")
    mass = float(f"{min(_DENSITY * (2 * size) ** 3, heaviest):.2g}")
    return ObjectSettings(size=size, mass=mass, friction=_FRICTION)
