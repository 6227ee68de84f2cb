"""Demonstrations in HDF5: a group for each episode as in robomimic, or flat as in D4RL."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.datasets.layouts import log_of
from goalrl.datasets.logs import Columns, Log, may_be_observed, with_usual_names

# Enough to keep a compressed chunk of every field, from one episode to the next.
_CACHE_BYTES = 2**23


def open_hdf5(path: Path) -> Log:
    with _file(path) as file:
        group = file.get("data")
        if not isinstance(group, h5py.Group):
            return log_of(partial(_flat, path))
        # demo_2 before demo_10.
        demos = sorted(group, key=lambda name: (len(name), name))
        steps = sum(len(group[demo].get("actions", ())) for demo in demos)
        first = _columns(group[demos[0]]) if demos else {"actions": None}
        # Its `states` are the simulator's, and its `dones` mark success as well as the end.
        observed = [
            name
            for name in first
            if name.split("/")[0] == "obs" and may_be_observed(name, first[name])
        ]

    def episodes(needed: list[str]) -> Iterator[dict[str, Array]]:
        with _file(path) as file:
            for index, demo in enumerate(demos):
                columns = _columns(file["data"][demo])
                if missing := [name for name in needed if name not in columns]:
                    raise InputError(f"episode {index} ({demo}): {missing[0]!r} is missing.")
                yield {name: columns[name][()] for name in needed}

    return Log(list(first), observed, steps, len(demos), episodes, demos)


@contextmanager
def _flat(path: Path) -> Iterator[Columns]:
    with _file(path) as file:
        columns = _columns(file)
        yield {name: one for name, one in columns.items() if not name.startswith("metadata/")}


@contextmanager
def _file(path: Path) -> Iterator[Any]:
    try:
        # A lock would fail on some shared file systems, and nothing is written.
        with h5py.File(path, "r", locking=False, rdcc_nbytes=_CACHE_BYTES) as file:
            yield file
    except (OSError, KeyError, RuntimeError, AttributeError) as error:
        raise InputError(f"it is cut off, or is no HDF5 file of episodes: {error}.") from error


def _columns(group: Any) -> dict[str, Any]:
    """Links to other files are not followed."""
    found: dict[str, Any] = {}
    group.visititems(
        lambda name, item: found.update({name: item} if isinstance(item, h5py.Dataset) else {})
    )
    return with_usual_names(found)
