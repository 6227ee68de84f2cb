"""MADDPG, whose critics see the whole team, and independent DDPG, whose critics do not.

See Lowe et al. 2017, "Multi-Agent Actor-Critic for Mixed Cooperative-Competitive Environments".
"""

from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from goalrl.learners.teams.base import (
    GroupActor,
    GroupBatch,
    GroupLearner,
    NextActions,
    TeamConfig,
    by_member,
)
from goalrl.nn.policies.masks import masked


class IndependentDDPGConfig(TeamConfig):
    """This config adds an L2 penalty on the actor's outputs.

    Attributes:
        output_l2: The weight of the L2 penalty on the actor's mean squared output, before tanh or
            softmax.
    """

    name: str = "independent-ddpg"
    output_l2: NonNegativeFloat = 0.001


class MADDPGConfig(IndependentDDPGConfig):
    """MADDPG has the hyperparameters of independent DDPG."""

    name: str = "maddpg"


class RelaxedActor(GroupActor):
    """This actor is deterministic in continuous entries, and samples choices by softmax."""

    def forward(self, features: Tensor, allowed: Tensor | None = None) -> Tensor:
        return self.ego.best(masked(self.network(features), allowed))

    def sample(
        self, features: Tensor, generator: torch.Generator, allowed: Tensor | None = None
    ) -> Tensor:
        return self.ego.relaxed(masked(self.network(features), allowed), generator)


class MADDPG(GroupLearner[Any]):
    """MADDPG trains each agent by DDPG, with a centralized critic."""

    config_type: ClassVar[type[TeamConfig]] = MADDPGConfig
    needs_next_actions = True
    defaults: ClassVar[dict[str, Any]] = {"exploration": {"noise": 0.1}}

    @classmethod
    def make_actor(cls, config: TeamConfig, networks: Any) -> RelaxedActor:
        return RelaxedActor(networks.make(networks.feature_size, networks.ego.size), networks.ego)

    def build(self, networks: Any) -> None:
        super().build(networks)
        self.target_actor = self.make_target(self.actor.network)
        self.actor_optimizer = self.make_optimizer(self.actor.parameters())

    def next_actions(self, seen: Tensor, allowed: Tensor | None = None) -> Tensor:
        actions: Tensor = self.ego.relaxed(masked(self.target_actor(seen), allowed), self.generator)
        return actions

    def critic_targets(self, batch: GroupBatch, next_joint: NextActions | None) -> Tensor:
        assert next_joint is not None
        values = self.values(
            self.target_critic, batch.after, next_joint.ego_next, next_joint.others_next
        )
        return torch.addcmul(batch.rewards, batch.discounts, values).clamp_(*batch.value_range)

    def actor_loss(self, batch: GroupBatch) -> Tensor:
        """Return each member's loss, with the other agents' actions taken from the batch."""
        scores = self.actor.network(batch.now.seen)
        actions = self.ego.relaxed(masked(scores, batch.now.ego_allowed), self.generator)
        values = self.values(self.critic, batch.now, actions, batch.others)
        return by_member(
            self.config.output_l2 * scores.square().mean(dim=-1) - values, batch.actor_weights
        )

    def update_actors(self, batch: GroupBatch) -> dict[str, Tensor]:
        loss = self.actor_loss(batch)
        self.actor_optimizer.step(loss.sum())
        self.target_actor.follow()
        return {"actor_loss": loss}


class IndependentDDPG(MADDPG):
    """This baseline trains each agent by DDPG, with a critic that sees that agent alone."""

    config_type = IndependentDDPGConfig
    central = False
