"""Conversion between a Gymnasium vector environment's batches and one sub-environment's values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from goalrl.spaces.nested import leaf_at, leaves, nested


def batch_of(space: spaces.Space[Any], values: Sequence[Any]) -> Any:
    """Return values of a sub-environment's `space` as one batch."""
    columns = (
        np.array([leaf_at(path, value) for value in values], leaf.dtype)
        for path, leaf in leaves(space)
    )
    return nested(space, columns)


def observation_rows(space: spaces.Space[Any], batch: Any) -> list[Any]:
    """Return each sub-environment's observation, from a batch or from an array of objects."""
    if isinstance(batch, list) or (isinstance(batch, np.ndarray) and batch.dtype == object):
        return list(batch)
    if isinstance(space, spaces.Dict):
        columns = [observation_rows(part, batch[key]) for key, part in space.items()]
        return [dict(zip(space, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*map(observation_rows, space, batch), strict=True))
    return list(np.asarray(batch))


def info_row(infos: Any, index: int, count: int) -> dict[str, Any]:
    """Return the `info` of one of `count` sub-environments.

    Gymnasium batches it as an array for each key, and a mask under `_key` says who has that key.
    A value without a row for each sub-environment holds for all of them.
    """
    if not isinstance(infos, Mapping):
        return dict(infos[index])
    info = {}
    for key, values in infos.items():
        present = infos.get(f"_{key}")
        is_mask = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        if is_mask or (present is not None and not present[index]):
            continue
        if isinstance(values, Mapping):
            info[key] = info_row(values, index, count)
        else:
            shape = (len(values),) if isinstance(values, list) else getattr(values, "shape", ())
            info[key] = values[index] if shape[:1] == (count,) else values
    return info
