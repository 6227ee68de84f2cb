"""Reading of a LeRobot folder, version 2 or 3."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.datasets.column_names import canonical_names, describe_columns, may_be_observation
from goalrl.datasets.demonstration import Camera
from goalrl.datasets.field_selection import find_column
from goalrl.datasets.formats.lerobot_cameras import EPISODE, EmbeddedCamera, VideoCamera
from goalrl.datasets.formats.lerobot_info import IMAGE, VIDEO, LeRobotInfo
from goalrl.datasets.formats.parquet import open_parquet
from goalrl.datasets.logs import Log
from goalrl.goals.layout import GOAL_KEYS

_FRAME = "frame_index"
_BATCH_ROWS = 4096


def open_lerobot(folder: Path) -> Log:
    """Open a LeRobot folder as a log."""
    if not (files := sorted(folder.glob("data/**/[!.]*.parquet"))):
        raise InputError("it is a LeRobot folder without any data/**/*.parquet file.")
    steps, numbers = 0, set()
    first_rows: dict[str, Array] = {}
    descriptions: dict[str, str] = {}
    for path in files:
        with open_parquet(path) as file:
            steps += file.metadata.num_rows
            numeric = [column.name for column in file.schema_arrow if _is_numeric(column.type)]
            if EPISODE not in numeric:
                raise InputError(f"{path.name} has no column {EPISODE!r}.")
            numbers.update(file.read([EPISODE])[0].unique().to_pylist())
            first_rows |= _first_rows(file, [name for name in numeric if name not in first_rows])
            descriptions |= {column.name: str(column.type) for column in file.schema_arrow}
    info = LeRobotInfo(folder)
    embedded = [name for name in info.features(IMAGE) if name in descriptions.keys() - first_rows]
    descriptions |= {
        name: text for name, text in info.descriptions.items() if name not in first_rows
    }
    descriptions |= describe_columns(first_rows)
    stored_names = {canonical: name for name, canonical in canonical_names(first_rows).items()}

    def episodes(needed: list[str]) -> Iterator[dict[str, Array]]:
        if missing := [name for name in needed if name not in stored_names]:
            raise InputError(f"{files[0].name} has no column {missing[0]!r}.")
        names = {
            name: stored_names[name] for name in (*needed, EPISODE, _FRAME) if name in stored_names
        }
        chunks = (chunk for path in files for chunk in _episode_chunks(path, names))
        for number, group in groupby(chunks, key=lambda chunk: int(chunk[EPISODE][0])):
            parts = list(group)
            if resized := [
                name for name in names if len({part[name].shape[1:] for part in parts}) > 1
            ]:
                raise InputError(f"episode {number}: {resized[0]!r} changes its size.")
            episode = {name: np.concatenate([part[name] for part in parts]) for name in names}
            if _FRAME in episode and (np.diff(episode[_FRAME]) != 1).any():
                raise InputError(f"episode {number}: {_FRAME!r} has gaps, or is out of order.")
            yield {name: episode[name] for name in needed}

    goals = [find_column(key, stored_names) for key in GOAL_KEYS]
    observed = [
        name
        for name, stored_name in stored_names.items()
        if may_be_observation(name, values := first_rows[stored_name])
        and (
            name.startswith("observation.")
            or name in goals
            or (values.ndim > 1 and values.dtype.kind == "f")
        )
    ]
    names, delimiters = list(stored_names), (EPISODE, _FRAME)
    cameras: dict[str, Camera] = {
        name: VideoCamera(name, info, episodes) for name in info.features(VIDEO)
    }
    cameras |= {name: EmbeddedCamera(name, files, episodes) for name in embedded}
    return Log(
        descriptions, names, observed, steps, len(numbers), episodes, (), delimiters, (), cameras
    )


def _first_rows(file: Any, names: list[str]) -> dict[str, Array]:
    """Return the first row of the named columns, since a list's type does not give its size."""
    if not names or (batch := next(file.iter_batches(1, columns=names), None)) is None:
        return {}
    rows = {}
    for name in names:
        try:
            rows[name] = _to_array(batch[name], name)
        except InputError:
            # A column's empty cells are an error only if that column is used.
            rows[name] = np.zeros(1)
    return rows


def _episode_chunks(path: Path, names: dict[str, str]) -> Iterator[dict[str, Array]]:
    """Yield a file's rows in order, as chunks that each belong to a single episode."""
    with open_parquet(path, names.values()) as file:
        for batch in file.iter_batches(
            _BATCH_ROWS, columns=list(names.values()), use_threads=False
        ):
            numbers = batch[EPISODE].to_numpy()
            starts = np.flatnonzero(np.diff(numbers, prepend=numbers[0] - 1)).tolist()
            for start, end in zip(starts, [*starts[1:], len(numbers)], strict=True):
                rows = batch.slice(start, end - start)
                yield {
                    name: _to_array(rows[column], f"episode {numbers[start]}: {column!r}")
                    for name, column in names.items()
                }


def _to_array(column: Any, source: str) -> Array:
    """Convert an Arrow column of numbers or nested lists to an array. Errors name `source`."""
    shape = [len(column)]
    while True:
        column = getattr(column, "storage", column)
        if column.null_count:
            raise InputError(f"{source} has empty cells.")
        if not hasattr(column.type, "value_type"):
            return np.array(column.to_numpy(zero_copy_only=False)).reshape(shape)
        if len(sizes := column.value_lengths().unique()) > 1:
            raise InputError(f"{source} changes its size.")
        shape.append(sizes[0].as_py())
        column = column.flatten()


def _is_numeric(kind: Any) -> bool:
    """Return whether an Arrow type holds numbers or booleans, perhaps in nested lists."""
    kind, types = getattr(kind, "storage_type", kind), pyarrow.types
    if hasattr(kind, "value_type"):
        return _is_numeric(kind.value_type)
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))
