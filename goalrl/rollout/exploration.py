"""Noise on top of the policy's actions."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from goalrl.core.data import Array
from goalrl.core.settings import Settings, Share
from goalrl.core.state import Stateful
from goalrl.spaces.actions import ActionScale


class ExplorationConfig(Settings):
    random_actions: Share = 0.0
    noise: NonNegativeFloat = 0.0
    noise_kind: Literal["gaussian", "ornstein-uhlenbeck"] = "gaussian"
    noise_reversion: Annotated[float, Field(gt=0, le=1)] = 0.15
    max_episode_steps: PositiveInt | None = None
    noop_starts: Annotated[int, Field(ge=0, le=10**6)] = 0
    noop_action: NonNegativeInt = 0


class Exploration(Stateful):
    """Keeps one noise process per environment. Both kinds have the deviation `noise`."""

    saved = ("_noise", "_noops_left")

    def __init__(
        self,
        config: ExplorationConfig,
        actions: ActionScale,
        environment_count: int,
        random: np.random.Generator,
    ) -> None:
        self.max_episode_steps = config.max_episode_steps
        self._config = config
        self._actions = actions
        self._random = random
        # Gaussian noise is the process that forgets everything at each step.
        self._memory = 0.0 if config.noise_kind == "gaussian" else 1 - config.noise_reversion
        self._noise = np.zeros((environment_count, actions.size))
        self._noops_left = np.zeros(environment_count, int) if config.noop_starts else None

    def restart(self, environment: int) -> None:
        self._noise[environment] = self._random.standard_normal(self._actions.size)
        if self._noops_left is not None:
            self._noops_left[environment] = self._random.integers(self._config.noop_starts + 1)

    def perturb(self, actions: Array, warming_up: bool) -> Array:
        if self._config.noise and not self._actions.discrete:
            fresh = self._random.standard_normal(self._noise.shape)
            self._noise = self._memory * self._noise + (1 - self._memory**2) ** 0.5 * fresh
            actions = (actions + self._config.noise * self._noise).clip(-1, 1).astype(np.float32)
        share = 1.0 if warming_up else self._config.random_actions
        replaced = self._random.random(len(actions)) < share
        actions = actions.copy()
        actions[replaced] = self._actions.uniform(self._random, int(replaced.sum()))
        if self._noops_left is not None:
            actions[self._noops_left > 0] = self._config.noop_action
            self._noops_left -= 1
        return actions
