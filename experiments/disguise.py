"""A wrapper that hides from discovery all that it might count on in a Fetch observation."""

import gymnasium
import numpy as np
from gymnasium import spaces

# Where FetchPush-v4 has positions, and vectors between or of them.
POSITIONS = (0, 3)
VECTORS = (6, 14, 20)


class Disguised(gymnasium.ObservationWrapper):
    """In millimetres, in a turned and shifted frame, among entries of noise, and shuffled.

    The goals stay as they are.
    """

    def __init__(self, env, noise_entries=15):
        super().__init__(env)
        random, size = np.random.default_rng(0), env.observation_space["observation"].shape[0]
        self._map, self._shift = np.eye(size), np.zeros(size)
        turn, origin = 1000 * np.linalg.qr(random.normal(size=(3, 3)))[0], [300, -2000, 800]
        for start in (*POSITIONS, *VECTORS):
            self._map[start : start + 3, start : start + 3] = turn
            self._shift[start : start + 3] = np.multiply(origin, start in POSITIONS)
        self._order = random.permutation(size + noise_entries)
        wider = spaces.Box(-np.inf, np.inf, self._order.shape, np.float64)
        self.observation_space = spaces.Dict({**env.observation_space, "observation": wider})

    def reset(self, *, seed=None, options=None):
        self._noise = np.random.default_rng(seed)
        return super().reset(seed=seed, options=options)

    def observation(self, observation):
        own = self._map @ observation["observation"] + self._shift
        noise = self._noise.normal(size=len(self._order) - len(own))
        return observation | {"observation": np.concatenate([own, noise])[self._order]}
