"""These networks find points in images, and estimate a scene's state from where they are.

A point is the mean of a heatmap, which is the spatial softmax of Levine et al. 2016, "End-to-End
Training of Deep Visuomotor Policies".
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from goalrl.core.data import Image

# The first layers halve the image's sides, and the later ones look ever further around.
_HALVINGS = 2
_DESCRIPTOR_SIZE = 16
# Points lie within a small part of the image, and even nearer to each other. These factors give
# their coordinates and their offsets about the spread of a normalized feature.
_POINT_SCALE, _OFFSET_SCALE = 3, 6


class Keypoints(NamedTuple):
    """These are the points that were found. The first axes are the rows, images and points."""

    heatmaps: Tensor
    """These are the log-probabilities that a point is in each cell of a grid over the image."""
    points: Tensor
    """These say how far right and down a point is, from -1 to 1 across the image."""
    descriptors: Tensor
    """These describe the image around a point, such as how an object is turned."""


class KeypointDetector(nn.Module):
    """This CNN finds the same number of points in each of several images of one size."""

    columns: Tensor
    rows: Tensor

    def __init__(self, image: Image, channels: Sequence[int], points: int, bfloat16: bool) -> None:
        super().__init__()
        self._image, self._points, self._bfloat16 = image, points, bfloat16
        self.convolutions, depth, (height, width) = nn.Sequential(), image.channels, image.sides
        for layer, filters in enumerate(channels):
            if layer < _HALVINGS:
                convolution = nn.Conv2d(depth, filters, 4, stride=2, padding=1)
                height, width = height // 2, width // 2
            else:
                reach = 2 ** (layer - _HALVINGS)
                convolution = nn.Conv2d(depth, filters, 3, padding=reach, dilation=reach)
            nn.init.kaiming_normal_(convolution.weight)
            self.convolutions.append(convolution).append(nn.ReLU(inplace=True))
            depth = filters
        self.head = nn.Conv2d(depth, points + _DESCRIPTOR_SIZE, 1)
        for name, cells in (("columns", width), ("rows", height)):
            self.register_buffer(name, (2 * torch.arange(cells) + 1) / cells - 1, persistent=False)

    def forward(self, pixels: Tensor) -> Keypoints:
        """Return the keypoints for pixels from 0 to 1, in the shape [rows, images, values]."""
        image, shape = self._image, (*pixels.shape[:2], self._points, -1)
        planes = (4 * pixels - 2).view(-1, *image.sides, image.channels).permute(0, 3, 1, 2)
        with torch.autocast("cpu", enabled=self._bfloat16):
            maps = self.head(self.convolutions(planes))
        logits, looks = maps.flatten(2).float().split([self._points, _DESCRIPTOR_SIZE], dim=1)
        heatmaps = logits.log_softmax(dim=2)
        weights = heatmaps.exp()
        grid = torch.cartesian_prod(self.rows, self.columns).flip(1)
        found = heatmaps, weights @ grid, weights @ looks.transpose(1, 2)
        return Keypoints._make(values.reshape(shape) for values in found)

    def loss(self, found: Keypoints, points: Tensor) -> Tensor:
        """Return the heatmaps' cross-entropy for those of the true `points` that are in the image.

        A point is shared among its four nearest cells, so that their mean is exact.
        """
        across, down = (
            (1 - (points[..., axis, None] - cells).abs() * len(cells) / 2).relu()
            for axis, cells in enumerate((self.columns, self.rows))
        )
        targets = (down.unsqueeze(-1) * across.unsqueeze(-2)).flatten(-2)
        return -(targets * found.heatmaps).sum(dim=-1).mean()


class StateEstimator(nn.Module):
    """This estimates the features that a robot cannot measure, from images and those that it can.

    The first point is the end effector. The others count by their offset from it too, which hardly
    changes when the camera is out of place.
    """

    def __init__(
        self,
        detector: KeypointDetector,
        points: int,
        sizes: tuple[int, int, int],
        make: Callable[[int, int], nn.Module],
    ) -> None:
        """Make the estimator for so many `points` in all images together.

        The `sizes` are those of the robot's readings, of the goal and of the estimate.
        """
        super().__init__()
        readings, goals, outputs = sizes
        self.detector = detector
        self.network = make(points * (4 + _DESCRIPTOR_SIZE) + readings, outputs)
        # Many features are an object's position less that of the tool, or of the goal.
        self.shortcut = nn.Linear(readings + goals, outputs, bias=False)
        nn.init.zeros_(self.shortcut.weight)

    def forward(self, pixels: Tensor, readings: Tensor, goals: Tensor) -> tuple[Tensor, Keypoints]:
        """Return the estimate, and the keypoints that it rests on."""
        found = self.detector(pixels)
        offsets = found.points - found.points[:, :1, :1]
        seen = _POINT_SCALE * found.points, _OFFSET_SCALE * offsets, found.descriptors
        inputs = torch.cat([torch.cat(seen, dim=3).flatten(1), readings], dim=1)
        return self.network(inputs) + self.shortcut(torch.cat([readings, goals], dim=1)), found
