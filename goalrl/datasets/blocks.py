"""Blocks of episodes, which are checked and converted together.

On one short episode, NumPy spends longer on each call than on the numbers.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from goalrl.core.data import Array
from goalrl.datasets.demonstration import Demonstration
from goalrl.environments.wrappers.api_guard import SUCCESS_KEYS

_BLOCK_BYTES = 2**18


def in_blocks(episodes: Iterable[Demonstration]) -> Iterator[list[Demonstration]]:
    """Yield the episodes in order, in lists of a bounded size whose arrays have one form."""
    for _, alike in groupby(episodes, _form):
        block, size, step_bytes = [], 0, 0
        for episode in alike:
            block.append(episode)
            step_bytes = step_bytes or sum(values.nbytes for _, values in _arrays(episode)) // (
                len(episode) + 1
            )
            if (size := size + len(episode) * step_bytes) >= _BLOCK_BYTES:
                yield block
                block, size = [], 0
        if block:
            yield block


def joined(block: list[Demonstration], info_keys: Collection[str] = ()) -> Demonstration:
    """Return a block of valid form as one episode, with its success flags and these infos.

    A step is inserted after each episode but the last. It repeats the action and the outcome before
    it, and leads to the next episode's first observation.
    """
    if len(block) == 1:
        return block[0]
    first, lengths = block[0], np.array([len(episode) for episode in block])
    repeats = np.ones(lengths.sum(), int)
    repeats[lengths.cumsum()[:-1] - 1] = 2

    def join(columns: list[Any]) -> Array:
        values = np.concatenate(columns)
        return values.repeat(repeats, axis=0) if len(values) == len(repeats) else values

    keys = [key for key in (*SUCCESS_KEYS, *info_keys) if key in first.infos]
    return Demonstration(
        {name: join([part.observations[name] for part in block]) for name in first.observations},
        {name: join([part.actions[name] for part in block]) for name in first.actions},
        None if first.rewards is None else join([part.rewards for part in block]),
        block[-1].terminated,
        {key: join([part.infos[key] for part in block]) for key in keys},
    )


def _arrays(episode: Demonstration) -> list[tuple[str | None, Array]]:
    """Return all of an episode's arrays with their names. That of the rewards is None."""
    rewards = [] if episode.rewards is None else [(None, episode.rewards)]
    return [
        *episode.observations.items(),
        *episode.actions.items(),
        *rewards,
        *episode.infos.items(),
    ]


def _form(episode: Demonstration) -> list[Any]:
    """Return all that describes an episode's arrays, but for its length and their values."""
    steps = len(episode)
    return [
        (name, values.dtype, values.shape[1:], steps and values.ndim and (len(values) - steps,))
        for name, values in _arrays(episode)
    ]
