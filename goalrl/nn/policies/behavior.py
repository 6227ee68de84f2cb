"""This module has the basic behaviors, which choose actions with a policy's networks.

A behavior is an object that chooses actions for a batch of episodes, with or without exploration.
"""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from goalrl.core.data import NO_TASK, Array, Columns, PolicyInput, PolicyOutput, State
from goalrl.core.errors import InputError
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.networks.image_encoder import ImageEncoder
from goalrl.nn.networks.lstm import MEMORY, LSTMMemory
from goalrl.nn.policies.actors import Actor, choose_actions
from goalrl.nn.policies.masks import mask_tensor
from goalrl.nn.policies.stochastic_actors import StochasticActor
from goalrl.nn.rows import picked

MOST_SIMULATIONS = 10_000


class ActorBehavior:
    """This behavior encodes a state, runs any LSTM, and asks an actor for the actions.

    Collection, evaluation, loaded policies and exported graphs all act through it. A subclass that
    records extras overrides `decide`. A subclass that reads `info`, or carries any memory other
    than an LSTM's state, overrides `act`.
    """

    info_keys: Sequence[str] = ()

    def __init__(
        self,
        encoder: Encoder,
        actor: Actor,
        goal_sources: Array,
        history: int,
        memory: LSTMMemory | None = None,
    ) -> None:
        self.encoder = encoder
        self.actor = actor
        self.history = history
        self.memory = memory
        self.image_encoder: ImageEncoder | None = None
        self.generator: torch.Generator | None = None
        follows_a_part = (goal_sources >= goal_sources.shape[1]).any()
        self._goal_sources = goal_sources if follows_a_part else None

    @property
    def simulations(self) -> int | None:
        """Return the number of search simulations for each action, or None if it cannot search."""
        return None

    def search_with(self, simulations: int) -> None:
        """Set the number of search simulations, which must be 0 if the behavior cannot search."""
        if simulations:
            raise InputError("this policy does not search, so it takes no simulations.")

    def sampling(self, generator: torch.Generator) -> Self:
        """Return a copy that shares the networks, and samples its actions in order to explore."""
        sampler = copy(self)
        sampler.generator = generator
        return sampler

    def initial_memory(self) -> Columns:
        """Return the memory at the start of an episode, which is zeros for any LSTM."""
        return {} if self.memory is None else {MEMORY: np.zeros((2, self.memory.size), np.float32)}

    def act(self, policy_input: PolicyInput, memory: Columns) -> PolicyOutput:
        """Return the actions, the next memory and the extras for a batch of states."""
        with torch.inference_mode():
            features = self.features(policy_input.state, policy_input.tasks)
            allowed = mask_tensor(policy_input.state.allowed)
            if self.memory is None:
                actions, extras = self.decide(features, policy_input.tasks, allowed)
                return PolicyOutput(actions.numpy(), {}, extras)
            features, after = self.memory.step(features, torch.from_numpy(memory[MEMORY]))
            actions, extras = self.decide(features, policy_input.tasks, allowed)
        return PolicyOutput(
            actions.numpy(), {MEMORY: after.numpy()}, extras | {MEMORY: memory[MEMORY]}
        )

    def decide(
        self, features: Tensor, tasks: Array, allowed: Tensor | None
    ) -> tuple[Tensor, Columns]:
        """Return the actions for encoded states, and any extras to store with the steps."""
        return choose_actions(self.actor, features, allowed, self.generator), {}

    def step(
        self, features: Tensor, memory: dict[str, Tensor], allowed: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the noise-free actions and the next memory. An exported graph traces this."""
        if self.memory is None:
            return choose_actions(self.actor, features, allowed), {}
        features, after = self.memory.step(features, memory[MEMORY])
        return choose_actions(self.actor, features, allowed), {MEMORY: after}

    def step_memory(self) -> Columns:
        """Return the part of the initial memory that `step` carries, which is any LSTM's state."""
        return ActorBehavior.initial_memory(self)

    def features(self, state: State, tasks: Array) -> Tensor:
        """Return the network's input for each state, with the goal that its task pursues."""
        if self._goal_sources is not None:
            achieved = self.encoder.as_sensed(state).achieved
            goals = picked([state.desired, achieved], self._goal_sources, tasks)
            state = state._replace(desired=goals)
        features: Tensor = self.encoder(state, tasks)
        return features if self.image_encoder is None else self.image_encoder(features)


class StochasticBehavior(ActorBehavior):
    """This behavior records each sample and its distribution, for on-policy learners.

    From these extras a learner can tell whether anything replaced the policy's action.
    """

    actor: StochasticActor

    def decide(
        self, features: Tensor, tasks: Array, allowed: Tensor | None
    ) -> tuple[Tensor, Columns]:
        if self.generator is None:
            not_sampled = {"drawn_for": np.full(len(tasks), NO_TASK)}
            return choose_actions(self.actor, features, allowed), not_sampled
        actions, draws, distributions = self.actor.explore(features, self.generator, allowed)
        extras = {"drawn_for": tasks, "draw": draws, "distribution": distributions}
        return torch.from_numpy(actions), extras
