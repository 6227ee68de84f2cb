"""A real robot gets its commands late, and its sensors are a little wrong. A scene's may be too."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.kinematic_tree import HINGE
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.observation_entries import keypoints_of
from goalrl_envs.scene.settings import Randomization

_COPIED_FIELDS = ("qpos", "qvel", "act", "ctrl", "actuator_length", "sensordata")


def offset_joints(scene: SceneModel) -> list[int]:
    """Return the joints that `joint_offset` applies to: the hinges of an arm, up to the tool."""
    arm = scene.tree.chain(scene.tool.body) if scene.tool.kind == "driven" else []
    return [joint for joint in arm if scene.model.jnt_type[joint] == HINGE]


def noisy_sites(scene: SceneModel) -> list[int]:
    """Return the sites that `position_noise` applies to, which are those of the objects."""
    return [keypoint.site for keypoint in keypoints_of(scene) if keypoint.kind == "object"]


class ControlDelay:
    """This holds the controls back for a number of physics steps."""

    def __init__(self, timestep: float) -> None:
        self._timestep = timestep
        self._waiting = np.zeros((0, 0))

    def reset(self, seconds: float, controls: Array) -> None:
        """Start an episode with this delay, during which the present `controls` stay."""
        self._waiting = np.tile(controls, (round(seconds / self._timestep), 1))

    def delayed(self, controls: Array) -> Array:
        """Take a row of controls for each physics step, and return those that arrive."""
        if not len(self._waiting):
            return controls
        queue = np.concatenate([self._waiting, controls])
        self._waiting = queue[len(controls) :]
        return queue[: len(controls)]


class Sensors:
    """This turns the true state into the one that the robot's encoders and a tracker report.

    A joint's `qpos` is its encoder's reading, which its servo also goes by. An offset moves the
    joint's zero while the physics runs, so that the links are not quite where the model says.

    Attributes:
        data: The state as it was last sensed. Only this may reach the controller and the policy.
        are_exact: Whether no episode has any error. `data` is then the simulation's own.
    """

    def __init__(self, scene: SceneModel, randomization: Randomization, data: Any) -> None:
        self._model, self._true = scene.model, data
        ranges = randomization.ranges
        joints = offset_joints(scene) if "joint_offset" in ranges else []
        self._entries = scene.model.jnt_qposadr[joints]
        self._sites = np.array(noisy_sites(scene) if "position_noise" in ranges else [], int)
        sites = self._sites.tolist()
        self._goal_joints = [
            (scene.model.jnt_qposadr[point.goal_joint], sites.index(point.site), scene.lever(point))
            for point in scene.moved
            if point.goal_joint is not None and point.site in sites
        ]
        """A tracker reads the joint of a drawer or a door from the position of its handle."""
        self.are_exact = not (joints or len(self._sites))
        self.data = data if self.are_exact else mujoco.MjData(scene.model)
        self._fields = [(getattr(self.data, name), getattr(data, name)) for name in _COPIED_FIELDS]
        self._zeros = scene.model.qpos0.copy()
        self._offsets = np.zeros(scene.model.nq)
        self._bias = self._errors = np.zeros((len(self._sites), 3))
        self._noise, self._random = 0.0, np.random.default_rng(0)

    def reset(self, random: np.random.Generator, amounts: Mapping[str, float]) -> None:
        """Draw an episode's offsets and bias, and change `qpos` so that the links stay in place."""
        if self.are_exact:
            return
        self._noise, self._random = amounts.get("position_noise", 0), random
        self._bias = self._noise * random.uniform(-1, 1, self._bias.shape)
        offsets = random.uniform(-1, 1, len(self._entries))
        self._offsets[self._entries] = amounts.get("joint_offset", 0) * offsets
        self._true.qpos += self._offsets

    @contextmanager
    def simulating(self) -> Iterator[None]:
        """Give the model its true joint zeros for a block, after which the noise is a new one."""
        if self.are_exact:
            yield
            return
        self._model.qpos0 = self._zeros + self._offsets
        try:
            yield
        finally:
            self._model.qpos0 = self._zeros
        self._draw_noise()

    def read(self) -> Any:
        """Bring `data` up to date with the simulation, and return it."""
        if not self.are_exact:
            for sensed, true in self._fields:
                sensed[:] = true
            mujoco.mj_kinematics(self._model, self.data)
            mujoco.mj_comPos(self._model, self.data)
            self.data.site_xpos[self._sites] += self._errors
            for entry, row, lever in self._goal_joints:
                self.data.qpos[entry] += self._errors[row, 0] / lever
        return self.data

    def _draw_noise(self) -> None:
        """Draw the tracker's errors for the next reading."""
        self._errors = self._bias + self._noise * self._random.standard_normal(self._bias.shape)
