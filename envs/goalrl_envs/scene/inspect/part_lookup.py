"""This module finds the end effector and the moved bodies in a model, by their names."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.arms import Arm, find_arms
from goalrl_envs.scene.inspect.kinematic_tree import KinematicTree
from goalrl_envs.scene.settings import (
    MECHANISMS,
    SUPPORTS,
    SceneError,
    SceneSettings,
    list_names,
    unknown_name_error,
)

PIECE = "goalrl/piece/{}/"
"""This begins the name of each convex piece of a geom that has a name."""


class Place(NamedTuple):
    """This is a pose in the frame of a body, at which a site is to be added."""

    body: int
    position: Array
    quaternion: Array


def find_place(model: Any, key: str, name: str, others: list[str]) -> Place:
    """Return the place of the body, site or geom that the setting `key` names, or of a joint.

    Where several share the name, `move` means the body and `tool` the site. An error suggests names
    from the model and from `others`.
    """
    order = ("site", "geom", "body") if key == "tool" else ("body", "site", "geom")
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
    joints = [model.joint(joint).name for joint in range(model.njnt)] * (key == "move")
    if name in joints:
        return Place(int(model.joint(name).bodyid[0]), np.zeros(3), np.array([1.0, 0, 0, 0]))
    known = [
        *others,
        *joints,
        *(candidate for kind in order for candidate in names[kind] if candidate),
    ]
    raise unknown_name_error(key, "body, site or geom", name, known)


def find_moved(tree: KinematicTree, settings: SceneSettings) -> dict[str, Place]:
    """Return the places of the moved bodies that are in the file, and refuse bad names."""
    model, added = tree.model, list(settings.objects)
    if not settings.moved:
        names = [model.body(body).name for body in np.flatnonzero(~tree.static)]
        names += [model.site(site).name for site in np.flatnonzero(~tree.static[model.site_bodyid])]
        raise SceneError(
            'set scene.task to a task such as "pick", or set scene.move to the body or site whose '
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
            inner = [body for body in tree.subtree(place.body) if len(tree.chain(body)) == 1]
            parts = [model.body(body).name for body in inner if model.body_jntnum[body]]
            hint = f" Name a part that moves: {list_names(parts)}." * bool(place.body and parts)
            raise SceneError(
                f"scene.move: nothing can move {name!r}, since no joint carries it.{hint}"
            )
    for name, described in settings.objects.items():
        if described.shape in SUPPORTS and name in settings.moved:
            raise SceneError(f"scene.move: nothing can move {name!r}, a fixed {described.shape}.")
    return places


def find_bases(tree: KinematicTree, settings: SceneSettings) -> dict[str, Place]:
    """Return the places of the file's loose objects that `scene.on` names, and refuse bad names."""
    places: dict[str, Place] = {}
    for task in settings.task_names:
        if (name := settings.of("on", task)) is None:
            continue
        if name == task or (name in settings.moved and isinstance(settings.task, tuple)):
            raise SceneError(f"scene.on: {name!r} cannot be set on itself.")
        if name in (settings.avoid or ()):
            raise SceneError(
                f"scene.avoid: an object is to be set on {name!r}, so it touches that."
            )
        if name in settings.objects:
            if (shape := settings.objects[name].shape) in MECHANISMS:
                raise SceneError(f"scene.on: nothing can be set on {name!r}, a ready-made {shape}.")
            is_fixed = shape in SUPPORTS
        else:
            is_fixed = tree.static[tree.model.geom_bodyid[geoms_named(tree, name)[0]]]
            places |= {} if is_fixed else {name: find_place(tree.model, "on", name, [])}
        if is_fixed and "stack" in (task, settings.task):
            raise SceneError(
                f'scene.on: {name!r} is fixed, and "stack" needs a loose base. Use "place" for it.'
            )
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


def geoms_named(tree: KinematicTree, name: str) -> list[int]:
    """Return the geoms that collide of the body or geom that `scene.on` names."""
    model = tree.model
    bodies = [model.body(body).name for body in range(model.nbody)]
    geoms = [model.geom(geom).name for geom in range(model.ngeom)]
    if name in bodies:
        named = np.isin(model.geom_bodyid, tree.subtree(bodies.index(name)))
    elif name and name in geoms:
        named = np.array([geom == name or geom.startswith(PIECE.format(name)) for geom in geoms])
    else:
        raise unknown_name_error("on", "body or geom", name, filter(None, [*bodies[1:], *geoms]))
    if tree.robot[model.geom_bodyid[named]].any():
        raise SceneError(f"scene.on: {name!r} is part of the robot, or carries it.")
    if not (named & tree.solid).any():
        raise SceneError(f"scene.on: {name!r} has no geom that collides, so nothing can lie on it.")
    return list(np.flatnonzero(named & tree.solid).tolist())
