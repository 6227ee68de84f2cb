"""Minibatches whose states are turned into the networks' features only as they are needed."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch

from goalrl.core.data import State, Transitions
from goalrl.nn.batch import Batch
from goalrl.nn.encoders.encoder import Encoder

# The features of so many rows stay in the CPU's cache until their updates have read them.
_ROWS_AT_ONCE, _FEATURES_AT_ONCE = 2048, 2**20


class EncodedBatches(Sequence[Batch]):
    """The minibatches of one sample, which are encoded a few at a time when they are first read.

    That spreads the work over a cycle. Read them before the encoder's statistics next change.
    """

    def __init__(
        self,
        sampled: Transitions,
        sizes: list[int],
        value_range: tuple[float, float],
        encoder: Encoder,
        device: str,
    ) -> None:
        """Prepare to cut the `sampled` rows into minibatches of these sizes."""
        self._sampled = sampled
        self._sizes = sizes
        self._edges = list(accumulate(sizes, initial=0))
        self._value_range = value_range
        self._encoder = encoder
        self._device = device
        rows = min(_ROWS_AT_ONCE, _FEATURES_AT_ONCE // encoder.size)
        # Each copy to a GPU waits for it.
        self._at_once = max(rows // max(*sizes, 1), 1) if device == "cpu" else len(sizes)
        self._encoded: list[Batch] = []

    def __len__(self) -> int:
        return len(self._sizes)

    def __getitem__(self, index: Any) -> Any:
        """Return a minibatch or a list of them, after encoding those up to there."""
        last = len(self) - 1 if isinstance(index, slice) else range(len(self))[index]
        while len(self._encoded) <= last:
            self._encode_next()
        return self._encoded[index if isinstance(index, slice) else last]

    def _encode_next(self) -> None:
        """Encode the next few minibatches."""
        sampled, first = self._sampled, len(self._encoded)
        sizes = self._sizes[first : first + self._at_once]
        edges = self._edges[first : first + len(sizes) + 1]
        rows = slice(edges[0], edges[-1])
        features, next_features = (
            self._encoder(State.combine(lambda only: only[0][rows], [states]), sampled.tasks[rows])
            for states in (sampled.state, sampled.next_state)
        )
        others = sampled.actions, sampled.rewards, sampled.discounts
        columns = features, *(torch.from_numpy(values[rows]) for values in others), next_features
        pieces = (column.to(self._device).split_with_sizes(sizes) for column in columns)
        self._encoded += [
            Batch._make((*batch, self._value_range, None, None, (sampled, slice(*span))))
            for span, *batch in zip(pairwise(edges), *pieces, strict=True)
        ]
