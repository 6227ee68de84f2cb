"""Distances between batches of goal parts."""

from collections.abc import Callable

import numpy as np

from goalrl.core.data import Array


def _length(vectors: Array) -> Array:
    lengths: Array = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return lengths


def euclidean(first: Array, second: Array) -> Array:
    # In floats, because goals may be booleans or unsigned integers.
    return _length(np.subtract(first, second, dtype=np.float64))


def angle(first: Array, second: Array) -> Array:
    """Euclidean distance between angles in radians, each taken the short way round."""
    return _length((np.subtract(first, second, dtype=np.float64) + np.pi) % (2 * np.pi) - np.pi)


def quaternion(first: Array, second: Array) -> Array:
    """The angle of the rotation between two orientations; q and -q are the same one."""
    cosine = np.abs(np.einsum("ij,ij->i", first, second)) / (_length(first) * _length(second))
    angles: Array = 2 * np.arccos(np.minimum(cosine, 1))
    return angles


DISTANCES: dict[str, Callable[[Array, Array], Array]] = {
    "euclidean": euclidean,
    "angle": angle,
    "quaternion": quaternion,
}
