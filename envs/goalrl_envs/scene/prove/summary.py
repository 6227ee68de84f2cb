"""The summary says in words what a scene has understood of its model."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from goalrl_envs.scene.calibrate.rounding import round_value
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.kinematic_tree import HINGE
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.prove.finding import IN_DOUBT
from goalrl_envs.scene.settings import OFF, SceneSettings, list_names

_KINDS = {
    "position": "position servo",
    "velocity": "velocity servo",
    "torque": "torque motor",
    "other": "other actuator",
}


def summarize(scene: SceneModel, settings: SceneSettings) -> dict[str, str]:
    """Return sentences on the robot, its control, its limits and its tasks, by subject."""
    start = IKSolver(scene, 1).point(scene.start, scene.tool)
    offset = f", shifted by {list(settings.tool_offset or ())}" * any(settings.tool_offset or ())
    changes = [*scene.assembly.notes, *_additions(scene, settings), *(settings.notes or ())]
    changes = [change for change in changes if not change.startswith(IN_DOUBT)]
    return {
        "arm": _arm(scene),
        "gripper": _gripper(scene, settings),
        "tool": f"{scene.tool.name!r}{offset}, which starts at {_point(start)}.",
        "actuators": _actuators(scene, settings),
        "control": _control(settings),
        "limits": _limits(settings),
        "regions": " ".join(_region(scene, settings, keypoint) for keypoint in scene.moved),
        **({"cameras": _cameras(settings)} if settings.vision else {}),
        "changes": " ".join(changes) or "none.",
    }


def _arm(scene: SceneModel) -> str:
    """Return the arm's joints and its length."""
    if (arm := scene.working_arm) is None:
        return "none, since the tool is on no arm with a fixed base."
    names = list_names([scene.model.joint(joint).name for joint in arm.joints])
    return f"it is {arm.length:.2f} m long, with the joints {names}."


def _gripper(scene: SceneModel, settings: SceneSettings) -> str:
    """Return what closes the gripper, how wide it opens, and whether the policy drives it."""
    if (gripper := scene.gripper) is None:
        return "none."
    if not gripper.actuators:
        return "it has fingers, and no actuator closes them."
    is_driven = not set(gripper.actuators).isdisjoint(settings.actuators or ())
    size = (
        f", opens {1000 * gripper.opening:.0f} mm and grips with {round_value(gripper.force):g} N"
    )
    return (
        f"it is closed by {list_names(list(gripper.actuators))}{size * bool(gripper.joints)}. "
        f"The policy {'drives it' if is_driven else 'leaves it alone'}."
    )


def _actuators(scene: SceneModel, settings: SceneSettings) -> str:
    """Return the kinds and names of the actuators that the policy drives, and the others."""
    chosen = settings.actuators or ()
    kinds = Counter(_KINDS[motor.kind] for motor in scene.motors if motor.name in chosen)
    counts = " and ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in kinds.items())
    others = [name for name in scene.actuator_names if name not in chosen]
    return (
        f"the policy drives {counts}: {list_names(list(chosen))}."
        + f" It does not drive {list_names(others)}." * bool(others)
    )


def _control(settings: SceneSettings) -> str:
    """Return what an action does."""
    every = f"every {settings.control_period:g} s, an action moves the"
    if settings.control == "joints":
        return f"{every} joints."
    axes = np.array(["x", "y", "z"])[np.less(settings.tool_low or (), settings.tool_high or ())]
    upright = " The tool keeps its tilt." * bool(settings.upright)
    turn = f", and turns it by up to {settings.yaw_step} rad" * bool(settings.yaw_step)
    return f"{every} tool by up to {settings.tool_step:g} m in {', '.join(axes)}{turn}.{upright}"


def _limits(settings: SceneSettings) -> str:
    """Return the limits of speed and force, and what is to be avoided."""
    parts = []
    for (key, limit), unit in zip(settings.limits, ("m/s", "rad/s or m/s", "N"), strict=True):
        values = set(limit.values() if isinstance(limit, Mapping) else [limit]) - {OFF}
        ends = dict.fromkeys(f"{pick(values):g}" for pick in (min, max) if values)
        parts.append(f"{key} {' to '.join(ends)} {unit}" if values else f"{key} {OFF}")
    avoided = f" Nothing may touch {list_names(list(settings.avoid or ()))}."
    return ", ".join(parts) + "." + avoided * bool(settings.avoid)


def _cameras(settings: SceneSettings) -> str:
    """Return the cameras that the policy sees through, and how often they show the objects."""
    assert settings.vision is not None
    (height, width), vision = settings.vision.sides, settings.vision
    return (
        f"the policy sees {width}x{height} images from {list_names(list(vision.cameras or ()))}, "
        f"which show the objects in {vision.visibility:.0%} of the starts."
    )


def _region(scene: SceneModel, settings: SceneSettings, keypoint: Keypoint) -> str:
    """Return where a task's body starts, and where its goals lie."""
    name, joint = keypoint.task, keypoint.goal_joint
    start, goal = (
        " to ".join(_point(settings.of(f"{box}_{end}", name)) for end in ("low", "high"))
        for box in ("start", "goal")
    )
    tolerance = settings.of("tolerance", name)
    unit = "rad" if joint is not None and scene.model.jnt_type[joint] == HINGE else "m"
    subject = f"To {name}, " * (name != keypoint.name) + "the joint of " * (joint is not None)
    on = f" It is to be let go on {settings.of('on', name)!r}." * bool(settings.of("on", name))
    return (
        f"{subject}{keypoint.name!r} starts in {start}, and has to end within {tolerance:g} {unit} "
        f"of a goal in {goal}.{on}"
    )


def _additions(scene: SceneModel, settings: SceneSettings) -> list[str]:
    """Return a sentence on each thing that the settings add to the model."""
    sentences = [f"A floor is added at z = {settings.floor_height}."] * bool(settings.floor)
    for keypoint, added in zip(scene.added, settings.loose_objects.values(), strict=True):
        mass = scene.model.body_mass[keypoint.body]
        shape = " or ".join(added.shapes)
        sentences.append(f"{keypoint.name!r} is added, as a {shape} of {mass:.2g} kg.")
    for name in scene.fixed_bodies:
        added = settings.objects[name]
        sentences.append(f"{name!r} is added, as a {added.shape} at {_point(added.position)}.")
    if scene.assembly.compensation.bodies:
        sentences.append("The motors compensate gravity.")
    if settings.servos:
        sentences.append(f"PD controllers drive {list_names(list(settings.servos))}.")
    if settings.armature:
        sentences.append(f"Armature steadies {list_names(list(settings.armature))}.")
    return sentences


def _point(point: object) -> str:
    """Return a point to the millimeter."""
    return str((np.array(point).round(3) + 0.0).tolist())
