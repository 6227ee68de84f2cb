"""Exploring starts begin some training episodes anywhere between the starts and the goals.

Chance seldom takes an object all the way around an obstacle. From starts and goals on all sides of
it, a policy learns each part of the way. See Sutton and Barto, 2018, "Reinforcement Learning: An
Introduction", section 5.3.
"""

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.runtime.proximity import obstacles, pairs_to_keep_apart
from goalrl_envs.scene.settings import SceneSettings
from goalrl_envs.scene.tasks.reset_sampler import ResetSampler
from goalrl_envs.scene.tasks.task import Task, sample_episode

# These are in tolerances. Starts lie up to the first from an obstacle, and the tool begins up to
# the second from the object, along each axis.
_AROUND, _BESIDE = 1.6, 2.0
_TRIES = 20


class ExploringStarts:
    """This samples starts and goals from a box that spans the usual ones and the way around."""

    def __init__(self, scene: SceneModel, settings: SceneSettings) -> None:
        self._scene, self._settings = scene, settings
        boxes = {keypoint.task: self._surroundings(keypoint) for keypoint in scene.moved}
        corners = {
            f"{key}_{end}": {name: tuple(getattr(box, end)) for name, box in boxes.items()}
            for key in ("start", "goal")
            for end in ("low", "high")
        }
        self._sampler = ResetSampler(scene, settings.model_copy(update=corners))
        self._tolerance = min(scene.tolerances.values())
        self._solver = IKSolver(scene, 3 * self._tolerance)
        self._by_design = set(
            filter(scene.may_overlap_by_design, self._solver.overlaps(scene.start))
        )
        self._too_near = pairs_to_keep_apart(scene, scene.tree.robot_bodies, self._tolerance / 2)
        self._down = self._solver.downward(scene.start, scene.tool) if settings.upright else None

    def sample(
        self, tasks: list[Task], random: np.random.Generator, pursued: Task
    ) -> tuple[Array, dict[str, Array]]:
        """Return a start as `qpos` and goals by task, for an episode of one task."""
        start, goals = sample_episode(tasks, self._sampler, random, pursued)
        return self._with_tool_beside(random, pursued.keypoint, start), goals

    def _with_tool_beside(
        self, random: np.random.Generator, keypoint: Keypoint, qpos: Array
    ) -> Array:
        """Return the pose with the tool near an object, if there is room for it there."""
        settings, solver = self._settings, self._solver
        if keypoint.kind != "object" or settings.control != "tool":
            return qpos
        middle, slack = solver.point(qpos, keypoint), self._tolerance / 10
        for offset in random.uniform(-1, 1, (_TRIES, 3)) * _BESIDE * self._tolerance:
            point = np.clip(middle + offset, settings.tool_low, settings.tool_high)
            pose = solver.solve(qpos, self._scene.tool, point, self._down)
            is_clear = solver.overlaps(pose.qpos) <= self._by_design and not self._too_near.near(
                solver.forward(pose.qpos)
            )
            if is_clear and np.linalg.norm(pose.point - point) < slack:
                return pose.qpos
        return qpos

    def _surroundings(self, keypoint: Keypoint) -> Box:
        """Return the box around a moved body's starts and goals, and the obstacles among them."""
        settings = self._settings
        start, goal = (
            Box(*(np.array(settings.of(f"{key}_{end}", keypoint.task)) for end in ("low", "high")))
            for key in ("start", "goal")
        )
        box = start.joined(goal)
        margin = _AROUND * settings.of("tolerance", keypoint.task)
        # An object starts on its surface, and a wall may be far longer than the way around it.
        most = np.where([True, True, False], 2 * box.half.max(), 0) * (box.half > 0)
        bounds = box.low - most, box.high + most
        for low, high in obstacles(self._scene, settings):
            box = box.joined(Box((low - margin).clip(*bounds), (high + margin).clip(*bounds)))
        return box
