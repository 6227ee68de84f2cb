"""The actions that an environment allows in a state, as its `info` says."""

import numpy as np

from goalrl.core.data import Array, Info
from goalrl.core.errors import InputError

ACTION_MASK = "action_mask"


def allowed_actions(info: Info, count: int) -> Array | None:
    """As booleans of [rows, count], if there is a mask."""
    if (masks := info.get(ACTION_MASK)) is None:
        return None
    if (
        masks.shape[1:] != (count,)
        or masks.dtype.kind not in "biuf"
        or (masks != (masks > 0)).any()
    ):
        raise InputError(
            f"info[{ACTION_MASK!r}] must have a 0 or a 1 for each of the {count} actions, and is "
            f"{masks[0].tolist()}."
        )
    if not masks.any(axis=1).all():
        raise InputError(
            f"info[{ACTION_MASK!r}] allows nothing, and the episode has not ended. Allow an "
            "action, such as one that waits, or end the episode there."
        )
    return masks.astype(bool)


def any_allowed(allowed: Array, random: np.random.Generator) -> Array:
    """One for each row, uniformly."""
    choices: Array = np.where(allowed, random.random(allowed.shape), -1).argmax(axis=-1)
    return choices
