"""The states and actions of a LeRobot folder, in its versions 2 and 3. Videos are not read."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.datasets.logs import Log

_EPISODE, _FRAME = "episode_index", "frame_index"
# Its `next.done` marks any episode's end, so that tells nothing.
_USUAL_NAMES = {"action": "actions", "next.reward": "rewards", "next.success": "infos/is_success"}
_BATCH_ROWS = 4096


def open_lerobot(folder: Path) -> Log:
    if not (
        files := sorted(
            one for one in folder.glob("data/**/*.parquet") if not one.name.startswith(".")
        )
    ):
        raise InputError("it is a LeRobot folder without any data/**/*.parquet file.")
    steps, numbers = 0, set()
    for path in reversed(files):
        with _parquet(path) as file:
            steps += file.metadata.num_rows
            own = {
                _USUAL_NAMES.get(one.name, one.name): one.name
                for one in file.schema_arrow
                if _is_numeric(one.type)
            }
            if _EPISODE not in own:
                raise InputError(f"{path.name} has no column {_EPISODE!r}.")
            numbers.update(file.read([_EPISODE])[0].unique().to_pylist())

    def episodes(needed: list[str]) -> Iterator[dict[str, Array]]:
        names = {name: own[name] for name in (*needed, _EPISODE, _FRAME) if name in own}
        pieces = (piece for path in files for piece in _pieces(path, names))
        for number, group in groupby(pieces, key=lambda piece: int(piece[_EPISODE][0])):
            parts = list(group)
            if odd := [name for name in names if len({part[name].shape[1:] for part in parts}) > 1]:
                raise InputError(f"episode {number}: {odd[0]!r} changes its size.")
            episode = {name: np.concatenate([part[name] for part in parts]) for name in names}
            if _FRAME in episode and (np.diff(episode[_FRAME]) != 1).any():
                raise InputError(f"episode {number}: {_FRAME!r} has gaps, or is out of order.")
            yield {name: episode[name] for name in needed}

    observed = [name for name in own if name.startswith("observation.")]
    return Log(list(own), observed, steps, len(numbers), episodes)


def _pieces(path: Path, names: dict[str, str]) -> Iterator[dict[str, Array]]:
    """Runs of rows that belong to one episode."""
    with _parquet(path) as file:
        if missing := [name for name in names.values() if name not in file.schema_arrow.names]:
            raise InputError(f"{path.name} has no column {missing[0]!r}.")
        for batch in file.iter_batches(
            _BATCH_ROWS, columns=list(names.values()), use_threads=False
        ):
            numbers = batch[_EPISODE].to_numpy()
            starts = np.flatnonzero(np.diff(numbers, prepend=numbers[0] - 1)).tolist()
            for start, end in zip(starts, [*starts[1:], len(numbers)], strict=True):
                rows = batch.slice(start, end - start)
                yield {
                    name: _array(rows[column], f"episode {numbers[start]}: {column!r}")
                    for name, column in names.items()
                }


def _array(column: Any, source: str) -> Array:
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
    kind, types = getattr(kind, "storage_type", kind), pyarrow.types
    if hasattr(kind, "value_type"):
        return _is_numeric(kind.value_type)
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**16) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path.name} is cut off or damaged: {error}") from error
