"""A scene knows which point moves its objects, so it can tell a learner how to explore.

With these facts goalrl sets up a relay, in which an easier task leads the tool to the object.
"""

from typing import Any

import mujoco
import numpy as np

from goalrl_envs.scene.inspect.handle import Handle
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.object_shape import HORIZONTAL, Shape, clearance
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.runtime.proximity import obstacles, world_box
from goalrl_envs.scene.settings import SceneSettings

# An object coasts if it keeps this share of its speed for so many steps after it is let go.
_KEPT_SPEED, _COASTING_STEPS = 0.1, 8
# The way around an obstacle is about this many times as long as the straight one.
_DETOUR = 1.5
# These steps go into closing the gripper, and into lowering an object and getting clear of it.
_STEPS_TO_GRASP, _STEPS_TO_SET_DOWN = 3, 7
# The tool is at a handle within this many times its thickness.
_AT_THE_HANDLE = 2


def describe_effectors(scene: SceneModel, settings: SceneSettings) -> dict[str, dict[str, Any]]:
    """Return, by task that moves an object, how the tool touches it and how long the way is."""
    objects = [keypoint for keypoint in scene.moved if keypoint.kind == "object"]
    return {keypoint.task: _describe(scene, settings, keypoint) for keypoint in objects}


def _describe(scene: SceneModel, settings: SceneSettings, keypoint: Keypoint) -> dict[str, Any]:
    """Return the facts for one task."""
    tolerance = scene.tolerances[keypoint.task]
    solver = IKSolver(scene, 4 * (settings.tool_step or tolerance))
    tool, body = (solver.point(scene.start, point) for point in (scene.tool, keypoint))
    facts: dict[str, Any] = {"observation": ["tool.position"]}
    facts |= {"toward": keypoint.name, "grasps": settings.grasps}
    width = Shape.of(solver, scene.start, keypoint).width
    if keypoint.goal_joint is not None:
        width = _AT_THE_HANDLE * Handle.at(solver, scene.start, keypoint).sides[1]
    if settings.control != "tool":
        return facts | {"contact": width}

    assert settings.tool_step is not None
    low, high = world_box(scene, settings, "goal", keypoint)
    # A goal is typically half way between the middle of its box and a corner.
    to_goal = np.linalg.norm((low + high) / 2 - body) + np.linalg.norm(high - low) / 4
    way = np.linalg.norm(body - tool) + to_goal * (_DETOUR if obstacles(scene, settings) else 1)
    steps = float(way / settings.tool_step)
    if settings.grasps:
        steps += _STEPS_TO_GRASP + _STEPS_TO_SET_DOWN * bool(settings.of("on", keypoint.task))
        if (base := keypoint.base) is not None and base.name in settings.moved:
            lower = next(point for point in scene.moved if point.name == base.name)
            steps += _describe(scene, settings, lower)["crossing_steps"]
            facts["after"] = lower.task
        return facts | {"contact": width, "crossing_steps": steps}
    beside = clearance(solver, keypoint, scene.start, np.where(HORIZONTAL, tool, body))
    above = np.clip(body, settings.tool_low, settings.tool_high)[2] - body[2]
    return facts | {
        "contact": float(np.hypot(beside, above)),
        "crossing_steps": steps,
        "coasts": _coasts(solver, settings, keypoint),
    }


def _coasts(solver: IKSolver, settings: SceneSettings, keypoint: Keypoint) -> bool:
    """Return whether the object slides on for several steps, once let go at the tool's speed."""
    assert settings.tool_step is not None
    assert settings.control_period is not None
    scene, period = solver.scene, settings.control_period
    away = (
        solver.point(scene.start, keypoint) - solver.point(scene.start, scene.tool)
    ) * HORIZONTAL
    jacobian, speed = solver.jacobian(scene.start, keypoint)[:3], settings.tool_step / period
    motion = np.linalg.pinv(jacobian) @ away
    data = solver.reset(scene.start)
    data.qvel[keypoint.dofs] = motion * speed / max(np.linalg.norm(jacobian @ motion), 1e-12)
    for _ in range(_COASTING_STEPS):
        before = data.site_xpos[keypoint.site].copy()
        mujoco.mj_step(scene.model, data, round(period / scene.model.opt.timestep))
        if np.linalg.norm(data.site_xpos[keypoint.site] - before) < _KEPT_SPEED * speed * period:
            return False
    return True
