"""This module has the base class of off-policy samplers, and the sampler of transitions.

A practiced task is one that gets training episodes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from goalrl.core.data import Array, Clock, Image, State, Transitions
from goalrl.core.protocols import Communicator, GoalSpec
from goalrl.core.state import CheckpointedAttributes
from goalrl.nn.batch import Batch
from goalrl.nn.encoders.encoder import Encoder
from goalrl.replay.buffers import ImitationRows, ReplayBuffers
from goalrl.replay.samplers.encoded_batches import EncodedBatches
from goalrl.replay.samplers.image_shifts import shifted

_NORMALIZER_ROWS = 1024
# Larger samples spread the Python overhead of a call, but beyond these sizes they spill the cache.
_MAX_ROWS_AT_ONCE = 16_384
_MAX_FEATURES_AT_ONCE = 2**22
# Images stay bytes until their update. A whole cycle's must fit, or it could not overlap the steps.
_MAX_PIXELS_AT_ONCE = 2**25

BatchType = TypeVar("BatchType")


class BatchPlan(NamedTuple):
    """These are the learner's hyperparameters that shape its minibatches.

    Attributes:
        size: The batch size.
        sequence_length: The number of steps in a sequence, or in an unroll of a model.
        burn_in: The number of steps before a sequence that only warm up the recurrent state.
        stored_state: Whether a sequence starts from the stored recurrent state, or from zeros.
        memory_size: The width of the recurrent state.
        hindsight_goals: The number of relabeled copies of each on-policy trajectory.
        replays: The number of batches of older trajectories after each on-policy batch.
        sign_batches: Whether a team's batches get extra steps with nonzero rewards.
    """

    size: int
    sequence_length: int
    burn_in: int
    stored_state: bool
    memory_size: int
    hindsight_goals: int = 0
    replays: int = 0
    sign_batches: bool = False


@dataclass(frozen=True)
class SamplerSetup:
    """This holds the parts and settings of a run from which any sampler is built."""

    stores: ReplayBuffers
    encoder: Encoder
    clock: Clock
    communicator: Communicator
    task_shares: Callable[[Array], Array]
    """This returns the curriculum's shares of replay for the tasks in a mask."""
    with_guides: Callable[[Array, Array], Array]
    """This moves part of those shares to the tasks' guides, where they have samples."""
    plan: BatchPlan
    spec: GoalSpec
    random: np.random.Generator
    horizon: int
    device: str
    discrete: bool
    warmup_steps: int
    updates_per_cycle: float
    cycle_length: int
    cycle_steps: int
    """This is the number of environment steps that this rank takes in a cycle."""
    image_shift: int = 0
    goal_image: Image | None = None


