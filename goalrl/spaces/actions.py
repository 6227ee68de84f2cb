"""This module converts between a learner's normalized actions and the environment's actions."""

import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.spaces.nested import Keys, leaf_at, leaves, name_of, nested

# Some environments write the largest float for "no bound".
_LARGEST_BOUND = 1e15
_MOST_CHOICES = 100_000


def is_unbounded(space: spaces.Space[Any]) -> bool:
    """Return whether a space is a Box with an infinite bound, or one so large as to mean that."""
    if not isinstance(space, spaces.Box):
        return False
    return not (np.abs(np.array([space.low, space.high], np.float64)) < _LARGEST_BOUND).all()


class BoxScale:
    """This scales a Box to [-1, 1]. In an integer Box, each value gets an equal part of that."""

    def __init__(self, space: spaces.Box) -> None:
        self.space = space
        self.size = space.low.size
        self.whole = np.dtype(space.dtype).kind != "f"
        self.low, self.high = space.low.astype(np.float64), space.high.astype(np.float64)
        self.width = self.high - self.low + self.whole
        self._half_width = self.width / 2

    def from_vector(self, vector: Array) -> Any:
        """Return the Box's value for a vector in [-1, 1], or its values for rows of vectors."""
        shaped = vector.reshape(vector.shape[:-1] + self.low.shape)
        scaled = self.low + np.add(shaped, 1.0, dtype=np.float64) * self._half_width
        scaled = np.floor(scaled) if self.whole else scaled
        # This runs on every step, and avoids the Python overhead of `np.clip`.
        return np.asarray(np.minimum(np.maximum(scaled, self.low), self.high), self.space.dtype)

    def to_vectors(self, values: Array) -> Array:
        """Return a batch of the Box's values as rows in [-1, 1]."""
        center, half = (self.high + self.low).ravel() / 2, self.width.ravel() / 2
        # An entry whose bounds coincide has nothing to choose.
        scaled: Array = (values.reshape(len(values), -1) - center) / np.where(half > 0, half, 1)
        return scaled.clip(-1, 1)


class Choices:
    """This converts a Discrete, MultiDiscrete or MultiBinary space to indices or to scores.

    As a vector, an action has a score for each choice, and the highest in each dimension wins.
    """

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> None:
        self.space = space
        if isinstance(space, spaces.MultiBinary):
            counts, starts = np.full(space.shape, 2), np.zeros(space.shape, int)
        else:
            counts = np.array(space.n) if isinstance(space, spaces.Discrete) else space.nvec
            starts = np.array(space.start)
        self.counts, self.starts = counts.ravel().astype(np.int64), starts.ravel().astype(np.int64)
        self.size = int(self.counts.sum())

    def from_indices(self, indices: Array) -> Any:
        """Return the space's value for a zero-based index in each dimension."""
        values = indices + self.starts
        if isinstance(self.space, spaces.Discrete):
            return int(values[0])
        return values.reshape(self.space.shape).astype(self.space.dtype)

    def to_indices(self, values: Array) -> Array:
        """Return a batch of the space's values as rows of zero-based indices."""
        return values.astype(np.int64).reshape(len(values), -1) - self.starts

    def from_vector(self, scores: Array) -> Any:
        """Return the space's value that has the highest score in each dimension."""
        return self.from_indices(_argmax_by_group(scores, self.counts))

    def to_vectors(self, values: Array) -> Array:
        """Return a batch of the space's values as scores: 1 where chosen, and otherwise -1."""
        return np.where(_one_hot(self.to_indices(values), self.counts), 1.0, -1.0)


