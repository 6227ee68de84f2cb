"""Between the learner's actions and the environment's."""

import sys
from typing import Any

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array
from goalrl.core.errors import InputError


class ActionScale:
    """Learners act in [-1, 1] on every dimension, or by an index that starts at 0."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        if isinstance(space, spaces.Discrete):
            self.size = int(space.n)
        elif isinstance(space, spaces.Box) and space.is_bounded():
            self.size = space.low.size
            self._low, self._high = space.low.astype(np.float64), space.high.astype(np.float64)
        else:
            raise InputError(
                f"actions must be Discrete or a Box with finite bounds, but they are {space}."
            )
        self.space = space
        self.discrete = isinstance(space, spaces.Discrete)

    def to_environment(self, action: Array) -> Any:
        if isinstance(self.space, spaces.Discrete):
            return int(action + self.space.start)
        fraction = (action.reshape(self._low.shape).astype(np.float64) + 1) / 2
        scaled = self._low + fraction * (self._high - self._low)
        return scaled.clip(self._low, self._high).astype(self.space.dtype)

    def from_environment(self, actions: Array) -> Array:
        """For a batch."""
        if isinstance(self.space, spaces.Discrete):
            return actions.astype(np.int64).ravel() - int(self.space.start)
        center, half = (self._high + self._low).ravel() / 2, (self._high - self._low).ravel() / 2
        # An entry whose bounds coincide has nothing to choose.
        scaled = (actions.reshape(len(actions), -1) - center) / np.where(half > 0, half, 1)
        clipped: Array = scaled.clip(-1, 1).astype(np.float32)
        return clipped

    def as_vectors(self, actions: Array) -> Array:
        """For a batch of the learner's. Discrete ones become one-hot."""
        return np.eye(self.size)[actions] if self.discrete else actions.astype(np.float64)

    def uniform(self, random: np.random.Generator, count: int) -> Array:
        if self.discrete:
            return random.integers(self.size, size=count)
        return random.uniform(-1, 1, (count, self.size)).astype(np.float32)

    def idle(self, discrete_choice: int) -> Array:
        """Doing nothing: zero in the environment's units, or the nearest bound."""
        if self.discrete:
            return np.array(discrete_choice)
        nothing: Array = self.from_environment(np.zeros((1, self.size)))[0]
        return nothing

    def check_noise(self, noise: float) -> None:
        if not 0 <= noise <= (1 if self.discrete else sys.float_info.max):
            raise InputError(
                f"the noise cannot be {noise}. It is a deviation or, with discrete actions, "
                "a share between 0 and 1."
            )

    def noisy(self, action: Array, noise: float, random: np.random.Generator) -> Array:
        """`noise` is a deviation, or the share of uniform discrete actions."""
        if not self.discrete:
            return action + random.normal(0, noise, self.size)
        return self.uniform(random, 1)[0] if random.random() < noise else action
