"""This module chooses the actuators that the policy drives, and refuses those that it cannot."""

from typing import Any

import mujoco

from goalrl_envs.scene.inspect.actuators import Actuator, leading_actuators
from goalrl_envs.scene.inspect.arms import are_one_hand, find_arms
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.settings import SceneError, SceneSettings, list_names

# A DC motor's gain has the meaning of its input at this index, where 0 is a voltage.
_DC_MOTOR_INPUT = 8


def carrying_actuators(scene: SceneModel) -> tuple[str, ...]:
    """Return the actuators that carry the tool or a moved body. A mobile robot needs all."""
    tree, keypoints = scene.tree, [scene.tool, *scene.moved]
    if any(keypoint.kind == "roaming" for keypoint in keypoints):
        return tuple(
            name for name, on in zip(scene.actuator_names, tree.enabled, strict=True) if on
        )
    return _leading(scene, _acting_on(scene, _carrying_joints(scene)))


def helping_actuators(scene: SceneModel) -> tuple[str, ...]:
    """Return all actuators that may help to move an object. Those of another arm may not."""
    if scene.tool.kind == "roaming":
        return carrying_actuators(scene)
    tree, arms = scene.tree, find_arms(scene.tree, scene.start)
    carrying, others = _carrying_joints(scene), set()
    for arm in [] if are_one_hand(tree, arms, scene.start) else arms:
        if arm.joints[-1] not in carrying and arm != scene.working_arm:
            others |= {*arm.joints, *tree.joints_beyond(arm.hand)} - carrying
    idle = _acting_on(scene, others)
    return _leading(scene, [actuator for actuator in scene.actuators if actuator not in idle])


def held_motors(scene: SceneModel, chosen: tuple[str, ...]) -> list[Actuator]:
    """Return the torque motors that have to hold still a joint that the policy leaves alone."""
    tree = scene.tree
    if scene.tool.kind != "driven":
        return []
    driven = (tree.joints_of_actuators[scene.actuator(name).number] for name in chosen)
    moving = tree.tied_joints(set().union(*driven, tree.chain(scene.tool.body)))
    return [
        motor
        for motor in leading_actuators(tree, scene.actuators)
        if motor.kind == "torque" and motor.takes_targets and motor.joint not in moving
    ]


def coupled_joints(scene: SceneModel, chosen: tuple[str, ...]) -> tuple[str, ...] | None:
    """Return the joints of the arm's linkage, or None if each has just an actuator of its own."""
    if scene.tool.kind != "driven":
        return None
    tree, carrying = scene.tree, _acting_on(scene, _carrying_joints(scene))
    actuators = [actuator for actuator in carrying if actuator.name in chosen]
    driven = set().union(*(tree.joints_of_actuators[actuator.number] for actuator in actuators))
    direct = {actuator.joint for actuator in actuators} - {None}
    tied = any(not coupling.joints.isdisjoint(driven) for coupling in tree.couplings)
    if len(direct) == len(actuators) and not tied:
        return None
    return tuple(scene.model.joint(joint).name for joint in sorted(tree.tied_joints(driven)))


def check_actuators(scene: SceneModel, settings: SceneSettings) -> None:
    """Refuse an actuator that a scene can neither drive nor hold, or that is needed and dead."""
    tree, model = scene.tree, scene.model
    for actuator in scene.actuators:
        if tree.enabled[actuator.number] and (cause := _unknown_input(model, actuator.number)):
            raise SceneError(
                f"a scene cannot tell what the control of the actuator {actuator.name!r} means, "
                f"since {cause}. Replace it with a position, velocity or motor actuator."
            )
    if model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_ACTUATION.value:
        raise SceneError(f"{settings.file} switches off all actuators, with its flag actuation.")
    if settings.actuators is None:
        needed = _acting_on(scene, _carrying_joints(scene))
        live = [scene.actuator(name).number for name in carrying_actuators(scene)]
        moved = set().union(*(tree.joints_of_actuators[number] for number in live))
        dead = [
            actuator
            for actuator in needed
            if not (
                tree.enabled[actuator.number] or tree.joints_of_actuators[actuator.number] <= moved
            )
            and not (live and scene.tool.kind == "roaming")
        ]
    else:
        dead = [scene.actuator(name) for name in settings.actuators]
        dead = [actuator for actuator in dead if not tree.enabled[actuator.number]]
    if dead:
        raise SceneError(
            f"the option actuatorgroupdisable in {settings.file} switches off "
            f"{list_names([actuator.name for actuator in dead])}, which the policy would drive. "
            f"Take group {model.actuator_group[dead[0].number]} out of that option."
        )
    if not carrying_actuators(scene):
        raise SceneError(f"nothing can move {scene.tool.name!r}: no actuator drives its joints.")


def _unknown_input(model: Any, number: int) -> str | None:
    """Return why the meaning of an actuator's control is unknown, or None if it is known."""
    kinds = {
        mujoco.mjtGain(model.actuator_gaintype[number]).name,
        mujoco.mjtBias(model.actuator_biastype[number]).name,
        mujoco.mjtDyn(model.actuator_dyntype[number]).name,
    }
    if model.actuator_plugin[number] >= 0:
        return "a plugin computes its force"
    if any(kind.endswith("_USER") for kind in kinds):
        return "a callback computes its force"
    if "mjGAIN_DCMOTOR" in kinds and model.actuator_gainprm[number, _DC_MOTOR_INPUT]:
        return "it is a DC motor with a controller of its own"
    return None


def _carrying_joints(scene: SceneModel) -> set[int]:
    """Return the joints that carry the tool or a moved body, and all that are tied to those."""
    chains = (scene.tree.chain(keypoint.body) for keypoint in (scene.tool, *scene.moved))
    return scene.tree.tied_joints(set().union(*chains))


def _acting_on(scene: SceneModel, joints: set[int]) -> list[Actuator]:
    """Return the actuators that act on any of the joints."""
    acted_on = zip(scene.actuators, scene.tree.joints_of_actuators, strict=True)
    return [actuator for actuator, moved in acted_on if moved & joints]


def _leading(scene: SceneModel, actuators: list[Actuator]) -> tuple[str, ...]:
    """Return the names of those of the actuators that have to be driven."""
    return tuple(actuator.name for actuator in leading_actuators(scene.tree, actuators))
