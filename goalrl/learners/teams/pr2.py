"""Probabilistic recursive reasoning (PR2), to any level.

See Wen et al. 2019, "Probabilistic Recursive Reasoning for Multi-Agent Reinforcement Learning", and
Wen et al. 2020, "Modelling Bounded Rationality in Multi-Agent Interactions by Generalized Recursive
Reasoning".
"""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from goalrl.learners.needs import Footprint
from goalrl.learners.teams.base import (
    CoolingConfig,
    GroupActor,
    GroupBatch,
    GroupState,
    ModelingLearner,
    NextActions,
    by_estimate,
    by_member,
)
from goalrl.learners.teams.stein import stein_loss
from goalrl.nn.networks.stacks import broadcast_concat
from goalrl.nn.policies.action_vectors import tanh_log_derivative
from goalrl.nn.policies.masks import masked
from goalrl.nn.targets import frozen

_POISSON_MEAN = 1.5


class PR2Config(CoolingConfig):
    """These hyperparameters set the opponent model's particles, and the level of reasoning.

    Attributes:
        particles: The number of actions that are sampled from the opponent model for each
            transition. It must be even, since Stein variational gradient descent holds half of them
            fixed.
        spread: The standard deviation, before tanh, of the noise on an agent's own action inside
            the soft maximum. It falls to 0 as the temperature is annealed.
        model_values: Whose value the modeled agents are assumed to maximize. With `"own"`, it is
            that of the agent that models them, which suits partners. With `"others"`, the critic
            estimates the value of every agent and each maximizes its own. Set `"others"` for
            rivals.
        level: The depth of level-k reasoning (Wen et al. 2020). Level 0 acts uniformly, and the
            policy and the opponent model respond to each other in turn up to this level.
        poisson_mix: Whether to mix all levels from 1 up to `learner.level`, by a Poisson
            distribution with a mean of 1.5.
        output_l2: The weight of the L2 penalty on the actor's mean squared output, before tanh or
            softmax.
    """

    name: str = "pr2"
    batch_size: Annotated[int, Field(gt=0, le=2**20)] = 64
    particles: Annotated[int, Field(ge=2, le=1024, multiple_of=2)] = 16
    spread: NonNegativeFloat = 1.0
    model_values: Literal["own", "others"] = "own"
    level: Annotated[int, Field(gt=0, le=20)] = 1
    poisson_mix: bool = False
    output_l2: NonNegativeFloat = 0.001

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        yield from super().find_unused_keys()
        if self.level == 1:
            yield "at level 1", ["poisson_mix"]

    def estimate_footprint(self) -> Footprint:
        return Footprint(batch_rows=self.particles + self.level)

    def architecture_keys(self, stored: Any) -> list[str]:
        return [*super().architecture_keys(stored), "level", "poisson_mix"]


