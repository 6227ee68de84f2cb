"""Proximal policy optimization (PPO), and A2C, which takes one unclipped step for each rollout.

See Schulman et al. 2017, "Proximal Policy Optimization Algorithms", and Mnih et al. 2016,
"Asynchronous Methods for Deep Reinforcement Learning".

A chunk is one step of a rollout or, with an LSTM, a short sequence of steps.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from goalrl.core.data import Array
from goalrl.learners.base import Networks
from goalrl.learners.on_policy.base import ON_POLICY, OnPolicyConfig, OnPolicyLearner
from goalrl.learners.on_policy.chunks import Chunks
from goalrl.learners.on_policy.returns import hindsight_weights, traced_errors
from goalrl.nn.batch import TrajectoryBatch

_TINY = 1e-8
_WITHOUT_TARGETS = (*ON_POLICY.meaningless_keys, "learner.target_rate", "learner.target_interval")


class A2CConfig(OnPolicyConfig):
    """A2C defaults to a higher learning rate, since it takes few steps."""

    name: str = "a2c"
    learning_rate: PositiveFloat = 2e-3


class PPOConfig(OnPolicyConfig):
    """These hyperparameters set the epochs on each rollout, and the clip range.

    Attributes:
        epochs: The number of passes over each rollout, in minibatches of about
            `learner.batch_size`.
        clip_range: How far the probability ratio may move from 1 before it is clipped.
        decay_clip_range: Whether the clip range decays along with the learning rate.
    """

    name: str = "ppo"
    epochs: Annotated[int, Field(gt=0, le=1000)] = 10
    clip_range: PositiveFloat = 0.2
    decay_clip_range: bool = False

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        yield from super().find_unused_keys()
        if self.schedule == "constant":
            yield "with a constant schedule", ["decay_clip_range"]


class Samples(NamedTuple):
    """The losses need these values of each row, which stay fixed through all epochs."""

    draws: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    targets: Tensor
    """These value targets are in the critic's units."""
    value_weights: Tensor
    policy_weights: Tensor
    allowed: Tensor | None = None

    @property
    def columns(self) -> list[Tensor]:
        """Return the fields, without the action masks if there are none."""
        return [column for column in self if column is not None]

    def rows(self, chosen: Tensor | slice) -> "Samples":
        """Return the chosen rows."""
        return Samples(*(column[chosen] for column in self.columns))


Step = Callable[[Tensor, Samples], Mapping[str, Any]]


