"""Action bounds that keep an offline policy within the range of its dataset's actions."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array
from goalrl.datasets.demonstration import Demonstration, action_fields
from goalrl.environments.config import EnvConfig

# Actions reach an environment's bound if they come within this fraction of their range of it.
_BOUND_MARGIN = 0.05
_EPISODES_AT_ONCE = 64
Ranges = dict[str, tuple[Array, Array]]
"""This maps each part of the action to the minimum and the maximum of its entries."""


def action_ranges(episodes: Iterable[Demonstration]) -> Ranges:
    """Return the range of each entry of the actions, over all of the `episodes`."""
    ranges: Ranges = {}
    remaining = (episode.actions for episode in episodes)
    while block := list(islice(remaining, _EPISODES_AT_ONCE)):
        for name in block[0]:
            actions = np.concatenate([parts[name] for parts in block])
            low, high = ranges.get(name, (actions[0], actions[0]))
            ranges[name] = np.minimum(low, actions.min(0)), np.maximum(high, actions.max(0))
    return ranges


def ranges_of(space: spaces.Space[Any]) -> Ranges:
    """Return the bounds of each box in an action space."""
    parts = action_fields(space).items()
    return {name: (box.low, box.high) for name, box in parts if isinstance(box, spaces.Box)}


def with_logged_bounds(config: EnvConfig, space: spaces.Space[Any], ranges: Ranges) -> EnvConfig:
    """Return the config with the dataset's range in place of each action bound that it lacks.

    Where the dataset nearly reaches a bound of the environment's action `space`, that bound stays.
    """
    boxes = {name: box for name, box in action_fields(space).items() if isinstance(box, spaces.Box)}
    if not boxes:
        return config
    logged = np.hstack([_rounded_inward(*ranges[name], box) for name, box in boxes.items()])
    if config.exists:
        allowed = np.hstack([[box.low.ravel(), box.high.ravel()] for box in boxes.values()])
        reached = np.abs(logged - allowed) <= _BOUND_MARGIN * (logged[1] - logged[0])
        logged = np.where(reached, allowed, logged.clip(*allowed))
    bounds = dict(zip(("action_low", "action_high"), map(tuple, logged.tolist()), strict=True))
    # Each side is decided alone, so that writing down one changes nothing about the other.
    for side, key in enumerate(list(bounds)):
        if getattr(config, key) is not None or (config.exists and (logged == allowed)[side].all()):
            del bounds[key]
    return config.model_copy(update=bounds)


def _rounded_inward(low: Array, high: Array, box: spaces.Box) -> Array:
    """Round two bounds to the box's dtype, toward each other wherever that is possible."""
    bounds = np.array([np.ravel(low), np.ravel(high)], np.float64)
    if np.dtype(box.dtype).kind != "f":
        return bounds
    rounded = bounds.astype(box.dtype)
    outside = np.array([rounded[0] < bounds[0], rounded[1] > bounds[1]])
    inward = np.where(outside, np.nextafter(rounded, rounded[::-1]), rounded)
    return np.sort(inward, axis=0).astype(np.float64)
