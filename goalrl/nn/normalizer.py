"""Running statistics of the networks' inputs."""

import numpy as np
import torch
from torch import Tensor, nn

from goalrl.core.data import Array
from goalrl.core.protocols import Communicator

SMALLEST_DEVIATION = 0.01
CLIP = 5.0


class Normalizer(nn.Module):
    """Statistics are float64 and per column, so a column counts only where it is unmasked."""

    count: Tensor
    mean: Tensor
    squares: Tensor
    """The sum of squared distances from the mean."""
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        for name in ("count", "mean", "squares"):
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.shift).mul_(self.scale).clamp_(-CLIP, CLIP)

    def update(self, values: Array, weights: Array, communicator: Communicator) -> None:
        """Add every rank's rows. All ranks end with the same statistics."""
        count, mean, squares = self.count.numpy(), self.mean.numpy(), self.squares.numpy()
        # Sums about the shared old mean add up over ranks, and lose little to cancellation.
        offsets = (values - mean) * weights
        sums = np.stack([weights.sum(0, np.float64), offsets.sum(0), (offsets**2).sum(0)])
        communicator.average(sums)
        added, offset_sum, square_sum = sums * communicator.size
        count += added
        divisor = np.maximum(count, 1)
        mean += offset_sum / divisor
        squares += square_sum - offset_sum**2 / divisor
        deviation = np.sqrt(np.maximum(squares / divisor, SMALLEST_DEVIATION**2))
        self.shift.copy_(self.mean)
        self.scale.copy_(torch.from_numpy(np.where(count > 0, 1 / deviation, 1)))
