"""This check shakes each object that is to be lifted, and says why the gripper loses one."""

import math

from goalrl_envs.scene.inspect.object_sizer import GRAVITY
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.prove.finding import GRASP, Finding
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
        elif cause := _lack_of_friction(scene, settings, task.keypoint):
            is_lost = all(map(math.isinf, slips)) and not settings.randomize.ranges.keys() & _VARIED
            findings.append(Finding(GRASP, "fault" if is_lost else "warning", f"{count}. {cause}"))
        else:
            findings.append(
                Finding(GRASP, "warning", f"{count}. It slips, though the grip is firm.")
            )
    return findings


def _lack_of_friction(scene: SceneModel, settings: SceneSettings, keypoint: Keypoint) -> str | None:
    """Return that an object is too heavy or too slippery, with the figures, or else None."""
    model, tree, gripper = scene.model, scene.tree, scene.gripper
    if gripper is None or not gripper.force:
        return None
    root = model.jnt_bodyid[keypoint.joints[0]]
    geoms = [*tree.geoms(tree.subtree(root)), *tree.geoms([body for body, _ in gripper.tips])]
    # The geoms with the highest priority decide, and of those the roughest.
    _, friction = max((model.geom_priority[geom], model.geom_friction[geom, 0]) for geom in geoms)
    ranges = dict.fromkeys(_VARIED, (1.0, 1.0)) | settings.randomize.ranges
    mass = model.body_subtreemass[root] * ranges["mass"][1] * ranges["object_mass"][1]
    friction, force = friction * ranges["friction"][0], gripper.force * ranges["gain"][0]
    if (borne := 2 * friction * force) > _SAFETY * GRAVITY * mass:
        return None
    return (
        f"It is too {'slippery' if friction < _SLIPPERY else 'heavy'}: it weighs "
        f"{GRAVITY * mass:.2g} N, and two fingers that press with {force:.2g} N at a friction of "
        f"{friction:.2g} bear {borne:.2g} N."
    )
