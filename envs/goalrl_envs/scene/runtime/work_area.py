"""The work is what a camera has to see: the objects, wherever they start and have to go."""

import numpy as np

from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.object_shape import Shape
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.runtime.observation_entries import keypoints_of
from goalrl_envs.scene.runtime.proximity import world_box
from goalrl_envs.scene.settings import SceneSettings


def objects_of(scene: SceneModel) -> list[Keypoint]:
    """Return the keypoints that the robot's own sensors cannot locate."""
    return [keypoint for keypoint in keypoints_of(scene) if keypoint.kind == "object"]


def work_area(scene: SceneModel, settings: SceneSettings) -> Box:
    """Return the box around all starts and goals, with room for the objects that lie there."""
    solver = IKSolver(scene, 1)
    corners = [
        world_box(scene, settings, key, keypoint)
        for keypoint in scene.moved
        for key in ("start", "goal")
    ]
    corners += [solver.point(scene.start, keypoint)[None] for keypoint in objects_of(scene)]
    loose = (keypoint for keypoint in objects_of(scene) if keypoint.goal_joint is None)
    widths = [Shape.of(solver, scene.start, keypoint).width for keypoint in loose]
    room = max(widths, default=2 * max(scene.tolerances.values())) * settings.size_factors[1] / 2
    points = np.concatenate(corners)
    return Box(points.min(axis=0) - room, points.max(axis=0) + room)
