"""Reaching from pixels alone, as a user would wrap a scene. Release 0.2.0 can run this too."""

import os

os.environ.setdefault("MUJOCO_GL", "osmesa")
os.environ.setdefault("LP_NUM_THREADS", "0")

import gymnasium
import mujoco
from gymnasium import spaces

import goalrl_envs
from scene_list import EXAMPLES

SIDE = 48


class Filmed(gymnasium.ObservationWrapper):
    """The observation is a small image, and nothing else. The goal is a position."""

    def __init__(self, **_):
        super().__init__(
            gymnasium.make(goalrl_envs.SCENE_ID, file=EXAMPLES / "arm.xml", move="palm")
        )
        scene = self.unwrapped
        scene.model.vis.quality.offsamples = 0
        scene.model.vis.quality.numslices, scene.model.vis.quality.numstacks = 8, 4
        scene.model.vis.quality.numquads = 1
        self._renderer = mujoco.Renderer(scene.model, SIDE, SIDE)
        for flag in ("SHADOW", "REFLECTION", "SKYBOX"):
            self._renderer.scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = False
        self._camera, self._options = mujoco.MjvCamera(), mujoco.MjvOption()
        for key, value in scene.camera.items():
            setattr(self._camera, key, value)
        self._camera.distance *= 0.7
        self._options.sitegroup = 0
        image = spaces.Box(0, 255, (SIDE, SIDE, 3), "uint8")
        self.observation_space = spaces.Dict(dict(self.observation_space) | {"observation": image})

    def observation(self, observation):
        self._renderer.update_scene(self.unwrapped.data, self._camera, self._options)
        return observation | {"observation": self._renderer.render()}


gymnasium.register("PixelReach-v0", Filmed, max_episode_steps=50)
