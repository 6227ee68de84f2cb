"""Soft actor-critic, with twin critics and a learned temperature."""

import math

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from goalrl.learners.base import Batch, Critic, Learner, LearnerConfig, Networks
from goalrl.learners.imitation import Imitated, cloning_loss
from goalrl.nn.actors import Actor, GaussianActor
from goalrl.nn.targets import frozen


class SACConfig(LearnerConfig):
    name: str = "sac"
    temperature: PositiveFloat = 0.1
    learn_temperature: bool = True
    entropy_in_target: bool = True


class SAC(Learner[SACConfig]):
    config_type = SACConfig
    actor: GaussianActor

    @classmethod
    def make_actor(cls, config: SACConfig, networks: Networks) -> Actor:
        return GaussianActor(networks.make(networks.feature_size, 2 * networks.action_size))

    def build(self, networks: Networks) -> None:
        self.critic = Critic(networks, count=2)
        self.target_critic = self.make_target(self.critic)
        self.log_temperature = nn.Parameter(
            torch.tensor(math.log(self.config.temperature), device=self.generator.device)
        )
        # The actor's loss and the temperature's share no parameter, so one step serves both.
        learned = [self.log_temperature] if self.config.learn_temperature else []
        self.actor_optimizer = self.make_optimizer([*self.actor.parameters(), *learned])
        self.critic_optimizer = self.make_optimizer(self.critic.parameters())
        self._target_entropy = -networks.action_size
        # No policy on [-1, 1] has more entropy per step than the uniform one.
        discount = self.config.discount
        self._most_future_entropy = networks.action_size * math.log(2) * discount / (1 - discount)

    def critic_loss(self, batch: Batch, temperature: Tensor) -> Tensor:
        with torch.no_grad():
            actions, log_density = self.actor.sample_with_log_density(
                batch.next_features, self.generator
            )
            next_values = self.target_critic(batch.next_features, actions).amin(dim=0)
            if self.config.entropy_in_target:
                # One sample of the entropy may lie anywhere, so it is added after the clip.
                targets = batch.targets(next_values, temperature * self._most_future_entropy)
                targets -= batch.discounts * temperature * log_density
            else:
                targets = batch.targets(next_values)
        return torch.square(self.critic(batch.features, batch.actions) - targets).mean()

    def actor_loss(self, batch: Batch, temperature: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the policy's entropy."""
        actions, log_density = self.actor.sample_with_log_density(batch.features, self.generator)
        with frozen(self.critic):
            values = self.critic(batch.features, actions).min(dim=0).values
        entropy = -log_density.mean()
        return -(temperature * entropy + values.mean()), entropy.detach()

    def temperature_loss(self, entropy: Tensor) -> Tensor:
        return self.log_temperature * (entropy - self._target_entropy)

    def imitation_loss(self, imitated: Imitated) -> Tensor:
        return cloning_loss(imitated, self.actor(imitated.features), self.critic)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        temperature = self.log_temperature.detach().exp()
        critic_loss = self.critic_loss(batch, temperature)
        self.critic_optimizer.step(critic_loss)
        actor_loss, entropy = self.actor_loss(batch, temperature)
        imitation = self.imitation_terms(batch)
        self.actor_optimizer.step(
            sum(imitation.values(), actor_loss + self.temperature_loss(entropy))
        )
        self.target_critic.follow()
        return {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "entropy": entropy,
            "temperature": temperature,
            **imitation,
        }