class ReplaySampler(CheckpointedAttributes, ABC, Generic[BatchType]):
    """This is the base class of off-policy samplers, which make many minibatches at a time."""

    checkpointed: ClassVar = {"updates_owed": "_updates_owed"}
    """A checkpoint holds the fraction of an update that is carried over."""

    _last_sample: Transitions
    """`batches` keeps here the rows that it drew, whose priorities `report_errors` updates."""

    def __init__(self, setup: SamplerSetup) -> None:
        self.setup = setup
        self._stores = setup.stores
        self._replay, self._store = setup.stores.replay, setup.stores.replay.store
        self._size = setup.plan.size
        self._device = setup.device
        features = _MAX_PIXELS_AT_ONCE if setup.encoder.image_features else _MAX_FEATURES_AT_ONCE
        rows = min(_MAX_ROWS_AT_ONCE, features // setup.encoder.size)
        self._max_batches = max(rows // self._size, 1)
        self._updates_owed = 0.0

    @property
    def has_samples(self) -> bool:
        """Return whether the replay buffer has steps for any practiced task."""
        return bool((self._replay.has_samples & self._stores.practiced).any())

    def updates_due(self) -> int:
        """Return the number of gradient updates for this cycle, carrying any fraction over."""
        if self.setup.clock.env_steps < self.setup.warmup_steps:
            return 0
        self._updates_owed += self.setup.updates_per_cycle
        count = int(self._updates_owed)
        self._updates_owed -= count
        return count

    @abstractmethod
    def batches(self, most: int) -> Sequence[BatchType]:
        """Return at least one batch, and at most `most`."""

    def report_errors(self, errors: list[Tensor]) -> None:
        """Update the priorities of the last sample from the TD errors of its minibatches."""
        if (priorities := self._replay.priorities) is not None and errors:
            replayed, count = self._last_sample, len(errors)
            assert replayed.steps is not None
            sizes = torch.stack(errors).abs().view(count, -1, self._size).mean(dim=1)
            rows = sizes[:, : len(replayed.steps) // count].cpu().numpy().ravel()
            priorities.update(replayed.steps, replayed.tasks, rows, count)

    def _sample_replay(self, count: int) -> Transitions:
        """Sample `count` transitions of the agent's experience from the replay buffer."""
        return self._replay.sample(count, self._task_probabilities())

    def _with_importance_weights(self, batches: Sequence[Batch]) -> Sequence[Batch]:
        """Return the batches with importance weights, if replay is prioritized.

        Each batch's first rows are from the last sample. Any further rows get the weight 1.
        """
        if (priorities := self._replay.priorities) is None:
            return batches
        replayed, count = self._last_sample, len(batches)
        assert replayed.steps is not None
        weights = np.ones((count, len(batches[0].actions)), np.float32)
        drawn = priorities.weights(replayed.steps, replayed.tasks).reshape(count, -1)
        weights[:, : drawn.shape[1]] = drawn
        pairs = zip(batches, torch.from_numpy(weights).to(self._device), strict=True)
        return [batch._replace(weights=row) for batch, row in pairs]

    def _task_probabilities(self) -> Array:
        """Return the probability of sampling each task, including the guides."""
        available = self._replay.has_samples
        chosen = self.setup.task_shares(available & self._stores.practiced)
        # Rounding must not leave a probability just below zero.
        return np.maximum(self.setup.with_guides(chosen, available), 0)

    def _assemble_batches(
        self, count: int, replayed: list[Transitions], draws: list[ImitationRows]
    ) -> Sequence[Batch]:
        """Return `count` minibatches, each with its share of the replayed and imitated rows."""
        sampled = merge([*replayed, *(draw.transitions for draw in draws)], count)
        batches = self._to_batches(sampled, [self._size] * count)
        return self._with_imitated(batches, draws) if draws else batches

    def _update_normalizer(self, sampled: Transitions) -> None:
        """Update the normalizer from a sample, so that its statistics cover relabeled goals."""
        first_rows = State.combine(lambda only: only[0][:_NORMALIZER_ROWS], [sampled.state])
        tasks = sampled.tasks[:_NORMALIZER_ROWS]
        self.setup.encoder.update(first_rows, tasks, self.setup.communicator)

    def _to_batches(self, sampled: Transitions, sizes: list[int]) -> Sequence[Batch]:
        """Update the normalizer, and return the transitions as encoded minibatches."""
        self._update_normalizer(sampled)
        if most := self.setup.image_shift:
            state, next_state = (
                shifted(states, self.setup.goal_image, most, self.setup.random)
                for states in (sampled.state, sampled.next_state)
            )
            sampled = replace(sampled, state=state, next_state=next_state)
        # A categorical critic's support follows the range, so the ranks must agree on it.
        span = widest_range(self.setup.communicator.gather(sampled.value_range))
        return EncodedBatches(sampled, sizes, span, self.setup.encoder, self._device)

    def _with_imitated(
        self, batches: Sequence[Batch], draws: list[ImitationRows]
    ) -> Sequence[Batch]:
        """Return the batches with their last rows marked as those to imitate."""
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
            returns = torch.from_numpy(interleave(columns, count)).to(self._device).chunk(count)
        rows = slice(-sum(sizes), None)
        return [
            batch._replace(
                imitated=batch.to_imitate(rows)._replace(filtered=filtered, returns=ahead)
            )
            for batch, ahead in zip(batches, returns, strict=True)
        ]


class TransitionSampler(ReplaySampler[Batch]):
    """This sampler gives minibatches of single transitions."""

    def batches(self, most: int) -> Sequence[Batch]:
        """Return minibatches with the agent's experience first, and then the rows to imitate."""
        count, stores, setup = min(most, self._max_batches), self._stores, self.setup
        draws = stores.rows_to_imitate(count, self._size, setup.task_shares, setup.discrete)
        rows = count * self._size - sum(len(draw.transitions.tasks) for draw in draws)
        self._last_sample = self._sample_replay(rows)
        return self._with_importance_weights(
            self._assemble_batches(count, [self._last_sample], draws)
        )


class DemonstrationSampler(TransitionSampler):
    """This sampler gives minibatches of unfiltered demonstrations only, for behavior cloning."""

    def batches(self, most: int) -> Sequence[Batch]:
        count, buffer = min(most, self._max_batches), self._stores.demonstrations
        rows = buffer.sample(count * self._size, self.setup.task_shares(buffer.has_samples))
        return self._assemble_batches(count, [], [ImitationRows(rows, filtered=False)])


def merge(parts: list[Transitions], count: int) -> Transitions:
    """Return the parts as one, in which each of `count` minibatches has its share of every part."""
    if len(parts) == 1:
        return parts[0]
    rows = [(part.tasks, part.actions, part.rewards, part.discounts) for part in parts]
    join = partial(interleave, count=count)
    tasks, actions, rewards, discounts = map(join, zip(*rows, strict=True))
    state = State.combine(join, (part.state for part in parts))
    next_state = State.combine(join, (part.next_state for part in parts))
    # The buffers share one range, which only ever widens.
    value_range = widest_range([part.value_range for part in parts])
    return Transitions(state, next_state, tasks, actions, rewards, discounts, value_range)


def widest_range(ranges: list[tuple[float, float]]) -> tuple[float, float]:
    """Return the smallest range that contains all of the ranges."""
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)


def interleave(columns: Sequence[Array], count: int) -> Array:
    """Join the columns so that each of `count` equal slices has its share of every column."""
    shares = [np.split(column, count) for column in columns]
    return np.concatenate([piece for pieces in zip(*shares, strict=True) for piece in pieces])