class ReasoningActor(GroupActor):
    """Here `network` responds to the others, and `model` samples their responses to it.

    Level 0 is uniform. Without a generator it is the mean of that, and the model gets no noise.
    """

    def __init__(self, config: PR2Config, networks: Any) -> None:
        ego, self.others = networks.ego, networks.others
        # At level 1 there is only noise to answer.
        inputs = networks.feature_size + self.others.size * (config.level > 1)
        super().__init__(networks.make(inputs, ego.size), ego)
        self.model = networks.make(
            networks.feature_size + ego.size + self.others.size, self.others.size
        )
        self._level, self._mixed = config.level, config.poisson_mix

    def forward(self, features: Tensor, allowed: Tensor | None = None) -> Tensor:
        return self.ego.best(masked(self.scores(features, None)[0], allowed))

    def sample(
        self, features: Tensor, generator: torch.Generator, allowed: Tensor | None = None
    ) -> Tensor:
        return self.ego.relaxed(masked(self.scores(features, generator)[0], allowed), generator)

    def scores(
        self, seen: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the scores to act on, and the actions that the highest level reasoned through."""
        last, chain = self._reason(seen, self._level, generator)
        if not self._mixed:
            return last, chain
        chances = [
            _POISSON_MEAN**level / math.factorial(level) for level in range(1, self._level + 1)
        ]
        levels = [
            *(self._reason(seen, level, generator)[0] for level in range(1, self._level)),
            last,
        ]
        mixed = torch.stack(
            [chance * scores for chance, scores in zip(chances, levels, strict=True)]
        )
        return mixed.sum(dim=0) / sum(chances), chain

    def answers(
        self, seen: Tensor, ego: Tensor, count: int, generator: torch.Generator | None
    ) -> Tensor:
        """Return the scores of `count` responses of the others to the member's action."""
        noise = seen.new_zeros(seen.shape[0], count, seen.shape[2], self.others.size)
        if generator is not None:
            noise.normal_(generator=generator)
        # At first the model then gives about what level 0 does.
        scores: Tensor = self.model(broadcast_concat(seen, ego, noise)) + noise
        return scores

    def _reason(
        self, seen: Tensor, level: int, generator: torch.Generator | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the scores at one level of reasoning, and the actions that led to them."""
        if self._level == 1:
            return self.network(seen), []
        first = self.others if level % 2 else self.ego
        chain = [first.middle(seen) if generator is None else first.uniform(seen, 1, generator)]
        for left in reversed(range(1, level)):
            if left % 2:
                chain.append(self.others.relaxed(self.answers(seen, chain[-1], 1, generator)))
            else:
                chain.append(self.ego.relaxed(self.network(broadcast_concat(seen, chain[-1]))))
        return self.network(broadcast_concat(seen, chain[-1])), chain


class PR2(ModelingLearner[PR2Config]):
    """PR2 trains each agent against a learned model of how the others respond to its action."""

    config_type = PR2Config
    defaults: ClassVar[dict[str, Any]] = {"exploration": {"noise": 0.1}}
    actor: ReasoningActor
    volumes: Tensor
    owners: Tensor

    @classmethod
    def make_actor(cls, config: PR2Config, networks: Any) -> ReasoningActor:
        return ReasoningActor(config, networks)

    def build(self, networks: Any) -> None:
        self._others_sizes = sizes = networks.others_sizes
        super().build(networks)
        owners = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        self.register_buffer("owners", owners, persistent=False)
        self.register_buffer("volumes", self.others.volumes(), persistent=False)
        self.actor_optimizer = self.make_optimizer(self.actor.network.parameters())
        self.model_optimizer = self.make_optimizer(self.actor.model.parameters())

    @property
    def estimates(self) -> int:
        return 1 if self.config.model_values == "own" else 1 + len(self._others_sizes)

    def critic_targets(self, batch: GroupBatch, next_joint: NextActions | None) -> Tensor:
        after, temperature = batch.after, self.temperature
        allowed = after.others_allowed
        others = self.others.uniform(after.seen, self.config.particles, self.generator, allowed)
        actions = self.next_actions(after.seen, after.ego_allowed)
        values = self.all_values(self.target_critic, after, actions, others)
        if allowed is None:
            volume = after.others_present @ self.volumes
        else:
            volume = (after.others_present * self.others.volumes_among(allowed)).sum(dim=-1)
        soft = by_estimate(self._soft_maximum(values)) + temperature * volume
        return torch.addcmul(batch.rewards, batch.discounts, soft)

    def model_loss(self, batch: GroupBatch) -> Tensor:
        """Return the Stein loss that moves the opponent model toward a softmax of the values."""
        now, temperature = batch.now, self.temperature

        def log_density(scores: Tensor) -> Tensor:
            others = self.others.relaxed(masked(scores, now.others_allowed))
            values = self.values_to_answer_by(batch, others)
            return values / temperature + tanh_log_derivative(scores).sum(dim=-1)

        particles = self.actor.answers(now.seen, batch.ego, self.config.particles, self.generator)
        return by_member(stein_loss(particles, log_density), batch.actor_weights)

    def values_to_answer_by(self, batch: GroupBatch, others: Tensor) -> Tensor:
        """Return the values that the modeled agents are assumed to maximize.

        With `model_values = "others"`, each agent's entries get the gradient of that agent's value.
        One agent is drawn for each row, and counts for all.
        """
        if self.estimates == 1:
            return self.values(self.critic, batch.now, batch.ego, others)
        count, shape = self.estimates - 1, (*others.shape[:-1], 1)
        asked = torch.randint(count, shape, generator=self.generator, device=others.device)
        others = torch.where(self.owners == asked, others, others.detach())
        values = self.all_values(self.critic, batch.now, batch.ego, others)
        return count * values.gather(-1, 1 + asked)[..., 0]

    def actor_losses(self, batch: GroupBatch) -> dict[str, Tensor]:
        """Return each member's policy loss and, above level 1, the loss between levels."""
        now, config = batch.now, self.config
        scores, chain = self.actor.scores(now.seen, self.generator)
        ego = self.ego.relaxed(masked(scores, now.ego_allowed), self.generator)
        tried = ego
        if spread := config.spread * self.warmth:
            noise = scores.new_empty(len(scores), config.particles, *scores.shape[2:])
            noisy = scores + noise.normal_(0, spread, generator=self.generator)
            tried = self.ego.relaxed(masked(noisy, now.ego_allowed), self.generator)
        with torch.no_grad():
            answers = self.actor.answers(now.seen, tried, config.particles, self.generator)
            others = self.others.best(masked(answers, now.others_allowed))
        soft = self._soft_maximum(self.values(self.critic, now, tried, others))
        losses = {"actor_loss": config.output_l2 * scores.square().mean(dim=-1) - soft}
        if len(chain) >= 2:
            losses["level_loss"] = self._shortfall(now, ego, *chain[-2:])
        return {name: by_member(loss, batch.actor_weights) for name, loss in losses.items()}

    def update_actors(self, batch: GroupBatch) -> dict[str, Tensor]:
        self.model_optimizer.step(self.model_loss(batch).sum())
        with frozen(self.actor.model):
            losses = self.actor_losses(batch)
            self.actor_optimizer.step(torch.stack([*losses.values()]).sum())
        return losses

    def _shortfall(self, now: GroupState, ego: Tensor, lower: Tensor, answer: Tensor) -> Tensor:
        """Return how far the highest level falls short of the one two below it.

        Both play against the others' level between them.
        """
        # The levels reason without masks, and the critic knows only allowed actions.
        lower = self.ego.restricted(lower.detach(), now.ego_allowed, self.generator)
        answer = self.others.restricted(answer.detach(), now.others_allowed, self.generator)
        return self.values(self.critic, now, lower, answer) - self.values(
            self.critic, now, ego, answer
        )

    def _soft_maximum(self, values: Tensor) -> Tensor:
        """Return the log-mean-exp of the values over the particles, at the temperature."""
        temperature = self.temperature
        return temperature * (
            (values / temperature).logsumexp(dim=1, keepdim=True) - math.log(values.shape[1])
        )
