"""A wrapper that shows Fetch's cube through an imperfect tracker.

The observation, the achieved goal and the reward all come from the tracker. Only the info's
`is_success`, by which a run is judged, has the true position.
"""

import gymnasium
import numpy as np

# Where Fetch observes the cube's position, and its offset from the gripper.
POSITION, OFFSET = slice(3, 6), slice(6, 9)
LOSS_STEPS = 5


class Tracked(gymnasium.Wrapper):
    """`noise`, `bias` and `resolution` are in meters, and the bias is drawn for each episode.

    A reading is fresh every `interval` steps. A share of `losses` of the steps begins a loss of
    several steps, in which the last reading repeats or, with `zeros`, all is zero.
    """

    def __init__(self, env, noise=0, bias=0, resolution=0, interval=1, losses=0, zeros=False):
        super().__init__(env)
        self._noise, self._most_bias, self._resolution = noise, bias, resolution
        self._interval, self._losses, self._zeros = interval, losses, zeros
        self._random = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed, options=options)
        self._random = self._random if seed is None else np.random.default_rng([seed, 1])
        self._bias = self._most_bias * self._random.uniform(-1, 1, 3)
        self._steps = self._lost_until = 0
        return self._seen(observation), info

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        self._steps += 1
        if self._random.random() < self._losses:
            self._lost_until = self._steps + LOSS_STEPS
        seen = self._seen(observation)
        reward = self.unwrapped.compute_reward(seen["achieved_goal"], seen["desired_goal"], info)
        return seen, reward, terminated, truncated, info

    def _seen(self, observation):
        true, is_lost = observation["achieved_goal"], self._steps < self._lost_until
        if self._steps % self._interval == 0 and not is_lost:
            reading = true + self._bias + self._noise * self._random.standard_normal(3)
            step = self._resolution
            self._reading = np.round(reading / step) * step if step else reading
        reading = self._reading * (not (is_lost and self._zeros))
        vector = observation["observation"].copy()
        vector[POSITION], vector[OFFSET] = reading, vector[OFFSET] + reading - true
        return observation | {"observation": vector, "achieved_goal": reading.copy()}
