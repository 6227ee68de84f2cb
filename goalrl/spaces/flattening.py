"""From nested observations to flat vectors."""

from collections.abc import Iterator
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array
from goalrl.spaces.images import as_image, image_of


class Flattener:
    """Reads a nested observation as one vector of numbers and one of pixels."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.leaves = leaves = [(path, leaf, image_of(leaf)) for path, leaf in _leaves(space, ())]
        numbers = [(path, leaf) for path, leaf, image in leaves if image is None]
        # Looked up once, since this runs on every step.
        self._numbers = [
            (path, partial(spaces.flatten.dispatch(type(leaf)), leaf)) for path, leaf in numbers
        ]
        self._pictured = [(path, leaf) for path, leaf, image in leaves if image is not None]
        self.images = [image for *_, image in leaves if image is not None]
        self.size = sum(spaces.flatdim(leaf) for _, leaf in numbers)

    def numbers(self, observation: Any) -> Array:
        pieces: list[Any] = [
            flatten(reduce(getitem, path, observation)) for path, flatten in self._numbers
        ]
        return np.concatenate(pieces or [[]], dtype=np.float32)

    def pixels(self, observation: Any) -> Array | None:
        pieces = [
            as_image(reduce(getitem, path, observation), leaf).ravel()
            for path, leaf in self._pictured
        ]
        return np.concatenate(pieces) if pieces else None


def _leaves(
    space: spaces.Space[Any], path: tuple[Any, ...]
) -> Iterator[tuple[tuple[Any, ...], spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, item in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(item, (*path, key))
    else:
        yield path, space
