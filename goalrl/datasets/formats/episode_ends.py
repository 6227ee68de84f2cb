"""Episode boundaries in a dataset that marks them with flags, checked against its states."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.datasets.column_names import NEXT, Columns

_MIN_REPEATS = 3
# A step is ordinary if it is at most this multiple of a high quantile of the unflagged steps.
_ORDINARY_STEP, _STEP_QUANTILE = 2, 0.99
_FAR_IN_STEPS = 3


class EpisodeEnds(NamedTuple):
    """The last step of each episode, and the repairs that were needed to find it."""

    is_last: Array
    flags: dict[str, Array]
    """These are the dataset's flags, cleared wherever they turned out not to mark an end."""
    repairs: list[str]


def find_ends(flags: Mapping[str, Array], columns: Columns, states: list[str]) -> EpisodeEnds:
    """Return where concatenated episodes end, from their flags and the `states` columns."""
    kept, repairs = dict(flags), []
    flagged = np.any(list(flags.values()), axis=0)
    ends = np.arange(len(flagged)) == len(flagged) - 1
    for name, flag in flags.items():
        resets = _resets_among_repeats(flag, flagged, columns, states)
        ends |= flag if resets is None else resets
        if resets is not None:
            kept[name] = np.zeros_like(flag)
            repairs.append(
                f"{name!r} is true on {flag.sum():,} steps, and the motion goes on through them, "
                "so it is not treated as the end of an episode."
            )
    breaks = _find_discontinuities(columns, states, len(ends))
    # Where most rows differ, the two were measured separately, and differences mean nothing.
    if (unmarked := breaks & ~ends).any() and breaks.mean() < 0.5:
        repairs.append(
            f"after {unmarked.sum():,} steps that no flag marks, the next row is not the logged "
            "next observation. Episodes are taken to end wherever those two differ."
        )
        ends = np.append(breaks[:-1], True)
    return EpisodeEnds(ends, {name: flag & ends for name, flag in kept.items()}, repairs)


def refuse_motion_after_an_end(columns: Columns, states: list[str], lengths: Array) -> None:
    """Raise `InputError` if stacked episodes have more than padding after their flagged ends."""
    for name in states:
        for index in np.flatnonzero(lengths + 2 < columns[name].shape[1]):
            # The first row after the end may be the last observation.
            rest = columns[name][index : index + 1][0, lengths[index] + 1 :]
            if not np.allclose(rest, rest[0], equal_nan=True):
                raise InputError(
                    f"episode {index} is flagged as ended at step {lengths[index] - 1}, and "
                    f"{name!r} goes on changing. If that is padding, add 'episode_lengths'. If "
                    "the episode goes on, take the flags out of the log, and if another begins, "
                    "put the episodes end to end."
                )


def _resets_among_repeats(
    flag: Array, flagged: Array, columns: Columns, states: list[str]
) -> Array | None:
    """Return the true episode ends for a flag that marks a region, or None for an ordinary flag.

    Such a flag, like "at the goal", stays true while the motion continues, far from the dataset's
    first state. It ends an episode only where the state then jumps. One-step episodes have
    consecutive flags too, but each of them starts from a reset.
    """
    repeats, unflagged = flag[:-1] & flag[1:], ~flagged[:-1]
    if repeats.sum() < _MIN_REPEATS or not unflagged.any():
        return None
    jumps, moves = np.zeros((2, len(repeats)), bool)
    far = False
    for name in states:
        rows = np.nan_to_num(columns[name][()].astype(np.float32))
        steps = np.abs(np.diff(rows, axis=0))
        usual = np.quantile(steps[unflagged], _STEP_QUANTILE, axis=0)
        # An entry that seldom moves, such as a goal, may change without a reset.
        moving = usual > 0
        jumps |= (steps > _ORDINARY_STEP * usual)[:, moving].any(axis=1)
        moves |= steps.any(axis=1)
        distance = np.median(np.abs(rows[:-1][repeats] - rows[0]), axis=0)
        typical = np.median(steps[repeats], axis=0)
        ordinary = moving & (typical <= _ORDINARY_STEP * usual)
        far |= (distance > _FAR_IN_STEPS * typical)[ordinary].any()
    # Rows that merely repeat an episode's last one are padding.
    if not (far and moves[repeats & ~jumps].any()):
        return None
    # A reset leaves the flagged region. A jump within it is a contact.
    resets: Array = flag & np.append(jumps & ~repeats, True)
    return resets


def _find_discontinuities(columns: Columns, states: list[str], steps: int) -> Array:
    """Return a mask of the steps whose logged next observation is not the following row."""
    differing, moving = np.zeros((2, steps), int)
    for name in states:
        if NEXT + name in columns and columns[NEXT + name].shape == columns[name].shape:
            rows, after = columns[name][()], columns[NEXT + name][()][:-1]
            differs = ~np.isclose(after, rows[1:], atol=1e-6, equal_nan=True)
            # An observation that is wrong by itself differs too, but then the next one does not.
            differs[:-1] &= ~_is_outlier(after[:-1], rows[1:-1], after[1:])[:, None]
            differing[:-1] += differs.sum(axis=1)
            moving[:-1] += (after != rows[:-1]).sum(axis=1)
    # One sensor that was read twice, or a goal that moved, does not start a new episode.
    return 2 * differing > moving


def _is_outlier(before: Array, row: Array, after: Array) -> Array:
    """Return a mask of the rows that are much farther from both neighbors than those are apart."""
    gap, to_row, from_row = (
        np.abs(np.subtract(first, second, dtype=np.float32)).max(axis=1)
        for first, second in ((before, after), (before, row), (row, after))
    )
    outliers: Array = np.minimum(to_row, from_row) > _FAR_IN_STEPS * gap
    return outliers
