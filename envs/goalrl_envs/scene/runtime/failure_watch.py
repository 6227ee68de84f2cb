"""A failed episode is put down to the stage of its task that went wrong."""

import math
from typing import Any

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.runtime.grip import Touch

# An object that leaves the gripper more than this many tolerances from its goal is dropped.
_FAR = 3


class FailureWatch:
    """This follows what the robot does with one object through an episode.

    Args:
        scene: The scene's model.
        keypoint: The object.
        lifts: Whether the task is to carry the object.
        lets_go: Whether the object is then to be let go.
    """

    def __init__(self, scene: SceneModel, keypoint: Keypoint, lifts: bool, lets_go: bool) -> None:
        self._touch, self._lifts, self._lets_go = Touch(scene, keypoint), lifts, lets_go
        self._sites, self._tolerance = (
            [scene.tool.site, keypoint.site],
            scene.tolerances[keypoint.task],
        )
        self._reached = False
        self._held_from_goal: float | None = None
        """This is how far from its goal the object was when it was last carried."""

    def stage(self, data: Any, goal: Array) -> str:
        """Take in a step, and return where the episode has failed if it ends here as a failure."""
        tool, point = data.site_xpos[self._sites]
        self._reached |= self._touch.touches(data) or math.dist(tool, point) < self._tolerance
        if not self._reached:
            return "never reached"
        if not self._lifts:
            return "misplaced"
        if self._touch.carries(data):
            self._held_from_goal = math.dist(point, goal)
        if self._held_from_goal is None:
            return "not grasped"
        if self._lets_go and math.dist(point, goal) <= self._tolerance:
            return "not let go"
        was_set_down = self._lets_go and self._held_from_goal < _FAR * self._tolerance
        return "misplaced" if was_set_down or self._touch.holds(data) else "dropped"
