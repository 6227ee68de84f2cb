"""This is what the tasks have in common in which the gripper carries a loose object."""

from typing import Any

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.grasp import Extent, horizontal_widths
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.object_shape import bodies_of
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.runtime.goal_vector import GoalEntry, Part
from goalrl_envs.scene.runtime.grip import Touch
from goalrl_envs.scene.runtime.observation_entries import label_of
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.carry_script import CarryScript
from goalrl_envs.scene.tasks.grasp_planner import GraspPlanner
from goalrl_envs.scene.tasks.task import Script, Task

# An object is at rest below this speed, in meters a second, at its center and at its edge.
_AT_REST = 0.01
# This is the tolerance of the release distance, as a fraction of it.
_RELEASE_TOLERANCE = 0.25


class Carry(Task):
    """The gripper takes an object from above, and brings it to the goal."""

    drives_gripper = lifts = True

    @staticmethod
    def applies(keypoint: Keypoint, settings: SceneSettings) -> bool:
        return keypoint.kind == "object" and keypoint.freedom > 2

    def held_extent(self, solver: IKSolver) -> Extent:
        bodies = np.flatnonzero(bodies_of(solver, self.keypoint)).tolist()
        points = solver.scene.tree.outline(solver.forward(solver.scene.start), bodies)
        return Extent(float(horizontal_widths(points).min()), float(np.ptp(points[:, 2])))

    def script(
        self, scene: SceneModel, settings: SceneSettings, controller: Controller, data: Any
    ) -> Script | None:
        if controller.diff_ik is None or controller.others or settings.orientation:
            return None
        return CarryScript(scene, settings, controller, data, self.levels(scene), self.lets_go)

    def levels(self, scene: SceneModel) -> list[Keypoint]:
        """Return the objects that the task moves, in the order in which they are moved."""
        return [self.keypoint]

    def release_part(self, scene: SceneModel, settings: SceneSettings) -> dict[str, Part]:
        """Return the part of the goal that asks for the object to be let go.

        It is the tool's distance from the object, up to `release_distance`. Hindsight then teaches
        how to let go. It stays at half of that while the object is touched or moves.
        """
        assert settings.release_distance is not None
        keypoint, far, touch = self.keypoint, settings.release_distance, Touch(scene, self.keypoint)
        sites, dofs = [scene.tool.site, keypoint.site], keypoint.dofs
        radii = np.where(np.arange(len(dofs)) < 3, 1, scene.tolerances[keypoint.task])

        def read(data: Any) -> Array:
            distance = min(float(np.linalg.norm(np.subtract(*data.site_xpos[sites]))), far)
            if distance > far / 2:
                moves = np.abs(data.qvel[dofs] * radii).max() > _AT_REST
                distance = far / 2 if moves or touch.touches(data) else distance
            return np.array([distance])

        entry = GoalEntry(f"{label_of(scene, keypoint)}.distance", 1, read)
        return {f"{keypoint.name}-release": Part(entry, round(_RELEASE_TOLERANCE * far, 6))}

    def check_reach(self, planner: GraspPlanner, goal: Box) -> None:
        """Refuse a goal box of the user's if the tool gets to none of it."""
        if not any(map(planner.holds_at, [goal.center, *goal.points()])):
            raise SceneError(
                "scene.goal_low and scene.goal_high go out of reach: pointing down, the gripper "
                f"gets to no part of {goal.low.round(3).tolist()} to {goal.high.round(3).tolist()}."
            )
