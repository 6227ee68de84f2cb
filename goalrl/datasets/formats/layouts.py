"""The layout of episodes in the arrays of a single file: concatenated, or stacked.

The `sources` say which of a dataset's columns make up each field, such as the observation.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.datasets.column_names import (
    DONES,
    LENGTHS,
    NEXT,
    OUTCOMES,
    TERMINATIONS,
    TRUNCATIONS,
    Columns,
    canonical_names,
    describe_columns,
    is_action,
    may_be_observation,
    with_canonical_names,
)
from goalrl.datasets.demonstration import INFOS, REWARDS
from goalrl.datasets.field_selection import (
    ColumnSlice,
    Sources,
    action_slices,
    find_column,
    format_names,
    outcome_columns,
)
from goalrl.datasets.formats.episode_ends import find_ends, refuse_motion_after_an_end
from goalrl.datasets.logs import Log
from goalrl.goals.layout import GOAL_KEYS

_READ_NUMBERS = 2**14
_STANDARD_FIELDS = ("observations", *GOAL_KEYS)
Opener = Callable[[], AbstractContextManager[Columns]]


def open_single_file_log(open_columns: Opener, sources: Sources) -> Log:
    """Work out where the episodes lie in one file's arrays, and return them as a log.

    `open_columns` opens the file, and yields its columns under their stored names.
    """
    with open_columns() as stored:
        columns = readable_columns(stored)
        actions = [piece for part in action_slices(sources, columns).values() for piece in part]
        if not (shape := columns[actions[0].name].shape):
            raise InputError(f"{actions[0].name!r} is one number, and needs a row for each step.")
        outcomes = outcome_columns(sources, columns)
        candidates = [
            name
            for name, values in columns.items()
            if may_be_observation(name, values)
            and ColumnSlice(name) not in actions
            and name not in outcomes.values()
        ]
        standard = [name for field in _STANDARD_FIELDS if (name := find_column(field, candidates))]
        stacked = len(shape) > 1 and any(
            _is_stacked(columns[name].shape, shape) for name in standard or candidates
        )
        end_columns = [name for role, name in outcomes.items() if role != REWARDS]
        end_columns += [name for name in DONES if name in columns and name not in end_columns]
        repaired_flags: dict[str, Array] = {}
        repairs: list[str] = []
        if stacked:
            observed = [name for name in candidates if _is_stacked(columns[name].shape, shape)]
        if LENGTHS in columns:
            lengths, end_columns = _stated_lengths(columns, shape, stacked), [LENGTHS]
        elif stacked:
            ends = np.any(
                [np.zeros(shape[:2]), *_read_end_flags(columns, end_columns, shape[:2]).values()], 0
            )
            lengths = np.where(ends.any(axis=1), ends.argmax(axis=1) + 1, shape[1])
            refuse_motion_after_an_end(columns, _state_columns(columns, observed, 3), lengths)
        else:
            flags = _read_end_flags(columns, end_columns, shape[:1])
            _refuse_without_ends(flags, columns)
            each_step = [name for name in candidates if columns[name].shape[0] == shape[0]]
            ends, repaired_flags, repairs = find_ends(
                flags, columns, _state_columns(columns, each_step, 2)
            )
            lengths = np.diff(np.flatnonzero(ends), prepend=-1)
        steps = int(lengths.sum())
        if not stacked:
            # Time stamps and flags have a row for each step too, but only one number in it.
            observed = [
                name
                for name in candidates
                if name in standard
                or columns[name].shape[0] == steps + len(lengths)
                or (columns[name].shape[0] == steps and len(columns[name].shape) > 1)
            ]
        descriptions = describe_columns(stored, 1 + stacked)
        delimiters = [
            name for name, canonical in canonical_names(stored).items() if canonical in end_columns
        ]

    def episodes(needed: list[str]) -> Iterator[dict[str, Array]]:
        with open_columns() as stored:
            split = _split_stacked if stacked else _split_concatenated
            columns = readable_columns(stored) | repaired_flags
            readers = {
                name: split(name, columns, lengths, shape) for name in needed if len(lengths)
            }
            for _ in lengths:
                yield {name: next(reader) for name, reader in readers.items()}

    return Log(
        descriptions,
        list(columns),
        observed,
        steps,
        len(lengths),
        episodes,
        (),
        delimiters,
        repairs,
    )


def readable_columns(stored: Columns) -> dict[str, Array]:
    """Return the columns under their canonical names, without infos that hold Python objects."""
    return {
        name: values
        for name, values in with_canonical_names(stored).items()
        if not (name.startswith(INFOS) and values.dtype.hasobject)
    }


def _state_columns(columns: Columns, observed: Collection[str], axes: int) -> list[str]:
    """Return the names of the vector columns that describe the state, unlike a desired goal."""
    return [
        name for name in observed if len(columns[name].shape) == axes and GOAL_KEYS[1] not in name
    ]


def _is_stacked(shape: tuple[int, ...], actions: tuple[int, ...]) -> bool:
    """Return whether a shape is (episodes, steps, size), matching that of the actions."""
    same = len(shape) > 2 and shape[0] == actions[0] and shape[1] - actions[1] in (0, 1)
    # Rows of (channels, height, width) may happen to fit.
    return same and (len(shape) == 3 or len(actions) > 2)


def _stated_lengths(columns: Columns, actions: tuple[int, ...], stacked: bool) -> Array:
    """Return the validated `episode_lengths` column."""
    lengths = np.atleast_1d(columns[LENGTHS][()])
    faulty = lengths.ndim > 1 or lengths.dtype.kind not in "iuf"
    if faulty or ((lengths < 1) | (lengths % 1 != 0)).any():
        raise InputError(f"{LENGTHS!r} must list one positive whole number per episode.")
    if stacked and (len(lengths) != actions[0] or (lengths > actions[1]).any()):
        raise InputError(f"{LENGTHS!r} does not fit {actions[0]} episodes of {actions[1]} steps.")
    return np.asarray(lengths, int)


def _read_end_flags(
    columns: Columns, end_columns: list[str], steps: tuple[int, ...]
) -> dict[str, Array]:
    """Return the columns that mark ends, as booleans of the shape `steps`."""
    flags = {name: np.asarray(columns[name][()]) for name in end_columns}
    if any(flag.size != np.prod(steps) or flag.dtype.kind not in "biuf" for flag in flags.values()):
        raise InputError(f"{' and '.join(map(repr, end_columns))} need one number for each action.")
    return {name: flag.reshape(steps).astype(bool) for name, flag in flags.items()}


def _refuse_without_ends(flags: Mapping[str, Array], columns: Columns) -> None:
    """Raise `InputError` if no flag marks the end of any episode."""
    if flags and not any(flag.any() for flag in flags.values()):
        raise InputError(
            f"its flags for the end of an episode are never true, and {LENGTHS!r} is missing. Set "
            "a flag at the last step of each episode, or add the number of actions in each."
        )
    if not flags:
        raise InputError(
            f"{LENGTHS!r} is missing, and no {TERMINATIONS!r}, {TRUNCATIONS!r} or {DONES[0]!r} "
            "says where an episode ends. If a column flags each episode's last step, name it with "
            f"demos.fields.{TRUNCATIONS}. Otherwise add {LENGTHS!r} with the number of actions in "
            "each episode, stack the episodes as (episodes, steps, size), or save one file for "
            f"each episode in a folder. The columns are: {format_names(columns)}."
        )


def _is_per_step(name: str) -> bool:
    """Return whether a column must have a row per action, and none for the final state."""
    return name in OUTCOMES or is_action(name) or name.startswith(NEXT)


def _split_concatenated(
    name: str, columns: Columns, lengths: Array, _: tuple[int, ...]
) -> Iterator[Array]:
    """Return an iterator over each episode's rows of a column in which they are concatenated."""
    steps, states = lengths.sum(), lengths.sum() + len(lengths)
    rows = (*columns[name].shape, 0)[0]
    allowed = [steps] if _is_per_step(name) else [states, steps]
    if rows not in allowed:
        raise InputError(
            f"{name!r} has {rows} rows, and {LENGTHS!r} calls for {allowed[0]}. Concatenate "
            "the episodes along the first axis."
        )
    sizes = lengths + (rows == states)
    return _read_ahead(columns[name], sizes)


