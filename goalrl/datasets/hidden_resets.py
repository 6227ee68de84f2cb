"""Detection of resets inside a dataset's episodes, which show that its boundaries are wrong.

A reset moves positions much farther than a step can, at once and for good, whatever the action.
Valid data jumps too, and each rule below allows for one kind of jump: a contact changes velocities,
forces and a few positions, a faulty reading comes back, and an angle that wraps has not really
moved.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from statistics import median
from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.datasets.demonstration import Dataset, Demonstration, episode_name
from goalrl.goals.layout import GOAL_KEYS

# Episodes are examined in blocks of about this many numbers, so that no dataset is held whole.
_BLOCK_NUMBERS, _MIN_ROWS, _MAX_ENTRIES = 400_000, 30, 256
# A block's entries are measured in groups of about this many numbers, which fit the CPU's cache.
_CACHED_NUMBERS = 2**15
# These are multiples of an entry's largest sustained step.
_JUMP, _OBVIOUS_JUMP = 2.5, 8
_LAG, _DRIFT = 4, 1.4
_RATE_CORRELATION = 0.7
# A start is near if it is at most this many times as far as the state before the jump.
_NEAR_A_START = 1.3
_GLITCH_ROWS, _FROZEN_ROWS, _EDGE_ROWS = 50, 10, 5
_MIN_JUMPS = 3
# Sums and squares of larger numbers could overflow in float32.
_LARGEST_SINGLE = 1e15


class _Jump(NamedTuple):
    """A step inside an episode at which the state jumps as it would at a reset."""

    episode: int
    """This is the episode's index among those that were examined."""
    step: int
    obvious: bool
    """This is whether the jump is far too large for a step, and away from the episode's ends."""
    description: str


def refuse_hidden_resets(
    episodes: Iterable[Demonstration], dataset: Dataset, trusted: bool = False
) -> Iterator[Demonstration]:
    """Yield a dataset's episodes, and then refuse any resets in them, unless it is `trusted`."""
    if trusted or dataset.recorded_by_goalrl:
        yield from episodes
        return
    survey, block, numbers = _JumpSurvey(), list[Demonstration](), 0
    for episode in episodes:
        yield episode
        block.append(_with_vectors_only(episode))
        numbers += sum(values.size for values in block[-1].observations.values())
        if numbers >= _BLOCK_NUMBERS:
            survey.add(block)
            block, numbers = [], 0
    survey.add(block)
    if resets := survey.resets():
        first = resets[0]
        name = episode_name(survey.numbers[first.episode], dataset.labels)
        raise InputError(
            f"{name}: after step {first.step}, {first.description}, as at a reset. The log has at "
            f"least {len(resets):,} such jumps within episodes, which training would take for "
            "dynamics. Correct its episode ends ('timeouts', 'episode_lengths' or the like) or, if "
            "the jumps are real, set demos.allow_mismatch = true."
        )


def _with_vectors_only(episode: Demonstration) -> Demonstration:
    """Drop an episode's images, integers and desired goal, which may all jump at any time."""
    vectors = {
        name: values.reshape(len(values), -1)
        for name, values in episode.observations.items()
        if values.dtype.kind == "f" and values.ndim <= 2 and GOAL_KEYS[1] not in name
    }
    return Demonstration(vectors, episode.actions, None, False, {}, number=episode.number)


