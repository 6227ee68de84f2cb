"""The plain behavior: what a policy's networks do with a state."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import torch
from torch import Tensor

from goalrl.core.data import Array, Columns, Decision, Situation, State
from goalrl.nn.actors import Actor
from goalrl.nn.encoder import Encoder
from goalrl.nn.rows import picked


class ActorBehavior:
    """Collecting, evaluating, a loaded policy and an exported graph all act through one of these.

    A subclass that carries memory, reads `info` or notes extras overrides `act`.
    """

    info_keys: Sequence[str] = ()

    def __init__(
        self,
        encoder: Encoder,
        actor: Actor,
        goal_sources: Array,
        history: int,
    ) -> None:
        self.encoder = encoder
        self.actor = actor
        self.history = history
        self.generator: torch.Generator | None = None
        follows_a_part = (goal_sources >= goal_sources.shape[1]).any()
        self._goal_sources = goal_sources if follows_a_part else None

    def sampling(self, generator: torch.Generator) -> Self:
        """A twin on the same networks, which samples as its actor does to explore."""
        twin = copy(self)
        twin.generator = generator
        return twin

    def initial_memory(self) -> Columns:
        return {}

    def act(self, situation: Situation, memory: Columns) -> Decision:
        with torch.inference_mode():
            actions = self.choose(situation.state, situation.tasks)
        return Decision(actions.numpy(), {}, {})

    def choose(self, state: State, tasks: Array) -> Tensor:
        """Export traces this, with tensors in place of the arrays."""
        features = self.features(state, tasks)
        if self.generator is not None:
            return self.actor.sample(features, self.generator)
        actions: Tensor = self.actor(features)
        return actions

    def features(self, state: State, tasks: Array) -> Tensor:
        """Each row's, toward its task's goal."""
        if self._goal_sources is not None:
            goals = picked([state.desired, state.achieved], self._goal_sources, tasks)
            state = state._replace(desired=goals)
        features: Tensor = self.encoder(state, tasks)
        return features
