"""A simulated scene renders its cameras' images, with another look in each episode."""

from typing import Any

import numpy as np

from goalrl_envs.common import Array, Observation
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.observer import Observer
from goalrl_envs.scene.runtime.pinhole import Pinhole
from goalrl_envs.scene.runtime.work_area import work_area
from goalrl_envs.scene.settings import SceneSettings
from goalrl_envs.scene.vision.appearance import AppearanceSampler
from goalrl_envs.scene.vision.camera_observer import CameraObserver
from goalrl_envs.scene.vision.renderer import Renderer


class RenderedCameras(CameraObserver):
    """This observer draws its images through OpenGL."""

    def __init__(
        self, scene: SceneModel, settings: SceneSettings, observer: Observer, training: bool
    ) -> None:
        super().__init__(scene, settings, observer)
        work = work_area(scene, settings)
        self._appearances = AppearanceSampler(scene, self._vision, work, training)
        self._renderer = Renderer.shared(settings, work, self._appearances.surfaces)
        self._look_steps = self._vision.look_steps if training else None

    def reset(self, random: np.random.Generator) -> None:
        """Draw a new look, and the cameras' errors."""
        self._random, self._frames_of_look = random, 0
        errors = self._vision.position_error, self._vision.angle_error
        self._cameras = {name: at.misplaced(random, *errors) for name, at in self._mounts.items()}
        self._appearance = self._appearances.sample(random)

    def observe(self, vector: Array, data: Any) -> Observation:
        if self._frames_of_look == self._look_steps:
            self.reset(self._random)
            if self._vision.goal_picture:
                self.picture_goal(self._at_goal.qpos)
        self._frames_of_look += 1
        return super().observe(vector, data)

    def _image(self, name: str, camera: Pinhole, data: Any) -> Array:
        return self._renderer.image(self._model, data, camera, self._appearance)