class _JumpSurvey:
    """The jumps found so far in a dataset, both inside its episodes and between them."""

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self._first: Demonstration | None = None
        self._lengths: list[int] = []
        self._jumps: list[_Jump] = []
        self._jumps_after: dict[int, bool] = {}

    def add(self, episodes: list[Demonstration]) -> None:
        """Look for jumps in another block of episodes."""
        if not episodes or not episodes[0].observations or sum(map(len, episodes)) < _MIN_ROWS:
            return
        self._first = self._first or episodes[0]
        first, motion = len(self._lengths), _Trajectories(episodes, self._first)
        self.numbers += [episode.number for episode in episodes]
        self._lengths += map(len, episodes)
        self._jumps += [jump._replace(episode=first + jump.episode) for jump in motion.jumps()]
        self._jumps_after.update(enumerate(motion.jumps_between_episodes().tolist(), first))

    def resets(self) -> list[_Jump]:
        """Return the jumps that count as resets, where an episode should have ended."""
        count, marked = len(self._lengths), sum(self._jumps_after.values())
        # After a true reset, the first step may be special: things settle, and sensors wake up.
        jumps = [
            jump
            for jump in self._jumps
            if jump.step or not self._jumps_after.get(jump.episode - 1, True)
        ]
        if len(jumps) >= max(_MIN_JUMPS, count / 10, marked / 2):
            return jumps
        # A rare jump may be an impact. It is a reset only in an episode that is odd in another way.
        usual_length = median(self._lengths or [0])
        boundaries_are_informative = count <= _MIN_JUMPS or marked > 0.8 * len(self._jumps_after)

        def is_suspicious(episode: int) -> bool:
            sides = [self._jumps_after.get(episode + side, count > 1) for side in (-1, 0)]
            return self._lengths[episode] > 1.5 * usual_length or (
                boundaries_are_informative and not all(sides)
            )

        def is_where_others_end(jump: _Jump) -> bool:
            is_long = self._lengths[jump.episode] > 1.5 * usual_length
            return is_long and abs(jump.step - usual_length) <= 1

        return [
            jump
            for jump in jumps
            if (jump.obvious and is_suspicious(jump.episode)) or is_where_others_end(jump)
        ]