class A2C(OnPolicyLearner[Any]):
    """Advantage actor-critic (A2C) takes one policy-gradient step on each rollout."""

    config_type: ClassVar[type[OnPolicyConfig]] = A2CConfig
    needs = replace(
        ON_POLICY,
        takes_memory=True,
        meaningless_keys=(*_WITHOUT_TARGETS, "learner.batch_size"),
        goal_defaults={"train": {"cycle_length": 25}},
    )
    defaults: ClassVar[dict[str, Any]] = {
        "train": {"warmup_steps": 0, "environments": 8, "cycle_length": 16},
        "init": {"hold_updates": 20},
    }

    def build(self, networks: Networks) -> None:
        super().build(networks)
        self.critic = networks.make(networks.feature_size, 1)
        self.optimizer = self.make_optimizer(
            [*self.with_shared(self.actor), *self.critic.parameters()]
        )

    def update(self, batch: TrajectoryBatch) -> dict[str, Tensor]:
        return self.update_with(self.step_by_autograd, batch)

    def update_with(self, step: Step, batch: TrajectoryBatch) -> dict[str, Tensor]:
        """Train on a rollout, calling `step` to take the gradient step on each minibatch."""
        chunks = Chunks(batch, self.memory, self.config.sequence_length, self.config.stored_state)
        with torch.no_grad():
            samples, explained = self.prepare(batch, chunks.all_features())
        # The scalars stay on their device, since reading each would wait for a GPU.
        logged = [step(features, rows) for features, rows in self.minibatches(chunks, samples)]
        means = {
            name: torch.as_tensor(sum(scalars[name] for scalars in logged) / len(logged))
            for name in logged[0]
        }
        return means | {"explained_variance": torch.tensor(explained)}

    def prepare(self, batch: TrajectoryBatch, features: Tensor) -> tuple[Samples, float]:
        """Return the rows' advantages (by GAE) and targets, and the explained variance."""
        values = self.scale.to_returns(self.critic(features)[:, 0]).clip(*batch.value_range)
        # Under another goal an action is as likely as it is now, and else as it was when drawn.
        log_ratios = self.log_ratios(batch, self.actor.distributions(features, batch.allowed))
        log_ratios *= self.tensor(batch.hindsight)
        before = self.actor.log_probabilities(batch.distributions, batch.draws) + log_ratios
        logs = log_ratios.cpu().numpy()
        traces = self.config.trace_decay * np.exp(logs.clip(max=0)) * batch.drawn
        advantages = traced_errors(batch, values, values, traces)
        returns, weights = values + advantages, hindsight_weights(batch, logs)
        self.scale.observe(returns[~batch.final])
        original = ~(batch.final | batch.hindsight)
        explained = 1 - advantages[original].var() / (returns[original].var() + _TINY)
        policy_weights = weights * batch.drawn
        columns = (
            self.standardized(advantages, policy_weights),
            self.scale.to_outputs(returns),
            weights,
            policy_weights,
        )
        samples = Samples(batch.draws, before, *map(self.tensor, columns))
        return samples._replace(allowed=batch.allowed), float(explained)

    def standardized(self, advantages: Array, weights: Array) -> Array:
        """Return the advantages standardized over all ranks, so that those share one loss."""
        sums = np.array([(weights * advantages.astype(float) ** power).sum() for power in range(3)])
        self._communicator.average(sums)
        mean, squares = sums[1:] / (sums[0] + _TINY)
        return (advantages - float(mean)) / float(max(squares - mean**2, 0) ** 0.5 + _TINY)

    def minibatches(self, chunks: Chunks, samples: Samples) -> Iterator[tuple[Tensor, Samples]]:
        """Yield the features and samples of each gradient step, here the whole rollout once."""
        yield chunks.all_features(), samples

    def policy_terms(self, log_ratios: Tensor, samples: Samples) -> dict[str, Tensor]:
        """Return the actor's loss, with any scalars to log about it."""
        return {"actor_loss": -(samples.policy_weights * samples.advantages * log_ratios).mean()}

    def losses(self, features: Tensor, samples: Samples) -> dict[str, Tensor]:
        """Return the actor's and the critic's loss on a minibatch, and the entropy."""
        distributions = self.actor.distributions(features, samples.allowed)
        log_probabilities = self.actor.log_probabilities(distributions, samples.draws)
        # The probability of an action that something else chose may be zero.
        counted = samples.policy_weights > 0
        log_ratios = torch.where(counted, log_probabilities - samples.log_probabilities, 0)
        errors = self.critic(features)[:, 0] - samples.targets
        return self.policy_terms(log_ratios, samples) | {
            "critic_loss": (samples.value_weights * errors.square()).mean(),
            "entropy": self.actor.entropies(distributions).mean(),
        }

    def step_by_autograd(self, features: Tensor, samples: Samples) -> Mapping[str, Any]:
        """Take one gradient step on a minibatch, and return the scalars to log."""
        terms = self.losses(features, samples)
        bonus = self.config.entropy_weight * terms["entropy"]
        self.optimizer.step(terms["actor_loss"] + terms["critic_loss"] / 2 - bonus)
        return {name: value.detach() for name, value in terms.items()}


class PPO(A2C):
    """PPO trains on each rollout for several epochs, with a clipped surrogate objective."""

    config_type = PPOConfig
    needs = replace(
        ON_POLICY,
        takes_memory=True,
        meaningless_keys=_WITHOUT_TARGETS,
        goal_defaults={"train": {"cycle_length": 50}},
    )
    defaults: ClassVar[dict[str, Any]] = {
        "train": {"warmup_steps": 0, "environments": 8, "cycle_length": 128},
        "init": {"hold_updates": 2},
    }
    config: PPOConfig

    @property
    def clip_range(self) -> float:
        """Return the clip range, which may decay with the learning rate."""
        share = self.optimizer.rate / self.config.learning_rate
        return self.config.clip_range * (share if self.config.decay_clip_range else 1)

    def minibatches(self, chunks: Chunks, samples: Samples) -> Iterator[tuple[Tensor, Samples]]:
        """Yield the shuffled minibatches of every epoch."""
        # Ranks have unlike numbers of rows, and must take equally many steps.
        fewest, most = (
            pick(self._communicator.gather(local))
            for pick, local in ((min, len(chunks)), (max, chunks.steps))
        )
        count = min(max(round(most / self.config.batch_size), 1), fewest)
        for _ in range(self.config.epochs):
            order = torch.randperm(
                len(chunks), generator=self.generator, device=self.generator.device
            )
            if self.memory is None:
                # One gather serves the whole epoch.
                features, rows = chunks.features(order)
                columns = features, *samples.rows(rows).columns
                pieces = zip(*(column.tensor_split(count) for column in columns), strict=True)
                yield from ((inputs, Samples(*rest)) for inputs, *rest in pieces)
                continue
            for chosen in order.tensor_split(count):
                features, rows = chunks.features(chosen)
                yield features, samples.rows(rows)

    def policy_terms(self, log_ratios: Tensor, samples: Samples) -> dict[str, Tensor]:
        ratios, advantages, limit = log_ratios.exp(), samples.advantages, self.clip_range
        gains = torch.minimum(ratios * advantages, ratios.clamp(1 - limit, 1 + limit) * advantages)
        return {
            "actor_loss": -(samples.policy_weights * gains).mean(),
            "approximate_kl": (ratios - 1 - log_ratios).mean(),
            "clipped_share": ((ratios - 1).abs() > limit).float().mean(),
        }
