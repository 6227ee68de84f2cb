"""Reading nested observations as flat vectors and images, and finding faults in them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array
from goalrl.core.observation_layout import Entry
from goalrl.spaces.actions import Choices
from goalrl.spaces.images import as_image, image_of
from goalrl.spaces.nested import Keys, leaf_at, leaves, name_of

LARGEST = float(np.finfo(np.float32).max)


class Flattener:
    """Reads a nested observation as one flat vector, and its images by key."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.leaves = [(path, leaf, image_of(leaf)) for path, leaf in leaves(space)]
        self.sizes = [spaces.flatdim(leaf) for _, leaf, _ in self.leaves]
        self.entries: dict[str, Entry] = {}
        """This says where each key's values are, in the vector or among the images."""
        # These are looked up once, since reading runs on every step.
        self._vectors: list[tuple[Keys, Callable[[Any], Any]]] = []
        self._images: list[tuple[str, Keys, spaces.Space[Any]]] = []
        self.size, pixels, dtypes = 0, 0, []
        for (path, leaf, image), size in zip(self.leaves, self.sizes, strict=True):
            key = key_of(path)
            # Two paths may give one key, as ("a", "b") and ("a/b",) do.
            while key in self.entries:
                key += "'"
            is_array = isinstance(leaf, spaces.Box | spaces.MultiBinary)
            shape = (leaf.shape or ()) if is_array else (size,)
            if image is None:
                self.entries[key] = Entry("observation", self.size, shape)
                self._vectors.append((path, partial(spaces.flatten.dispatch(type(leaf)), leaf)))
                dtypes += [np.dtype(leaf.dtype)] if isinstance(leaf, spaces.Box) else []
                self.size += size
            else:
                self.entries[key] = Entry("images", pixels, shape)
                self._images.append((key, path, leaf))
                pixels += size
        self.dtype = np.result_type(np.float32, *dtypes)
        """The vector is float32, unless that would lose digits."""
        self.images = [image for *_, image in self.leaves if image is not None]

    def numbers(self, observation: Any) -> Array:
        """Return all entries but the images as one new vector, with discrete ones one-hot."""
        pieces = [flatten(leaf_at(path, observation)) for path, flatten in self._vectors]
        return np.concatenate(pieces or [[]], dtype=self.dtype)

    def read_images(self, observation: Any) -> dict[str, Array] | None:
        """Return uint8 copies of the images by key, or None if the space has no images."""
        if not self._images:
            return None
        return {
            key: as_image(leaf_at(path, observation), leaf).copy()
            for key, path, leaf in self._images
        }

    def read_rows(self, observations: Any, rows: int) -> tuple[Array, dict[str, Array] | None]:
        """Return the vectors and images of observations whose arrays have a row for each."""
        pieces: list[Array] = [np.zeros((rows, 0))]
        for path, leaf, image in self.leaves:
            values = leaf_at(path, observations)
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                pieces.append(Choices(leaf).to_vectors(values) > 0)
            elif image is None:
                pieces.append(values.reshape(rows, -1))
        images = {key: leaf_at(path, observations) for key, path, _ in self._images}
        return np.concatenate(pieces, axis=1, dtype=self.dtype), images or None


def key_of(path: Keys) -> str:
    """Return the key of a nested observation's leaf, such as "arm/joints"."""
    return "/".join(map(str, path)) or "observation"


class ValueCheck:
    """Gives `value_fault` for one space, at little cost where all is well."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._space = space
        vectors = {path: leaf for path, leaf in leaves(space) if image_of(leaf) is None}
        self._paths = list(vectors)
        self._has_choices = any(
            isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete) for leaf in vectors.values()
        )

    def fault(self, observation: Any) -> str | None:
        """Describe a value that flattening would silently turn into another, or return None."""
        try:
            parts = [leaf_at(path, observation) for path in self._paths]
            largest = np.maximum.reduce(np.abs(np.concatenate(parts, axis=None, dtype=np.float64)))
        except (TypeError, ValueError):
            largest = math.nan
        is_fine = largest <= LARGEST and not self._has_choices
        return None if is_fine else value_fault(self._space, observation)


def value_fault(space: spaces.Space[Any], observation: Any) -> str | None:
    """Describe a value that flattening would silently turn into another, or return None."""
    for path, leaf in leaves(space):
        name = name_of("observation", path)
        given = leaf_at(path, observation)
        if image_of(leaf) is not None:
            continue
        if not are_usable(values := np.asarray(given, np.float64)):
            return f"{name} is not finite: {given}"
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            count = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
            if ((values < leaf.start) | (values >= leaf.start + count) | (values % 1 != 0)).any():
                return f"{name} is {given}, which is not in {leaf}"
    return None


def are_usable(values: Array) -> bool:
    """Return whether all values are finite, and would stay so in float32."""
    return bool((np.abs(values) <= LARGEST).all())


def layout_fault(space: spaces.Space[Any], observation: Any) -> str | None:
    """Describe an entry that is missing or has another size than its space, or return None."""
    for path, leaf in leaves(space):
        name = name_of("observation", path)
        try:
            given = np.asarray(leaf_at(path, observation), np.float64)
        except (KeyError, IndexError):
            return f"{name} is missing"
        except (TypeError, ValueError):
            return f"{name} is missing, or is not an array of numbers"
        if given.size != math.prod(leaf.shape or ()):
            return f"{name} has the shape {given.shape}, and its space {leaf.shape}"
    return None
