"""Reading of Minari datasets, without building the environment that they name."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from minari.dataset._storages.hdf5_storage import HDF5Storage
from minari.dataset.minari_storage import MinariStorage

from goalrl.core.errors import InputError
from goalrl.datasets.demonstration import (
    Dataset,
    Demonstration,
    EnvironmentOrigin,
    Spaces,
    action_fields,
    fields,
)

RECORDED_BY_GOALRL = "Recorded by goalrl"
"""The description of a dataset that goalrl has recorded begins with this."""
# Minari, h5py and json raise these on a damaged file.
_DAMAGE_ERRORS = (OSError, ValueError, KeyError, TypeError, AssertionError, RuntimeError)


def open_minari(folder: Path) -> Dataset:
    """Open a Minari dataset, given its folder or the `data` folder inside it."""
    data = folder if (folder / "metadata.json").exists() else folder / "data"
    if not (data / "metadata.json").exists():
        raise InputError(
            "it is not a Minari dataset (data/metadata.json is missing) or a LeRobot folder "
            "(meta/info.json is missing), and holds no .npz files."
        )
    try:
        metadata = MinariStorage.read_raw_metadata(data)
        missing = [key for key in ("observation_space", "action_space") if key not in metadata]
        # Without them Minari would build the environment, and so run code that the file names.
        storage = None if missing else MinariStorage.read(data)
        if isinstance(storage, HDF5Storage) and "jpeg_encoding" not in metadata:
            storage = HDF5Storage(data, *_spaces_of(storage), not _has_raw_images(storage))
        count = int(metadata["total_episodes"])
        rows = int(metadata.get("total_steps", 0)) + count
        env_spec = json.loads(metadata.get("env_spec") or "null")
        origin = env_spec and EnvironmentOrigin.of(
            env_spec["id"], env_spec["kwargs"], env_spec["additional_wrappers"]
        )
    except ImportError as error:
        raise InputError(str(error)) from error
    except _DAMAGE_ERRORS as error:
        raise InputError(f"it is cut off or damaged: {error}.") from error
    if storage is None:
        raise InputError(f"it stores no {missing[0]}. Save it again with a current Minari.")

    def episodes() -> Iterator[Demonstration]:
        # Each call opens the file anew, so one is made for all episodes.
        stored, described = (
            chain.from_iterable(map(read, [range(count)]))
            for read in (storage.get_episodes, storage.get_episode_metadata)
        )
        for index in range(count):
            try:
                episode, episode_metadata = next(stored), next(described)
                task = (episode_metadata.get("options") or {}).get(
                    "task", env_spec and env_spec["kwargs"].get("task")
                )
                demonstration = replace(
                    _to_demonstration(episode), task=task if isinstance(task, str) else None
                )
            except _DAMAGE_ERRORS as error:
                raise InputError(f"episode {index} is cut off or damaged: {error}.") from error
            yield demonstration

    recorded_by_goalrl = str(metadata.get("description")).startswith(RECORDED_BY_GOALRL)
    return Dataset(
        _spaces_of(storage), episodes, rows, origin, recorded_by_goalrl=recorded_by_goalrl
    )


def _spaces_of(storage: MinariStorage) -> Spaces:
    """Return the spaces that a Minari dataset stores."""
    return Spaces(storage.observation_space, storage.action_space)


def _has_raw_images(storage: HDF5Storage) -> bool:
    """Return whether a dataset's images are stored raw, and not as JPEG.

    Minari 0.5.2 and earlier stored them raw and 0.5.3 as JPEG, and neither records which.
    """
    raw = HDF5Storage(storage.data_path, *_spaces_of(storage), jpeg_encoding=False)
    first = next(iter(raw.get_episodes([0])))["observations"] if raw.total_episodes else {}
    shapes = {name: space.shape for name, space in fields(storage.observation_space).items()}
    return all(np.shape(values)[1:] == shapes[name] for name, values in fields(first).items())


def _to_demonstration(episode: dict[str, Any]) -> Demonstration:
    """Convert an episode from Minari's storage to a demonstration."""
    observations, infos = fields(episode["observations"]), fields(episode["infos"] or {})
    return Demonstration(
        {name: np.asarray(values) for name, values in observations.items()},
        {name: np.asarray(values) for name, values in action_fields(episode["actions"]).items()},
        np.asarray(episode["rewards"]),
        bool(np.any(episode["terminations"][-1:])),
        {name: np.asarray(values) for name, values in infos.items()},
    )
