"""What a learner is given for one update."""

from typing import NamedTuple

import torch
from torch import Tensor

from goalrl.learners.imitation import Imitated


class Batch(NamedTuple):
    features: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_features: Tensor
    value_range: tuple[float, float]
    imitated: Imitated | None = None
    weights: Tensor | None = None
    """Importance weights, under prioritized replay."""

    def targets(self, next_values: Tensor, headroom: Tensor | float = 0.0) -> Tensor:
        """Bootstrapped returns, clipped to what the rewards allow plus `headroom` on top."""
        low, high = self.value_range
        targets = torch.addcmul(self.rewards, self.discounts, next_values)
        return targets.clamp_min_(low).clamp_max_(high + headroom)

    def mean(self, losses: Tensor) -> Tensor:
        """Of losses whose last axis is the rows, with their importance weights."""
        return (losses if self.weights is None else losses * self.weights).mean()
