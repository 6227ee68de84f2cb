"""Demonstrations as one .npz of plain arrays, with the episodes end to end."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.datasets.demonstration import ACTIONS, Dataset, Demonstration

_INFOS = "infos/"
_PER_STEP = ("rewards", "terminations", "truncations")
_USUAL_OBSERVATIONS = ("observations", "observation", "achieved_goal", "desired_goal")


def open_arrays(path: Path, observed: Collection[str] | None) -> Dataset:
    """Arrays that are neither in `observed` nor have a meaning of their own are ignored."""
    arrays, pickled = _load(path)
    needed = (*_PER_STEP, "episode_lengths", *(observed or _USUAL_OBSERVATIONS))
    for name in pickled:
        if name in needed or _is_action(name):
            raise InputError(
                f"{name!r} holds pickled objects, which could run code. Save plain arrays of "
                "numbers, with the episodes end to end."
            )
    for name, present in (
        (ACTIONS, any(map(_is_action, arrays))),
        ("episode_lengths", "episode_lengths" in arrays),
    ):
        if not present:
            raise InputError(
                f"{name!r} is missing. The file needs actions, observations and episode_lengths "
                f"(the number of actions in each episode), and has: {', '.join(arrays)}."
            )
    lengths = np.atleast_1d(arrays.pop("episode_lengths"))
    if (
        lengths.ndim > 1
        or lengths.dtype.kind not in "iuf"
        or ((lengths < 1) | (lengths % 1 != 0)).any()
    ):
        raise InputError("'episode_lengths' must list one positive whole number per episode.")
    if len(lengths) == 0:
        return Dataset(None, lambda: iter(()))
    lengths = lengths.astype(int)
    if observed is None:
        states = (lengths.sum() + len(lengths),)
        alike = [
            name
            for name, values in arrays.items()
            if values.shape[:1] == states and values.dtype.kind in "biuf"
        ]
        observed = [*_USUAL_OBSERVATIONS, *alike]
    pieces = {
        name: _split(name, values, lengths)
        for name, values in arrays.items()
        if name in (*_PER_STEP, *observed) or name.startswith(_INFOS) or _is_action(name)
    }

    def episodes() -> Iterator[Demonstration]:
        for index in range(len(lengths)):
            yield _demonstration(index, {name: split[index] for name, split in pieces.items()})

    return Dataset(None, episodes)


def _is_action(name: str) -> bool:
    return name.partition("/")[0] == ACTIONS


def _load(path: Path) -> tuple[dict[str, Array], list[str]]:
    """The plain arrays, and the names of those that it would take a pickle to read."""
    arrays, pickled = {}, []
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            for name in file.files:
                try:
                    arrays[name] = np.asarray(file[name])
                except ValueError as error:
                    if "allow_pickle" not in str(error):
                        raise InputError(f"{name!r} is damaged. NumPy says: {error}") from error
                    pickled.append(name)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise InputError(f"it is cut off, or is no .npz file: {error}.") from error
    return arrays, pickled


def _split(name: str, values: Array, lengths: Array) -> list[Array]:
    steps, states = lengths.sum(), lengths.sum() + len(lengths)
    rows = len(np.atleast_1d(values))
    allowed = [steps] if name in _PER_STEP or _is_action(name) else [states, steps]
    if rows not in allowed or values.ndim == 0:
        raise InputError(
            f"{name!r} has {rows} rows, and 'episode_lengths' calls for {allowed[0]}. Put the "
            "episodes end to end along the first axis."
        )
    # Observations without their last rows are split too, and then refused by episode.
    return np.split(values, np.cumsum(lengths + (rows == states))[:-1])


def _demonstration(index: int, columns: dict[str, Array]) -> Demonstration:
    for name in ("terminations", "truncations"):
        if name in columns and columns[name][:-1].any():
            raise InputError(f"episode {index}: {name!r} is true before its last step.")
    rewards, terminations, _ = (columns.pop(name, None) for name in _PER_STEP)
    actions = {name: columns.pop(name) for name in list(columns) if _is_action(name)}
    return Demonstration(
        {name: values for name, values in columns.items() if not name.startswith(_INFOS)},
        actions,
        rewards,
        terminations is not None and bool(terminations[-1].any()),
        {name.removeprefix(_INFOS): columns[name] for name in columns if name.startswith(_INFOS)},
    )
