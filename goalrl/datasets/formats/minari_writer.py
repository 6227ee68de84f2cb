"""Writing of a Minari dataset that stays valid if the process is killed at any moment."""

import re
import shutil
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Dict, Tuple
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from minari.namespace import create_namespace, list_local_namespaces

from goalrl.core.errors import InputError, TrainingError
from goalrl.datasets.demonstration import (
    Demonstration,
    Spaces,
    action_fields,
    fields,
)
from goalrl.datasets.formats.minari_ids import MINARI_ID, folder_of_id
from goalrl.spaces.nested import nested
from goalrl.storage.files import link_or_copy
from goalrl.storage.paths import user_path

_SPARE_BYTES = 2**20
# They are swapped in this order, so that the metadata never counts an episode that is not there.
_FILES = ("main_data.hdf5", "metadata.json")


class MinariWriter:
    """A writer that saves each episode as it arrives, and creates nothing before the first.

    Killing a process during a write can corrupt an HDF5 file, so there are two files. Each episode
    goes into the hidden one, which is then swapped with the dataset's. After the swap, the hidden
    file is one episode behind.
    """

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
        self._hidden, self._data = self.folder / ".recording", self.folder / "data"
        self._missing_from_hidden: list[EpisodeBuffer] = []
        self._kept = 0

    def add(self, demonstration: Demonstration, seed: int, options: dict[str, Any] | None) -> None:
        """Append an episode with the seed and options of its reset, or raise `TrainingError`."""
        assert demonstration.rewards is not None
        last = np.arange(len(demonstration)) == len(demonstration) - 1
        observations = (
            demonstration.observations[name] for name in fields(self._spaces.observations)
        )
        actions = (demonstration.actions[name] for name in action_fields(self._spaces.actions))
        episode = EpisodeBuffer(
            seed=seed,
            options=options,
            observations=nested(self._spaces.observations, observations),
            actions=nested(self._spaces.actions, actions),
            rewards=list(demonstration.rewards),
            terminations=list(last & demonstration.terminated),
            truncations=list(last & (not demonstration.terminated)),
            infos=demonstration.infos,
        )
        self._storage = self._storage or self._create()
        arrays = (*demonstration.observations.values(), *demonstration.infos.values())
        try:
            # HDF5 may lose more than the last episode to a full disk, so check for space first.
            needed = _SPARE_BYTES + 4 * sum(array.nbytes for array in arrays)
            if shutil.disk_usage(self.folder).free < needed:
                raise OSError("the disk is full")
            self._storage.update_episodes([*self._missing_from_hidden, episode])
            self._missing_from_hidden = self._publish(episode)
        except (OSError, RuntimeError) as error:
            raise TrainingError(
                f"cannot write to {self.folder}, which keeps {self._kept} episodes: {error}"
            ) from error
        self._kept += 1

    def close(self) -> None:
        """Delete the hidden copy of the dataset."""
        if self._storage is not None:
            shutil.rmtree(self._hidden, ignore_errors=True)

    def _publish(self, episode: EpisodeBuffer) -> list[EpisodeBuffer]:
        """Swap the hidden files with the dataset's, and return what the hidden ones now lack."""
        hidden, spare = self._hidden / "data", self._hidden / "spare"
        if not self._kept:
            shutil.copytree(hidden, spare).rename(self._data)
            return []
        for name in _FILES:
            link_or_copy(self._data / name, spare)
            (hidden / name).replace(self._data / name)
            spare.replace(hidden / name)
        return [episode]

    def _create(self) -> MinariStorage:
        """Create the hidden storage with its metadata, and any Minari namespace for its id."""
        namespace = self._id.rpartition("/")[0]
        try:
            if namespace and namespace not in list_local_namespaces():
                create_namespace(namespace)
            # This fails if the folder exists, so only one of two simultaneous recordings gets it.
            (self._hidden / "data").mkdir(parents=True)
        except OSError as error:
            raise InputError(f"cannot record into {self.folder}: {error.strerror}.") from error
        storage = MinariStorage.new(
            self._hidden / "data", *self._spaces, env_spec=self._spec, jpeg_encoding=False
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
    """Return the keys of all dictionaries in a nested space."""
    if isinstance(space, Dict):
        return [*space, *(key for item in space.values() for key in _dictionary_keys(item))]
    return (
        [key for item in space for key in _dictionary_keys(item)]
        if isinstance(space, Tuple)
        else []
    )


def _id_for(folder_name: str) -> str:
    """Return a Minari id for a folder. Minari needs one even for a dataset stored elsewhere."""
    name = re.sub(r"[^\w-]+", "-", folder_name)
    return name if MINARI_ID.fullmatch(name) else f"{name}-v0"
