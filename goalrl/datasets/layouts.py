"""Telling where the episodes lie in the arrays of one file: end to end, or stacked."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.datasets.logs import (
    DONES,
    LENGTHS,
    NEXT,
    PER_STEP,
    TERMINATIONS,
    TRUNCATIONS,
    Columns,
    Log,
    is_action,
    may_be_observed,
)
from goalrl.datasets.selecting import find, listed

_USUAL = ("observations", "achieved_goal", "desired_goal")
Opener = Callable[[], AbstractContextManager[Columns]]


def log_of(opened: Opener) -> Log:
    with opened() as columns:
        names = list(columns)
        if (actions := next(filter(is_action, names), None)) is None or not columns[actions].shape:
            raise InputError(f"'actions' is missing. There is: {listed(names)}.")
        shape = columns[actions].shape
        candidates = [name for name in names if may_be_observed(name, columns[name])]
        usual = [name for field in _USUAL if (name := find(field, candidates))]
        stacked = len(shape) > 1 and any(
            _is_stack(columns[name].shape, shape) for name in usual or candidates
        )
        lengths = _lengths(columns, shape, stacked)
        steps = int(lengths.sum())
        if stacked:
            observed = [name for name in candidates if _is_stack(columns[name].shape, shape)]
        else:
            # Time stamps and flags have a row for each step too, but only one number in it.
            observed = [
                name
                for name in candidates
                if name in usual
                or columns[name].shape[0] == steps + len(lengths)
                or (columns[name].shape[0] == steps and len(columns[name].shape) > 1)
            ]

    def episodes(needed: list[str]) -> Iterator[dict[str, Array]]:
        with opened() as columns:
            cut = _from_stack if stacked else _from_rows
            pieces = {name: cut(name, columns, lengths, shape) for name in needed if len(lengths)}
            for _ in lengths:
                yield {name: next(piece) for name, piece in pieces.items()}

    return Log(names, observed, steps, len(lengths), episodes)


def _is_stack(shape: tuple[int, ...], actions: tuple[int, ...]) -> bool:
    """Whether it is (episodes, steps, size), beside actions with as many of each."""
    same = len(shape) > 2 and shape[0] == actions[0] and shape[1] - actions[1] in (0, 1)
    # Rows of (channels, height, width) may happen to fit.
    return same and (len(shape) == 3 or len(actions) > 2)


def _lengths(columns: Columns, actions: tuple[int, ...], stacked: bool) -> Array:
    if LENGTHS in columns:
        lengths = np.atleast_1d(columns[LENGTHS][()])
        faulty = lengths.ndim > 1 or lengths.dtype.kind not in "iuf"
        if faulty or ((lengths < 1) | (lengths % 1 != 0)).any():
            raise InputError(f"{LENGTHS!r} must list one positive whole number per episode.")
        if stacked and (len(lengths) != actions[0] or (lengths > actions[1]).any()):
            raise InputError(
                f"{LENGTHS!r} does not fit {actions[0]} episodes of {actions[1]} steps."
            )
        return np.asarray(lengths, int)
    marking = [name for name in (TERMINATIONS, TRUNCATIONS, *DONES) if name in columns]
    flags = [columns[name][()] for name in marking]
    steps = actions[: 1 + stacked]
    if any(one.size != np.prod(steps) for one in flags):
        raise InputError(f"{' and '.join(map(repr, marking))} need one value for each action.")
    ends = np.any([np.zeros(steps), *(one.reshape(steps) for one in flags)], axis=0)
    if stacked:
        # Whatever follows an episode's end is padding.
        return np.where(ends.any(axis=1), ends.argmax(axis=1) + 1, actions[1])
    if not ends.any():
        raise InputError(
            f"{LENGTHS!r} is missing, and no {TERMINATIONS!r}, {TRUNCATIONS!r} or {DONES[0]!r} "
            "says where an episode ends. Add the number of "
            "actions in each episode, or stack the episodes as (episodes, steps, size), or keep "
            f"a file for each in one folder. There is: {listed(list(columns))}."
        )
    ends[-1] = True
    return np.diff(np.flatnonzero(ends), prepend=-1)


def _is_per_step(name: str) -> bool:
    return name in PER_STEP or is_action(name) or name.startswith(NEXT)


def _from_rows(name: str, columns: Columns, lengths: Array, _: tuple[int, ...]) -> Iterator[Array]:
    steps, states = lengths.sum(), lengths.sum() + len(lengths)
    rows = (*columns[name].shape, 0)[0]
    allowed = [steps] if _is_per_step(name) else [states, steps]
    if rows not in allowed:
        raise InputError(
            f"{name!r} has {rows} rows, and {LENGTHS!r} calls for {allowed[0]}. Put the "
            "episodes end to end along the first axis."
        )
    sizes = lengths + (rows == states)
    return (
        columns[name][end - size : end] for size, end in zip(sizes, sizes.cumsum(), strict=True)
    )


def _from_stack(
    name: str, columns: Columns, lengths: Array, actions: tuple[int, ...]
) -> Iterator[Array]:
    shape = columns[name].shape
    extra = shape[1] - actions[1] if len(shape) > 1 and shape[0] == actions[0] else None
    if extra not in ([0] if _is_per_step(name) else [0, 1]):
        raise InputError(
            f"{name!r} has the shape {shape}, beside {actions[0]} episodes of {actions[1]} actions."
        )
    return (
        columns[name][index : index + 1][0, : length + (extra or 0)]
        for index, length in enumerate(lengths)
    )
