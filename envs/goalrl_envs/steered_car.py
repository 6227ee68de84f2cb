"""A car that must park nose first in a bay by a wall."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from goalrl_envs.common import (
    Array,
    Observation,
    Step,
    check_render_mode,
    goal_space,
    paint,
    unbounded,
)

_STEP_SECONDS = 0.2
_HALF_SIDES = (24, 14)
_BAYS_ALONG = np.arange(-14, 15, 4)
_BAY_ROW = 10
_WHEELBASE = 3.0
_MOST_STEERING = math.radians(45)
_MOST_ACCELERATION = 4.0
_TOP_SPEED = 8.0
# A heading that is 30 degrees off counts as a metre.
_WEIGHTS = np.array([1, 1, 2, 2])
_TOLERANCE = 1.5
_METRES_PER_REWARD = 20


class SteeredCar(gymnasium.Env[Observation, Array]):
    """It observes its pose and velocity, and no wall. Parking ends an episode, as does a crash."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, crash_reward: float = -5.0, render_mode: str | None = None) -> None:
        self.action_space = spaces.Box(-1, 1, (2,))
        self.observation_space = goal_space(unbounded(6), unbounded(4))
        self.render_mode = check_render_mode(render_mode)
        self._crash_reward = float(crash_reward)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._position, self._speed = self.np_random.uniform(-2, 2, 2), 0.0
        self._heading = self.np_random.uniform(-math.pi, math.pi)
        side = self.np_random.choice([-1.0, 1.0])
        self._goal = np.array([self.np_random.choice(_BAYS_ALONG), side * _BAY_ROW, 0, side])
        return self._observe(), {}

    def step(self, action: Array) -> Step:
        throttle, steering = np.clip(action, -1, 1).tolist()
        faster = self._speed + throttle * _MOST_ACCELERATION * _STEP_SECONDS
        self._speed = min(max(faster, -_TOP_SPEED), _TOP_SPEED)
        way = self._speed * _STEP_SECONDS
        self._heading += way * math.tan(steering * _MOST_STEERING) / _WHEELBASE
        self._position = self._position + way * self._direction
        observation, crashed = self._observe(), bool((abs(self._position) > _HALF_SIDES).any())
        achieved = observation["achieved_goal"]
        parked = bool(self.compute_terminated(achieved, self._goal, {}))
        reward = float(self.compute_reward(achieved, self._goal, {})) + crashed * self._crash_reward
        return observation, reward, parked or crashed, False, {"is_success": parked}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        return -_distance(achieved_goal, desired_goal) / _METRES_PER_REWARD

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        return _distance(achieved_goal, desired_goal) <= _TOLERANCE

    def compute_truncated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        return np.zeros(achieved_goal.shape[:-1], bool)

    def render(self) -> Any:
        """A cell is a square metre. The bay is green and the car blue, each with a dark nose."""
        if self.render_mode is None:
            return None
        corner = np.add(_HALF_SIDES, 3)
        cells = np.full((*(2 * corner + 1), 3), 60)
        cells[3:-3, 3:-3] = 235
        car = self._observe()["achieved_goal"]
        for pose, color in ((self._goal, (90, 210, 110)), (car, (70, 130, 250))):
            for ahead in (-1, 0, 1):
                x, y = np.rint(pose[:2] + ahead * pose[2:] + corner).astype(int)
                cells[x, y] = np.divide(color, 2 if ahead == 1 else 1)
        return paint(np.rot90(cells))

    @property
    def _direction(self) -> Array:
        return np.array([math.cos(self._heading), math.sin(self._heading)])

    def _observe(self) -> Observation:
        pose = np.concatenate([self._position, self._direction])
        return {
            "observation": np.concatenate([pose, self._speed * pose[2:]]),
            "achieved_goal": pose,
            "desired_goal": self._goal.copy(),
        }


def _distance(achieved: Array, desired: Array) -> Any:
    return np.linalg.norm((achieved - desired) * _WEIGHTS, axis=-1)
