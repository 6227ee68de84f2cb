"""The twin is a scene's simulation behind LeRobot's `Robot` interface, with realistic faults."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.environment import Scene
from goalrl_envs.scene.hardware.motor_map import MotorMap
from goalrl_envs.scene.hardware.robot_settings import RobotSettings, TwinSettings
from goalrl_envs.scene.hardware.shadow_scene import nominal
from goalrl_envs.scene.inspect.kinematic_tree import FREE
from goalrl_envs.scene.runtime.physics import Physics
from goalrl_envs.scene.runtime.work_area import objects_of
from goalrl_envs.scene.settings import SceneSettings

# Its cameras are this much wider than the policy's images, as a webcam is.
_WIDER = 4 / 3
# Objects that are taken away wait so many meters to the side.
_AWAY = 20.0


class Twin(Scene):
    """This simulated robot is also its own clock, tracker and operator.

    Time passes only in `sleep`. Each servo moves its target smoothly to a new command over two
    cycles, as a servo's own motion profile does.

    Attributes:
        motors: The map of its motors, whose readings have the signs and offsets of the settings.
    """

    def __init__(self, settings: SceneSettings, robot: RobotSettings) -> None:
        keywords, self._faults = nominal(settings), robot.twin or TwinSettings()
        self._camera_keys: dict[str, str] = {}
        if (vision := settings.vision) is not None:
            size = vision.sides[0], min(2 * round(_WIDER * vision.sides[1] / 2), 512)
            keywords["vision"] |= {"size": size, "goal_picture": False}
            self._camera_keys = {at: robot.cameras.get(at, at) for at in vision.cameras or ()}
        super().__init__(**keywords)
        self.motors = motors = MotorMap(self._scene, self.settings, robot)
        self.action_features: dict[str, Any] = dict.fromkeys(motors.keys, float)
        spaces: Any = self.observation_space
        shapes = {key: spaces[name].shape for name, key in self._camera_keys.items()}
        self.observation_features = self.action_features | shapes
        self.is_connected = False
        self._objects = objects_of(self._scene)
        self._object_entries, self._object_dofs = (
            np.array([at for point in self._objects for at in find(point.joints)], int)
            for find in (self._scene.tree.entries, self._scene.tree.dofs)
        )
        self._count = 2 * math.pi / self._faults.resolution * motors.levers
        self._time, self._cycles, self._physics_steps = 0.0, 0, 0
        self._runs: dict[int, Physics] = {}
        self.reset(seed=0)
        self._zero_errors = np.zeros(len(motors.names))
        self._command = self.data.ctrl.copy()
        self._arriving = deque([self._command] * (2 + self._faults.delay))

    def connect(self, calibrate: bool = True) -> None:
        """Switch the robot on."""
        self.is_connected = True

    def disconnect(self) -> None:
        """Switch the robot off. Its servos go on holding."""
        self.is_connected = False

    def get_observation(self) -> dict[str, Any]:
        """Return each motor's reading, and each camera's image."""
        positions = self._rounded(self.motors.positions_in(self.data.qpos) + self._zero_errors)
        readings = self.motors.readings(positions).tolist()
        observation: dict[str, Any] = dict(zip(self.motors.keys, readings, strict=True))
        seen = self.observe() if self._camera_keys else {}
        for name, key in self._camera_keys.items():
            # No real camera gives the same image twice.
            grain = self.np_random.integers(-1, 2, seen[name].shape)
            observation[key] = (seen[name] + grain).clip(0, 255).astype(np.uint8)
        return observation

    def send_action(self, action: Mapping[str, float]) -> Mapping[str, float]:
        """Give the servos new targets, which they take at their next cycle."""
        readings = np.array([action[key] for key in self.motors.keys])
        targets = self._rounded(self.motors.positions(readings)) - self._zero_errors
        self._command = self.motors.controls(targets, self._command)
        return action

    def track(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """Return the objects' poses, as a tracker would."""
        poses: dict[str, Any] = {}
        for point in self._objects:
            noise = self._faults.position_noise * self.np_random.standard_normal(3)
            entries = self._scene.tree.entries(point.joints)
            if point.goal_joint is not None:
                position = self.data.joint(point.goal_joint).qpos[0]
                poses[point.name] = position + noise[0] / self._scene.lever(point)
                continue
            is_free = self.model.jnt_type[point.joints[0]] == FREE
            turn = self.data.qpos[entries[3:7]] if is_free else []
            poses[point.name] = [*(self.data.site_xpos[point.site] + noise), *turn]
        return poses

    def monotonic(self) -> float:
        """Return the simulated time."""
        return self._time

    def sleep(self, seconds: float, /) -> None:
        """Simulate the servos' cycles that end within so many seconds."""
        self._time += seconds
        while (self._cycles + 1) / self._faults.rate < self._time + 1e-6:
            self._simulate_cycle()

    def clear(self, seed: int, task: str) -> None:
        """Take the loose objects away, and draw an episode's look and errors. The arm stays."""
        state = {name: getattr(self.data, name).copy() for name in ("qpos", "qvel", "act", "ctrl")}
        self.reset(seed=seed, options={"task": task})
        for name, values in state.items():
            getattr(self.data, name)[:] = values
        for number, point in enumerate(self._objects, 1):
            if self.model.jnt_type[point.joints[0]] == FREE:
                self.data.joint(point.joints[0]).qpos[0] = number * _AWAY
        signs = self.np_random.choice([-1, 1], len(self._zero_errors)) * self.motors.is_joint
        self._zero_errors = self._faults.joint_offset * signs * self.motors.levers
        mujoco.mj_forward(self.model, self.data)

    def arrange(self, qpos: Array) -> None:
        """Put the objects where a pose has them, and watch the limits from now on."""
        self.data.qpos[self._object_entries] = qpos[self._object_entries]
        self.data.qvel[self._object_dofs] = 0
        mujoco.mj_forward(self.model, self.data)
        self._monitor.reset()

    def verdict(self, goal: Array) -> dict[str, Any]:
        """Return what only a simulation knows: true success, and the limits broken so far."""
        is_met = self._is_task_success(self.task, self._goals.read(self.data), goal)
        return {
            "true_success": bool(is_met) and not self._monitor.broken,
            "broken_limits": tuple(self._monitor.broken),
            "crashed": self._monitor.crashed,
        }

    def _simulate_cycle(self) -> None:
        """Take the command that has arrived, and simulate the physics steps of one cycle."""
        steps_per_cycle = 1 / (self._faults.rate * self.model.opt.timestep)
        last = math.floor((self._cycles + 1) * steps_per_cycle + 1e-6)
        shares = np.arange(self._physics_steps + 1, last + 1) / steps_per_cycle - self._cycles
        self._cycles, self._physics_steps = self._cycles + 1, last
        self._arriving.append(self._command)
        arrived = np.array([self._arriving.popleft(), self._arriving[0], self._arriving[1]])
        # These are the weights of a quadratic B-spline, along which the speed has no jumps.
        weights = np.array([(1 - shares) ** 2, 1 + 2 * shares * (1 - shares), shares**2]).T / 2
        if count := len(shares):
            if count not in self._runs:
                self._runs[count] = Physics(self.model, self.data, count)
            self._runs[count].advance(weights @ arrived)
            self._monitor.record(self._runs[count])

    def _rounded(self, positions: Array) -> Array:
        """Return positions as an encoder can tell them apart."""
        return np.asarray(np.round(positions / self._count) * self._count)
