"""Soft actor-critic (SAC), with twin critics and a learned temperature.

See Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications".
"""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Self

import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor, nn
from torch.nn import functional

from goalrl.learners.base import Networks
from goalrl.learners.continuous.actor_critic import ActorCritic, ActorCriticConfig
from goalrl.learners.needs import Needs
from goalrl.nn.batch import Batch
from goalrl.nn.policies.actors import Actor, GaussianActor

_EXPERT_DEFAULTS = {
    "learner": {
        "hidden_sizes": [256, 256],
        "learning_rate": 3e-4,
        "target_rate": 0.005,
        "target_interval": 1,
    },
    "train": {"base_steps": 1_000_000, "updates_per_step": 1.0},
}


class SACConfig(ActorCriticConfig):
    """These hyperparameters set the entropy temperature, and how soft values are estimated.

    Attributes:
        temperature: The initial entropy temperature, alpha.
        learn_temperature: Whether the temperature is tuned automatically toward the target entropy.
        entropy_in_target: Whether the critic's target includes the entropy bonus.
        value_network: Whether targets bootstrap from a separate state-value network, as in the
            first version of SAC.
    """

    name: str = "sac"
    critics: Annotated[int, Field(gt=0, le=100)] = 2
    temperature: PositiveFloat = 0.1
    learn_temperature: bool = True
    entropy_in_target: bool = True
    value_network: bool = False

    @model_validator(mode="after")
    def _check_soft_values(self) -> Self:
        """Refuse a critic that cannot represent values with an entropy bonus."""
        if self.critic == "metric-residual" and self.entropy_in_target:
            raise ValueError(
                'critic = "metric-residual" cannot exceed the best return, and soft values do. '
                "Set entropy_in_target = false."
            )
        return self

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        yield from super().find_unused_keys()
        if self.value_network:
            yield "with a value network", ["target_critics"]

    def fixed_parameters(self) -> tuple[str, ...]:
        return () if self.learn_temperature else ("log_temperature",)


class SAC(ActorCritic[SACConfig]):
    """SAC trains a squashed Gaussian actor, for continuous actions, on value plus entropy."""

    config_type = SACConfig
    needs = Needs(
        takes_demonstrations=True,
        takes_memory=True,
        shares_encoder=True,
        expert_defaults=_EXPERT_DEFAULTS,
    )
    actor: GaussianActor

    @classmethod
    def make_actor(cls, config: SACConfig, networks: Networks) -> Actor:
        return GaussianActor(networks.make(networks.feature_size, 2 * networks.action_size))

    def build(self, networks: Networks) -> None:
        super().build(networks)
        self.log_temperature = nn.Parameter(
            torch.tensor(math.log(self.config.temperature), device=self.generator.device)
        )
        # These losses share no parameter with the actor's, so one step serves all.
        learned = [self.log_temperature] if self.config.learn_temperature else []
        if self.config.value_network:
            self.state_value = networks.make(networks.feature_size, 1)
            self.target_state_value = self.make_target(self.state_value)
            learned += self.state_value.parameters()
        self.actor_optimizer = self.make_optimizer([*self.actor.parameters(), *learned])
        self.target_entropy = -networks.action_size
        # No policy on [-1, 1] has more entropy per step than the uniform one.
        discount = self.config.discount
        self.most_future_entropy = networks.action_size * math.log(2) * discount / (1 - discount)

    def critic_targets(self, batch: Batch) -> Tensor:
        bonus = self.log_temperature.exp() if self.config.entropy_in_target else 0.0
        headroom = bonus * self.most_future_entropy
        if self.config.value_network:
            return batch.targets(self.target_state_value(batch.next_features)[:, 0], headroom)
        actions, log_density = self.actor.sample_with_log_density(
            batch.next_features, self.generator
        )
        next_values = self.values.mean(self.target_predictions(batch.next_features, actions))
        # One sample of the entropy may lie anywhere, so it is added after the clip.
        return batch.targets(next_values, headroom) - batch.discounts * bonus * log_density

    def actor_terms(self, batch: Batch) -> dict[str, Tensor]:
        """Return the actor's loss, any value network's loss, the entropy and the temperature."""
        temperature = self.log_temperature.detach().exp()
        actions, log_density = self.actor.sample_with_log_density(batch.features, self.generator)
        by_critic = self.q_values(batch.features, actions)
        values = by_critic.min(dim=0).values if len(by_critic) == 2 else by_critic.mean(dim=0)
        entropy = -log_density.mean()
        terms = {
            "actor_loss": -(temperature * entropy + values.mean()),
            "entropy": entropy.detach(),
            "temperature": temperature,
        }
        if self.config.value_network:
            soft = values - self.config.entropy_in_target * temperature * log_density
            estimates = self.state_value(batch.features)[:, 0]
            terms["value_loss"] = functional.mse_loss(estimates, soft.detach())
        return terms

    def temperature_loss(self, entropy: Tensor) -> Tensor:
        """Return the loss that moves the temperature until the entropy meets its target."""
        return self.log_temperature * (entropy - self.target_entropy)

    def update_actor(self, batch: Batch) -> dict[str, Tensor]:
        terms = self.actor_terms(batch) | self.imitation_terms(batch)
        losses = (value for name, value in terms.items() if name.endswith("_loss"))
        self.actor_optimizer.step(sum(losses, self.temperature_loss(terms["entropy"])))
        return terms

    def update_targets(self) -> None:
        (self.target_state_value if self.config.value_network else self.target_critic).follow()
