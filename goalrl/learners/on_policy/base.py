"""The base of the on-policy learners: a stochastic actor, and normalized values."""

from typing import Annotated, Literal, TypeVar

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from goalrl.core.data import Array
from goalrl.core.protocols import Communicator
from goalrl.core.settings import Share
from goalrl.learners.base import Learner, LearnerConfig, Networks, Sizes
from goalrl.learners.needs import BatchPlan, Needs
from goalrl.nn.batch import TrajectoryBatch
from goalrl.nn.native.kernels import Precision
from goalrl.nn.policies.actors import Actor
from goalrl.nn.policies.stochastic_actors import CategoricalActor, NormalActor, StochasticActor

_REMEMBERED_RETURNS = 50_000
_TINY = 1e-8

ON_POLICY = Needs(
    any_actions=True,
    # The policy that collects must be the one that learns.
    required_settings={
        "train.policy_averaging": 1,
        "train.warmup_steps": 0,
        "exploration.noise": 0,
    },
    meaningless_keys=(
        *("train.updates_per_step", "replay.n_step", "replay.relabel", "replay.keep_met"),
        *("replay.keep_stray", "learner.imitation_weight", "learner.burn_in"),
    ),
)


class OnPolicyConfig(LearnerConfig):
    """A2C, PPO and ACER share these hyperparameters.

    Attributes:
        trace_decay: The lambda of generalized advantage estimation (GAE), or of Retrace for ACER.
        entropy_weight: The weight of the entropy bonus in the policy's loss.
        deviation: The initial standard deviation of continuous actions. It is learned, and is the
            same in every state.
        optimism: The critic's zero point lies this many standard deviations below the mean of
            recent returns. That makes unfamiliar states look good, so the policy explores before it
            has found any reward.
        hindsight_goals: The number of hindsight goals under which each piece of an episode is used
            again. With 0, hindsight is off.
    """

    hidden_sizes: Sizes = (64, 64)
    discount: Share = 0.99
    gradient_clip: PositiveFloat | None = 0.5
    schedule: Literal["constant", "linear", "cosine"] = "linear"
    schedule_updates: NonNegativeInt = 0
    precision: Precision = "float32"
    trace_decay: Share = 0.95
    entropy_weight: NonNegativeFloat = 0.0
    deviation: PositiveFloat = 0.6
    optimism: Annotated[float, Field(ge=0, le=100)] = 2.0
    hindsight_goals: Annotated[int, Field(ge=0, le=100)] = 4

    def plan_batches(self) -> BatchPlan:
        return super().plan_batches()._replace(hindsight_goals=self.hindsight_goals)


class ValueScale(nn.Module):
    """Critics count in standard deviations of recent returns, from `optimism` below the mean.

    A ReLU network's output grows away from zero on unusual inputs. Counted from the mean, costs
    would make new states look bad, and a policy that has found no reward yet would keep still.
    """

    moments: Tensor

    def __init__(self, communicator: Communicator, optimism: float) -> None:
        super().__init__()
        self._optimism = optimism
        self._communicator = communicator
        self.register_buffer("moments", torch.zeros(3, dtype=torch.float64))

    @property
    def origin_and_unit(self) -> tuple[float, float]:
        """Return the return that an output of 0 stands for, and the size of one unit."""
        count, total, squares = self.moments.tolist()
        if not count:
            return 0.0, 1.0
        mean = total / count
        deviation = max(squares / count - mean**2, (1e-3 * mean) ** 2, _TINY**2) ** 0.5
        return mean - self._optimism * deviation, deviation

    def observe(self, returns: Array) -> None:
        """Update the running moments from the returns of all ranks."""
        added = torch.tensor([(returns.astype(float) ** power).sum() for power in range(3)])
        self._communicator.average(added.numpy())
        added *= self._communicator.size
        self.moments.mul_(max(1 - float(added[0]) / _REMEMBERED_RETURNS, 0)).add_(added)

    def to_returns(self, outputs: Tensor) -> Array:
        """Convert a critic's outputs to returns."""
        origin, unit = self.origin_and_unit
        returns: Array = outputs.detach().cpu().numpy() * unit + origin
        return returns

    def to_outputs(self, returns: Array) -> Array:
        """Convert returns to a critic's units."""
        origin, unit = self.origin_and_unit
        return (returns - origin) / unit


ConfigType = TypeVar("ConfigType", bound=OnPolicyConfig)


class OnPolicyLearner(Learner[ConfigType, TrajectoryBatch]):
    """An on-policy learner has a Gaussian or categorical actor, and trains on rollouts."""

    multi_discrete = True
    family = "on-policy"
    needs = ON_POLICY
    actor: StochasticActor

    @classmethod
    def make_actor(cls, config: ConfigType, networks: Networks) -> Actor:
        network = networks.make(networks.feature_size, networks.action_size)
        if networks.action_choices:
            return CategoricalActor(network, networks.heads)
        return NormalActor(network, networks.action_size, config.deviation)

    def build(self, networks: Networks) -> None:
        self.scale = ValueScale(self._communicator, self.config.optimism)

    def log_ratios(self, batch: TrajectoryBatch, distributions: Tensor) -> Tensor:
        """Return each action's log importance ratio, or 0 if the policy did not sample it."""
        now, then = (
            self.actor.log_probabilities(parameters, batch.draws)
            for parameters in (distributions, batch.distributions)
        )
        return torch.where(self.tensor(batch.drawn), now - then, 0)

    def tensor(self, values: Array) -> Tensor:
        """Return the array as a tensor on the learner's device."""
        return torch.from_numpy(values).to(self.generator.device)