class ActionScale:
    """This converts between a learner's actions and those of any supported action space.

    If all dimensions are discrete, a learner acts with zero-based indices, and each dimension is a
    *head*. An action is then one index for one head, and a row of them for more. Otherwise a
    learner acts with a vector in [-1, 1].
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self.paths = [path for path, _ in leaves(space)]
        self.parts = [_converter_for(*leaf) for leaf in leaves(space)]
        self.size = sum(part.size for part in self.parts)
        """This is the length of the action vector, or the number of choices of all heads."""
        if not self.size:
            raise InputError(f"the actions are {space}, which leaves nothing to choose.")
        self._choices = [part for part in self.parts if isinstance(part, Choices)]
        self.counts = [int(count) for part in self._choices for count in part.counts]
        """These are the numbers of choices in the discrete dimensions."""
        self.discrete = len(self._choices) == len(self.parts)
        self.heads = tuple(self.counts) if self.discrete else ()
        self._shape = (len(self.heads),) if len(self.heads) > 1 else ()
        sizes = [len(part.counts) for part in self._choices] if self.discrete else None
        sizes = sizes or [part.size for part in self.parts]
        ends = accumulate(sizes)
        self.slices = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
        """These are the entries of a learner's action that belong to each part."""

    def to_environment(self, action: Array, allowed: Array | None = None) -> Any:
        """Return a learner's action in the environment's form, and `restricted` to any mask."""
        if allowed is not None:
            action = self.restricted(action, allowed)
        if self.discrete:
            pairs, row = zip(self._choices, self.slices, strict=True), np.ravel(action)
            return nested(self.space, (part.from_indices(row[span]) for part, span in pairs))
        if self.paths == [()]:
            return self.parts[0].from_vector(action)
        values = zip(self.parts, self.slices, strict=True)
        return nested(self.space, (part.from_vector(action[span]) for part, span in values))

    def restricted(self, action: Array, allowed: Array | None) -> Array:
        """Return the action with each forbidden choice replaced by an allowed one.

        That is the one with the highest score where choices have scores, and else the first.
        Whatever chose the action, it passes through here on its way to the environment.
        """
        if allowed is None:
            return action
        if not self.discrete:
            return np.where(allowed, action, -np.inf)
        permitted = self.permitted(action, allowed)
        return action if permitted.all() else np.where(permitted, action, self._best(allowed))

    def is_allowed(self, action: Array, allowed: Array | None) -> bool:
        """Return whether a mask leaves all of the action's choices as they are."""
        if allowed is None or self.discrete:
            return allowed is None or bool(self.permitted(action, allowed).all())
        restricted = self.restricted(action, allowed)
        return all(
            np.array_equal(*(part.from_vector(scores[entries]) for scores in (action, restricted)))
            for part, entries in zip(self.parts, self.slices, strict=True)
            if isinstance(part, Choices)
        )

    def permitted(self, action: Array, allowed: Array) -> Array:
        """Return whether a mask, or each row of masks, allows each choice of a discrete action."""
        starts = np.cumsum((0, *self.heads[:-1])).reshape(self._shape)
        return allowed[..., starts + action]

    def all_to_environment(self, actions: Array) -> Any:
        """Return an action in the environment's form for each row of a learner's actions."""
        if isinstance(self.space, spaces.Box) and self.space.shape:
            return self.parts[0].from_vector(actions)
        return list(map(self.to_environment, actions))

    def from_environment(self, action: Any) -> Array:
        """Return one of the environment's actions in the learner's form."""
        columns = [np.array([leaf_at(path, action)]) for path in self.paths]
        converted: Array = self.from_columns(columns)[0]
        return converted

    def from_columns(self, columns: Sequence[Array]) -> Array:
        """Return a batch of actions in the learner's form, given an array for each part."""
        if self.discrete:
            indices = np.hstack(list(map(Choices.to_indices, self._choices, columns)))
            return indices.reshape(len(indices), *self._shape)
        pairs = zip(self.parts, columns, strict=True)
        return np.hstack([part.to_vectors(column) for part, column in pairs]).astype(np.float32)

    def as_vectors(self, actions: Array) -> Array:
        """Return a batch of a learner's actions as float vectors, with discrete ones one-hot."""
        if self.discrete:
            return _one_hot(actions.reshape(len(actions), len(self.heads)), np.array(self.heads))
        return actions.astype(np.float64)

    def uniform(
        self, random: np.random.Generator, count: int, allowed: Array | None = None
    ) -> Array:
        """Return `count` uniform actions, each among those that its row of any masks allows."""
        if not self.discrete:
            # The highest of uniform scores is uniform among the allowed choices too.
            return random.uniform(-1, 1, (count, self.size)).astype(np.float32)
        if allowed is not None:
            return self._best(np.where(allowed, random.random((count, self.size)), -1))
        return random.integers(self.heads if self._shape else self.size, size=(count, *self._shape))

    def uniform_for(self, random: np.random.Generator, rows: Array, allowed: Array | None) -> Array:
        """Return uniform actions for the marked `rows` of a batch with the masks `allowed`."""
        return self.uniform(random, int(rows.sum()), None if allowed is None else allowed[rows])

    def idle(self, discrete_choice: int) -> Array:
        """Return the no-op action: `discrete_choice` where discrete, and else the nearest to 0."""
        columns = [
            part.starts + discrete_choice if isinstance(part, Choices) else np.zeros(part.size)
            for part in self.parts
        ]
        no_op: Array = self.from_columns([column[None] for column in columns])[0]
        return no_op

    def check_noise(self, noise: float) -> None:
        """Raise an InputError unless `noise` is a valid argument for `noisy`."""
        if not 0 <= noise <= (1 if self.discrete else sys.float_info.max):
            raise InputError(
                f"the noise cannot be {noise}. It is a deviation or, with discrete actions, "
                "a share between 0 and 1."
            )

    def noisy(
        self, action: Array, noise: float, random: np.random.Generator, allowed: Array | None = None
    ) -> Array:
        """Return the action with Gaussian noise or, if it is discrete, epsilon-greedy noise.

        `noise` is the standard deviation, or the probability of a uniform random action.
        """
        if not self.discrete:
            return action + random.normal(0, noise, self.size)
        return self.uniform(random, 1, allowed)[0] if random.random() < noise else action

    def _best(self, scores: Array) -> Array:
        """Return the discrete actions whose choices have the highest of the last axis' scores."""
        return _argmax_by_group(scores, np.array(self.heads)).reshape(
            (*scores.shape[:-1], *self._shape)
        )


