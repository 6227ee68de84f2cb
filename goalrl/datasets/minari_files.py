"""Demonstrations as Minari datasets. No environment is built to read or write one."""

import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Dict, Tuple
from minari.data_collector import EpisodeBuffer
from minari.dataset._storages.hdf5_storage import HDF5Storage
from minari.dataset.minari_storage import MinariStorage
from minari.namespace import create_namespace, list_local_namespaces
from minari.storage import get_dataset_path

from goalrl.core.errors import InputError, TrainingError
from goalrl.datasets.demonstration import (
    ACTIONS,
    Dataset,
    Demonstration,
    Origin,
    Spaces,
    action_fields,
    assemble,
    fields,
)
from goalrl.storage.paths import user_path

_ID = re.compile(r"([\w-]{2,}/)*[\w-]+-v\d+")
_SPARE_BYTES = 2**20
# What Minari, h5py and json raise on a damaged file.
_DAMAGE = (OSError, ValueError, KeyError, TypeError, AssertionError, RuntimeError)


def folder_of_id(name: str) -> Path | None:
    """Where Minari keeps a dataset, if `name` has the form of an id."""
    return get_dataset_path(name) if _ID.fullmatch(name) else None


def open_minari(folder: Path) -> Dataset:
    """`folder` is the dataset's, or the `data` inside it."""
    data = folder if (folder / "metadata.json").exists() else folder / "data"
    if not (data / "metadata.json").exists():
        raise InputError("it is no Minari dataset: data/metadata.json is missing.")
    try:
        metadata = MinariStorage.read_raw_metadata(data)
        missing = [key for key in ("observation_space", "action_space") if key not in metadata]
        # Without them Minari would build the environment, and so run code that the file names.
        storage = None if missing else MinariStorage.read(data)
        if isinstance(storage, HDF5Storage) and "jpeg_encoding" not in metadata:
            storage = HDF5Storage(data, *_spaces_of(storage), not _has_raw_images(storage))
        count = int(metadata["total_episodes"])
        made = json.loads(metadata.get("env_spec") or "null")
        origin = made and Origin.of(made["id"], made["kwargs"], made["additional_wrappers"])
    except ImportError as error:
        raise InputError(str(error)) from error
    except _DAMAGE as error:
        raise InputError(f"it is cut off or damaged: {error}.") from error
    if storage is None:
        raise InputError(f"it stores no {missing[0]}. Save it again with a current Minari.")

    def episodes() -> Iterator[Demonstration]:
        for index in range(count):
            try:
                (episode,) = storage.get_episodes([index])
                (note,) = storage.get_episode_metadata([index])
                task = (note.get("options") or {}).get("task", made and made["kwargs"].get("task"))
                demonstration = replace(
                    _demonstration(episode), task=task if isinstance(task, str) else None
                )
            except _DAMAGE as error:
                raise InputError(f"episode {index} is cut off or damaged: {error}.") from error
            yield demonstration

    return Dataset(_spaces_of(storage), episodes, origin)


def _spaces_of(storage: MinariStorage) -> Spaces:
    return Spaces(storage.observation_space, storage.action_space)


def _has_raw_images(storage: HDF5Storage) -> bool:
    """Minari 0.5.2 and before stored them raw, and 0.5.3 as JPEG. Neither says so."""
    raw = HDF5Storage(storage.data_path, *_spaces_of(storage), jpeg_encoding=False)
    first = next(iter(raw.get_episodes([0])))["observations"] if raw.total_episodes else {}
    shapes = {name: space.shape for name, space in fields(storage.observation_space).items()}
    return all(np.shape(values)[1:] == shapes[name] for name, values in fields(first).items())


def _demonstration(episode: dict[str, Any]) -> Demonstration:
    observations, infos = fields(episode["observations"]), fields(episode["infos"] or {})
    return Demonstration(
        {name: np.asarray(values) for name, values in observations.items()},
        {name: np.asarray(values) for name, values in action_fields(episode["actions"]).items()},
        np.asarray(episode["rewards"]),
        bool(np.any(episode["terminations"][-1:])),
        {name: np.asarray(values) for name, values in infos.items()},
    )


