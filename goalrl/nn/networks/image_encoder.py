"""The image encoder that an actor and its critics share, and that only the critics' loss trains.

See Yarats et al. 2022, "Mastering Visual Continuous Control: Improved Data-Augmented Reinforcement
Learning" (DrQ-v2).
"""

import torch
from torch import Tensor, nn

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
