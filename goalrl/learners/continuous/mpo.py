"""Maximum a posteriori policy optimization (MPO), with separate KL bounds for mean and deviation.

See Abdolmaleki et al. 2018, "Maximum a Posteriori Policy Optimisation".
"""

import math
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from goalrl.learners.base import Networks
from goalrl.learners.continuous.actor_critic import ActorCritic, ActorCriticConfig
from goalrl.learners.needs import Footprint
from goalrl.nn.batch import Batch
from goalrl.nn.optimizer import Optimizer, OptimizerConfig
from goalrl.nn.policies.actors import Actor, GaussianActor

_LOG_DUAL_RANGE = (-14.0, 14.0)
# Far out, tanh makes all samples alike, and nothing else would bring a mean back.
_LARGEST_FREE_MEAN = 2.0


class MPOConfig(ActorCriticConfig):
    """These hyperparameters set the number of sampled actions, and the three KL bounds.

    Attributes:
        action_samples: The number of actions that are sampled for each state.
        weights_bound: The bound on the KL divergence of the sampled actions' weights from uniform
            weights.
        mean_bound: The bound on the KL divergence from the target policy that is due to the mean,
            summed over the action's entries.
        deviation_bound: The bound on the KL divergence from the target policy that is due to the
            standard deviation, summed over the action's entries.
        dual_learning_rate: The learning rate of the temperature and of the two Lagrange
            multipliers.
    """

    name: str = "mpo"
    action_samples: Annotated[int, Field(gt=1, le=1000)] = 10
    weights_bound: PositiveFloat = 0.1
    mean_bound: PositiveFloat = 0.1
    deviation_bound: PositiveFloat = 1e-3
    dual_learning_rate: PositiveFloat = 0.01

    def estimate_footprint(self) -> Footprint:
        footprint = super().estimate_footprint()
        # The samples pass through one network, and only forward.
        return footprint._replace(batch_rows=max(footprint.batch_rows, self.action_samples / 6))


class Proposals(NamedTuple):
    """This is the target policy at the next states, with samples as [samples, rows, ...]."""

    mean: Tensor
    log_deviation: Tensor
    raw: Tensor
    values: Tensor


class MPO(ActorCritic[MPOConfig]):
    """MPO fits a Gaussian actor to sampled actions that are weighted by their values.

    One set of samples serves both the critic's target and the policy improvement.
    """

    config_type = MPOConfig
    actor: GaussianActor

    @classmethod
    def make_actor(cls, config: MPOConfig, networks: Networks) -> Actor:
        return GaussianActor(networks.make(networks.feature_size, 2 * networks.action_size))

    def build(self, networks: Networks) -> None:
        super().build(networks)
        self.target_actor = self.make_target(self.actor.network)
        self.actor_optimizer = self.make_optimizer(self.actor.parameters())
        # The temperature, then the multipliers of the mean's and the deviation's bound.
        self.log_duals = nn.Parameter(torch.zeros(3, device=self.generator.device))
        plain = OptimizerConfig(learning_rate=self.config.dual_learning_rate)
        self.dual_optimizer = Optimizer([self.log_duals], plain, self._communicator)

    def critic_targets(self, batch: Batch) -> Tensor:
        count = self.config.action_samples
        mean, log_deviation = GaussianActor.split(self.target_actor(batch.next_features))
        noise = torch.randn((count, *mean.shape), generator=self.generator, device=mean.device)
        raw = torch.addcmul(mean, log_deviation.exp(), noise)
        predictions = self.target_predictions(
            batch.next_features.repeat(count, 1), raw.tanh().flatten(0, 1)
        )
        values = self.values.mean(predictions).view(count, -1)
        self.proposals = Proposals(mean, log_deviation, raw, values)
        return batch.targets(values.mean(dim=0))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the actor's loss, the dual variables' loss and the temperature."""
        config, old, duals = self.config, self.proposals, self.log_duals.exp()
        temperature, multipliers = duals[0], duals[1:]
        # E step: the best reweighting of the samples within `weights_bound` of uniform.
        scaled = (old.values - old.values.amax(dim=0)) / temperature
        log_means = scaled.logsumexp(dim=0).mean() - math.log(config.action_samples)
        weights = scaled.detach().softmax(dim=0).unsqueeze(2)
        # M step: mean and deviation are each fitted with the other held at the target's.
        mean, log_deviation = GaussianActor.split(self.actor.network(batch.next_features))
        precision = (-2 * old.log_deviation).exp()
        surprise = (old.raw - mean).square() * precision / 2 + log_deviation
        surprise += (old.raw - old.mean).square() * (-2 * log_deviation).exp() / 2
        widening = log_deviation - old.log_deviation
        moved = (mean - old.mean).square() * precision / 2
        reshaped = widening + ((-2 * widening).exp() - 1) / 2
        divergences = torch.stack([moved, reshaped]).sum(dim=2).mean(dim=1)
        slack = duals.new_tensor([config.mean_bound, config.deviation_bound]) - divergences.detach()
        excess = (mean.abs() - _LARGEST_FREE_MEAN).relu().square()
        likelihood_loss = ((weights * surprise).sum(dim=0) + excess).sum(dim=1).mean()
        return {
            "actor_loss": likelihood_loss + multipliers.detach() @ divergences,
            "dual_loss": temperature * (config.weights_bound + log_means) + multipliers @ slack,
            "temperature": temperature.detach(),
        }

    def update_actor(self, batch: Batch) -> dict[str, Tensor]:
        losses, imitation = self.losses(batch), self.imitation_terms(batch)
        self.actor_optimizer.step(sum(imitation.values(), losses["actor_loss"]))
        self.dual_optimizer.step(losses["dual_loss"])
        self.log_duals.detach().clamp_(*_LOG_DUAL_RANGE)
        return losses | imitation

    def update_targets(self) -> None:
        super().update_targets()
        self.target_actor.follow()
