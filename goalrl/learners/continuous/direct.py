"""Faster DDPG and SAC updates for the usual options, with hand-written gradients.

With small networks, autograd takes about as long as the networks do. The learners' `update` methods
stay the definition: they serve every other option, and tests compare these with them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, Generic, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from goalrl.core.data import Array
from goalrl.learners.base import AnyLearner
from goalrl.learners.continuous.actor_critic import ActorCritic
from goalrl.learners.continuous.ddpg import DDPG
from goalrl.learners.continuous.sac import SAC
from goalrl.nn.batch import Batch
from goalrl.nn.native.passes import DirectPass
from goalrl.nn.networks.mlp import MLP
from goalrl.nn.optimizer import Optimizer
from goalrl.nn.policies.actors import LOG_STD_RANGE
from goalrl.nn.policies.stochastic_actors import LOG_ROOT_TWO_PI

Update = Callable[[Batch], Mapping[str, Any]]
Kind = TypeVar("Kind", bound=ActorCritic[Any])

# The keys that these updates are known to honor, with any value.
_COVERED = frozenset(
    {
        *("name", "network", "hidden_sizes", "layer_norm", "image_channels", "tuned", "precision"),
        *("learning_rate", "gradient_clip", "weight_decay", "batch_size", "discount"),
        *("schedule", "schedule_updates", "schedule_end", "schedule_warmup"),
        *("target_rate", "target_interval", "imitation_weight", "action_l2", "temperature"),
        *("common_goal_scale", "image_encoder", "freeze_encoder", "encoder_architecture"),
        *("sees_achieved_goal", "memory_size", "sequence_length", "burn_in", "stored_state"),
        *("critics", "target_critics", "actor_interval", "goal_prediction_weight"),
    }
)
# The keys that they honor with one value. Any key that is in neither place rules them out.
_PLAIN_CRITIC = {
    "memory": "none",
    "shared_encoder": False,
    "privileged": (),
    "critic": "plain",
    "critic_groups": (),
    "huber_delta": None,
}
_PLAIN_DDPG = _PLAIN_CRITIC | {
    "atoms": 1,
    "support": None,
    "inverted_gradients": False,
    "target_noise": 0,
}
_PLAIN_SAC = _PLAIN_CRITIC | {
    "learn_temperature": True,
    "entropy_in_target": True,
    "value_network": False,
}


def fastest_update(learner: AnyLearner) -> Update:
    """Return `learner.update`, or a faster equivalent if one covers the learner's config."""
    if type(learner) not in _DIRECT:
        return learner.update
    (kind, plain), network = _DIRECT[type(learner)], learner.actor.network
    others = {key: value for key, value in learner.config if key not in _COVERED}
    if others != plain or not isinstance(network, MLP) or network.kernels is None:
        return learner.update
    return kind(learner)


