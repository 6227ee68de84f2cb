"""Implicit Q-learning (IQL), for offline data.

See Kostrikov et al. 2022, "Offline Reinforcement Learning with Implicit Q-Learning", and for goals
Park et al. 2025, "OGBench: Benchmarking Offline Goal-Conditioned RL". Only the actor's loss ever
asks a critic about an action that is not in the data.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from goalrl.learners.base import Networks
from goalrl.learners.continuous.actor_critic import ActorCritic, ActorCriticConfig
from goalrl.learners.critics import Distance
from goalrl.learners.imitation import squared_distances
from goalrl.learners.needs import Footprint, Needs
from goalrl.nn.batch import Batch
from goalrl.nn.policies.actors import Actor, TanhActor

_MOST_WEIGHT = 100.0


class IQLConfig(ActorCriticConfig):
    """These hyperparameters set the expectile, and how the policy is extracted.

    Attributes:
        expectile: The expectile of the dataset's action values that a state's value is fitted to.
            With 0.5 that is their mean, and near 1 it approaches their maximum.
        extraction: How the policy is extracted. With `"gradient"`, the actor maximizes the first
            critic, with a behavior cloning term weighted by `learner.imitation_weight` (DDPG+BC).
            With `"advantage"`, it clones each action with the weight exp(advantage / temperature),
            up to 100 (advantage-weighted regression).
        advantage_temperature: The temperature of advantage-weighted regression.
    """

    name: str = "iql"
    critics: Annotated[int, Field(gt=0, le=100)] = 2
    expectile: Annotated[float, Field(gt=0, lt=1)] = 0.9
    extraction: Literal["gradient", "advantage"] = "gradient"
    imitation_weight: NonNegativeFloat = 3.0
    advantage_temperature: PositiveFloat = 0.3

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        yield from super().find_unused_keys()
        other = "advantage_temperature" if self.extraction == "gradient" else "imitation_weight"
        yield f"with extraction = {self.extraction!r}", [other]

    def estimate_footprint(self) -> Footprint:
        return super().estimate_footprint().with_networks(self.critics + 1)


class IQL(ActorCritic[IQLConfig]):
    """IQL fits a value network by expectile regression, and bootstraps its critics from that."""

    config_type = IQLConfig
    needs = Needs(
        takes_demonstrations=True,
        shares_encoder=True,
        stitching_defaults={"learner": {"critic": "distance", "critics": 1, "imitation_weight": 1}},
    )
    defaults: ClassVar[dict[str, Any]] = {"exploration": {"noise": 0.1, "random_actions": 0.0}}

    @classmethod
    def make_actor(cls, config: IQLConfig, networks: Networks) -> Actor:
        return TanhActor(networks.make(networks.feature_size, networks.action_size))

    def build(self, networks: Networks) -> None:
        super().build(networks)
        by_distance = self.config.critic == "distance"
        self.value = (
            Distance(networks, 0) if by_distance else networks.make(networks.feature_size, 1)
        )
        self.value_optimizer = self.make_optimizer(self.value.parameters())
        self.actor_optimizer = self.make_optimizer(self.actor.parameters())

    def advantages(self, batch: Batch) -> Tensor:
        """Return the advantages of the data's actions, with gradients for the value network."""
        with torch.no_grad():
            shown = self.values.mean(self.target_predictions(batch.features, batch.actions))
        advantages: Tensor = shown - self.values(self.value(batch.features))
        return advantages

    def value_loss(self, batch: Batch, advantages: Tensor) -> Tensor:
        """Return the expectile loss, which values a state by the better actions taken there."""
        expectile = self.config.expectile
        return batch.mean(
            torch.where(advantages > 0, expectile, 1 - expectile) * advantages.square()
        )

    def critic_targets(self, batch: Batch) -> Tensor:
        return batch.targets(self.values(self.value(batch.next_features)))

    def actor_loss(self, batch: Batch, advantages: Tensor) -> Tensor:
        """Return the loss of DDPG with behavioral cloning, or of advantage-weighted regression."""
        config, actions = self.config, self.actor(batch.features)
        distances = squared_distances(actions, batch.actions)
        if config.extraction == "gradient":
            values = self.q_values(batch.features, actions, [0]).squeeze(0)
            return (config.imitation_weight * distances - values).mean()
        exponents = advantages.detach() / config.advantage_temperature
        return (exponents.clamp_max(math.log(_MOST_WEIGHT)).exp() * distances).mean()

    def update(self, batch: Batch) -> dict[str, Tensor]:
        self.values.set_range(batch.value_range)
        self._advantages = self.advantages(batch)
        self.value_optimizer.step(loss := self.value_loss(batch, self._advantages))
        return super().update(batch) | {"value_loss": loss}

    def update_actor(self, batch: Batch) -> dict[str, Tensor]:
        self.actor_optimizer.step(loss := self.actor_loss(batch, self._advantages))
        return {"actor_loss": loss}
