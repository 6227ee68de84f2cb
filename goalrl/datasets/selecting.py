"""Which of a log's fields make up each field of an observation."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError

Sources = Mapping[str, str | Sequence[str]]
"""For each field, the log's own that it is made of, such as "obs/object[0:3]"."""

_ENTRIES = re.compile(r"(.+?)\s*\[\s*(-?\d+)?\s*(:)?\s*(-?\d+)?\s*\]")
_PREFIXES = ("", "obs/", "observations/", "observation/", "observation.")
_WHOLE_OBSERVATION = ("observation", "observations")
_ALSO_CALLED = (*_WHOLE_OBSERVATION, "obs", "observation.state")
_MOST_LISTED = 30


class Piece(NamedTuple):
    name: str
    entries: slice | None = None


class Wish(NamedTuple):
    """What is to be read of a dataset."""

    observed: Collection[str] | None = None
    """The observation's fields. None for all that the log has, under its own names."""
    sources: Sources = MappingProxyType({})


def plan(wish: Wish, present: Collection[str]) -> dict[str, list[Piece]]:
    """A field that the log lacks is left out, for the checks to name."""
    assert wish.observed is not None
    pieces = {}
    for field in wish.observed:
        if (given := wish.sources.get(field)) is not None:
            texts = [given] if isinstance(given, str) else given
            pieces[field] = [_piece(field, text, present) for text in texts]
        elif (name := find(field, present)) is not None:
            pieces[field] = [Piece(name)]
    return pieces


def find(field: str, present: Collection[str]) -> str | None:
    names = [prefix + field for prefix in _PREFIXES]
    names += _ALSO_CALLED if field in _WHOLE_OBSERVATION else ()
    return next((name for name in names if name in present), None)


def joined(pieces: list[Piece], columns: Mapping[str, Array]) -> Array:
    """End to end, with a row for each step. One whole field keeps its shape."""
    if len(pieces) == 1 and pieces[0].entries is None:
        return columns[pieces[0].name]
    parts = []
    for name, entries in pieces:
        flat = columns[name].reshape(len(columns[name]), -1)
        ends = () if entries is None else (entries.start or 0, entries.stop or 0)
        parts.append(flat if entries is None else flat[:, entries])
        if not parts[-1].size or any(abs(end) > flat.shape[1] for end in ends):
            raise InputError(f"demos.fields: {name!r} has {flat.shape[1]} entries, counted from 0.")
    # A field may lack the row after the last action, which the others then lose too.
    rows = min(map(len, parts))
    return np.concatenate([part[:rows] for part in parts], axis=1)


def apart_from(
    name: str, size: int, taken: str | Sequence[str], present: Collection[str]
) -> list[str]:
    """The entries of a field that none of the `taken` ones are, written as sources."""
    free = np.ones(size, bool)
    for text in [taken] if isinstance(taken, str) else taken:
        with suppress(InputError):
            if (piece := _piece(name, text, present)).name == name:
                free[piece.entries or slice(None)] = False
    edges = np.flatnonzero(np.diff(free, prepend=False, append=False)).reshape(-1, 2)
    return [name] if free.all() else [f"{name}[{start}:{end}]" for start, end in edges]


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)
    return ", ".join(list(names)[:_MOST_LISTED]) + more


def _piece(field: str, text: str, present: Collection[str]) -> Piece:
    if (name := find(text, present)) is not None:
        return Piece(name)
    match = _ENTRIES.fullmatch(text)
    if match is None or (name := find(match[1], present)) is None or not (match[2] or match[3]):
        raise InputError(
            f"demos.fields.{field}: there is no field {text!r}. Name one, or some of its entries "
            f"as in name[0:3]. There is: {listed(present)}."
        )
    first, last = (None if end is None else int(end) for end in (match[2], match[4]))
    return Piece(name, slice(first, last if match[3] else (first or 0) + 1 or None))
