"""This module finds the end effector and the moved bodies in a model, by their names."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.arms import Arm, find_arms
from goalrl_envs.scene.inspect.kinematic_tree import KinematicTree
from goalrl_envs.scene.settings import SceneError, SceneSettings, list_names, unknown_name_error


class Place(NamedTuple):
    """This is a pose in the frame of a body, at which a site is to be added."""

    body: int
    position: Array
    quaternion: Array


def find_place(model: Any, key: str, name: str, others: list[str]) -> Place:
    """Return the place of the body, site or geom that the setting `key` names.

    Where several share the name, `move` means the body and `tool` the site. An error suggests names
    from the model and from `others`.
    """
    order = ("body", "site", "geom") if key == "move" else ("site", "geom", "body")
    names = {
        kind: [getattr(model, kind)(index).name for index in range(getattr(model, f"n{kind}"))]
        for kind in order
    }
    for kind in order:
        if name and name in names[kind]:
            found = getattr(model, kind)(name)
            if kind == "body":
                return Place(found.id, np.zeros(3), np.array([1.0, 0, 0, 0]))
            return Place(int(found.bodyid[0]), found.pos.copy(), found.quat.copy())
    known = [*others, *(candidate for kind in order for candidate in names[kind] if candidate)]
    raise unknown_name_error(key, "body, site or geom", name, known)


def find_moved(tree: KinematicTree, settings: SceneSettings) -> dict[str, Place]:
    """Return the places of the moved bodies that are in the file, and refuse bad names."""
    model, added = tree.model, list(settings.objects)
    if not settings.moved:
        names = [model.body(body).name for body in np.flatnonzero(~tree.static)]
        names += [model.site(site).name for site in np.flatnonzero(~tree.static[model.site_bodyid])]
        raise SceneError(
            'set scene.task to "reach" or "push", or set scene.move to the body or site whose '
            "position is the goal, such as one of: "
            f"{list_names(list(filter(None, reversed(names))))}."
        )
    if len(set(settings.moved)) < len(settings.moved):
        raise SceneError(f"scene.move names a body twice: {list_names(list(settings.moved))}.")
    for name in added:
        if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, name) >= 0:
            raise SceneError(f"scene.objects: the model has a body {name!r}. Choose another name.")
    places = {
        name: find_place(model, "move", name, added) for name in settings.moved if name not in added
    }
    for name, place in places.items():
        if tree.static[place.body]:
            raise SceneError(f"scene.move: nothing can move {name!r}, since no joint carries it.")
    return places


def check_tool(tree: KinematicTree, tool: str) -> None:
    """Refuse a tool that no actuator moves."""
    if not tree.robot[find_place(tree.model, "tool", tool, []).body]:
        raise SceneError(f"scene.tool: no actuator moves {tool!r}. Name a part of the robot.")


def arm_of(tree: KinematicTree, qpos: Array, body: int) -> Arm | None:
    """Return the arm that a body is on, or that it carries, or None if there is no such arm."""
    joint = tree.chain(body)[-1]
    arms = find_arms(tree, qpos)
    return next((arm for arm in arms if joint in arm.joints + tree.joints_beyond(arm.hand)), None)
