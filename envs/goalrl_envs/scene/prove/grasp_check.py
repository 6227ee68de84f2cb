"""This check shakes each object that is to be lifted, and says why the gripper loses one."""

import math

from goalrl_envs.scene.inspect.object_sizer import GRAVITY
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.prove.finding import GRASP, Finding, Level
from goalrl_envs.scene.prove.trial import TrialScene
from goalrl_envs.scene.settings import SceneSettings

_SHAKES = 3
_VARIED = {"mass", "object_mass", "friction", "gain"}
# A grasp holds if the object slips by less than this fraction of the task's tolerance.
_SLIP = 0.3
# Friction has to bear this many times the weight, and below this coefficient it is at fault.
_SAFETY, _SLIPPERY = 1.5, 0.3


def check_grasps(trial: TrialScene, scene: SceneModel, settings: SceneSettings) -> list[Finding]:
    """Return a finding for each object that a script lifts."""
    findings = []
    for task in trial.lifting_tasks:
        name, most = task.keypoint.name, _SLIP * scene.tolerances[task.name]
        tried = (trial.shake(task.name, seed) for seed in range(_SHAKES))
        slips = [slip for slip in tried if slip is not None]
        held = [slip for slip in slips if slip < most]
        count = (
            f"shaken at full speed, {name!r} stays in place in {len(held)} of {len(slips)} grasps"
        )
        if not slips:
            findings.append(
                Finding(GRASP, "warning", f"the script's fingers never close on {name!r}.")
            )
        elif 2 * len(held) > len(slips):
            findings.append(Finding(GRASP, "ok", f"{count}, to within {1000 * max(held):.1f} mm."))
        else:
            is_weak, cause = _cause_of_slipping(scene, settings, task.keypoint)
            is_lost = all(map(math.isinf, slips)) and not settings.randomize.ranges.keys() & _VARIED
            level: Level = "fault" if is_weak and is_lost else "warning"
            findings.append(Finding(GRASP, level, f"{count}. {cause}"))
    return findings


def joint_resistance(scene: SceneModel, keypoint: Keypoint) -> str:
    """Return a sentence if a goal joint's friction is more than the gripper bears, or else ""."""
    model, gripper, joint = scene.model, scene.gripper, keypoint.goal_joint
    if joint is None or gripper is None or not gripper.force:
        return ""
    needed = model.dof_frictionloss[model.jnt_dofadr[joint]] / scene.lever(keypoint)
    borne = 2 * gripper.friction_on(scene.tree, model.jnt_bodyid[joint]) * gripper.force
    return (
        f" The friction of its joint takes {needed:.2g} N at the handle, and two fingers that "
        f"press with {gripper.force:.2g} N bear {borne:.2g} N."
    ) * bool(_SAFETY * needed > borne)


def _cause_of_slipping(
    scene: SceneModel, settings: SceneSettings, keypoint: Keypoint
) -> tuple[bool, str]:
    """Return whether an object is too heavy or too slippery, and a sentence with the figures."""
    model, tree, gripper = scene.model, scene.tree, scene.gripper
    if gripper is None or not gripper.force:
        return False, "It slips."
    root = model.jnt_bodyid[keypoint.joints[0]]
    friction = gripper.friction_on(tree, root)
    ranges = dict.fromkeys(_VARIED, (1.0, 1.0)) | settings.randomize.ranges
    mass = model.body_subtreemass[root] * ranges["mass"][1] * ranges["object_mass"][1]
    friction, force = friction * ranges["friction"][0], gripper.force * ranges["gain"][0]
    is_weak = bool((borne := 2 * friction * force) <= _SAFETY * GRAVITY * mass)
    cause = f"It is too {'slippery' if friction < _SLIPPERY else 'heavy'}:"
    return is_weak, (
        f"{cause if is_weak else 'It slips, though'} it weighs {GRAVITY * mass:.2g} N, and two "
        f"fingers that press with {force:.2g} N at a friction of {friction:.2g} bear {borne:.2g} N."
    )
