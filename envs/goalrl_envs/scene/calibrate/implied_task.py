"""Without `scene.task`, goals in the air mean picking, and a body on one joint means opening."""

import numpy as np

from goalrl_envs.scene.inspect.actuator_choice import carrying_actuators, helping_actuators
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.scene_model import Keypoint
from goalrl_envs.scene.settings import BY_BODY, SceneError, SceneSettings
from goalrl_envs.scene.tasks.object_placement import ObjectPlacement


def implied_task(solver: IKSolver, settings: SceneSettings) -> str | None:
    """Return the task for the gripper that the moved objects and their goals ask for, or None."""
    scene = solver.scene
    if settings.grasps or scene.tool.kind != "driven":
        return None
    lifted = [point.name for point in scene.moved if _is_lifted(solver, settings, point)]
    if lifted and carrying_actuators(scene) == helping_actuators(scene):
        raise SceneError(
            f"scene.goal_low and scene.goal_high lift {lifted[0]!r}, and the robot has no "
            "gripper. Leave out z."
        )
    if lifted and settings.task is not None:
        raise SceneError(
            f'scene.goal_low and scene.goal_high lift {lifted[0]!r}. Set scene.task to "pick", or '
            "leave out z."
        )
    is_plain = settings.task is None and all(point.kind == "object" for point in scene.moved)
    is_open = not settings.orientation and all(getattr(settings, key) is None for key in BY_BODY)
    has_one_joint = is_open and all(len(point.dofs) == 1 for point in scene.moved)
    if not (is_plain and (lifted or has_one_joint) and scene.gripper and scene.gripper.actuators):
        return None
    return "pick" if lifted else "open"


def _is_lifted(solver: IKSolver, settings: SceneSettings, keypoint: Keypoint) -> bool:
    """Return whether the user's goals lie where an object has to be lifted."""
    is_loose = keypoint.kind == "object" and len(keypoint.dofs) > 2
    low, high = (settings.of(f"goal_{end}", keypoint.task) for end in ("low", "high"))
    # One corner alone is either a measured one, or is refused later.
    if not is_loose or np.size(low) < 3 or high is None:
        return False
    return ObjectPlacement(solver, None, keypoint, solver.scene.start, settings).needs_lifting()
