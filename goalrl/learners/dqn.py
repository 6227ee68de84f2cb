"""DQN-G: double Q-learning on goal-conditioned features. With several tasks it is DQN-GM."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional

from goalrl.learners.base import Batch, Learner, LearnerConfig, Networks
from goalrl.learners.imitation import Imitated, margin_loss
from goalrl.nn.actors import Actor, ValueActor


class DQNConfig(LearnerConfig):
    name: str = "dqn"
    softmax_temperature: NonNegativeFloat = 0.0
    advantage_learning: Annotated[float, Field(ge=0, lt=1)] = 0.0
    imitation_margin: PositiveFloat = 1.0


class DQN(Learner[DQNConfig]):
    config_type = DQNConfig
    discrete = True
    defaults: ClassVar[dict[str, Any]] = {"exploration": {"random_actions": 0.2}}

    @classmethod
    def make_actor(cls, config: DQNConfig, networks: Networks) -> Actor:
        network = networks.make(networks.feature_size, networks.action_size)
        return ValueActor(network, config.softmax_temperature)

    def build(self, networks: Networks) -> None:
        self.target_values = self.make_target(self.actor.network)
        self.optimizer = self.make_optimizer(self.actor.parameters())

    def critic_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            next_actions = self.actor(batch.next_features)
        targets = batch.targets(_chosen(self.target_values(batch.next_features), next_actions))
        if self.config.advantage_learning:
            # Lowers all but the best action, so that small errors no longer change the choice.
            present = self.target_values(batch.features)
            shortfall = present.amax(dim=1) - _chosen(present, batch.actions)
            targets -= self.config.advantage_learning * shortfall
        values = _chosen(self.actor.network(batch.features), batch.actions)
        return functional.mse_loss(values, targets)

    def imitation_loss(self, imitated: Imitated) -> Tensor:
        values = self.actor.network(imitated.features)
        return margin_loss(imitated, values, self.config.imitation_margin)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        critic_loss, imitation = self.critic_loss(batch), self.imitation_terms(batch)
        self.optimizer.step(sum(imitation.values(), critic_loss))
        self.target_values.follow()
        return {"critic_loss": critic_loss, **imitation}


def _chosen(values: Tensor, actions: Tensor) -> Tensor:
    return values.gather(1, actions.unsqueeze(1)).squeeze(1)
