"""Soft actor-critic for discrete actions. At zero temperature it is actor-critic DQN.

See Christodoulou 2019, "Soft Actor-Critic for Discrete Action Settings".
"""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, model_validator
from torch import Tensor, nn

from goalrl.learners.base import Learner, Networks
from goalrl.learners.critics import Critic
from goalrl.learners.imitation import advantage_filtered, among_rivals
from goalrl.learners.needs import Needs
from goalrl.learners.values import CriticLoss, ValuesConfig
from goalrl.nn.batch import Batch, ImitationBatch
from goalrl.nn.policies.actors import Actor, ValueActor
from goalrl.nn.policies.masks import masked

# A softmax that has saturated has no gradient left to change its mind with.
_LARGEST_FREE_LOGIT = 3.0


class DiscreteSACConfig(ValuesConfig):
    """These hyperparameters set the temperature, and the entropy that it is tuned to.

    Attributes:
        critics: The number of critics, which is 1 or 2.
        temperature: The initial entropy temperature, alpha.
        learn_temperature: Whether the temperature is tuned automatically toward the target entropy.
        entropy_share: The target entropy, as a fraction of the entropy of a uniform policy.
    """

    name: str = "discrete-sac"
    critics: Annotated[int, Field(gt=0, le=2)] = 2
    temperature: NonNegativeFloat = 0.1
    learn_temperature: bool = True
    entropy_share: Annotated[float, Field(gt=0, lt=1)] = 0.3

    @model_validator(mode="after")
    def _check_temperature(self) -> Self:
        """Refuse to learn a temperature that starts at zero."""
        if self.learn_temperature and not self.temperature:
            raise ValueError("learn_temperature needs a temperature above 0 to start from.")
        return self

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        yield from super().find_unused_keys()
        if not self.learn_temperature:
            yield "at a fixed temperature", ["entropy_share"]

    def fixed_parameters(self) -> tuple[str, ...]:
        return () if self.learn_temperature else ("log_factor",)


class ActorCriticDQNConfig(DiscreteSACConfig):
    """Actor-critic DQN defaults to one critic and no entropy bonus."""

    name: str = "actor-critic-dqn"
    critics: Annotated[int, Field(gt=0, le=2)] = 1
    temperature: NonNegativeFloat = 0.0
    learn_temperature: bool = False


class DiscreteSAC(Learner[DiscreteSACConfig]):
    """This is SAC with a softmax actor, whose expectations over actions are exact sums."""

    config_type = DiscreteSACConfig
    discrete = multi_discrete = True
    gives_errors = True
    needs = Needs(takes_demonstrations=True)

    @classmethod
    def make_actor(cls, config: DiscreteSACConfig, networks: Networks) -> Actor:
        network = networks.make(networks.feature_size, networks.action_size)
        return ValueActor(network, networks.heads, temperature=1)

    def build(self, networks: Networks) -> None:
        config, sizes = self.config, (networks.feature_size, networks.action_size)
        self.values = config.make_values()
        self.critic = Critic(networks.make(*sizes) for _ in range(config.critics))
        self.target_critic = self.make_target(self.critic)
        # Relative to the temperature at the start, which may be zero.
        self.log_factor = nn.Parameter(torch.zeros((), device=self.generator.device))
        learned = [self.log_factor] if config.learn_temperature else []
        self.actor_optimizer = self.make_optimizer([*self.actor.parameters(), *learned])
        self.critic_optimizer = self.make_optimizer(self.critic.parameters())
        self._heads = networks.heads

    @property
    def temperature(self) -> Tensor:
        """Return the current weight of the entropy bonus."""
        return self.config.temperature * self.log_factor.detach().exp()

    def critic_loss(self, batch: Batch) -> CriticLoss:
        """Return the critics' loss against soft targets, and each row's error."""
        with torch.no_grad():
            logits = masked(self.actor.network(batch.next_features), batch.next_allowed)
            soft, _ = self._soft_values(logits, self.target_critic(batch.next_features))
            discount = self.config.discount
            headroom = self.temperature * self._heads.max_entropy * discount / (1 - discount)
            targets = batch.targets(soft, headroom)
            if self._heads.count > 1:
                logits = masked(self.actor.network(batch.features), batch.allowed)
                batch = batch.weighted(self._heads.relevance(logits, batch.actions))
        taken = self._heads.chosen(self.critic(batch.features).permute(1, 2, 0), batch.actions)
        return self.values.loss(batch, taken.T.contiguous().unsqueeze(2), targets)

    def actor_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the actor's loss, and the policy's entropy."""
        with torch.no_grad():
            values = self.critic(batch.features)
        logits = self.actor.network(batch.features)
        soft, entropy = self._soft_values(masked(logits, batch.allowed), values)
        excess = (logits.abs() - _LARGEST_FREE_LOGIT).relu().square()
        return excess.mean() - soft.mean(), entropy.detach().mean()

    def temperature_loss(self, entropy: Tensor, allowed: Tensor | None = None) -> Tensor:
        """Return the loss that moves the temperature until the entropy meets its target."""
        # A share of all actions' entropy may be out of reach, and the temperature would soar.
        wanted = self.config.entropy_share * self._heads.max_entropy_among(allowed)
        return self.log_factor * (entropy - wanted)

    def imitation_loss(self, imitated: ImitationBatch) -> Tensor:
        heads, features = self._heads, imitated.features
        logits = among_rivals(self.actor.network(features), imitated, heads)
        losses = -heads.chosen(heads.log_softmax(logits), imitated.actions)
        return advantage_filtered(
            losses,
            imitated,
            lambda: heads.highest(masked(self.critic(features).amin(dim=0), imitated.allowed)),
        )

    def update(self, batch: Batch) -> dict[str, Tensor]:
        critic_loss = self.critic_loss(batch)
        self.critic_optimizer.step(critic_loss.mean)
        (loss, entropy), imitation = self.actor_loss(batch), self.imitation_terms(batch)
        temperature_loss = self.temperature_loss(entropy, batch.allowed)
        self.actor_optimizer.step(sum(imitation.values(), loss + temperature_loss))
        self.target_critic.follow()
        metrics = {"actor_loss": loss, "entropy": entropy, "temperature": self.temperature}
        return critic_loss.logged() | metrics | imitation

    def _soft_values(self, logits: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's value under the policy with its entropy bonus, and the entropy."""
        log_probabilities = self._heads.log_softmax(logits)
        probabilities = log_probabilities.exp() / self._heads.count
        entropy = -(probabilities * log_probabilities).sum(dim=1)
        return (probabilities * values.amin(dim=0)).sum(dim=1) + self.temperature * entropy, entropy


class ActorCriticDQN(DiscreteSAC):
    """This is discrete SAC with one critic and no entropy bonus."""

    config_type = ActorCriticDQNConfig
    defaults: ClassVar[dict[str, Any]] = {"exploration": {"random_actions": 0.1}}
