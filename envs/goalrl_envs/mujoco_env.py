"""This is the base class of the package's MuJoCo environments, and their renderer."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.task_env import TaskEnv

IMAGE_SIZE = 480


class Viewer:
    """This renders a simulation through Gymnasium, and opens OpenGL only at the first frame."""

    def __init__(self, model: Any, data: Any) -> None:
        model.vis.global_.offwidth = model.vis.global_.offheight = IMAGE_SIZE
        self._simulation = model, data
        self._renderer: Any = None

    def frame(self, camera: Mapping[str, Any]) -> Any:
        """Return an RGB image. The camera's settings are read only at the first frame."""
        if self._renderer is None:
            from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

            self._renderer = MujocoRenderer(*self._simulation, dict(camera), IMAGE_SIZE, IMAGE_SIZE)
        self._make_current()
        return self._renderer.render("rgb_array")

    def close(self) -> None:
        """Release the OpenGL context, if one is open."""
        if self._renderer is not None:
            self._make_current()
            self._renderer.close()
            self._renderer = None

    def _make_current(self) -> None:
        """Return to this viewer's OpenGL context, since a camera may have drawn in another."""
        if self._renderer.viewer is not None:
            self._renderer.viewer.make_context_current()


class MujocoTaskEnv(TaskEnv):
    """This task environment simulates a MuJoCo model, and renders it with goal markers."""

    camera: Mapping[str, Any]
    goal: Array

    def load(self, model: Any) -> None:
        """Create the simulation's state and the viewer for a compiled model."""
        self.model = model
        self.data = mujoco.MjData(model)
        self._viewer = Viewer(model, self.data)

    def place_markers(self) -> None:
        """Move the sites that show goals, in `data` only, so that the physics is not affected."""
        raise NotImplementedError

    def clip(self, action: Any) -> Array:
        """Return the action clipped to [-1, 1], and refuse one of the wrong shape."""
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
