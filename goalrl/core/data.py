"""What travels round the training loop."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Info = dict[str, Array]
"""The entries of the environment's `info` that its reward reads, one row per step."""


class State(NamedTuple):
    """A flat observation with its goals, or a batch of them."""

    observation: Array
    achieved: Array
    desired: Array
    images: Array | None = None
    """The pixels of the observation's images, end to end, as uint8."""

    @classmethod
    def combine(cls, function: Callable[[Any], Array], states: Iterable["State"]) -> "State":
        """Each field is `function` of that field in all `states`."""
        columns = zip(*states, strict=True)
        return cls._make(None if column[0] is None else function(column) for column in columns)

    def with_past(self, earlier: Sequence["State"]) -> "State":
        """With earlier observations after its own, the most recent first."""
        if not earlier:
            return self
        joined = State.combine(lambda parts: np.concatenate(parts, axis=-1), [self, *earlier])
        return self._replace(observation=joined.observation, images=joined.images)


class Image(NamedTuple):
    """How one image's pixels are laid out."""

    sides: tuple[int, int]
    channels: int
    channels_first: bool

    @property
    def size(self) -> int:
        return self.sides[0] * self.sides[1] * self.channels


class Outcome(NamedTuple):
    """A goal spec's verdict on a batch of steps."""

    reward: Array
    success: Array
    terminated: Array


class Ending(IntEnum):
    """Why an episode ended, as far as that holds under any goal."""

    OPEN = 0  # Cut off, or ended by reaching its goal: under another goal it would have gone on.
    FAILURE = 1
    NEUTRAL = 2  # Ended for good, in an environment that does not say whether that is bad.


@dataclass(frozen=True)
class Episode:
    """T steps as they happened. Observations, images and achieved goals have T + 1 rows."""

    task: int
    observations: Array
    achieved: Array
    desired: Array
    actions: Array
    rewards: Array
    extra_rewards: Array
    """The part of each reward that does not come from the goal spec."""
    successes: Array
    """1 or 0 for each step, and NaN where the environment does not say."""
    info: Info
    terminated: bool
    ending: Ending
    images: Array | None = None

    def __len__(self) -> int:
        return len(self.actions)


@dataclass(frozen=True)
class Transitions:
    """Relabelled steps in the environment's own units, for many minibatches at once."""

    state: State
    next_state: State
    tasks: Array
    actions: Array
    rewards: Array
    discounts: Array
    """Multiplies the next state's value. Zero where the episode terminates."""
    value_range: tuple[float, float]
    """The lowest and highest return that the rewards allow."""
    returns: Array | None = None
    """When asked for, the discounted rewards from each step to its episode's end."""
    steps: Array | None = None
    """Where each row is stored, for its priority."""
