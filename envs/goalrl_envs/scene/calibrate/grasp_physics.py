"""MuJoCo's default contacts let a grasped object creep and sink in, so grasping changes them."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.scene.calibrate.convex_pieces import cut_meshes, pieces_to_cut
from goalrl_envs.scene.inspect.kinematic_tree import FREE
from goalrl_envs.scene.inspect.object_sizer import ObjectSizer
from goalrl_envs.scene.inspect.part_lookup import geoms_named
from goalrl_envs.scene.settings import LIFTING, SceneError, SceneSettings, list_names

# A longer time step makes training faster, and the proof shortens it if the grasp then slips.
_TIMESTEP = 0.004
_IMPRATIO = 10
# A contact's softness scales with mass, so a strong jaw would go right through a light object.
_SOLIMP, _SOLREF = (0.99, 0.999, 0.001, 0.5, 2), (0.02, 1)
# With this weight, an object's parameters win over those of a geom with the same priority.
_SOLMIX = 1000
ROLLING = 0.25
"""An object that would rock between the fingers gets this rolling friction, in shortest sides."""
_KEYS = ("timestep", "firm_contacts", "rolling_friction", "convex_pieces")


def set_timestep(option: Any, settings: SceneSettings) -> list[str]:
    """Give a spec's options the scene's time step, and return a note if that is a change."""
    before = option.timestep
    option.timestep = settings.timestep or max(before, _TIMESTEP * settings.grasps)
    if option.timestep > before and option.integrator != mujoco.mjtIntegrator.mjINT_IMPLICIT:
        option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    note = f"The time step is {option.timestep:g} s, in place of {before:g} s (scene.timestep)."
    return [note] * (option.timestep != before)


def choose_physics(sizer: ObjectSizer, settings: SceneSettings) -> dict[str, Any]:
    """Return the settings of the time step, the contacts and the pieces for a robot's model.

    A gripper is measured only for a new scene, which is refused if it needs one and has none.
    """
    tree, pieces, rolling = sizer.tree, settings.convex_pieces, settings.rolling_friction
    if not settings.grasps:
        return {key: getattr(settings, key) for key in _KEYS}
    if pieces is None:
        _check_gripper(sizer, settings)
        supports = settings.on.values() if isinstance(settings.on, Mapping) else [settings.on]
        named = [name for name in supports if name and name not in settings.objects]
        containers = [geom for name in named for geom in geoms_named(tree, name)]
        pieces = pieces_to_cut(tree, sizer.home, sizer.gripper, containers)
        if rolling is None and settings.lifts and _has_only_mesh_fingers(sizer):
            rolling = True
    return {
        "timestep": float(tree.model.opt.timestep),
        "firm_contacts": settings.firm_contacts is not False,
        "rolling_friction": rolling,
        "convex_pieces": pieces,
    }


def cut_concave_meshes(spec: Any, model: Any, settings: SceneSettings) -> list[str]:
    """Cut the meshes that the settings name, and return a note if there are any."""
    cut_meshes(spec, model, settings.convex_pieces or {})
    names = list_names(list(settings.convex_pieces or ()))
    return [f"Concave meshes collide as convex pieces (scene.convex_pieces): {names}."] * bool(
        names
    )


def firm_up_contacts(spec: Any, settings: SceneSettings) -> list[str]:
    """Make friction hold and loose objects hard, and return a note on that."""
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = max(spec.option.impratio, _IMPRATIO)
    # A solver that is cut short now and then shoots a pinched object across the room.
    for key in ("iterations", "ls_iterations"):
        setattr(spec.option, key, max(getattr(spec.option, key), getattr(mujoco.MjOption(), key)))
    for joint in (joint for joint in spec.joints if joint.type.value == FREE):
        for geom in joint.parent.find_all("geom"):
            geom.solimp, geom.solref = np.array(_SOLIMP), np.array(_SOLREF)
            # MuJoCo 4 has no such weights, and takes the mean.
            if hasattr(geom, "solmix"):
                geom.solmix = _SOLMIX
            # A pad that touches at one point would let the object swing about it.
            geom.condim = max(geom.condim, 4)
            if settings.rolling_friction and geom.type != mujoco.mjtGeom.mjGEOM_MESH:
                side = 2 * min(geom.size[geom.size > 0], default=0)
                geom.condim, geom.friction[2] = 6, max(geom.friction[2], ROLLING * side)
    return [
        f"Friction cones are elliptic with an impratio of {spec.option.impratio:g}, the solver has "
        f"{spec.option.iterations} iterations, and loose objects are hard and resist twisting "
        "(scene.firm_contacts)."
        + " They resist rolling too (scene.rolling_friction)."
        * bool(settings.rolling_friction)
    ]


def _has_only_mesh_fingers(sizer: ObjectSizer) -> bool:
    """Return whether two or more fingers move, and lack pads that touch at several points."""
    tree, gripper = sizer.tree, sizer.gripper
    if gripper is None or len(gripper.joints) < 2:
        return False
    geoms = tree.geoms([body for body, _ in gripper.tips])
    return bool((tree.model.geom_type[geoms] == mujoco.mjtGeom.mjGEOM_MESH.value).all())


def _check_gripper(sizer: ObjectSizer, settings: SceneSettings) -> None:
    """Refuse a task that lifts an object, if the arm has no gripper that an actuator closes."""
    lifting = [kind for kind in settings.kinds if kind in LIFTING]
    if lifting and (sizer.gripper is None or not sizer.gripper.actuators):
        cause = "has no fingers" if sizer.gripper is None else "has fingers that no actuator closes"
        raise SceneError(
            f'scene.task "{lifting[0]}" needs a gripper, and the robot\'s end, {sizer.tool!r}, '
            f"{cause}." + " Mount one with scene.gripper." * (sizer.gripper is None)
        )
