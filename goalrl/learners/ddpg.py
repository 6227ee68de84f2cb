"""DDPG-G: deterministic policy gradients on goal-conditioned features."""

from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from goalrl.learners.base import Batch, Critic, Learner, LearnerConfig, Networks
from goalrl.learners.imitation import Imitated, cloning_loss
from goalrl.nn.actors import Actor, TanhActor
from goalrl.nn.targets import frozen


class DDPGConfig(LearnerConfig):
    name: str = "ddpg"
    action_l2: NonNegativeFloat = 0.1
    inverted_gradients: bool = False


class DDPG(Learner[DDPGConfig]):
    config_type = DDPGConfig
    defaults: ClassVar[dict[str, Any]] = {"exploration": {"noise": 0.2, "random_actions": 0.2}}

    @classmethod
    def make_actor(cls, config: DDPGConfig, networks: Networks) -> Actor:
        return TanhActor(networks.make(networks.feature_size, networks.action_size))

    def build(self, networks: Networks) -> None:
        self.critic = Critic(networks, count=1)
        self.target_actor = self.make_target(self.actor)
        self.target_critic = self.make_target(self.critic)
        self.actor_optimizer = self.make_optimizer(self.actor.parameters())
        self.critic_optimizer = self.make_optimizer(self.critic.parameters())

    def critic_loss(self, batch: Batch) -> Tensor:
        next_actions = self.target_actor(batch.next_features)
        targets = batch.targets(self.target_critic(batch.next_features, next_actions))
        return functional.mse_loss(self.critic(batch.features, batch.actions), targets)

    def actor_loss(self, batch: Batch) -> Tensor:
        actions = self.actor(batch.features)
        judged = _with_inverted_gradient(actions) if self.config.inverted_gradients else actions
        with frozen(self.critic):
            values = self.critic(batch.features, judged)
        return torch.sub(self.config.action_l2 * actions.square().mean(), values.mean())

    def imitation_loss(self, imitated: Imitated) -> Tensor:
        return cloning_loss(imitated, self.actor(imitated.features), self.critic)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        critic_loss = self.critic_loss(batch)
        self.critic_optimizer.step(critic_loss)
        actor_loss, imitation = self.actor_loss(batch), self.imitation_terms(batch)
        self.actor_optimizer.step(sum(imitation.values(), actor_loss))
        self.target_actor.follow()
        self.target_critic.follow()
        return {"critic_loss": critic_loss, "actor_loss": actor_loss, **imitation}


def _with_inverted_gradient(actions: Tensor) -> Tensor:
    """The same actions, with each push scaled by the share of [-1, 1] left in its direction."""
    position = actions.detach()
    result = actions.clone()
    # The loss is -Q, so a negative gradient is a push upward.
    result.register_hook(
        lambda gradient: gradient * torch.where(gradient < 0, 1 - position, position + 1) / 2
    )
    return result
