"""Opening of Parquet files, with errors that name a damaged one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from goalrl.core.errors import InputError


@contextmanager
def open_parquet(path: Path, needed: Iterable[str] = ()) -> Iterator[Any]:
    """Open a Parquet file, and refuse one that is damaged or lacks a `needed` column."""
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**16) as file:
            if missing := [name for name in needed if name not in file.schema_arrow.names]:
                raise InputError(f"{path.name} has no column {missing[0]!r}.")
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path.name} is cut off or damaged: {error}") from error