class _Direct(ABC, Generic[Kind]):
    """This update trains the critics in NumPy, and leaves targets and actor to a subclass.

    All critics and their targets read one array of inputs: the features, and then the actions.
    """

    def __init__(self, learner: Kind) -> None:
        self._learner = learner
        # A module looks its children up slowly.
        self._critic_optimizer = learner.critic_optimizer
        self._actor_optimizer = cast(Optimizer, learner.actor_optimizer)
        self._rows = learner.config.batch_size
        first, *others = learner.critic.members
        targets = learner.target_critic.network.get_submodule("members").children()
        self._actor, critic = self._pass(learner.actor.network), self._pass(first)
        self._critics = [critic, *(self._pass(other, None, critic.inputs) for other in others)]
        # Passes whose activations are not needed for long share one buffer, which stays cached.
        self._spare_memory = critic.hidden
        self._trained_critics, self._target_critics = (
            [self._pass(network, self._spare_memory, critic.inputs) for network in networks]
            for networks in (learner.critic.members, targets)
        )
        self._feature_size = self._actor.inputs.shape[1]
        self._features, self._actions = np.hsplit(critic.inputs, [self._feature_size])

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        if batch.imitated is not None:
            return self._learner.update(batch)
        features = batch.features.numpy()
        # As in torch, a run that diverges gives NaN in silence, and the trainer reports it.
        with np.errstate(all="ignore"):
            targets = self._targets(batch)
            self._features[:], self._actions[:] = features, batch.actions.numpy()
            weights = np.float32(1) if batch.weights is None else batch.weights.numpy()
            errors = np.empty((len(self._critics), self._rows), np.float32)
            gradients, factors = [], weights * (2 / errors.size)
            for critic, critic_errors in zip(self._trained_critics, errors, strict=True):
                np.subtract(critic()[:, 0], targets, out=critic_errors)
                gradients.append(critic.parameter_gradient((critic_errors * factors)[:, None]))
            self._critic_optimizer.apply_gradients(gradients)
            # The critic's comes first, since a divergence is blamed on the first bad loss.
            metrics: dict[str, Any] = {"critic_loss": _mean(errors * errors * weights)}
            if self._learner.actor_is_due:
                metrics |= self._update_actor(features)
        self._learner.update_targets()
        return metrics | {"errors": torch.from_numpy(errors)}

    @abstractmethod
    def _targets(self, batch: Batch) -> Array:
        """Return the critics' regression targets."""

    @abstractmethod
    def _update_actor(self, features: Array) -> dict[str, Any]:
        """Take one gradient step for the actor, and return the scalars to log."""

    def _pass(
        self, network: object, memory: Tensor | None = None, inputs: Array | None = None
    ) -> DirectPass:
        """Return a forward and backward pass through an MLP that bypasses autograd."""
        assert isinstance(network, MLP)
        return network.direct(self._rows, memory, inputs)

    def _bootstrapped(self, batch: Batch, next_actions: Array, headroom: float = 0.0) -> Array:
        """Return the returns bootstrapped from the lowest target critic, clipped to their range."""
        self._features[:], self._actions[:] = batch.next_features.numpy(), next_actions
        chosen = self._learner.draw_target_critics() or range(len(self._critics))
        lowest = reduce(np.minimum, (self._target_critics[index]()[:, 0] for index in chosen))
        low, high = batch.value_range
        return _clip(batch.rewards.numpy() + batch.discounts.numpy() * lowest, low, high + headroom)

    def _mean_value(self, critics: list[DirectPass], weight: float) -> tuple[float, Array]:
        """Return the critics' mean value, and `weight` times each row's gradient by its action."""
        values, slopes = [], []
        for critic in critics:
            values.append(_mean(critic()))
            slopes.append(critic.input_gradient(weight / len(critics))[:, self._feature_size :])
        return sum(values) / len(critics), reduce(np.add, slopes)


class _DirectDDPG(_Direct[DDPG]):
    """This is `DDPG.update` with hand-written gradients."""

    def __init__(self, learner: DDPG) -> None:
        super().__init__(learner)
        self._target_actor = self._pass(learner.target_actor.network.network, self._spare_memory)

    def _targets(self, batch: Batch) -> Array:
        return self._bootstrapped(batch, np.tanh(self._target_actor(batch.next_features.numpy())))

    def _update_actor(self, features: Array) -> dict[str, Any]:
        critics, action_l2 = self._critics, self._learner.config.action_l2
        self._actions[:] = actions = np.tanh(self._actor(features))
        scorers, squares = critics[:1] if len(critics) == 2 else critics, actions * actions
        value, slopes = self._mean_value(scorers, -1 / self._rows)
        slopes = (slopes + actions * (2 * action_l2 / actions.size)) * (1 - squares)
        self._actor_optimizer.apply_gradients([self._actor.parameter_gradient(slopes)])
        return {"actor_loss": action_l2 * _mean(squares) - value}


