"""ROMMEO, and PR2-Soft, which has the same losses and reasons in the other direction.

See Tian et al. 2019, "A Regularized Opponent Model with Maximum Entropy Objective", and Wen et al.
2019, "Probabilistic Recursive Reasoning for Multi-Agent Reinforcement Learning".
"""

from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from goalrl.learners.needs import Footprint
from goalrl.learners.teams.base import (
    CoolingConfig,
    GroupActor,
    GroupBatch,
    GroupState,
    ModelingLearner,
    NextActions,
    TeamConfig,
    by_member,
)
from goalrl.nn.networks.stacks import broadcast_concat
from goalrl.nn.policies.action_vectors import ActionSample, masked_distributions
from goalrl.nn.policies.masks import masked


class ROMMEOConfig(CoolingConfig):
    """These hyperparameters set how many joint actions are sampled for each row.

    Attributes:
        particles: The number of actions that are sampled from the opponent model for each
            transition.
    """

    name: str = "rommeo"
    batch_size: Annotated[int, Field(gt=0, le=2**20)] = 64
    particles: Annotated[int, Field(ge=2, le=1024)] = 4

    def estimate_footprint(self) -> Footprint:
        return Footprint(weights=2, batch_rows=self.particles, outputs=2)


class PR2SoftConfig(ROMMEOConfig):
    """PR2-Soft has the hyperparameters of ROMMEO."""

    name: str = "pr2-soft"


class Imagined(NamedTuple):
    """These are sampled joint actions, with the log probability of each entry."""

    ego: ActionSample
    ego_logs: Tensor
    others: ActionSample
    others_logs: Tensor


class ModelingActor(GroupActor):
    """Here `network` gives the member's distribution, and `model` that of the others.

    One of the two is conditioned on a sample from the other.
    """

    def __init__(self, networks: Any, answers: bool) -> None:
        ego, self.others, size = networks.ego, networks.others, networks.feature_size
        super().__init__(networks.make(size + self.others.size * answers, 2 * ego.size), ego)
        self.model = networks.make(size + ego.size * (not answers), 2 * self.others.size)
        self._answers = answers

    def forward(self, features: Tensor, allowed: Tensor | None = None) -> Tensor:
        if self._answers:
            expected = self.others.best(self.model(features)[..., : self.others.size])
            features = torch.cat([features, expected], dim=-1)
        return self.ego.best(masked(self.network(features)[..., : self.ego.size], allowed))

    def sample(
        self, features: Tensor, generator: torch.Generator, allowed: Tensor | None = None
    ) -> Tensor:
        if self._answers:
            expected = self.others.draw(self.model(features), 1, generator).actions
            features = torch.cat([features, expected], dim=-1)
        distributions = masked_distributions(self.network(features), allowed)
        return self.ego.draw(distributions, 1, generator).actions

    def imagine(
        self, seen: Tensor, count: int, generator: torch.Generator, allowed: Tensor | None = None
    ) -> Imagined:
        """Return joint actions. The model goes without the others' masks, as it must in acting."""
        sides = [(self.network, self.ego, allowed), (self.model, self.others, None)]
        inputs, drawn = seen, []
        for network, vectors, mask in sides[:: -1 if self._answers else 1]:
            distributions = masked_distributions(network(inputs), mask)
            draw = vectors.draw(distributions, count, generator)
            drawn.append((draw, vectors.log_probabilities(distributions, draw)))
            inputs = broadcast_concat(seen, draw.actions)
        ego, others = drawn[:: -1 if self._answers else 1]
        return Imagined(*ego, *others)


class ROMMEO(ModelingLearner[ROMMEOConfig]):
    """ROMMEO learns a soft policy and an opponent model that is regularized toward a prior."""

    config_type: ClassVar[type[TeamConfig]] = ROMMEOConfig
    answers: ClassVar[bool] = True
    """If this is True, the policy responds to the opponent model, and else the reverse."""
    actor: ModelingActor

    @classmethod
    def make_actor(cls, config: ROMMEOConfig, networks: Any) -> ModelingActor:
        return ModelingActor(networks, cls.answers)

    def build(self, networks: Any) -> None:
        super().build(networks)
        self.prior = networks.make(networks.feature_size, 2 * self.others.size)
        self.prior_optimizer = self.make_optimizer(self.prior.parameters())
        self.actor_optimizer = self.make_optimizer(self.actor.parameters())

    def soft_values(self, critic: nn.Module, state: GroupState, imagined: Imagined) -> Tensor:
        """Return Q - temperature * log policy - log model + log prior.

        A temperature above 1 weighs the last two as well. Else the model would settle before the
        policy has learned to answer all that the others might do.
        """
        with torch.no_grad():
            prior = self.prior(state.seen)
        surprise = imagined.others_logs - self.others.log_probabilities(prior, imagined.others)
        # The critic knows only allowed actions.
        others = self.others.restricted(
            imagined.others.actions, state.others_allowed, self.generator
        )
        soft: Tensor = (
            self.values(critic, state, imagined.ego.actions, others)
            - self.temperature * (imagined.ego_logs * state.ego_present).sum(dim=-1)
            - max(self.temperature, 1) * (surprise * state.others_present).sum(dim=-1)
        )
        return soft

    def critic_targets(self, batch: GroupBatch, next_joint: NextActions | None) -> Tensor:
        imagined = self.actor.imagine(batch.after.seen, 1, self.generator, batch.after.ego_allowed)
        values = self.soft_values(self.target_critic, batch.after, imagined)
        return torch.addcmul(batch.rewards, batch.discounts, values)

    def prior_loss(self, batch: GroupBatch) -> Tensor:
        """Return the negative log likelihood of the others' stored actions under the prior."""
        now = batch.now
        logs = self.others.log_probabilities(
            self.prior(now.seen), self.others.as_sample(batch.others)
        )
        return by_member(-(logs * now.others_present).sum(dim=-1), batch.actor_weights)

    def actor_loss(self, batch: GroupBatch) -> Tensor:
        """Return one loss for the policy and the opponent model, which gives each its gradient."""
        count = self.config.particles
        imagined = self.actor.imagine(batch.now.seen, count, self.generator, batch.now.ego_allowed)
        losses = -self.soft_values(self.critic, batch.now, imagined)
        if self.ego.has_choices or self.others.has_choices:
            # No gradient passes through a choice, so its probability follows its advantage.
            ego, others = (
                self.ego.of_choices(imagined.ego_logs),
                self.others.of_choices(imagined.others_logs),
            )
            logs = ego.sum(dim=-1) + others.sum(dim=-1)
            excess = (losses - losses.mean(dim=1, keepdim=True)).detach() * (count / (count - 1))
            losses = losses + (logs - logs.detach()) * excess
        return by_member(losses, batch.actor_weights)

    def update_actors(self, batch: GroupBatch) -> dict[str, Tensor]:
        losses = {"prior_loss": self.prior_loss(batch), "actor_loss": self.actor_loss(batch)}
        self.prior_optimizer.step(losses["prior_loss"].sum())
        self.actor_optimizer.step(losses["actor_loss"].sum())
        return losses


class PR2Soft(ROMMEO):
    """PR2-Soft is ROMMEO whose opponent model responds to the policy's action."""

    config_type = PR2SoftConfig
    answers = False