def _split_stacked(
    name: str, columns: Columns, lengths: Array, actions: tuple[int, ...]
) -> Iterator[Array]:
    """Return an iterator over each episode's rows of a stacked column, without padding."""
    shape = columns[name].shape
    extra = shape[1] - actions[1] if len(shape) > 1 and shape[0] == actions[0] else None
    if extra not in ([0] if _is_per_step(name) else [0, 1]):
        raise InputError(
            f"{name!r} has the shape {shape}, beside {actions[0]} episodes of {actions[1]} actions."
        )
    padded = _read_ahead(columns[name], np.ones(len(lengths), int))
    sizes = (lengths + (extra or 0)).tolist()
    return (rows[0, :size] for rows, size in zip(padded, sizes, strict=True))


def _read_ahead(column: Any, sizes: Array) -> Iterator[Array]:
    """Yield consecutive runs of a stored column's rows, of these sizes, from few large reads."""
    ahead = _READ_NUMBERS // max(math.prod(column.shape[1:]), 1)
    ends = sizes.cumsum()
    first, last, rows = 0, -1, np.zeros(0)
    for start, end in pairwise([0, *ends.tolist()]):
        if end > last:
            # A read stops where a run does, since going back in a compressed file is slow.
            first = start
            last = int(ends[ends.searchsorted(max(start + ahead, end), "right") - 1])
            rows = column[first:last]
        yield rows[start - first : end - first]