class _Trajectories:
    """The states of a block of episodes, concatenated, and the differences between rows."""

    def __init__(self, episodes: list[Demonstration], first: Demonstration) -> None:
        """Analyze `episodes`. `first` is the dataset's first, which surely begins with a reset."""
        fields = episodes[0].observations
        names = [(name, entry) for name in fields for entry in range(fields[name].shape[1])]
        # Each entry's values are adjacent in memory, since most of the work runs along time.
        entries = np.concatenate(
            [np.concatenate([part.observations[name] for part in episodes]).T for name in fields]
        )
        entries = np.ascontiguousarray(entries, np.result_type(np.float32, entries))
        if max(entries.max(initial=0), -entries.min(initial=0)) > _LARGEST_SINGLE:
            entries = entries.astype(float)
        # The achieved goal is often a copy of other entries, and must not count twice.
        _, distinct = np.unique(entries.sum(axis=1, dtype=float), return_index=True)
        kept = np.sort(distinct[np.ptp(entries, axis=1)[distinct] > 0])[:_MAX_ENTRIES]
        self._names, self._rows = [names[entry] for entry in kept], entries[kept].T
        self._start = np.hstack([values[0] for values in first.observations.values()])[kept]
        self._episodes = episodes
        lengths = [len(episode) + 1 for episode in episodes]
        self._starts = np.cumsum([0, *lengths])
        self._episode_of = np.repeat(np.arange(len(episodes)), lengths)
        self._within = np.diff(self._episode_of) == 0
        self._steps, self._sizes, self._allowed = (np.empty_like(self._rows[1:]) for _ in range(3))
        self._largest = np.empty_like(self._rows[0])
        self._too_large = np.empty_like(self._steps, bool)
        drifting: Array = np.empty(len(kept), bool)
        width = max(_CACHED_NUMBERS // len(self._rows), 1)
        for group in (slice(start, start + width) for start in range(0, len(kept), width)):
            self._measure_steps(group)
            drifting[group] = self._drifting(group)
        self._positions = drifting & ~self._velocities() & (self._largest > 0)

    def jumps_between_episodes(self) -> Array:
        """Return for each episode but the last whether the next one starts somewhere else."""
        sizes = np.abs(self._steps[~self._within])
        jumps: Array = (sizes > _JUMP * self._largest)[:, self._positions].any(axis=1)
        return jumps

    def jumps(self) -> Iterator[_Jump]:
        """Yield the steps within episodes that look like resets."""
        sizes, jumping = self._sizes, self._too_large & self._positions & self._within[:, None]
        if not jumping.any():
            return
        # A reset moves several things at once. One entry alone is a counter, or a sensor's range.
        several = (sizes > self._largest).sum(axis=1) >= min(2, len(self._names))
        if not (candidates := np.flatnonzero(jumping.any(axis=1) & several)).size:
            return
        unexplained = np.abs(self._residual_steps(candidates, jumping.any(axis=1)))
        low, high = np.quantile(self._rows, [0.01, 0.99], axis=0)
        for row, rest in zip(candidates.tolist(), unexplained, strict=True):
            allowed = self._allowed[row] * (1 + self._frozen_before(row))
            excess = np.minimum(sizes[row], rest) / np.where(jumping[row], allowed, np.inf)
            entries = excess > _JUMP
            out_of_range = np.abs(self._rows[row : row + 2] - (low + high) / 2) > 2 * (high - low)
            faulty = out_of_range[:, entries].any() or self._is_dropout(row, entries)
            faulty = faulty or self._is_undone(row, entries)
            if faulty or not (entries.any() and self._looks_like_a_start(row)):
                continue
            episode, entry = self._episode_of[row], excess.argmax()
            step, length = row - self._starts[episode], len(self._episodes[episode])
            obvious = excess[entry] > _OBVIOUS_JUMP and _EDGE_ROWS <= step < length - _EDGE_ROWS
            (name, index), (before, after) = self._names[entry], self._rows[row : row + 2, entry]
            description = f"entry {index} of {name!r} jumps from {before:.3g} to {after:.3g}"
            yield _Jump(int(episode), int(step), bool(obvious), description)

    def _measure_steps(self, entries: slice) -> None:
        """Fill in some entries' steps, their sizes, and how large they may be."""
        self._steps[:, entries] = steps = self._unwrapped_steps(self._rows[:, entries])
        sizes = np.abs(steps, out=self._sizes[:, entries])
        self._largest[entries] = largest = _largest_sustained_step(sizes, self._within)
        # A step may be as large as the one before or after it, which covers one faulty reading.
        allowed = np.maximum(largest, _larger_neighbor(sizes), out=self._allowed[:, entries])
        self._too_large[:, entries] = sizes > _JUMP * allowed

    def _unwrapped_steps(self, rows: Array) -> Array:
        """Return the differences between rows, with wraparounds and sign flips removed.

        An angle or a phase wraps from one end of its range to the other, and a quaternion may
        change sign.
        """
        steps: Array = np.diff(rows, axis=0)
        ranges = np.ptp(rows, axis=0)
        largest = _largest_sustained_step(sizes := np.abs(steps), self._within)
        steps -= np.copysign(ranges, steps) * (sizes > np.maximum(ranges - largest, ranges / 2))
        if (large := np.abs(steps) > _JUMP * largest).any():
            sums = rows[1:] + rows[:-1]
            np.copyto(steps, sums, where=large & (np.abs(sums) <= largest))
        return steps

    def _drifting(self, entries: slice) -> Array:
        """Return a mask of those entries whose steps add up over time, unlike those of noise."""
        # Leave out the jumps, which would make a noisy force or a flag seem to drift too.
        steps = _marked_rows(self._steps[:, entries] * ~self._too_large[:, entries], self._within)
        path = reduce(np.add, (steps[1 + lag :][: len(steps) - _LAG] for lag in range(_LAG)))
        further = np.abs(path).mean(axis=0)
        drifting: Array = further > _DRIFT * np.abs(steps).mean(axis=0)
        return drifting

    def _velocities(self) -> Array:
        """Return a mask of the entries that are velocities of others, which jump at contacts."""
        values, steps = (_marked_rows(side, self._within) for side in (self._rows[1:], self._steps))
        steps.clip(-self._largest, self._largest, out=steps)
        for side in (values, steps):
            side -= side.mean(axis=0)
        lengths = [np.sqrt(np.einsum("ij,ij->j", side, side)) for side in (values, steps)]
        with np.errstate(all="ignore"):
            correlations = np.nan_to_num(values.T @ steps / np.outer(*lengths), posinf=0)
        np.fill_diagonal(correlations, 0)
        velocities: Array = (correlations > _RATE_CORRELATION).any(axis=1)
        return velocities

    def _residual_steps(self, rows: Array, excluded: Array) -> Array:
        """Return the steps after `rows`, minus a linear prediction from the action and state."""
        actions = np.concatenate(
            [
                np.column_stack([part.reshape(len(part), -1) for part in episode.actions.values()])
                for episode in self._episodes
            ]
        )
        inputs = np.column_stack([actions, self._rows[:-1][self._within], np.ones(len(actions))])
        inputs /= np.abs(inputs).max(axis=0).clip(np.finfo(float).tiny)
        steps = self._steps[self._within]
        ordinary = ~excluded[self._within] & (np.abs(steps) <= _JUMP * self._largest)[
            :, self._positions
        ].all(axis=1)
        effects = np.linalg.lstsq(inputs[ordinary], steps[ordinary], rcond=1e-4)[0]
        indices = rows - self._episode_of[rows]
        rest: Array = steps[indices] - inputs[indices] @ effects
        return rest

    def _looks_like_a_start(self, row: int) -> bool:
        """Return whether most positions jump, or the state goes back to about where it began."""
        largest = self._largest[self._positions]
        step, before, after = (
            (np.abs(difference)[self._positions] / largest).clip(max=_JUMP)
            for difference in (self._steps[row], *(self._rows[row : row + 2] - self._start))
        )
        nearer = after.sum() < min(before.sum(), _NEAR_A_START * step.sum())
        return bool(nearer or (step > 1).mean() > 0.6)

    def _frozen_before(self, row: int) -> Array:
        """Return for how many steps each entry was stuck before a row, or 0 if for very many."""
        still = self._steps[max(row - _FROZEN_ROWS - 1, 0) : row][::-1] == 0
        counts = still.cumprod(axis=0).sum(axis=0)
        return np.where(counts > _FROZEN_ROWS, 0, counts)

    def _is_dropout(self, row: int, entries: Array) -> bool:
        """Return whether the entries are zero just before a jump, or for the episode's rest."""
        end = max(self._starts[self._episode_of[row] + 1], row + 3)
        before, after = self._rows[row, entries], self._rows[row + 1 : end, entries]
        return not (before.any() and after.any())

    def _is_undone(self, row: int, entries: Array) -> bool:
        """Return whether a nearby step of the same episode reverses a jump."""
        episode = self._episode_of[row]
        first = max(row - _GLITCH_ROWS, self._starts[episode])
        last = min(row + _GLITCH_ROWS, self._starts[episode + 1] - 1)
        jump, others = self._steps[row, entries], self._steps[first:last, entries]
        return bool((np.linalg.norm(others + jump, axis=1) < 0.5 * np.linalg.norm(jump)).any())


def _larger_neighbor(sizes: Array) -> Array:
    """Return for each step the size of the larger of the steps before and after it."""
    larger = np.empty_like(sizes)
    np.maximum(sizes[:-2], sizes[2:], out=larger[1:-1])
    larger[[0, -1]] = sizes[[1, -2]]
    return larger


def _marked_rows(values: Array, marks: Array) -> Array:
    """Return a copy of the marked rows, in which each entry's values are adjacent in memory."""
    return values.T.compress(marks, axis=1).T


def _largest_sustained_step(sizes: Array, within: Array) -> Array:
    """Return about the largest step of each entry, ignoring isolated ones such as a reset's."""
    sizes = sizes * within[:, None]
    sustained = np.minimum(sizes, _larger_neighbor(sizes), out=sizes)
    # This is the quantile that `np.quantile` gives, which takes several times as long.
    below, weight = divmod(0.98 * ((count := int(np.count_nonzero(within))) - 1), 1)
    # The steps between episodes are zero, so they sort below those that count.
    sustained.partition(rank := int(below) + len(within) - count, axis=0)
    largest: Array = (1 - weight) * sustained[rank] + weight * sustained[rank + 1 :].min(axis=0)
    return largest
