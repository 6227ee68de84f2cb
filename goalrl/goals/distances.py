"""Distance functions between two batches of goals, with one goal in each row."""

from collections.abc import Callable

import numpy as np

from goalrl.core.data import Array


def _norms(vectors: Array) -> Array:
    """Return the Euclidean norm of each row."""
    norms: Array = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return norms


def euclidean(first: Array, second: Array) -> Array:
    """Return the Euclidean distance between each pair of rows."""
    # Subtract as floats, because goals may be booleans or unsigned integers.
    offsets = np.subtract(first.T, second.T, dtype=np.float64, order="C")
    # Transposed, NumPy's loops run over the many goals, and not over the few entries of each.
    distances: Array = np.sqrt(np.add.reduce(offsets * offsets))
    return distances


def angle(first: Array, second: Array) -> Array:
    """Return the Euclidean distance between rows of angles, with differences wrapped to ±π."""
    return _norms((np.subtract(first, second, dtype=np.float64) + np.pi) % (2 * np.pi) - np.pi)


def quaternion(first: Array, second: Array) -> Array:
    """Return the rotation angle between each pair of quaternions. q and -q are 0 apart."""
    cosine = np.abs(np.einsum("ij,ij->i", first, second)) / (_norms(first) * _norms(second))
    angles: Array = 2 * np.arccos(np.minimum(cosine, 1))
    return angles


DISTANCES: dict[str, Callable[[Array, Array], Array]] = {
    "euclidean": euclidean,
    "angle": angle,
    "quaternion": quaternion,
}
