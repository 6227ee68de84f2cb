"""Reading of .npz files of plain arrays: one file for all episodes, or one for each.

The `sources` say which of a dataset's columns make up each field, such as the observation.
"""

import math
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError, prefixing_errors
from goalrl.datasets.column_names import (
    Columns,
    describe_columns,
    has_a_row_for_each_state,
    may_be_observation,
)
from goalrl.datasets.demonstration import INFOS
from goalrl.datasets.field_selection import Sources, action_column
from goalrl.datasets.formats.layouts import open_single_file_log, readable_columns
from goalrl.datasets.logs import Log

_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


class _LazyArray:
    """An array in an .npz file that loads only the requested rows, unless in Fortran order."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self._name, self._stream = name, stream
        try:
            self.shape, self._fortran_order, self.dtype = _HEADERS[
                np.lib.format.read_magic(stream)
            ](stream)
        except (ValueError, KeyError) as error:
            raise InputError(f"{name!r} is damaged. NumPy says: {error}") from error
        self._start = stream.tell()
        self._whole: Array | None = None

    def __getitem__(self, rows: slice | tuple[()]) -> Array:
        """Read a slice of rows, or the whole array for `()`. Pickled objects are refused."""
        if self.dtype.hasobject:
            raise InputError(
                f"{self._name!r} holds pickled objects, which could run code. Save plain arrays "
                "of numbers."
            )
        if isinstance(rows, slice) and not self._fortran_order:
            return self._read(
                rows.start * math.prod(self.shape[1:]), (rows.stop - rows.start, *self.shape[1:])
            )
        if self._whole is None:
            order = -1 if self._fortran_order else 1
            self._whole = self._read(0, self.shape[::order])
            self._whole = self._whole.T if self._fortran_order else self._whole
        return np.asarray(self._whole[rows])

    def _read(self, first: int, shape: tuple[int, ...]) -> Array:
        """Read an array of the given shape, starting at the flat index `first`."""
        if self._stream.tell() != (offset := self._start + first * self.dtype.itemsize):
            self._stream.seek(offset)
        content = self._stream.read(size := math.prod(shape) * self.dtype.itemsize)
        if len(content) < size:
            raise InputError(f"{self._name!r} is cut off.")
        return np.frombuffer(bytearray(content), self.dtype).reshape(shape)


def open_arrays(path: Path, sources: Sources) -> Log:
    """Return the dataset in one .npz file that holds all episodes, as named columns.

    `sources` says which columns make up each field, such as the action.
    """
    return open_single_file_log(partial(_open_npz, path), sources)


def episode_files(folder: Path) -> list[Path]:
    """Return a folder's .npz files in natural order, with 2 before 10.

    Hidden files are skipped, because macOS leaves one beside each file on other file systems.
    """

    def natural_order(path: Path) -> list[Any]:
        return [
            int(part) if index % 2 else part
            for index, part in enumerate(re.split(r"(\d+)", path.name))
        ]

    files = (path for path in folder.iterdir() if path.suffix.lower() == ".npz")
    return sorted((path for path in files if not path.name.startswith(".")), key=natural_order)


def open_episode_files(files: list[Path], sources: Sources) -> Log:
    """Return the dataset in .npz files that hold one episode each, as named columns.

    `sources` says which columns make up each field, such as the action. A needed column that any
    file has is required of all. A key of `infos` counts only if all files have it.
    """
    steps, counts, observed = 0, Counter[str](), list[str]()
    descriptions: dict[str, str] = {}
    for file in files:
        with prefixing_errors(f"{file.name}: "), _open_npz(file) as stored:
            columns = readable_columns(stored)
            descriptions |= describe_columns(stored)
            steps += (count := (*columns[action_column(sources, columns)].shape, 0)[0])
            counts.update(list(columns))
            observed += [
                name
                for name, values in columns.items()
                if name not in observed
                and may_be_observation(name, values)
                and has_a_row_for_each_state(values, count)
            ]

    def episodes(needed: list[str]) -> Iterator[dict[str, Array]]:
        for index, file in enumerate(files):
            with prefixing_errors(f"{file.name}: "), _open_npz(file) as stored:
                columns = readable_columns(stored)
                if missing := [name for name in needed if name not in columns]:
                    raise InputError(f"{missing[0]!r} is missing from episode {index}.")
                episode = {name: np.atleast_1d(columns[name][()]) for name in needed}
            yield episode

    names = [name for name in counts if counts[name] == len(files) or not name.startswith(INFOS)]
    labels = [file.name for file in files]
    return Log(descriptions, names, observed, steps, len(files), episodes, labels)


@contextmanager
def _open_npz(path: Path) -> Iterator[Columns]:
    """Open an .npz file, and yield its arrays by name without loading them."""
    try:
        with zipfile.ZipFile(path) as archive, ExitStack() as stack:
            members = {
                name.removesuffix(".npy"): name
                for name in archive.namelist()
                if name.endswith(".npy")
            }
            yield {
                name: _LazyArray(name, stack.enter_context(archive.open(member)))
                for name, member in members.items()
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise InputError(
            f"it is cut off, or is not an .npz file: {error}. To use a log in another format, "
            "such as CSV, save its columns with numpy.savez."
        ) from error
