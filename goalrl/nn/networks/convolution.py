"""This module has the convolutional network (CNN) for inputs that begin with pixels."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from goalrl.core.data import Image


class CNN(nn.Module):
    """This network passes images through a CNN, and the result and other inputs through a head.

    Images of the same size are stacked as channels, so that the filters can compare a goal image
    with the observed one. `make` builds the head from its number of inputs. With `bfloat16`, the
    convolutions multiply in that type.
    """

    def __init__(
        self,
        images: Sequence[Image],
        channels: Sequence[int],
        inputs: int,
        make: Callable[[int], nn.Module],
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        self._images, self._bfloat16 = images, bfloat16
        self._split_sizes = [image.size for image in images]
        self._split_sizes.append(inputs - sum(self._split_sizes))
        self._sides = list(dict.fromkeys(image.sides for image in images))
        self.stacks, size = nn.ModuleList(), self._split_sizes[-1]
        for height, width in self._sides:
            depth = sum(image.channels for image in images if image.sides == (height, width))
            stack = nn.Sequential()
            for filters in channels:
                stack.append(nn.Conv2d(depth, filters, 3, stride=2, padding=1)).append(nn.ReLU())
                depth, height, width = filters, (height + 1) // 2, (width + 1) // 2
            self.stacks.append(stack.append(nn.Flatten()))
            size += depth * height * width
        self.rest = make(size)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the outputs for rows that hold the flattened images and then the other inputs."""
        *pixels, others = inputs.split_with_sizes(self._split_sizes, dim=1)
        embeddings = []
        for sides, stack in zip(self._sides, self.stacks, strict=True):
            planes = [
                channels_last(values, image)
                for values, image in zip(pixels, self._images, strict=True)
                if image.sides == sides
            ]
            with torch.autocast("cpu", enabled=self._bfloat16):
                embeddings.append(stack(torch.cat(planes, dim=3).permute(0, 3, 1, 2)).float())
        outputs: Tensor = self.rest(torch.cat([*embeddings, others], dim=1))
        return outputs


def channels_last(values: Tensor, image: Image) -> Tensor:
    """Return flattened images as [rows, height, width, channels], the fastest layout on a CPU."""
    if image.channels_first:
        return values.view(-1, image.channels, *image.sides).permute(0, 2, 3, 1)
    return values.view(-1, *image.sides, image.channels)
