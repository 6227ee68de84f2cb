"""What all learners share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from goalrl.core.protocols import Communicator
from goalrl.core.settings import Settings
from goalrl.learners.imitation import Imitated
from goalrl.nn.actors import Actor
from goalrl.nn.kernels import Precision
from goalrl.nn.optimizer import Optimizer
from goalrl.nn.targets import Target


class LearnerConfig(Settings):
    name: str
    network: str | None = None
    hidden_sizes: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=64)] = (
        128,
    ) * 3
    learning_rate: PositiveFloat = 1e-3
    batch_size: Annotated[int, Field(gt=0, le=2**20)] = 256
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.98
    target_rate: Annotated[float, Field(gt=0, le=1)] = 0.05
    target_interval: PositiveInt = 4
    imitation_weight: NonNegativeFloat = 10.0
    tuned: bool = True
    precision: Precision = "auto"


class Batch(NamedTuple):
    features: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_features: Tensor
    value_range: tuple[float, float]
    imitated: Imitated | None = None

    def targets(self, next_values: Tensor, headroom: Tensor | float = 0.0) -> Tensor:
        """Bootstrapped returns, clipped to what the rewards allow plus `headroom` on top."""
        low, high = self.value_range
        targets = torch.addcmul(self.rewards, self.discounts, next_values)
        return targets.clamp_min_(low).clamp_max_(high + headroom)


@dataclass(frozen=True)
class Networks:
    """Sizes, and a maker of networks from (inputs, outputs)."""

    feature_size: int
    action_size: int
    make: Callable[[int, int], nn.Module]


class Critic(nn.Module):
    """The values of continuous actions, one row for each of `count` networks."""

    def __init__(self, networks: Networks, count: int) -> None:
        super().__init__()
        inputs = networks.feature_size + networks.action_size
        self.members = nn.ModuleList(networks.make(inputs, 1) for _ in range(count))

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        inputs = torch.cat([features, actions], dim=1)
        values = [member(inputs).T for member in self.members]
        return values[0] if len(values) == 1 else torch.cat(values)


ConfigType = TypeVar("ConfigType", bound=LearnerConfig)


class Learner(nn.Module, ABC, Generic[ConfigType]):
    """Losses and an actor. Subclasses build their networks in `build`."""

    config_type: ClassVar[type[LearnerConfig]] = LearnerConfig
    discrete: ClassVar[bool] = False
    defaults: ClassVar[dict[str, Any]] = {}
    """Config values outside the `learner` table that suit this algorithm."""

    def __init__(
        self,
        config: ConfigType,
        networks: Networks,
        communicator: Communicator,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.config = config
        self.generator = generator
        self._communicator = communicator
        self.actor = self.make_actor(config, networks)
        self._cloning_optimizer = self.make_optimizer(self.actor.parameters())
        self.build(networks)

    @classmethod
    @abstractmethod
    def make_actor(cls, config: ConfigType, networks: Networks) -> Actor:
        """All that a saved policy needs of the learner."""

    @abstractmethod
    def build(self, networks: Networks) -> None:
        """Make critics, targets and optimizers."""

    @abstractmethod
    def update(self, batch: Batch) -> dict[str, Tensor]:
        """One gradient step on each loss. Returns scalars to log."""

    def imitation_loss(self, imitated: Imitated) -> Tensor:
        """One of the terms in `imitation.py`. A learner without it takes no demonstrations."""
        raise NotImplementedError

    def imitation_terms(self, batch: Batch) -> dict[str, Tensor]:
        """What to add to the loss of the actor's network, and to log."""
        if batch.imitated is None:
            return {}
        return {
            "imitation_loss": self.config.imitation_weight * self.imitation_loss(batch.imitated)
        }

    def clone(self, batch: Batch) -> dict[str, Tensor]:
        """One gradient step on the imitation loss alone."""
        assert batch.imitated is not None
        loss = self.imitation_loss(batch.imitated)
        self._cloning_optimizer.step(loss)
        return {"cloning_loss": loss}

    def make_optimizer(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        return Optimizer(parameters, self.config.learning_rate, self._communicator)

    def make_target(self, network: nn.Module) -> Target:
        return Target(network, self.config.target_rate, self.config.target_interval)
