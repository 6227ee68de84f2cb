"""The actions that an environment allows in a state, as its `info` says."""

from typing import Any

import numpy as np

from goalrl.core.data import Array, Info
from goalrl.core.errors import InputError

ACTION_MASK = "action_mask"


def read_mask(given: Any, count: int) -> Array:
    """As booleans."""
    mask = np.asarray(given, object)
    if mask.shape != (count,) or not ((mask == 0) | (mask == 1)).all():
        raise InputError(
            f"info[{ACTION_MASK!r}] must have a 0 or a 1 for each of the {count} actions, and is "
            f"{mask.tolist()}."
        )
    if not mask.any():
        raise InputError(
            f"info[{ACTION_MASK!r}] allows nothing, and the episode has not ended. Allow an "
            "action, such as one that waits, or end the episode there."
        )
    return mask.astype(bool)


def allowed_actions(info: Info, count: int) -> Array | None:
    """As [rows, count], if there is a mask."""
    masks = info.get(ACTION_MASK)
    return None if masks is None else np.array([read_mask(mask, count) for mask in masks])


def any_allowed(allowed: Array, random: np.random.Generator) -> Array:
    """One for each row, uniformly."""
    choices: Array = np.where(allowed, random.random(allowed.shape), -1).argmax(axis=-1)
    return choices
