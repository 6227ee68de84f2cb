"""Deep Q-learning (DQN) with goals and tasks, and its usual extensions.

See Mnih et al. 2015, "Human-level Control through Deep Reinforcement Learning". The extensions
are double (van Hasselt et al. 2016), dueling (Wang et al. 2016) and averaged (Anschel et al. 2017).
"""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor, nn

from goalrl.learners.base import Learner, Networks
from goalrl.learners.imitation import margin_loss
from goalrl.learners.needs import Footprint, Needs
from goalrl.learners.values import CriticLoss, DistributionConfig
from goalrl.nn.batch import Batch, ImitationBatch
from goalrl.nn.networks.noisy_mlp import weight_noise
from goalrl.nn.policies.actors import Actor, ValueActor, choose_actions
from goalrl.nn.policies.masks import masked
from goalrl.nn.targets import TargetNetwork


class DQNConfig(DistributionConfig):
    """These hyperparameters switch on double, dueling, noisy and averaged DQN, among others.

    Attributes:
        double: Whether to use double Q-learning (van Hasselt et al. 2016).
        dueling: Whether to use a dueling network (Wang et al. 2016). Its value and advantages share
            all hidden layers.
        noisy: Whether the dense layers have learned, factorized noise, as in NoisyNet (Fortunato et
            al. 2018). The value and the double Q-learning choice share one sample of the noise. To
            explore by this noise alone, set `exploration.random_actions = 0`.
        averaged_targets: The number of recent target networks whose mean is the target, as in
            Averaged-DQN (Anschel et al. 2017). Use it with hard target updates.
        softmax_temperature: Above 0, the agent explores by sampling from a softmax over its action
            values, with this temperature.
        advantage_learning: The alpha of advantage learning. An action's target is lowered by alpha
            times the gap between its value and the best one, which keeps a greedy policy from
            looping on long paths.
        imitation_margin: The margin of the large-margin imitation loss on demonstrations.
    """

    name: str = "dqn"
    double: bool = True
    dueling: bool = False
    noisy: bool = False
    averaged_targets: Annotated[int, Field(gt=0, le=100)] = 1
    softmax_temperature: NonNegativeFloat = 0.0
    advantage_learning: Annotated[float, Field(ge=0, lt=1)] = 0.0
    imitation_margin: PositiveFloat = 1.0

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        """Refuse extensions that do not go together."""
        if self.atoms > 1 and self.advantage_learning:
            raise ValueError("advantage_learning leaves the support of atoms. Set it to 0.")
        if self.noisy and self.network:
            raise ValueError("noisy needs goalrl's own networks, so leave out network.")
        return self

    def estimate_footprint(self) -> Footprint:
        return super().estimate_footprint().with_networks(self.averaged_targets)

    def architecture_keys(self, stored: Mapping[str, Any]) -> list[str]:
        return [*super().architecture_keys(stored), "dueling"]


class QActor(ValueActor):
    """This actor's network gives `values.size` outputs for each action.

    With dueling, the outputs for the state's value come first.
    """

    def __init__(self, config: DQNConfig, networks: Networks) -> None:
        values, columns = config.make_values(), networks.action_size + config.dueling
        network = networks.make(networks.feature_size, columns * values.size, noisy=config.noisy)
        super().__init__(network, networks.heads, config.softmax_temperature)
        self.values = values
        self._dueling, self._noisy = config.dueling, config.noisy

    def arrange(self, flat: Tensor) -> Tensor:
        """Return a network's outputs as [rows, actions, size], with any dueling applied."""
        outputs = flat.view(flat.shape[0], -1, self.values.size)
        if not self._dueling:
            return outputs
        return self.heads.centered(outputs[:, 1:], outputs[:, :1])

    def action_values(self, features: Tensor) -> Tensor:
        values: Tensor = self.values(self.arrange(self.network(features)))
        return values

    def sample(
        self, features: Tensor, generator: torch.Generator, allowed: Tensor | None = None
    ) -> Tensor:
        with self.noise(self, generator):
            return super().sample(features, generator, allowed)

    def noise(self, networks: nn.Module, generator: torch.Generator) -> Any:
        """Return a context in which noisy networks have freshly drawn weight noise."""
        return weight_noise(networks, generator) if self._noisy else nullcontext()


class DQN(Learner[DQNConfig]):
    """DQN learns action values for discrete actions, and acts greedily on them."""

    config_type = DQNConfig
    discrete = multi_discrete = True
    gives_errors = True
    needs = Needs(takes_demonstrations=True, takes_memory=True)
    defaults: ClassVar[dict[str, Any]] = {"exploration": {"random_actions": 0.2}}
    actor: QActor

    @classmethod
    def make_actor(cls, config: DQNConfig, networks: Networks) -> Actor:
        return QActor(config, networks)

    def build(self, networks: Networks) -> None:
        config = self.config
        self.target_values = TargetNetwork(
            self.actor.network, config.target_rate, config.target_interval, config.averaged_targets
        )
        self.optimizer = self.make_optimizer(self.with_shared(self.actor))

    def critic_loss(self, batch: Batch) -> CriticLoss:
        """Return the temporal-difference loss, and each row's error."""
        values, heads = self.actor.values, self.actor.heads
        values.set_range(batch.value_range)
        with torch.no_grad():
            ahead = self._target_predictions(batch.next_features)
            if self.config.double:
                choices = choose_actions(self.actor, batch.next_features, batch.next_allowed)
            else:
                choices = heads.best(masked(values.mean(ahead), batch.next_allowed))
            targets = values.targets(batch, heads.chosen(ahead, choices))
            if self.config.advantage_learning:
                # Lowers all but the best action, so that small errors no longer change the choice.
                present = values.mean(self._target_predictions(batch.features))
                best = heads.highest(masked(present, batch.allowed))
                shortfall = best - heads.chosen(present, batch.actions)
                targets -= self.config.advantage_learning * shortfall
        outputs = self.actor.arrange(self.actor.network(batch.features))
        taken = heads.picked(outputs, batch.actions)
        if heads.count == 1:
            return values.loss(batch, taken.squeeze(1), targets)
        relevance = heads.relevance(masked(values(outputs.detach()), batch.allowed), batch.actions)
        return values.loss(batch.weighted(relevance), values.pooled(taken), targets)

    def estimate_values(self, batch: Batch) -> Tensor:
        values = self.actor.action_values(batch.features)
        return self.actor.heads.highest(masked(values, batch.allowed))

    def imitation_loss(self, imitated: ImitationBatch) -> Tensor:
        values = self.actor.action_values(imitated.features)
        return margin_loss(imitated, values, self.actor.heads, self.config.imitation_margin)

    def clone(self, batch: Batch) -> dict[str, Tensor]:
        self.actor.values.set_range(batch.value_range)
        return super().clone(batch)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        with self.actor.noise(self, self.generator):
            loss, imitation = self.critic_loss(batch), self.imitation_terms(batch)
        self.optimizer.step(sum(imitation.values(), loss.mean))
        self.target_values.follow()
        return loss.logged() | imitation

    def _target_predictions(self, features: Tensor) -> Tensor:
        """Return the mean prediction of the last `averaged_targets` target networks."""
        first, *older = (
            self.actor.values.prediction(self.actor.arrange(network(features)))
            for network in self.target_values.copies
        )
        return sum(older, first) / (len(older) + 1) if older else first
