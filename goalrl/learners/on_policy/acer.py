"""Actor-critic with experience replay (ACER).

See Wang et al. 2017, "Sample Efficient Actor-Critic with Experience Replay".
"""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, NamedTuple, cast

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from goalrl.core.data import Array
from goalrl.core.settings import Share
from goalrl.learners.base import Networks
from goalrl.learners.needs import BatchPlan
from goalrl.learners.on_policy.base import ON_POLICY, OnPolicyConfig, OnPolicyLearner
from goalrl.learners.on_policy.returns import traced_errors
from goalrl.nn.batch import TrajectoryBatch
from goalrl.nn.policies.stochastic_actors import CategoricalActor, StochasticActor

# A continuous critic subtracts the mean advantage of this many actions sampled from the policy.
_DUELING_DRAWS = 5
_MOST_LOG_RATIO = 30.0
_TINY = 1e-8


class ACERConfig(OnPolicyConfig):
    """These hyperparameters set the replay ratio, the truncation and the trust region.

    Attributes:
        replays: The number of updates on older steps after each rollout.
        truncation: The value at which importance ratios are truncated.
        trust_region: The size, delta, of the trust region around the average policy. That policy
            follows the trained one at `learner.target_rate`.
    """

    name: str = "acer"
    target_rate: Annotated[float, Field(gt=0, le=1)] = 0.01
    target_interval: PositiveInt = 1
    entropy_weight: NonNegativeFloat = 0.001
    trace_decay: Share = 1.0
    replays: Annotated[int, Field(ge=0, le=1000)] = 4
    truncation: PositiveFloat = 10.0
    trust_region: NonNegativeFloat = 1.0

    def plan_batches(self) -> BatchPlan:
        return super().plan_batches()._replace(replays=self.replays)


class Estimates(NamedTuple):
    """These are the values of states and of the actions taken, in the critic's units.

    Those units are returns as `ValueScale` normalizes them.
    `others` are further actions, each with its probability and its value.
    """

    values: Tensor
    taken: Tensor
    others: list[tuple[Tensor, Tensor, Tensor]]


