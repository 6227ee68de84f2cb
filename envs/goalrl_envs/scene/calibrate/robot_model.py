"""The robot's model is the user's file, with any gripper mounted and any missing servos added."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.mujoco_versions import delete
from goalrl_envs.scene.calibrate.added_servos import add_servos, joints_to_drive
from goalrl_envs.scene.calibrate.flange import find_flange
from goalrl_envs.scene.calibrate.grasp_physics import set_timestep
from goalrl_envs.scene.inspect.kinematic_tree import HINGE, TURN_AS_DEGREES, KinematicTree
from goalrl_envs.scene.load.limits import SHORTEST_TIME_STEP, check_limits
from goalrl_envs.scene.load.spec_loader import LoadedModel, load_gripper, open_model
from goalrl_envs.scene.load.stores import gripper_source
from goalrl_envs.scene.settings import SceneError, SceneSettings

GRIPPER = "gripper/"
"""This begins the name of every part of a mounted gripper."""
_MASS_RULES = ("settotalmass", "boundmass", "boundinertia", "inertiafromgeom", "inertiagrouprange")
_PLANE = mujoco.mjtGeom.mjGEOM_PLANE


@contextmanager
def open_robot(
    settings: SceneSettings, *, is_new: bool = False
) -> Iterator[tuple[LoadedModel, Any]]:
    """Yield the robot's spec, which can be compiled within the block, and its compiled model.

    Only a scene that `is_new` is refused for a weld to a mocap body, since a stored run must open.
    """
    with open_model(Path(settings.file)) as robot:
        model = _checked_model(robot.spec, settings.file, len(settings.objects))
        if is_new:
            _check_no_mocap_weld(model, settings.file)
        undriven = joints_to_drive(model, every_mechanism=robot.is_urdf)
        if (source := gripper_source(Path(settings.file), settings.gripper)) is not None:
            undriven += _mount(robot, model, undriven, load_gripper(source, robot), settings)
        robot.notes += (retimed := set_timestep(robot.spec.option, settings))
        if undriven:
            robot.notes += add_servos(robot.spec, undriven, robot.joint_speeds)
        if undriven or source or retimed:
            _check_size(model := robot.spec.compile(), settings.file, len(settings.objects))
        if not model.nu:
            raise SceneError(
                f"{settings.file} has no actuators, and no arm on a fixed base to give servos to."
            )
        if model.nu != len(model.actuator_trntype):
            name = robot.spec.actuators[model.actuator_ctrlnum.argmax()].name
            raise SceneError(
                f"the actuator {name!r} of {settings.file} has several "
                "inputs. A scene takes one each, so give each axis a position servo."
            )
        yield robot, model


def _check_no_mocap_weld(model: Any, file: str) -> None:
    """Refuse a robot that is moved by a weld to a mocap body, and not by its joints."""
    welds = (model.eq_type == mujoco.mjtEq.mjEQ_WELD.value) & model.eq_active0.astype(bool)
    for weld in np.flatnonzero(welds):
        ends = [model.eq_obj1id[weld], model.eq_obj2id[weld]]
        by_site = model.eq_objtype[weld] == mujoco.mjtObj.mjOBJ_SITE.value
        bodies = model.site_bodyid[ends] if by_site else ends
        if (model.body_mocapid[model.body_rootid[bodies]] >= 0).any():
            raise SceneError(
                f"{file} has no actuators for its arm, which is welded to a mocap body. Remove the "
                "weld, and give the joints actuators."
            )


def _checked_model(spec: Any, file: str, objects: int) -> Any:
    """Name a spec's parts, make its masses independent of what is added, and compile it."""
    # A fused body could not be named.
    spec.compiler.fusestatic = False
    for kind, elements in (
        ("body", spec.bodies),
        ("joint", spec.joints),
        ("actuator", spec.actuators),
        ("sensor", spec.sensors),
        ("tendon", spec.tendons),
    ):
        for number, element in enumerate(elements):
            element.name = element.name or f"{kind} {number}"
    if not spec.option.timestep >= SHORTEST_TIME_STEP:
        raise SceneError(
            f"{file} has a time step of {spec.option.timestep:g} s, and the shortest for "
            f"a scene is {SHORTEST_TIME_STEP:g} s."
        )
    _check_size(model := spec.compile(), file, objects)
    _fix_masses(spec, model)
    return model


def _check_size(model: Any, file: str, objects: int) -> None:
    """Refuse what only the compiled model shows, with the objects that are to be added."""
    lengths = [model.body_pos, model.geom_pos, model.geom_rbound, model.site_pos]
    counts = {
        "bodies": model.nbody - 1 + objects,
        "meters in a size or an offset": np.abs(np.concatenate(lengths, axis=None)).max(),
        "bytes of working memory": model.narena,
    }
    check_limits(Path(file), counts)