class _DirectSAC(_Direct[SAC]):
    """This is `SAC.update` with hand-written gradients.

    Its arrays of actions are [entries, rows], since NumPy is slow on many short rows.
    """

    def __init__(self, learner: SAC) -> None:
        super().__init__(learner)
        self._next_actor = self._pass(learner.actor.network, self._spare_memory)
        self._log_temperature = learner.log_temperature.detach().numpy()
        self._temperature_gradient = torch.zeros(())
        self._surplus_entropy = self._temperature_gradient.numpy()
        self._noise = torch.empty(self._actions.shape)
        self._noise_by_entry = self._noise.numpy().T

    def _targets(self, batch: Batch) -> Array:
        temperature = float(np.exp(self._log_temperature))
        actions, log_density, _, _ = self._sample(self._next_actor(batch.next_features.numpy()))
        headroom = temperature * self._learner.most_future_entropy
        targets = self._bootstrapped(batch, actions.T, headroom)
        targets -= batch.discounts.numpy() * temperature * log_density
        return targets

    def _update_actor(self, features: Array) -> dict[str, Any]:
        temperature, rows = float(np.exp(self._log_temperature)), self._rows
        actions, log_density, offsets, unclamped = self._sample(self._actor(features))
        self._actions[:] = actions.T
        value, action_gradients = self._actor_value()
        # The log density's slope along the unsquashed action is twice the squashed one.
        for_means = 2 * temperature * actions - action_gradients.T.copy() * (1 - actions * actions)
        for_log_deviations = (for_means * offsets - temperature) * unclamped
        slopes = np.concatenate([for_means, for_log_deviations]) / rows
        entropy = -_mean(log_density)
        self._surplus_entropy.fill(entropy - self._learner.target_entropy)
        gradients = self._actor.parameter_gradient(slopes.T), self._temperature_gradient
        self._actor_optimizer.apply_gradients(gradients)
        loss = -temperature * entropy - value
        return {"actor_loss": loss, "entropy": entropy, "temperature": temperature}

    def _actor_value(self) -> tuple[float, Array]:
        """Return the mean value, and its gradients by the actions.

        The value is the lower of twin critics, or the mean of any other number.
        """
        if len(self._critics) != 2:
            return self._mean_value(self._critics, 1)
        first, second = (critic() for critic in self._critics)
        lower = first <= second
        by_first, by_second = (
            critic.input_gradient(chosen)
            for critic, chosen in zip(self._critics, (lower, ~lower), strict=True)
        )
        return _mean(np.minimum(first, second)), (by_first + by_second)[:, self._feature_size :]

    def _sample(self, actor_outputs: Array) -> tuple[Array, Array, Array, Array]:
        """Return actions, log densities, scaled noise, and where no deviation was clamped."""
        outputs = actor_outputs.T.copy()
        size = len(outputs) // 2
        log_deviations = _clip(outputs[size:], *LOG_STD_RANGE)
        self._noise.normal_(generator=self._learner.generator)
        noise = self._noise_by_entry.copy()
        offsets = np.exp(log_deviations) * noise
        raw = outputs[:size] + offsets
        actions = np.tanh(raw)
        # -log(1 - tanh(x)^2) = 2 (|x| - log(1 + |tanh(x)|)), which is finite where tanh saturates.
        squashing = np.abs(raw) - np.log1p(np.abs(actions))
        terms = 2 * squashing - log_deviations - 0.5 * noise * noise
        log_density = np.add.reduce(terms) - size * LOG_ROOT_TWO_PI
        return actions, log_density, offsets, log_deviations == outputs[size:]


def _clip(values: Array, low: float, high: float) -> Array:
    """Return the clipped values, without the Python overhead of `np.clip`."""
    clipped: Array = np.minimum(np.maximum(values, low), high)
    return clipped


def _mean(values: Array) -> float:
    """Return the mean, without the Python overhead of `np.mean`."""
    return float(np.add.reduce(values, axis=None)) / values.size


# By exact type: a subclass may have other losses.
_DIRECT: dict[type, tuple[Callable[[Any], Update], Mapping[str, Any]]] = {
    DDPG: (_DirectDDPG, _PLAIN_DDPG),
    SAC: (_DirectSAC, _PLAIN_SAC),
}