class ACER(OnPolicyLearner[ACERConfig]):
    """ACER trains on each rollout and on older ones, with Retrace and a trust region."""

    config_type = ACERConfig
    multi_discrete = False
    needs = replace(
        ON_POLICY,
        meaningless_keys=(*ON_POLICY.meaningless_keys, "learner.batch_size"),
        goal_defaults={"train": {"cycle_length": 25}},
    )
    defaults: ClassVar[dict[str, Any]] = {
        "train": {"warmup_steps": 0, "environments": 8, "cycle_length": 20},
        "replay": {"capacity": 50_000},
        "init": {"hold_updates": 50},
    }

    def build(self, networks: Networks) -> None:
        super().build(networks)
        features, actions = networks.feature_size, networks.action_size
        self._discrete = isinstance(self.actor, CategoricalActor)
        self.critic = networks.make(features, actions if self._discrete else 1)
        learned = [*self.critic.parameters()]
        if not self._discrete:
            self.advantage = networks.make(features + actions, 1)
            learned += self.advantage.parameters()
        self.critic_optimizer = self.make_optimizer(learned)
        self.actor_optimizer = self.make_optimizer(self.actor.parameters())
        self.average = self.make_target(self.actor)

    def estimate(self, batch: TrajectoryBatch, distributions: Tensor) -> Estimates:
        """Return the values, by a sum over discrete actions or a stochastic dueling network."""
        outputs = self.critic(batch.features)
        if self._discrete:
            probabilities, table = distributions.softmax(dim=1), outputs.detach()
            others = [
                (torch.full_like(batch.draws, action), probabilities[:, action], table[:, action])
                for action in range(table.shape[1])
            ]
            taken = outputs.gather(1, batch.draws[:, None])[:, 0]
            return Estimates((probabilities * table).sum(dim=1), taken, others)
        draws = self.actor.draw(distributions.repeat(_DUELING_DRAWS, 1), self.generator)
        actions = self.actor.bounded(torch.cat([batch.draws, draws]))
        inputs = torch.cat([batch.features.repeat(1 + _DUELING_DRAWS, 1), actions], dim=1)
        advantages = self.advantage(inputs).view(1 + _DUELING_DRAWS, -1)
        taken, other = outputs[:, 0] + advantages[:2] - advantages[1:].mean(dim=0)
        return Estimates(
            outputs[:, 0], taken, [(draws[: len(taken)], torch.ones_like(taken), other.detach())]
        )

    def targets(self, batch: TrajectoryBatch, estimates: Estimates, traces: Array) -> Array:
        """Return the Retrace targets of the actions taken, as returns."""
        values, taken = map(self.scale.to_returns, estimates[:2])
        traces = self.config.trace_decay * traces * batch.drawn
        errors = traced_errors(batch, taken, values.clip(*batch.value_range), traces)
        return (taken + errors).clip(*batch.value_range)

    def objectives(
        self, batch: TrajectoryBatch, distributions: Tensor, estimates: Estimates, returns: Tensor
    ) -> Tensor:
        """Return each row's truncated policy-gradient objective, with its bias correction."""
        actor, limit, values = self.actor, self.config.truncation, estimates.values.detach()

        def logs_and_ratios(draws: Tensor) -> tuple[Tensor, Tensor]:
            logs = actor.log_probabilities(distributions, draws)
            log_ratios = logs.detach() - actor.log_probabilities(batch.distributions, draws)
            return logs, log_ratios.clamp(-_MOST_LOG_RATIO, _MOST_LOG_RATIO).exp()

        logs, ratios = logs_and_ratios(batch.draws)
        gains = ratios.clamp_max(limit) * logs * (returns - values)
        for draws, probabilities, action_values in estimates.others:
            logs, ratios = logs_and_ratios(draws)
            gains = gains + probabilities * (1 - limit / ratios).relu() * logs * (
                action_values - values
            )
        return gains + self.config.entropy_weight * actor.entropies(distributions)

    def within_trust_region(self, batch: TrajectoryBatch, now: Tensor, gradients: Tensor) -> Tensor:
        """Project the distributions' gradients so that the policy stays near its average."""
        average = cast(StochasticActor, self.average.network)
        divergences = self.actor.divergences(
            average.distributions(batch.features, batch.allowed), now
        )
        (away,) = torch.autograd.grad(divergences.sum(), now)
        excess = (away * gradients).sum(dim=1) - self.config.trust_region
        return gradients - (excess / (away.square().sum(dim=1) + _TINY)).relu()[:, None] * away

    def update(self, batch: TrajectoryBatch) -> dict[str, Tensor]:
        distributions = self.actor.distributions(batch.features, batch.allowed)
        # The trust region changes the gradient between the distributions and the network.
        now = distributions.detach().requires_grad_()
        estimates = self.estimate(batch, now.detach())
        logs = self.log_ratios(batch, now.detach()).clamp_max(0).cpu().numpy()
        # A product of many densities' ratios would cut every trace at once.
        retraced = self.targets(
            batch, estimates, np.exp(logs / (1 if self._discrete else batch.draws.shape[1]))
        )
        followed = (
            retraced if self._discrete else self.targets(batch, estimates, np.ones_like(logs))
        )
        targets, returns = (
            self.tensor(self.scale.to_outputs(values)) for values in (retraced, followed)
        )
        steps, drawn = self.tensor(~batch.final), self.tensor(batch.drawn)
        squares = (estimates.taken - targets).square()
        if not self._discrete:
            shift = self.tensor(np.exp(logs)) * drawn * (targets - estimates.taken)
            squares = squares + (estimates.values - (estimates.values + shift).detach()).square()
        critic_loss = squares[steps].mean()
        objectives = self.objectives(batch, now, estimates, returns) * drawn
        (gradients,) = torch.autograd.grad(objectives.sum(), now)
        gradients = self.within_trust_region(batch, now, gradients) * drawn[:, None]
        self.critic_optimizer.step(critic_loss)
        self.actor_optimizer.step(-(distributions * gradients).sum() / steps.sum())
        self.average.follow()
        self.scale.observe(retraced[~batch.final])
        return {
            "critic_loss": critic_loss,
            "actor_loss": -objectives[steps].mean(),
            "entropy": self.actor.entropies(now).mean(),
        }
