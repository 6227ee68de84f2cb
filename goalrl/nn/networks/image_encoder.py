"""The image encoder that an actor and its critics share, and that is trained with the critics.

See Yarats et al. 2022, "Mastering Visual Continuous Control: Improved Data-Augmented Reinforcement
Learning" (DrQ-v2).
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

LATENT_SIZE = 64


class ImageEncoder(nn.Module):
    """This replaces the pixels at the start of each row of features by a short latent vector.

    Args:
        network: It maps rows of pixels to rows of `LATENT_SIZE` numbers.
        pixels: The number of features that are pixels.
        centered: Whether the network gets pixels around 0, and not from 0 to 1. That keeps the mean
            brightness from swamping what differs between images.
    """

    def __init__(self, network: nn.Module, pixels: int, centered: bool) -> None:
        super().__init__()
        self.network, self._pixels, self._centered = network, pixels, centered

    def forward(self, features: Tensor) -> Tensor:
        """Return the latent vectors, followed by the features that are no pixels."""
        pixels = features[:, : self._pixels]
        latent = self.network(pixels.mul(4).sub_(2) if self._centered else pixels)
        latent = torch.layer_norm(latent, [LATENT_SIZE]).tanh()
        return torch.cat([latent, features[:, self._pixels :]], dim=1)


class GoalPredictor(nn.Module):
    """This predicts the achieved goal from the latent vector, as an auxiliary task.

    A sparse reward teaches an encoder slowly, and HER needs the achieved goals anyway.

    Args:
        goal_size: The length of a goal.
        normalize: It brings a batch of goals to about unit variance.
    """

    def __init__(self, goal_size: int, normalize: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.head, self._normalize = nn.Linear(LATENT_SIZE, goal_size), normalize

    def forward(self, features: Tensor, achieved: Tensor) -> Tensor:
        """Return the mean squared error, for features that an `ImageEncoder` has given."""
        predicted = self.head(features[:, :LATENT_SIZE])
        return functional.mse_loss(predicted, self._normalize(achieved))
