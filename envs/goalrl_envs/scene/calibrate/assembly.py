"""Assembly adds a floor, objects, and sites for the tool and the goals, and compiles the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.mujoco_versions import DIRECTIONAL_LIGHT, delete
from goalrl_envs.scene.calibrate.added_objects import MeshObjects, add_geom, add_object, add_site
from goalrl_envs.scene.calibrate.grasp_physics import (
    choose_physics,
    cut_concave_meshes,
    firm_up_contacts,
)
from goalrl_envs.scene.calibrate.robot_model import open_robot
from goalrl_envs.scene.inspect.default_parts import default_parts
from goalrl_envs.scene.inspect.gravity_compensation import Compensation, plan_compensation
from goalrl_envs.scene.inspect.kinematic_tree import BALL, FREE, HINGE, SLIDE, KinematicTree
from goalrl_envs.scene.inspect.object_sizer import ObjectSizer
from goalrl_envs.scene.inspect.overlaps import overlapping_links
from goalrl_envs.scene.inspect.part_lookup import find_bases, find_moved, find_place
from goalrl_envs.scene.inspect.scene_model import (
    BODY_SITE,
    GOAL_SITE,
    MARKER_OPACITY,
    TOOL_SITE,
    Assembly,
)
from goalrl_envs.scene.load import model_files
from goalrl_envs.scene.load.object_meshes import mesh_sources
from goalrl_envs.scene.load.spec_loader import LoadedModel
from goalrl_envs.scene.runtime.contact_sensors import add_motion_sensors
from goalrl_envs.scene.settings import SceneError, SceneSettings, unknown_name_error

_BUILT_FROM = {"sha256", "move", "tool", "objects", "floor", "floor_height", "gravity_compensation"}
_BUILT_FROM |= {"task", "exclude", "avoid", "on", "timestep", "firm_contacts", "convex_pieces"}
_BUILT_FROM |= {"rolling_friction"}
_COLORS = ((0.9, 0.3, 0.2), (0.2, 0.6, 0.3), (0.2, 0.4, 0.9), (0.9, 0.7, 0.1))
_CACHE_SIZE = 4
_PLACE = {"position", "yaw"}
# These are fractions of the robot's size. A wheel may be modeled a little below what it stands on.
_SUNKEN, _CLEARANCE = 0.02, 0.002
_GROUNDS = (mujoco.mjtGeom.mjGEOM_PLANE.value, mujoco.mjtGeom.mjGEOM_HFIELD.value)
_cache: dict[str, Assembly] = {}


def assemble(settings: SceneSettings) -> tuple[Assembly, SceneSettings]:
    """Return the compiled model, and the settings with the choices that were made for it.

    Meshes compile slowly, so the last few models are cached.
    """
    path = Path(settings.file)
    is_new = settings.sha256 is None
    digest = model_files.digest(path, settings.gripper, mesh_sources(settings))
    settings = settings.filled(sha256=digest)
    if digest != settings.sha256:
        meshes = ", with the objects' meshes," * bool(settings.meshes)
        raise SceneError(
            f"{path}{meshes} is not the model that these settings were measured on. Restore "
            "that, or leave out scene.sha256 to use them on this one."
        )
    if (assembly := _cache.get(_cache_key(settings))) is None:
        with open_robot(settings, is_new=is_new) as (robot, plain):
            assembly = build(robot, plain, settings)
    floor = assembly.floor_height
    chosen = settings.filled(**assembly.choices, floor=floor is not None, floor_height=floor)
    # Places are not compiled, so a cached assembly may have others.
    places = {name: added.model_dump(include=_PLACE) for name, added in settings.objects.items()}
    objects = {
        name: added.model_copy(update=places.get(name))
        for name, added in assembly.choices["objects"].items()
    }
    completed = {key: assembly.choices[key] for key in ("move", "on")}
    chosen = chosen.model_copy(update=completed | {"objects": objects})
    _cache.update({_cache_key(settings): assembly, _cache_key(chosen): assembly})
    while len(_cache) > _CACHE_SIZE:
        del _cache[next(iter(_cache))]
    return assembly, chosen


@contextmanager
def refusing_fatal_errors() -> Iterator[None]:
    """Turn what MuJoCo cannot go on from, such as a lack of memory, into a `SceneError`."""
    try:
        yield
    except mujoco.FatalError as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise SceneError(f"MuJoCo cannot simulate this model: {cause}.") from error


def _cache_key(settings: SceneSettings) -> str:
    """Return the cache key, which has only those settings that change the compiled model."""
    table = settings.model_dump(include=_BUILT_FROM)
    for added in table["objects"].values():
        del added["position"], added["yaw"]
    return repr([table, settings.gripper is None])


def build(robot: LoadedModel, plain: Any, settings: SceneSettings) -> Assembly:
    """Add the scene's parts to the robot's spec, whose model is `plain`, and compile it."""
    spec = robot.spec
    tree = KinematicTree(plain)
    home = _home_pose(tree)
    choices = default_parts(tree, home, settings)
    settings, tool = settings.model_copy(update=choices), choices["tool"]
    places = find_moved(tree, settings) | find_bases(tree, settings)
    sizer, mesh_objects = ObjectSizer(tree, home, tool), MeshObjects(settings, robot.folder)
    choices["exclude"] = settings.exclude
    if settings.exclude is None:
        driven = sizer.gripper if settings.grasps else None
        choices["exclude"] = overlapping_links(tree, home, driven)
    choices |= choose_physics(sizer, settings) | {"objects": mesh_objects.weighed(sizer, settings)}
    settings = settings.model_copy(update=choices)
    notes = [*robot.notes, *mesh_objects.notes, *cut_concave_meshes(spec, plain, settings)]
    sites = {BODY_SITE.format(name): place for name, place in places.items()}
    sites[TOOL_SITE] = find_place(plain, "tool", tool, [])
    pose = {plain.joint(joint).name: home[tree.positions(joint)] for joint in range(plain.njnt)}
    floor = _floor_height(tree, home, settings)

    for name, (body, position, quaternion) in sites.items():
        add_site(spec.body(plain.body(body).name), name, pos=position, quat=quaternion)
    notes += _exclude_contacts(spec, plain, choices["exclude"])
    compensates = settings.gravity_compensation and not plain.body_gravcomp.any()
    compensation = plan_compensation(tree) if compensates else Compensation()
    for body in compensation.bodies:
        spec.body(plain.body(body).name).gravcomp = 1
    for joint in compensation.joints:
        spec.joint(plain.joint(joint).name).actgravcomp = True
    # Keyframes would have no values for the added objects.
    for key in list(spec.keys):
        delete(spec, key)
    if floor is not None and not plain.nlight:
        spec.worldbody.add_light(
            pos=[0, 0, 3], dir=[0.2, 0.1, -1], castshadow=False, **DIRECTIONAL_LIGHT
        )
    if floor is not None:
        add_geom(spec.worldbody, "plane", [0, 0, 1], (0.8, 0.8, 0.8), pos=[0, 0, floor])
    for number, (name, added) in enumerate(settings.objects.items()):
        add = add_object if added.mesh is None else mesh_objects.add
        add(spec, name, added, added.color or _color(number))
    notes += firm_up_contacts(spec, settings) if settings.firm_contacts else []
    # A declared task may have a goal for the tool, or for any object.
    marked = [*settings.moved, tool, *settings.loose_objects, *places]
    for number, name in enumerate(dict.fromkeys(marked)):
        rgba = [*_color(number), MARKER_OPACITY * (name in settings.moved)]
        add_site(spec.worldbody, GOAL_SITE.format(name), rgba=rgba, group=0)
    add_motion_sensors(spec, tree, settings, sites[TOOL_SITE].body)
    model = spec.compile()
    home = model.qpos0.copy()
    for name, values in pose.items():
        home[(first := model.joint(name).qposadr[0]) : first + len(values)] = values
    return Assembly(model, home, choices, floor, compensation, robot.joint_speeds, tuple(notes))


def _exclude_contacts(spec: Any, plain: Any, pairs: tuple[tuple[str, str], ...]) -> list[str]:
    """Switch off the contacts between each pair of bodies, and return a note if there are any."""
    bodies = [plain.body(body).name for body in range(plain.nbody)]
    for first, second in pairs:
        for name in {first, second}.difference(bodies):
            raise unknown_name_error("exclude", "body", name, bodies)
        spec.add_exclude(bodyname1=first, bodyname2=second)
    listed = ", ".join(f"{first!r} and {second!r}" for first, second in pairs)
    note = f"Overlapping links would jam, so these do not collide (scene.exclude): {listed}."
    return [note] if pairs else []


def _home_pose(tree: KinematicTree) -> Array:
    """Return `qpos` with the robot's joints as in the keyframe "home", or else the first.

    Objects keep their places, since a keyframe from the robot's file says nothing true of them.
    """
    model = tree.model
    home: Array = model.qpos0.copy()
    key = max(mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_KEY, "home"), 0)
    for joint in tree.robot_joints:
        entries = tree.positions(joint)
        turns = model.jnt_type[joint] in (FREE, BALL)
        if model.nkey and (not turns or model.key_qpos[key, entries].any()):
            home[entries] = model.key_qpos[key, entries]
        if model.jnt_limited[joint] and model.jnt_type[joint] in (SLIDE, HINGE):
            home[entries] = home[entries].clip(*model.jnt_range[joint])
    return home


def _floor_height(tree: KinematicTree, home: Array, settings: SceneSettings) -> float | None:
    """Return the height at which to add a floor, or None if the scene gets none."""
    model = tree.model
    if settings.floor is False or settings.floor_height is not None:
        return None if settings.floor is False else settings.floor_height
    data = mujoco.MjData(model)
    data.qpos = home
    mujoco.mj_kinematics(model, data)
    points = tree.outline(data, np.flatnonzero(~tree.static).tolist())
    lowest, size = points[:, 2].min(), np.ptp(points, axis=0).max()
    above, loose = lowest >= -_SUNKEN * size, (model.jnt_type == FREE).any()
    grounds = np.isin(model.geom_type, _GROUNDS) & (tree.solid | (not settings.objects))
    if settings.floor is None and (grounds.any() or not (above or loose or settings.objects)):
        return None
    # An arm must not drag on it.
    clear = lowest - _CLEARANCE * size
    return 0.0 if clear >= 0 or (above and loose) else round(float(clear), 4)


def _color(number: int) -> tuple[float, ...]:
    """Return the color for the object or marker with this index."""
    return _COLORS[number % len(_COLORS)]
