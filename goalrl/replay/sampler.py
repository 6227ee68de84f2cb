"""From the stores to a learner's minibatches."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from goalrl.config.schema import Config
from goalrl.core.data import Array, State, Transitions
from goalrl.core.protocols import Communicator
from goalrl.learners.imitation import Imitated
from goalrl.nn.batch import Batch
from goalrl.replay.stores import Draw
from goalrl.training.building import Components

_NORMALIZER_ROWS = 1024
# Sampling pays its Python overhead once per call; beyond these sizes it only spills the cache.
_MOST_ROWS_AT_ONCE = 16_384
_MOST_FEATURES_AT_ONCE = 2**22


class BatchSource:
    """Selects, relabels and normalizes many minibatches in one go. All ranks call it together."""

    def __init__(self, config: Config, components: Components, communicator: Communicator) -> None:
        self._size = config.learner.batch_size
        self._device = config.train.device
        self._components = components
        self._communicator = communicator
        self._practiced = components.policy.interface.tasks.practiced
        rows = min(_MOST_ROWS_AT_ONCE, _MOST_FEATURES_AT_ONCE // components.policy.encoder.size)
        self.most_at_once = max(rows // self._size, 1)

    def mixed(self, count: int) -> list[Batch]:
        """The agent's experience first in each, and then the rows to imitate."""
        components = self._components
        draws = components.imitation.draw(
            count, self._size, components.curriculum, with_returns=components.learner.discrete
        )
        rows = count * self._size - sum(len(draw.transitions.tasks) for draw in draws)
        self._own = own = components.replay.sample(rows, self._probabilities())
        batches = self._batches(count, [own], draws)
        if (priorities := components.replay.priorities) is None:
            return batches
        assert own.steps is not None
        weights = np.ones((count, self._size), np.float32)
        weights[:, : rows // count] = priorities.weights(own.steps, own.tasks).reshape(count, -1)
        pairs = zip(batches, torch.from_numpy(weights).to(self._device), strict=True)
        return [batch._replace(weights=row) for batch, row in pairs]

    def report(self, errors: list[Tensor]) -> None:
        """The learner's errors on the last `mixed` batches become their steps' priorities."""
        if (priorities := self._components.replay.priorities) is not None and errors:
            own, count = self._own, len(errors)
            assert own.steps is not None
            sizes = torch.stack(errors).abs().view(count, -1, self._size).mean(dim=1)
            rows = sizes[:, : len(own.steps) // count].cpu().numpy().ravel()
            priorities.update(own.steps, own.tasks, rows, count)

    def demonstrated(self, count: int) -> list[Batch]:
        """Nothing but demonstrations, unfiltered."""
        store = self._components.imitation.demonstrations
        chosen = self._components.curriculum.probabilities(store.stocked)
        return self._batches(count, [], [Draw(store.sample(count * self._size, chosen), False)])

    def _probabilities(self) -> Array:
        stocked = self._components.replay.stocked
        chosen = self._components.curriculum.probabilities(stocked & self._practiced)
        # Rounding must not leave a probability just below zero.
        return np.maximum(self._components.relay.replay_probabilities(chosen, stocked), 0)

    def _batches(self, count: int, own: list[Transitions], draws: list[Draw]) -> list[Batch]:
        sampled = _merge([*own, *(draw.transitions for draw in draws)], count)
        encoder = self._components.policy.encoder
        # Fed from samples, the statistics cover relabelled goals too.
        first_rows = State.combine(lambda only: only[0][:_NORMALIZER_ROWS], [sampled.state])
        encoder.update(first_rows, sampled.tasks[:_NORMALIZER_ROWS], self._communicator)
        columns = (
            encoder(sampled.state, sampled.tasks),
            torch.from_numpy(sampled.actions),
            torch.from_numpy(sampled.rewards),
            torch.from_numpy(sampled.discounts),
            encoder(sampled.next_state, sampled.tasks),
        )
        pieces = (column.to(self._device).split(self._size) for column in columns)
        # A categorical critic's support follows the range, so the ranks must agree on it.
        span = _widest(self._communicator.gather(sampled.value_range))
        batches = [Batch._make((*batch, span, None, None)) for batch in zip(*pieces, strict=True)]
        return self._with_imitated(batches, draws) if draws else batches

    def _with_imitated(self, batches: list[Batch], draws: list[Draw]) -> list[Batch]:
        count, parts = len(batches), [draw.transitions for draw in draws]
        sizes = [len(part.tasks) // count for part in parts]
        filtered = None
        if any(draw.filtered for draw in draws):
            marks = np.repeat([draw.filtered for draw in draws], sizes)
            filtered = torch.from_numpy(marks).to(self._device)
        returns: Sequence[Tensor | None] = [None] * count
        if any(part.returns is not None for part in parts):
            # An unfiltered row's return is never read, so its reward may fill the place.
            columns = [part.rewards if part.returns is None else part.returns for part in parts]
            returns = torch.from_numpy(_interleave(columns, count)).to(self._device).chunk(count)
        rows = slice(-sum(sizes), None)
        return [
            batch._replace(
                imitated=Imitated(batch.features[rows], batch.actions[rows], filtered, own)
            )
            for batch, own in zip(batches, returns, strict=True)
        ]


def _merge(parts: list[Transitions], count: int) -> Transitions:
    if len(parts) == 1:
        return parts[0]
    rows = [(part.tasks, part.actions, part.rewards, part.discounts) for part in parts]
    join = partial(_interleave, count=count)
    tasks, actions, rewards, discounts = map(join, zip(*rows, strict=True))
    state = State.combine(join, (part.state for part in parts))
    next_state = State.combine(join, (part.next_state for part in parts))
    # The stores share one range, which only ever widens.
    value_range = _widest([part.value_range for part in parts])
    return Transitions(state, next_state, tasks, actions, rewards, discounts, value_range)


def _widest(ranges: list[tuple[float, float]]) -> tuple[float, float]:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)


def _interleave(columns: Sequence[Array], count: int) -> Array:
    """One column, in which each of `count` minibatches has its share of every one in turn."""
    shares = [np.split(column, count) for column in columns]
    return np.concatenate([piece for pieces in zip(*shares, strict=True) for piece in pieces])
