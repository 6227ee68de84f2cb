"""Reaching from pixels alone, as a user would wrap a scene. Release 0.2.0 can run this too."""

import atexit
import os

os.environ.setdefault("MUJOCO_GL", "osmesa")
os.environ.setdefault("LP_NUM_THREADS", "0")

import gymnasium
import mujoco
from gymnasium import spaces

import goalrl_envs
from scene_list import EXAMPLES

SIDE = 48
# As in FetchReach, goals are up to 15 cm away along each axis, and have to be met within 5 cm.
REACH = {"move": "palm", "goal_low": [0.21, -0.15, 0.34], "goal_high": [0.51, 0.15, 0.64]}
REACH["tolerance"] = 0.05


class Filmed(gymnasium.ObservationWrapper):
    """The observation is a small image, and nothing else. The goal is a position."""

    def __init__(self, **_):
        super().__init__(gymnasium.make(goalrl_envs.SCENE_ID, file=EXAMPLES / "arm.xml", **REACH))
        scene = self.unwrapped
        scene.model.vis.quality.offsamples = 0
        scene.model.vis.quality.numslices, scene.model.vis.quality.numstacks = 8, 4
        scene.model.vis.quality.numquads = 1
        self._renderer = mujoco.Renderer(scene.model, SIDE, SIDE)
        # One that is collected as the interpreter shuts down fails to free itself.
        atexit.register(self._renderer.close)
        for flag in ("SHADOW", "REFLECTION", "SKYBOX"):
            self._renderer.scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = False
        self._camera, self._options = mujoco.MjvCamera(), mujoco.MjvOption()
        self._camera.lookat, self._camera.distance = [0.36, 0, 0.49], 0.8
        self._camera.azimuth, self._camera.elevation = 135, -25
        self._options.sitegroup = 0
        image = spaces.Box(0, 255, (SIDE, SIDE, 3), "uint8")
        self.observation_space = spaces.Dict(dict(self.observation_space) | {"observation": image})

    def observation(self, observation):
        self._renderer.update_scene(self.unwrapped.data, self._camera, self._options)
        return observation | {"observation": self._renderer.render()}

    def close(self):
        self._renderer.close()
        super().close()


gymnasium.register("PixelReach-v0", Filmed, max_episode_steps=50)
