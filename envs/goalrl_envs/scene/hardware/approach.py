"""The approach is the arm's slow move to its start pose, on a path that is free in the model."""

import math
from collections.abc import Iterator
from itertools import pairwise

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.hardware.motor_map import MotorMap
from goalrl_envs.scene.hardware.robot_settings import RobotFaultError
from goalrl_envs.scene.inspect.inverse_kinematics import damped_least_squares
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.settings import SceneSettings

JOINT_SPEED, TOOL_SPEED = 0.4, 0.1
"""These are the approach's top speeds in rad/s and m/s, unless the scene's limits are lower."""
# The gripper covers this much of its range in a second.
_GRIPPER_SPEED = 1.0
# A path is checked every so many radians, and may sink so many meters deeper than its ends do.
_SPACING, _DEEPER = 0.04, 0.002
_DETOURS, _LIFT_STEPS, _LIFT_DAMPING = 100, 5, 0.02


class Approach:
    """This plans moves between poses of the robot. It knows the fixtures, but not the objects."""

    def __init__(self, scene: SceneModel, settings: SceneSettings, motors: MotorMap) -> None:
        self._scene, self._motors, self._data = scene, motors, mujoco.MjData(scene.model)
        self._data.qpos = scene.start
        slow = np.where(motors.is_joint, JOINT_SPEED * motors.levers, _GRIPPER_SPEED)
        self._speeds = np.minimum(slow, motors.speeds)
        self._tool_speed = min(TOOL_SPEED, settings.limits.of("tool_speed"))
        tree, bodies = scene.tree, scene.model.geom_bodyid
        self._is_robot, self._is_known = tree.robot[bodies], (tree.robot | tree.static)[bodies]

    def commands(self, start: Array, end: Array, tick: float) -> list[Array]:
        """Return target positions, one for each `tick` of so many seconds.

        The gripper moves first, so that it lets go of anything before the arm leaves.

        Raises:
            RobotFaultError: If every path that was tried hits something.
        """
        released = np.where(self._motors.is_joint, start, end)
        allowed = self._depths(start) | self._depths(released)
        for pair, depth in self._depths(end).items():
            allowed[pair] = max(allowed.get(pair, 0), depth)
        for corners in self._paths(released, end):
            if all(self._is_free(*leg, allowed) for leg in pairwise(corners)):
                legs = pairwise([start, *corners])
                return [targets for leg in legs for targets in self._timed(*leg, tick)]
        raise RobotFaultError(
            "there is no free path to the start pose. Switch the motors off, and move the arm"
        )

    def is_clear(self, pose: Array, usual: Array) -> bool:
        """Return whether a pose has no overlap beyond those of a `usual` one."""
        return self._is_free(pose, pose, self._depths(usual))

    def _paths(self, start: Array, end: Array) -> Iterator[list[Array]]:
        """Yield paths by their corners: first one that rises before it turns, and last detours."""
        motors, lifted = self._motors, self._lifted(start, end)
        yield [start, lifted, end]
        yield [start, end]
        random = np.random.default_rng(0)
        for spread in np.linspace(0.1, 1, _DETOURS):
            aside = spread * random.uniform(-1, 1, len(end)) * motors.levers * motors.is_joint
            between = start + random.random(len(end)) * (end - start) + aside
            yield [start, between.clip(motors.low, motors.high), end]

    def _lifted(self, start: Array, end: Array) -> Array:
        """Return the start with the tool raised straight up, if it is lower than at the end."""
        motors, positions = self._motors, start
        height = max(self._tool(end)[2] - self._tool(start)[2], 0)
        for _ in range(_LIFT_STEPS * bool(height)):
            here, nudges = self._tool(positions), 1e-5 * np.diag(motors.is_joint)
            jacobian = np.array([self._tool(positions + nudge) - here for nudge in nudges]).T / 1e-5
            wanted = np.array([0, 0, height / _LIFT_STEPS])
            change = damped_least_squares(jacobian, wanted, _LIFT_DAMPING)
            positions = (positions + change).clip(motors.low, motors.high)
        return positions

    def _timed(self, start: Array, end: Array, tick: float) -> list[Array]:
        """Return the commands along a straight leg, which speed up and slow down smoothly."""
        poses = self._along(start, end)
        ways = np.linalg.norm(np.diff([self._tool(pose) for pose in poses], axis=0), axis=1)
        seconds = max(
            *np.abs(end - start) / self._speeds, ways.max() * len(ways) / self._tool_speed
        )
        # Half a wave of a cosine is π/2 times as fast in its middle as on average.
        count = math.ceil(seconds * math.pi / 2 / tick)
        shares = (1 - np.cos(np.linspace(0, math.pi, count + 1)[1:])) / 2
        return [start + share * (end - start) for share in shares]

    def _along(self, start: Array, end: Array) -> Array:
        """Return closely spaced poses on a straight leg, with both of its ends."""
        count = math.ceil(np.abs((end - start) / self._motors.levers).max() / _SPACING)
        return np.linspace(start, end, count + 2)

    def _is_free(self, start: Array, end: Array, allowed: dict[tuple[int, ...], float]) -> bool:
        """Return whether a leg sinks into nothing, beyond the depths that are `allowed`."""
        return all(
            depth <= allowed.get(pair, 0) + _DEEPER
            for pose in self._along(start, end)
            for pair, depth in self._depths(pose).items()
        )

    def _tool(self, positions: Array) -> Array:
        """Return where the tool is with the motors in these positions."""
        self._motors.place(self._data.qpos, positions)
        mujoco.mj_kinematics(self._scene.model, self._data)
        return np.array(self._data.site_xpos[self._scene.tool.site])

    def _depths(self, positions: Array) -> dict[tuple[int, ...], float]:
        """Return how far the robot overlaps itself and the fixtures, by pair of bodies."""
        model, data, depths = self._scene.model, self._data, dict[tuple[int, ...], float]()
        self._tool(positions)
        mujoco.mj_collision(model, data)
        for geoms, distance in zip(data.contact.geom, data.contact.dist, strict=True):
            if self._is_known[geoms].all() and self._is_robot[geoms].any():
                pair = tuple(sorted(model.geom_bodyid[geoms].tolist()))
                depths[pair] = max(depths.get(pair, 0), -distance)
        return depths
