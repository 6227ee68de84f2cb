"""The usual DDPG and SAC updates with their gradients written out.

With small networks, autograd takes about as long as the networks do. The learners' own updates
stay the definition: they serve every other option, and tests hold these to them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from goalrl.core.data import Array
from goalrl.learners.base import Learner
from goalrl.learners.continuous.actor_critic import ActorCritic
from goalrl.learners.continuous.ddpg import DDPG
from goalrl.learners.continuous.sac import SAC
from goalrl.nn.actors import LOG_DEVIATIONS
from goalrl.nn.batch import Batch
from goalrl.nn.mlp import MLP
from goalrl.nn.passes import DirectPass

Update = Callable[[Batch], Mapping[str, Any]]
Kind = TypeVar("Kind", bound=ActorCritic[Any])

# The keys that these updates are known to honor, with any value.
_COVERED = frozenset(
    {
        *("name", "network", "hidden_sizes", "layer_norm", "image_channels", "tuned", "precision"),
        *("learning_rate", "gradient_clip", "weight_decay", "batch_size", "discount"),
        *("schedule", "schedule_updates", "schedule_end", "schedule_warmup"),
        *("target_rate", "target_interval", "imitation_weight", "action_l2", "temperature"),
        *("sees_achieved_goal", "memory_size", "sequence_length", "burn_in", "stored_state"),
    }
)
# The keys that they honor with one value. Any key that is in neither place rules them out.
_PLAIN_CRITIC = {
    "memory": "none",
    "critic": "plain",
    "critic_groups": (),
    "huber_delta": None,
    "target_critics": 2,
    "actor_interval": 1,
}
_PLAIN_DDPG = _PLAIN_CRITIC | {
    "critics": 1,
    "atoms": 1,
    "support": None,
    "inverted_gradients": False,
    "target_noise": 0,
}
_PLAIN_SAC = _PLAIN_CRITIC | {
    "critics": 2,
    "learn_temperature": True,
    "entropy_in_target": True,
    "value_network": False,
}


def fastest_update(learner: Learner[Any]) -> Update:
    """`learner.update`, or one that does the same in less time."""
    if type(learner) not in _DIRECT:
        return learner.update
    (kind, plain), network = _DIRECT[type(learner)], learner.actor.network
    others = {key: value for key, value in learner.config if key not in _COVERED}
    if others != plain or not isinstance(network, MLP) or network.kernels is None:
        return learner.update
    return kind(learner)


class _Direct(ABC, Generic[Kind]):
    def __init__(self, learner: Kind) -> None:
        self._learner = learner
        self._rows = rows = learner.config.batch_size
        critics, targets = (
            learner.critic.members,
            learner.target_critic.network.get_submodule("members"),
        )
        # A target's pass is never gone back over, so it borrows its source's memory.
        actor_memory, *memories = torch.empty(
            1 + len(critics), rows * sum(learner.config.hidden_sizes)
        )
        self._actor = self._pass(learner.actor.network, actor_memory)
        self._critics = list(map(self._pass, critics, memories))
        self._target_critics = [self._pass(target, memories[0]) for target in targets.children()]
        self._critic_memory = memories[0]

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        if batch.imitated is not None:
            return self._learner.update(batch)
        features, actions = batch.features.numpy(), batch.actions.numpy()
        # As in torch, a run that diverges gives NaN in silence, and the trainer reports it.
        with np.errstate(all="ignore"):
            targets = self._targets(batch)
            weights = np.float32(1) if batch.weights is None else batch.weights.numpy()
            errors = np.empty((len(self._critics), self._rows), np.float32)
            gradients = []
            for critic, own in zip(self._critics, errors, strict=True):
                np.subtract(critic(features, actions)[:, 0], targets, out=own)
                slopes = own * (weights * (2 / errors.size))
                gradients.append(critic.parameter_gradient(slopes[:, None]))
            self._learner.critic_optimizer.apply_gradients(gradients)
            # The critic's comes first, since a divergence is blamed on the first bad loss.
            figures = {
                "critic_loss": _mean(errors * errors * weights),
                **self._update_actor(features),
            }
        self._learner.update_targets()
        return figures | {"errors": torch.from_numpy(errors)}

    @abstractmethod
    def _targets(self, batch: Batch) -> Array: ...

    @abstractmethod
    def _update_actor(self, features: Array) -> dict[str, Any]: ...

    def _pass(self, network: object, memory: Tensor) -> DirectPass:
        assert isinstance(network, MLP)
        return network.direct(self._rows, memory)

    def _bootstrapped(self, batch: Batch, next_actions: Array, headroom: float = 0.0) -> Array:
        features, (low, high) = batch.next_features.numpy(), batch.value_range
        first, *others = (critic(features, next_actions)[:, 0] for critic in self._target_critics)
        lowest = np.minimum(first, *others) if others else first
        returns: Array = batch.rewards.numpy() + batch.discounts.numpy() * lowest
        return returns.clip(low, high + headroom)


class _DirectDDPG(_Direct[DDPG]):
    def __init__(self, learner: DDPG) -> None:
        super().__init__(learner)
        self._target_actor = self._pass(learner.target_actor.network.network, self._critic_memory)

    def _targets(self, batch: Batch) -> Array:
        return self._bootstrapped(batch, np.tanh(self._target_actor(batch.next_features.numpy())))

    def _update_actor(self, features: Array) -> dict[str, Any]:
        (critic,), action_l2 = self._critics, self._learner.config.action_l2
        actions = np.tanh(self._actor(features))
        value, squares = _mean(critic(features, actions)), actions * actions
        slopes = critic.input_gradient(-1 / self._rows)[:, features.shape[1] :]
        slopes = (slopes + actions * (2 * action_l2 / actions.size)) * (1 - squares)
        self._learner.actor_optimizer.apply_gradients([self._actor.parameter_gradient(slopes)])
        return {"actor_loss": action_l2 * _mean(squares) - value}


class _DirectSAC(_Direct[SAC]):
    def __init__(self, learner: SAC) -> None:
        super().__init__(learner)
        self._log_temperature = learner.log_temperature.detach().numpy()

    def _targets(self, batch: Batch) -> Array:
        temperature = float(np.exp(self._log_temperature))
        actions, log_density, _, _ = self._sample(batch.next_features.numpy())
        targets = self._bootstrapped(
            batch, actions, temperature * self._learner.most_future_entropy
        )
        targets -= batch.discounts.numpy() * temperature * log_density
        return targets

    def _update_actor(self, features: Array) -> dict[str, Any]:
        temperature, rows = float(np.exp(self._log_temperature)), self._rows
        actions, log_density, offsets, unclamped = self._sample(features)
        first, second = (critic(features, actions) for critic in self._critics)
        lower = first <= second
        pushes = sum(
            critic.input_gradient(chosen)[:, features.shape[1] :]
            for critic, chosen in zip(self._critics, (lower, ~lower), strict=True)
        )
        # The log density's slope along the unsquashed action is twice the squashed one.
        for_means = (2 * temperature * actions - pushes * (1 - actions * actions)) / rows
        for_log_deviations = (for_means * offsets - temperature / rows) * unclamped
        gradient = self._actor.parameter_gradient(np.hstack([for_means, for_log_deviations]))
        entropy = -_mean(log_density)
        surplus = torch.tensor(entropy - self._learner.target_entropy, dtype=torch.float32)
        self._learner.actor_optimizer.apply_gradients([gradient, surplus])
        loss = -temperature * entropy - _mean(np.minimum(first, second))
        return {"actor_loss": loss, "entropy": entropy, "temperature": temperature}

    def _sample(self, features: Array) -> tuple[Array, Array, Array, Array]:
        """Actions, log densities, the scaled noise, and where the deviation is not clamped."""
        outputs = self._actor(features)
        size = outputs.shape[1] // 2
        log_deviations = outputs[:, size:].clip(*LOG_DEVIATIONS)
        noise = torch.randn(self._rows, size, generator=self._learner.generator).numpy()
        offsets = np.exp(log_deviations) * noise
        raw = outputs[:, :size] + offsets
        # -log(1 - tanh(x)^2) = 2 (|x| + log(1 + exp(-2 |x|)) - log 2), finite where tanh saturates.
        squashing = np.abs(raw) + np.log1p(np.exp(-2 * np.abs(raw))) - math.log(2)
        terms = 2 * squashing - log_deviations - 0.5 * (noise * noise + math.log(2 * math.pi))
        return np.tanh(raw), terms.sum(axis=1), offsets, log_deviations == outputs[:, size:]


def _mean(values: Array) -> float:
    """Without the Python around numpy's own."""
    return float(np.add.reduce(values, axis=None)) / values.size


# By exact type: a subclass may have other losses.
_DIRECT: dict[type, tuple[Callable[[Any], Update], Mapping[str, Any]]] = {
    DDPG: (_DirectDDPG, _PLAIN_DDPG),
    SAC: (_DirectSAC, _PLAIN_SAC),
}
