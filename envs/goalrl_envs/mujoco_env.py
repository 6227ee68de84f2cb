"""The base of our MuJoCo environments."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.task_env import TaskEnv

IMAGE_SIZE = 480


class Viewer:
    """Renders through Gymnasium, and opens OpenGL only at the first frame."""

    def __init__(self, model: Any, data: Any) -> None:
        model.vis.global_.offwidth = model.vis.global_.offheight = IMAGE_SIZE
        self._simulation = model, data
        self._renderer: Any = None

    def frame(self, camera: Mapping[str, Any]) -> Any:
        if self._renderer is None:
            from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

            self._renderer = MujocoRenderer(*self._simulation, dict(camera), IMAGE_SIZE, IMAGE_SIZE)
        return self._renderer.render("rgb_array")

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None


class MujocoTaskEnv(TaskEnv):
    camera: Mapping[str, Any]
    goal: Array

    def load(self, model: Any) -> None:
        self.model = model
        self.data = mujoco.MjData(model)
        self._viewer = Viewer(model, self.data)

    def place_markers(self) -> None:
        """Move the sites that show goals. Written to `data`, so that physics never notices."""
        raise NotImplementedError

    def clip(self, action: Any) -> Array:
        if np.shape(action) != self.action_space.shape:
            raise ValueError(
                f"actions have shape {self.action_space.shape}, not {np.shape(action)}"
            )
        clipped: Array = np.minimum(np.maximum(action, -1), 1)
        return clipped

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        self.place_markers()
        return self._viewer.frame(self.camera)

    def close(self) -> None:
        self._viewer.close()
