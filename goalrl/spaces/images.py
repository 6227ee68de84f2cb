"""Which parts of an observation are images."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array, Image
from goalrl.core.errors import InputError

_SHORTEST_SIDE = 5


def image_of(space: spaces.Space[Any]) -> Image | None:
    """A uint8 box up to 255, with two sides and perhaps channels on the shorter outer axis."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or space.high.min() != 255:
        return None
    match space.shape:
        case (height, width):
            image = Image((height, width), 1, channels_first=False)
        case (first, middle, last) if first < last:
            image = Image((middle, last), first, channels_first=True)
        case (height, width, channels):
            image = Image((height, width), channels, channels_first=False)
        case _:
            return None
    return image if min(image.sides) >= _SHORTEST_SIDE else None


def as_image(value: Any, space: spaces.Space[Any]) -> Array:
    """Floats from 0 to 1 would turn black, and another layout into nonsense."""
    image = np.asarray(value)
    if image.shape != space.shape or image.dtype.kind not in "iu":
        raise InputError(
            f"an image must be whole numbers up to 255 in the shape {space.shape}, not "
            f"{image.dtype} in {image.shape}."
        )
    return image.astype(np.uint8, copy=False)


class Splitter:
    """Reads a nested observation as one vector of numbers and one of pixels."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.leaves = leaves = [(path, leaf, image_of(leaf)) for path, leaf in _leaves(space, ())]
        self._numbers = [(path, leaf) for path, leaf, image in leaves if image is None]
        self._pictured = [(path, leaf) for path, leaf, image in leaves if image is not None]
        self.images = [image for *_, image in leaves if image is not None]
        self.size = sum(spaces.flatdim(leaf) for _, leaf in self._numbers)

    def numbers(self, observation: Any) -> Array:
        pieces: list[Any] = [
            spaces.flatten(leaf, _at(observation, path)) for path, leaf in self._numbers
        ]
        return np.concatenate(pieces or [[]], dtype=np.float32)

    def pixels(self, observation: Any) -> Array | None:
        pieces = [as_image(_at(observation, path), leaf).ravel() for path, leaf in self._pictured]
        return np.concatenate(pieces) if pieces else None


def _leaves(
    space: spaces.Space[Any], path: tuple[Any, ...]
) -> Iterator[tuple[tuple[Any, ...], spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, item in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(item, (*path, key))
    else:
        yield path, space


def _at(observation: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        observation = observation[key]
    return observation