def _fix_masses(spec: Any, model: Any) -> None:
    """Replace the file's rules for masses by their results, so that added bodies escape them."""
    defaults = mujoco.MjSpec().compiler
    if all(np.all(getattr(spec.compiler, key) == getattr(defaults, key)) for key in _MASS_RULES):
        return
    for key in _MASS_RULES:
        setattr(spec.compiler, key, getattr(defaults, key))
    for body in spec.bodies[1:]:
        result = model.body(body.name)
        body.explicitinertial, body.fullinertia = True, [np.nan, 0, 0, 0, 0, 0]
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        body.mass, body.inertia = result.mass[0], result.inertia
        body.ipos, body.iquat = result.ipos, result.iquat


def _mount(
    robot: LoadedModel, arm: Any, undriven: list[str], gripper: LoadedModel, settings: SceneSettings
) -> list[str]:
    """Attach the gripper to the compiled `arm`'s spec, and return its joints that need servos."""
    spec, name = robot.spec, Path(str(settings.gripper)).name
    joints = [*KinematicTree(arm).driven_joints, *(arm.joint(joint).id for joint in undriven)]
    flange = find_flange(arm, joints, settings.file)
    hand = _checked_model(gripper.spec, str(settings.gripper), 0)
    if _has_radians_as_degrees(gripper, hand):
        gripper.spec.compiler.degree = False
        gripper.notes.append(
            "Its angles are read as radians, since as degrees they would let no finger move."
        )
        hand = gripper.spec.compile()
    home = _keyframe(spec, arm, "") | _keyframe(gripper.spec, hand, GRIPPER)
    _remove_surroundings(gripper.spec)
    hand = gripper.spec.compile()
    if not (fingers := joints_to_drive(hand, every_mechanism=True)) and not hand.nu:
        raise SceneError(
            f"scene.gripper: {settings.gripper} has no joint that could move a finger."
        )
    for body in gripper.spec.bodies[1:]:
        body.gravcomp = spec.body(arm.body(arm.body(flange.body).weldid[0]).name).gravcomp
    changes = _share_options(spec.option, gripper.spec)
    frame = spec.body(flange.body).add_frame(pos=flange.position, quat=flange.quaternion)
    spec.attach(gripper.spec, prefix=GRIPPER, frame=frame)
    model = spec.compile()
    qpos = model.qpos0.copy()
    for joint in (model.joint(number) for number in range(model.njnt)):
        values = home.get(joint.name, np.zeros(0))
        qpos[joint.qposadr[0] :][: len(values)] = values
    spec.add_key(name="home", qpos=qpos)
    robot.joint_speeds |= {GRIPPER + joint: top for joint, top in gripper.joint_speeds.items()}
    robot.notes += [
        f"The gripper {name} is mounted at {flange.description}, and the names of its parts begin "
        f"with {GRIPPER!r}." + f" The scene takes its {' and '.join(changes)}." * bool(changes),
        *(f"In {name}: {note}" for note in gripper.notes),
    ]
    return [GRIPPER + joint for joint in fingers]


def _has_radians_as_degrees(gripper: LoadedModel, hand: Any) -> bool:
    """Return whether a gripper lacks its unit of angle, as one does that an arm is to include."""
    hinges = (hand.jnt_type == HINGE) & hand.jnt_limited.astype(bool)
    are_narrow = hinges.any() and np.abs(hand.jnt_range[hinges]).max() < TURN_AS_DEGREES
    return bool(are_narrow and gripper.spec.compiler.degree and not gripper.is_urdf)


def _keyframe(spec: Any, model: Any, prefix: str) -> dict[str, Array]:
    """Remove a spec's keyframes, and return the joints' positions in "home", or else the first."""
    for key in list(spec.keys):
        delete(spec, key)
    number = max(mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_KEY, "home"), 0)
    tree = KinematicTree(model)
    return {
        prefix + model.joint(joint).name: model.key_qpos[number, tree.positions(joint)]
        for joint in range(model.njnt if model.nkey else 0)
    }


def _remove_surroundings(spec: Any) -> None:
    """Remove what a gripper's file has only to show it: a floor, lights, and loose objects."""
    world = spec.worldbody
    for element in (*world.lights, *(geom for geom in world.geoms if geom.type == _PLANE)):
        delete(spec, element)
    for body in list(world.bodies):
        free = [joint for joint in body.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE]
        if free:
            delete(spec, free[0] if len(body.find_all("joint")) > 1 else body)


def _share_options(option: Any, gripper: Any) -> list[str]:
    """Give both models the more exact of their options for contacts, and name those that change."""
    changes = []
    for key, better in (
        ("timestep", min),
        ("cone", max),
        ("impratio", max),
        ("noslip_iterations", max),
    ):
        value = better(getattr(option, key), getattr(gripper.option, key), key=float)
        if value != getattr(option, key):
            setattr(option, key, value)
            changes.append("elliptic friction cones" if key == "cone" else f"{key} of {value:g}")
    if option.integrator == mujoco.mjtIntegrator.mjINT_EULER:
        option.integrator = gripper.option.integrator
    # MuJoCo warns of each option in which an attached model differs.
    gripper.option = option
    return changes