def _converter_for(path: Keys, space: spaces.Space[Any]) -> BoxScale | Choices:
    """Return the converter for one leaf of an action space, or raise if it is not supported."""
    name = name_of("action", path)
    if is_unbounded(space):
        raise InputError(
            f"the {name} has no bounds: {space}. Set env.action_low and env.action_high to the "
            "least and the most that the robot may be told."
        )
    if 0 in (space.shape or ()):
        raise InputError(f"the {name} has no entries. Leave it out.")
    if isinstance(space, spaces.Box):
        return BoxScale(space)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise InputError(
            f"the {name} is a {type(space).__name__}, which has no fixed size. Declare it with "
            "Box, Discrete, MultiDiscrete and MultiBinary, in any Dict or Tuple."
        )
    if (choices := Choices(space)).size > _MOST_CHOICES:
        raise InputError(
            f"the {name} has {choices.size:,} choices, and goalrl takes {_MOST_CHOICES:,}. If they "
            "are combinations, declare a MultiDiscrete, and if they are a scale, a Box."
        )
    return choices


def _argmax_by_group(scores: Array, counts: Array) -> Array:
    """Return the argmax of each group of scores along the last axis. `counts` has their sizes."""
    groups = np.split(scores, counts.cumsum()[:-1], axis=-1)
    return np.array([group.argmax(axis=-1) for group in groups]).T


def _one_hot(indices: Array, counts: Array) -> Array:
    """Return rows of indices as concatenated one-hot vectors, whose sizes are `counts`."""
    codes = np.zeros((len(indices), counts.sum()))
    np.put_along_axis(codes, indices + counts.cumsum() - counts, 1, axis=1)
    return codes
