"""How a user's Gymnasium vector environment resets, and what it is made of."""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from goalrl.core.errors import InputError

Vector = VectorEnv[Any, Any, Any]
RESET_MASK = "reset_mask"


def vector_layers(vector: Vector) -> list[Vector]:
    """Return a vector environment's wrappers, outermost first, followed by itself."""
    return [vector, *(vector_layers(vector.env) if isinstance(vector, VectorWrapper) else [])]


def has_sub_environments(vector: Vector) -> bool:
    """Return whether it is one of Gymnasium's lists of ordinary environments."""
    return isinstance(vector.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def autoreset_mode(vector: Vector) -> AutoresetMode:
    """Return when a vector environment resets, or raise an InputError if that is not certain."""
    base: Any = vector.unwrapped
    # Gymnasium's own classes may share their metadata with others, which are in another mode.
    declared = (
        base.autoreset_mode if has_sub_environments(base) else vector.metadata.get("autoreset_mode")
    )
    mode = None
    with suppress(ValueError):
        mode = AutoresetMode(declared)
    if mode is None:
        raise InputError(
            f"{type(base).__name__} does not say when it resets, so a reset could be taken for a "
            "step. Set its metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode."
        )
    unshared = isinstance(base, AsyncVectorEnv) and not base.shared_memory
    if unshared and mode == AutoresetMode.NEXT_STEP:
        raise InputError(
            "an AsyncVectorEnv with shared_memory=False resets a second time after being reset. "
            "Give it shared memory, or autoreset_mode=AutoresetMode.DISABLED."
        )
    return mode


def reset_some(vector: Vector, indices: list[int], seed: int | None, options: Any = None) -> Any:
    """Reset these sub-environments alone, and return the observations and infos of all."""
    mask = np.zeros(vector.num_envs, bool)
    mask[indices] = True
    # From one number, Gymnasium's lists would make another seed for each place in the list.
    seeds: Any = [seed] * vector.num_envs if has_sub_environments(vector) else seed
    return vector.reset(seed=seeds, options={**(options or {}), RESET_MASK: mask})
