"""Resolution of `demos.fields`: which columns of a dataset make up each field that a run needs.

The `sources` say which of a dataset's columns make up each field, such as the observation.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.datasets.column_names import OUTCOMES, canonical_name, is_action
from goalrl.datasets.demonstration import ACTIONS
from goalrl.goals.logged_fields import PREFIXES, without_prefix

Sources = Mapping[str, str | Sequence[str]]
"""This maps each field to the columns that it is made of, such as "obs/object[0:3]"."""
CAMERA_PREFIX = "observation.images."
"""LeRobot puts this before the name of a camera."""

_SLICE_SYNTAX = re.compile(r"(.+?)\s*\[\s*(-?\d+)?\s*(:)?\s*(-?\d+)?\s*\]")
_WHOLE_OBSERVATION = ("observation", "observations")
_OBSERVATION_ALIASES = (*_WHOLE_OBSERVATION, "obs", "observation.state")
_MAX_LISTED = 30


class ColumnSlice(NamedTuple):
    """A column of a dataset, or a slice of its flattened entries."""

    name: str
    entries: slice | None = None


class FieldRequest(NamedTuple):
    """The fields to read from a dataset, and the columns that the user has named for them."""

    observed: Collection[str] | None = None
    """These are the observation's fields. None means all that the dataset has, by its names."""
    sources: Sources = MappingProxyType({})
    image_spaces: Mapping[str, spaces.Space[Any]] | None = None
    """A field that a camera fills gets the shape of its space here. With None it is left out."""
    decodes: bool = True
    """Without decoding, a camera's frames are black. That is enough to check all else."""


def resolve_fields(request: FieldRequest, present: Collection[str]) -> dict[str, list[ColumnSlice]]:
    """Return the slices that make up each requested field.

    A field that the dataset lacks is left out, for the later checks to report.
    """
    named = [field for field in request.sources if not is_action(field) and field not in OUTCOMES]
    slices = {}
    for field in named if request.observed is None else request.observed:
        if (given := request.sources.get(field)) is not None:
            slices[field] = [_parse_slice(field, text, present) for text in as_list(given)]
        elif (name := find_column(field, present)) is not None:
            slices[field] = [ColumnSlice(name)]
    return slices


def action_slices(sources: Sources, present: Collection[str]) -> dict[str, list[ColumnSlice]]:
    """Return the slices that make up each part of the action."""
    parts = list(filter(is_action, sources))
    if ACTIONS not in parts:
        # Naming one part leaves the others as they are.
        parts += [name for name in present if is_action(name) and (name != ACTIONS or not parts)]
    if not parts:
        raise InputError(
            f"{ACTIONS!r} is missing. Name the column that holds the actions, as in --set "
            f"demos.fields.{ACTIONS}=NAME. The columns are: {format_names(present)}."
        )
    return resolve_fields(FieldRequest(parts, sources), present)


def action_column(sources: Sources, present: Collection[str]) -> str:
    """Return the name of a column that has a row for each action."""
    return next(iter(action_slices(sources, present).values()))[0].name


def outcome_columns(sources: Sources, present: Collection[str]) -> dict[str, str]:
    """Return the names of the dataset's columns for rewards, terminations and truncations."""
    columns = {role: role for role in OUTCOMES if role in present}
    for role, slices in resolve_fields(
        FieldRequest(sources.keys() & OUTCOMES, sources), present
    ).items():
        if slices != [ColumnSlice(slices[0].name)]:
            raise InputError(f"demos.fields.{role} must name one whole field.")
        columns[role] = slices[0].name
    # A column that is given another role no longer has that of its name.
    named = {columns[role] for role in sources.keys() & columns.keys()}
    return {role: name for role, name in columns.items() if role in sources or name not in named}


def find_column(field: str, present: Collection[str]) -> str | None:
    """Return the `present` column that holds a field, under any of its common names, or None."""
    names = [prefix + field for prefix in PREFIXES] + [canonical_name(field, present)]
    names += _OBSERVATION_ALIASES if field in _WHOLE_OBSERVATION else ()
    # An environment's observation/pos is a log's obs/pos, or its pos.
    if (rest := without_prefix(field)) != field and field.startswith(_WHOLE_OBSERVATION):
        names += [prefix + rest for prefix in PREFIXES]
    names += [CAMERA_PREFIX + field, CAMERA_PREFIX + rest]
    return next((name for name in names if name in present), None)


def as_list(source: str | Sequence[str]) -> list[str]:
    """Return a field's source, which may be one string or several, as a list."""
    return [source] if isinstance(source, str) else list(source)


def join_slices(slices: list[ColumnSlice], columns: Mapping[str, Array]) -> Array:
    """Concatenate slices of columns, with a row per step. A single whole column keeps its shape."""
    if len(slices) == 1 and slices[0].entries is None:
        return columns[slices[0].name]
    parts = []
    for name, entries in slices:
        flat = columns[name].reshape(len(columns[name]), -1)
        ends = () if entries is None else (entries.start or 0, entries.stop or 0)
        parts.append(flat if entries is None else flat[:, entries])
        if not parts[-1].size or any(abs(end) > flat.shape[1] for end in ends):
            raise InputError(f"demos.fields: {name!r} has {flat.shape[1]} entries, counted from 0.")
    # A field may lack the row after the last action, which the others then lose too.
    rows = min(map(len, parts))
    return np.concatenate([part[:rows] for part in parts], axis=1)


def remaining_entries(
    name: str, size: int, taken: Sequence[ColumnSlice], shown_as: str = ""
) -> list[str]:
    """Return the entries of a column that no `taken` slice covers, in the syntax of sources."""
    free = np.ones(size, bool)
    for piece in taken:
        if piece.name == name:
            free[piece.entries or slice(None)] = False
    edges = np.flatnonzero(np.diff(free, prepend=False, append=False)).reshape(-1, 2)
    name = shown_as or name
    return [name] if free.all() else [f"{name}[{start}:{end}]" for start, end in edges]


def parse_known_slices(texts: Sequence[str], present: Collection[str]) -> list[ColumnSlice]:
    """Parse sources into slices, and skip those that name no `present` column."""
    slices = []
    for text in texts:
        with suppress(InputError):
            slices.append(_parse_slice(text, text, present))
    return slices


def format_names(names: Collection[str]) -> str:
    """Return names separated by commas, for a message. A long list is cut short."""
    more = f" and {len(names) - _MAX_LISTED} more" * (len(names) > _MAX_LISTED)
    return ", ".join(list(names)[:_MAX_LISTED]) + more


def _parse_slice(field: str, text: str, present: Collection[str]) -> ColumnSlice:
    """Parse a source such as "name", "name[2]" or "name[0:3]", given for `field`."""
    if (name := find_column(text, present)) is not None:
        return ColumnSlice(name)
    match = _SLICE_SYNTAX.fullmatch(text)
    if (
        match is None
        or (name := find_column(match[1], present)) is None
        or not (match[2] or match[3])
    ):
        raise InputError(
            f"demos.fields.{field}: there is no field {text!r}. Name a column, or a slice of one "
            f"such as name[0:3]. The columns are: {format_names(present)}."
        )
    first, last = (None if end is None else int(end) for end in (match[2], match[4]))
    return ColumnSlice(name, slice(first, last if match[3] else (first or 0) + 1 or None))
