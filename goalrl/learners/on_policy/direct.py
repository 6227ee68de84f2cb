"""A faster PPO step, with hand-written gradients.

Its minibatches are small, so autograd would take much of the time. `PPO.step_by_autograd` stays the
definition, and tests compare this with it.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from goalrl.core.data import Array
from goalrl.learners.on_policy.ppo import PPO, Samples
from goalrl.nn.native.passes import DirectPass
from goalrl.nn.networks.mlp import MLP
from goalrl.nn.policies.masks import masked
from goalrl.nn.policies.stochastic_actors import (
    LOG_ROOT_TWO_PI,
    OUTPUT_SCALE,
    CategoricalActor,
    NormalActor,
)


class _Likelihoods(NamedTuple):
    """This is what a policy's distribution says about a minibatch's actions.

    Attributes:
        log_probabilities: The log probability of each row's action.
        entropy: The mean entropy.
        backward: A function from the loss's gradient by those log probabilities, and the weight of
            the entropy bonus, to its gradients by the actor's parameters.
    """

    log_probabilities: Array
    entropy: float
    backward: Callable[[Array, float], list[Tensor]]


class _Gaussian:
    """This is `NormalActor`'s distribution with hand-written gradients."""

    def __init__(self, actor: NormalActor) -> None:
        self._log_deviations = actor.log_deviations.detach().numpy()

    def __call__(self, network: DirectPass, inputs: Array, samples: Samples) -> _Likelihoods:
        # The scores of mixed actions are continuous, so no action mask bears on their density.
        logs = self._log_deviations
        precisions, constant = np.exp(-logs), float(logs.sum()) + len(logs) * LOG_ROOT_TWO_PI
        noise = (samples.draws.numpy() - OUTPUT_SCALE * network(inputs)) * precisions
        squares = noise * noise

        def backward(slopes: Array, entropy_weight: float) -> list[Tensor]:
            of_means = slopes[:, None] * noise * (OUTPUT_SCALE * precisions)
            of_deviations = slopes @ (squares - 1) - entropy_weight
            return [torch.from_numpy(of_deviations), network.parameter_gradient(of_means)]

        log_probabilities = -0.5 * squares.sum(axis=1) - constant
        return _Likelihoods(log_probabilities, constant + len(logs) / 2, backward)


class _Categorical:
    """This is `CategoricalActor`'s distribution with hand-written gradients.

    Its tables are [choices, rows], since NumPy is slow on many short rows.
    """

    def __init__(self, actor: CategoricalActor) -> None:
        counts = actor.heads.counts
        self._starts = np.cumsum(counts) - counts
        self._head_of_choice = np.repeat(np.arange(len(counts)), counts)

    def __call__(self, network: DirectPass, inputs: Array, samples: Samples) -> _Likelihoods:
        rows, allowed = len(inputs), samples.allowed
        logits = masked(torch.from_numpy(network(inputs)), allowed).numpy().T.copy()
        logits -= self._within_heads(np.maximum, logits)
        logits -= np.log(self._within_heads(np.add, np.exp(logits)))
        probabilities = np.exp(logits)
        surprises = -probabilities * logits
        choices = samples.draws.numpy().reshape(rows, -1).T + self._starts[:, None]
        taken = choices, np.arange(rows)

        def backward(slopes: Array, entropy_weight: float) -> list[Tensor]:
            of_logits = probabilities * -slopes
            of_logits[taken] += slopes
            if entropy_weight:
                of_entropy = surprises - probabilities * self._within_heads(np.add, surprises)
                of_logits -= entropy_weight / rows * of_entropy
            by_row = of_logits.T if allowed is None else of_logits.T * allowed.numpy()
            return [network.parameter_gradient(by_row)]

        return _Likelihoods(logits[taken].sum(axis=0), float(surprises.sum()) / rows, backward)

    def _within_heads(self, reduction: np.ufunc, table: Array) -> Array:
        """Return for each choice the reduction, such as the sum, of all choices of its head."""
        reduced: Array = reduction.reduceat(table, self._starts).take(self._head_of_choice, axis=0)
        return reduced


# By exact type: a subclass may have another distribution.
_DISTRIBUTIONS: dict[type, Any] = {NormalActor: _Gaussian, CategoricalActor: _Categorical}


class DirectStep:
    """This is `PPO.step_by_autograd` with hand-written gradients."""

    def __init__(self, learner: PPO) -> None:
        self._learner = learner
        self._distribution = _DISTRIBUTIONS[type(learner.actor)](learner.actor)
        self._passes = lru_cache(4)(self._make_passes)

    @staticmethod
    def suits(learner: PPO) -> bool:
        """Return whether this step is equivalent to the learner's."""
        # By exact type: a subclass may have other losses.
        if type(learner) is not PPO or learner.memory or type(learner.actor) not in _DISTRIBUTIONS:
            return False
        return isinstance(learner.critic, MLP) and learner.critic.kernels is not None

    def __call__(self, features: Tensor, samples: Samples) -> Mapping[str, Any]:
        learner, inputs = self._learner, features.numpy()
        before, advantages, targets, value_weights, weights = map(
            Tensor.numpy, samples.columns[1:6]
        )
        actor, critic = self._passes(rows := len(inputs))
        # As in torch, a run that diverges gives NaN in silence, and the trainer reports it.
        with np.errstate(all="ignore"):
            now: _Likelihoods = self._distribution(actor, inputs, samples)
            log_ratios = np.where(weights > 0, now.log_probabilities - before, 0)
            ratios, limit = np.exp(log_ratios), learner.clip_range
            free, bounded = ratios * advantages, ratios.clip(1 - limit, 1 + limit) * advantages
            slopes = weights * free * (free <= bounded) / -rows
            errors = critic(inputs)[:, 0] - targets
            pulls = errors * value_weights / rows
            of_actor = now.backward(slopes, learner.config.entropy_weight)
            learner.optimizer.apply_gradients(
                [*of_actor, critic.parameter_gradient(pulls[:, None])]
            )
            return {
                "actor_loss": weights @ np.minimum(free, bounded) / -rows,
                "approximate_kl": (ratios - log_ratios).sum() / rows - 1,
                "clipped_share": np.count_nonzero(np.abs(ratios - 1) > limit) / rows,
                "critic_loss": pulls @ errors,
                "entropy": now.entropy,
            }

    def _make_passes(self, rows: int) -> list[DirectPass]:
        """Return the actor's and the critic's passes for minibatches of so many rows."""
        networks = self._learner.actor.network, self._learner.critic
        return [network.direct(rows) for network in networks if isinstance(network, MLP)]
