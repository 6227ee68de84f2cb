"""This module has operations on batches that work on both NumPy arrays and tensors.

Acting and learning pass arrays, since NumPy converts types while it copies and costs less for a few
rows. Exporting passes tensors, since only torch can be traced.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from goalrl.core.data import Array


def like(rows: Any, constant: Tensor) -> Any:
    """Return `constant` as a tensor if `rows` is one, and otherwise as a NumPy view."""
    return constant if isinstance(rows, Tensor) else constant.numpy()


def rows_of(table: Tensor, indices: Any) -> Any:
    """Return the table's rows at `indices`, as a tensor if those are one and else as an array."""
    return table[indices] if isinstance(indices, Tensor) else table.numpy().take(indices, axis=0)


def joined(parts: Sequence[Any]) -> Any:
    """Concatenate the columns of `parts` into a new float32 batch."""
    if isinstance(parts[0], Tensor):
        return torch.cat([part.float() for part in parts], dim=1)
    return np.concatenate(parts, axis=1, dtype=np.float32)


def difference(first: Any, second: Any) -> Any:
    """Return `first - second` in float32."""
    if isinstance(first, Tensor):
        return first.float() - second.float()
    return np.subtract(first, second, dtype=np.float32)


def relative(values: Any, origin: Tensor) -> Any:
    """Subtract a float64 `origin`, and only then round to float32, so as to keep precision."""
    if isinstance(values, Tensor):
        return (values.double() - origin).float()
    return np.subtract(values, origin.numpy(), out=np.empty(values.shape, np.float32))


def clipped(values: Any, limit: float) -> Any:
    """Clip the values to [-limit, limit] in place, and return them."""
    if isinstance(values, Tensor):
        return values.clamp_(-limit, limit)
    return values.clip(-limit, limit, out=values)


def picked(parts: Sequence[Any], columns: Array, choices: Any) -> Any:
    """Concatenate the columns of `parts`, and return each row's entries `columns[choice]`."""
    if isinstance(choices, Tensor):
        return torch.cat(list(parts), dim=1).gather(1, torch.from_numpy(columns)[choices])
    return np.concatenate(parts, axis=1)[np.arange(len(choices))[:, None], columns[choices]]
