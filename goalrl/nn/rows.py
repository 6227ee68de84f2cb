"""Batches of rows on their way into a network: arrays when acting or learning, tensors in export.

NumPy converts while it copies, and costs less for a few rows. Only torch can be traced.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from goalrl.core.data import Array


def like(rows: Any, constant: Tensor) -> Any:
    """A view of the `constant` that goes with those rows."""
    return constant if isinstance(rows, Tensor) else constant.numpy()


def joined(parts: Sequence[Any]) -> Any:
    """Side by side, as new rows of float32."""
    if isinstance(parts[0], Tensor):
        return torch.cat([part.float() for part in parts], dim=1)
    return np.concatenate(parts, axis=1, dtype=np.float32)


def difference(first: Any, second: Any) -> Any:
    """In float32."""
    if isinstance(first, Tensor):
        return first.float() - second.float()
    return np.subtract(first, second, dtype=np.float32)


def relative(values: Any, origin: Tensor) -> Any:
    """Less a float64 `origin`, and only then rounded to float32."""
    if isinstance(values, Tensor):
        return (values.double() - origin).float()
    return np.subtract(values, origin.numpy(), out=np.empty(values.shape, np.float32))


def clipped(values: Any, limit: float) -> Any:
    """In place."""
    if isinstance(values, Tensor):
        return values.clamp_(-limit, limit)
    return np.minimum(np.maximum(values, -limit, out=values), limit, out=values)


def picked(parts: Sequence[Any], columns: Array, choices: Any) -> Any:
    """From the parts side by side, each row's entries `columns[choice]`."""
    if isinstance(choices, Tensor):
        return torch.cat(list(parts), dim=1).gather(1, torch.from_numpy(columns)[choices])
    return np.concatenate(parts, axis=1)[np.arange(len(choices))[:, None], columns[choices]]
