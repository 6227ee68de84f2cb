"""Exploration by action noise, epsilon-greedy random actions and no-op starts.

Ornstein-Uhlenbeck noise follows Lillicrap et al. (2016), "Continuous control with deep
reinforcement learning".

A behavior is an object that chooses actions for a batch of episodes, with or without exploration.
"""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from goalrl.core.data import Clock, Columns, PolicyInput, PolicyOutput
from goalrl.core.protocols import Behavior
from goalrl.core.settings import Settings, Share
from goalrl.rollout.episode_context import BehaviorWrapper
from goalrl.spaces.actions import ActionScale


class ExplorationConfig(Settings):
    """The `exploration` table sets the randomness of actions in training episodes.

    Attributes:
        random_actions: The probability ε of a uniformly random action.
        noise: The standard deviation of the noise on continuous actions, which are scaled to [-1,
            1].
        noise_kind: Whether that noise is independent in each step, or an Ornstein-Uhlenbeck
            process.
        noise_reversion: The share of the Ornstein-Uhlenbeck noise that decays in each step.
        max_episode_steps: The number of steps after which an exploring episode is cut off. It helps
            where little happens later in an episode. Evaluations keep the full length.
        noop_starts: With discrete actions, an exploring episode begins with up to this many steps
            of `noop_action`. Their number is drawn uniformly, and they are stored like any others.
        noop_action: The action that does nothing, counted from 0.
        actor_spread: How many times more noise and random actions the first actor rank has than the
            last. The middle one has the usual amounts.
    """

    random_actions: Share = 0.0
    noise: NonNegativeFloat = 0.0
    noise_kind: Literal["gaussian", "ornstein-uhlenbeck"] = "gaussian"
    noise_reversion: Annotated[float, Field(gt=0, le=1)] = 0.15
    max_episode_steps: PositiveInt | None = None
    noop_starts: Annotated[int, Field(ge=0, le=10**6)] = 0
    noop_action: NonNegativeInt = 0
    actor_spread: Annotated[float, Field(ge=1, le=1000)] = 4.0

    def of_actor(self, index: int, actors: int) -> Self:
        """Return the settings for one of several actors, which explore to different degrees.

        The first has `actor_spread` times the noise of the last, and the middle one has the usual.
        """
        factor = self.actor_spread ** (0.5 - index / (actors - 1)) if actors > 1 else 1
        scaled = {
            "noise": factor * self.noise,
            "random_actions": min(factor * self.random_actions, 1),
        }
        return self.model_copy(update=scaled)


class NoisyBehavior(BehaviorWrapper):
    """Adds Gaussian or Ornstein-Uhlenbeck noise to actions, and replaces some at random.

    Both kinds of noise have the standard deviation `noise`. Before the step `uniform_until`, all
    actions are uniform.
    """

    def __init__(
        self,
        inner: Behavior,
        config: ExplorationConfig,
        actions: ActionScale,
        random: np.random.Generator,
        clock: Clock,
        uniform_until: int,
    ) -> None:
        super().__init__(inner)
        self._config = config
        self._actions = actions
        self._random = random
        self._clock = clock
        self._uniform_until = uniform_until
        # Gaussian noise is the process that forgets everything at each step.
        self._kept = 0.0 if config.noise_kind == "gaussian" else 1 - config.noise_reversion

    def initial_memory(self) -> Columns:
        """Add the first noise and the number of no-op steps to the inner behavior's memory."""
        memory = {"noise": self._random.standard_normal(self._actions.size)}
        if most := self._config.noop_starts:
            memory["noops_left"] = np.array(self._random.integers(most + 1))
        return self.inner.initial_memory() | memory

    def act(self, policy_input: PolicyInput, memory: Columns) -> PolicyOutput:
        """Return the inner behavior's output with noisy, random or no-op actions."""
        actions, carried, extras = self.inner.act(policy_input, memory)
        config, carried, allowed = self._config, dict(carried), policy_input.state.allowed
        if config.noise and not self._actions.discrete:
            fresh = self._random.standard_normal(actions.shape)
            carried["noise"] = self._kept * memory["noise"] + (1 - self._kept**2) ** 0.5 * fresh
            actions = (actions + config.noise * carried["noise"]).clip(-1, 1).astype(np.float32)
        share = 1.0 if self._clock.env_steps < self._uniform_until else config.random_actions
        replaced = self._random.random(len(actions)) < share
        actions = actions.copy()
        if share:
            actions[replaced] = self._actions.uniform_for(self._random, replaced, allowed)
        if config.noop_starts:
            idle = memory["noops_left"] > 0
            if allowed is not None:
                permitted = self._actions.permitted(np.array(config.noop_action), allowed)
                idle &= permitted.reshape(len(idle), -1).all(axis=1)
            actions[idle] = config.noop_action
            carried["noops_left"] = memory["noops_left"] - 1
        return PolicyOutput(actions, carried, extras)