class MinariWriter:
    """Writes each episode as it comes, and nothing at all before the first."""

    def __init__(self, name: str, spaces: Spaces, spec: EnvSpec | None, description: str) -> None:
        for key in (key for space in spaces for key in _dictionary_keys(space)):
            if not isinstance(key, str) or "/" in key:
                raise InputError(f"a dataset cannot hold the key {key!r}. Use text without a /.")
        path = user_path(name)
        # demos/pick-v0 has the form of an id, but means a folder where there is a ./demos.
        stored = (
            None if len(path.parts) > 1 and Path(path.parts[0]).is_dir() else folder_of_id(name)
        )
        # Minari can write only to an absolute path.
        self.folder = (stored or path).resolve()
        if self.folder.suffix == ".npz":
            raise InputError(f"{name}: recordings are Minari datasets. Name a folder or an id.")
        if self.folder.exists() and (self.folder.is_file() or any(self.folder.iterdir())):
            raise InputError(f"{self.folder} already exists. Choose a new name for the dataset.")
        self._id = name if stored else _id_for(self.folder.name)
        self._spaces = spaces
        self._spec = spec
        self._description = description
        self._storage: MinariStorage | None = None

    def add(self, demonstration: Demonstration, seed: int, options: dict[str, Any] | None) -> None:
        assert demonstration.rewards is not None
        last = np.arange(len(demonstration)) == len(demonstration) - 1
        episode = EpisodeBuffer(
            seed=seed,
            options=options,
            observations=assemble(self._spaces.observations, demonstration.observations),
            actions=assemble(self._spaces.actions, demonstration.actions, f"{ACTIONS}/"),
            rewards=list(demonstration.rewards),
            terminations=list(last & demonstration.terminated),
            truncations=list(last & (not demonstration.terminated)),
            infos=demonstration.infos,
        )
        self._storage = self._storage or self._create()
        arrays = (*demonstration.observations.values(), *demonstration.infos.values())
        try:
            # HDF5 may lose more than the last episode to a full disk, so it never meets one.
            if shutil.disk_usage(self.folder).free < _SPARE_BYTES + 2 * sum(
                a.nbytes for a in arrays
            ):
                raise OSError("the disk is full")
            self._storage.update_episodes([episode])
        except (OSError, RuntimeError) as error:
            kept = self._storage.total_episodes
            raise TrainingError(
                f"cannot write to {self.folder}, which keeps {kept} episodes: {error}"
            ) from error

    def _create(self) -> MinariStorage:
        namespace = self._id.rpartition("/")[0]
        try:
            if namespace and namespace not in list_local_namespaces():
                create_namespace(namespace)
            # Exclusive, so that of two recordings started at once only one gets the folder.
            (self.folder / "data").mkdir(parents=True)
        except OSError as error:
            raise InputError(f"cannot record into {self.folder}: {error.strerror}.") from error
        storage = MinariStorage.new(
            self.folder / "data", *self._spaces, env_spec=self._spec, jpeg_encoding=False
        )
        storage.update_metadata(
            {
                "dataset_id": self._id,
                "minari_version": minari.__version__,
                "description": self._description,
            }
        )
        return storage


def _dictionary_keys(space: Any) -> list[Any]:
    if isinstance(space, Dict):
        return [*space, *(key for item in space.values() for key in _dictionary_keys(item))]
    return (
        [key for item in space for key in _dictionary_keys(item)]
        if isinstance(space, Tuple)
        else []
    )


def _id_for(folder_name: str) -> str:
    """Minari wants an id even of a dataset outside its own folder."""
    name = re.sub(r"[^\w-]+", "-", folder_name)
    return name if _ID.fullmatch(name) else f"{name}-v0"
