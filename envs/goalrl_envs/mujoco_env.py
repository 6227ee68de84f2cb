"""The base of our MuJoCo environments."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.task_env import TaskEnv

IMAGE_SIZE = 480


class MujocoTaskEnv(TaskEnv):
    """Renders through Gymnasium, which opens OpenGL only at the first frame."""

    camera: Mapping[str, Any]
    goal: Array
    _renderer: Any = None

    def load(self, model: Any) -> None:
        model.vis.global_.offwidth = model.vis.global_.offheight = IMAGE_SIZE
        self.model = model
        self.data = mujoco.MjData(model)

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
        if self._renderer is None:
            from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

            self._renderer = MujocoRenderer(
                self.model, self.data, dict(self.camera), IMAGE_SIZE, IMAGE_SIZE
            )
        self.place_markers()
        return self._renderer.render(self.render_mode)

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None
