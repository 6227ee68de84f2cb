"""Finding and opening a dataset of any format, and reading its validated demonstrations.

The `sources` say which of a dataset's columns make up each field, such as the observation.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from goalrl.core.errors import InputError, prefixing_errors
from goalrl.core.extras import require_extra
from goalrl.datasets.blocks import in_blocks, joined
from goalrl.datasets.cameras import named_cameras
from goalrl.datasets.checks import bounds_fault, consistency_fault, shape_change_fault, spaces_fault
from goalrl.datasets.column_names import TERMINATIONS
from goalrl.datasets.demonstration import (
    INFOS,
    REWARDS,
    Dataset,
    Demonstration,
    Spaces,
    episode_name,
    fields,
)
from goalrl.datasets.field_selection import FieldRequest, Sources
from goalrl.datasets.formats.lerobot_info import INFO, VIDEO, LeRobotInfo
from goalrl.datasets.formats.minari_ids import folder_of_id
from goalrl.datasets.formats.npz import episode_files, open_arrays, open_episode_files
from goalrl.datasets.logs import ColumnSelection, as_dataset
from goalrl.goals.layout import GOAL_KEYS
from goalrl.storage.files import joint_digest
from goalrl.storage.paths import user_path

_EVERYTHING = FieldRequest()


def locate(name: str) -> Path:
    """Return the file or folder that a path or a Minari id refers to, or raise `InputError`."""
    paths = [path for path in (user_path(name), folder_of_id(name)) if path]
    found = {path.resolve() for path in paths if name and path.exists()}
    if not found:
        raise InputError(
            f"there are no demonstrations at {' or '.join(repr(str(path)) for path in paths)}. "
            "Name an .npz or HDF5 file, a folder, or a Minari id."
        )
    if len(found) > 1:
        raise InputError(f"{name} could be the folder ./{name} or {paths[1]}. Name one of those.")
    return found.pop()


@contextmanager
def open_dataset(name: str, request: FieldRequest = _EVERYTHING) -> Iterator[Dataset]:
    """Open a dataset, and prefix its name to any `InputError` raised within the block."""
    path = locate(name)
    with prefixing_errors(f"{name}: "):
        yield _open_any_format(path, request)


def _open_any_format(path: Path, request: FieldRequest) -> Dataset:
    """Open a file or folder with the reader for its format."""
    # These imports are late, since each format's library takes a while to load.
    if path.is_file() and path.suffix.lower() in (".hdf5", ".h5", ".hdf"):
        from goalrl.datasets.formats.hdf5 import open_hdf5

        return as_dataset(open_hdf5(path, request.sources), request)
    if path.is_file():
        return as_dataset(open_arrays(path, request.sources), request)
    if (path / INFO).exists():
        # Only videos need the rest of the extra.
        require_extra("lerobot", "reading a LeRobot folder", only=("pyarrow",))
        from goalrl.datasets.formats.lerobot import open_lerobot

        return as_dataset(open_lerobot(path), request)
    if not (path / "data" / "metadata.json").exists() and (files := episode_files(path)):
        return as_dataset(open_episode_files(files, request.sources), request)
    from goalrl.datasets.formats.minari_reader import open_minari

    return _with_chosen_fields(open_minari(path), request)


def _with_chosen_fields(dataset: Dataset, request: FieldRequest) -> Dataset:
    """Return a Minari dataset with its fields rearranged as the request's sources say."""
    if not request.sources:
        return dataset

    def chosen(index: int, episode: Demonstration) -> Demonstration:
        assert episode.rewards is not None
        last = np.arange(len(episode)) == len(episode) - 1
        columns = episode.observations | episode.actions
        columns |= {REWARDS: episode.rewards, TERMINATIONS: last & episode.terminated}
        columns |= {INFOS + name: values for name, values in episode.infos.items()}
        selection = ColumnSelection(columns, episode.observations, request)
        unused = selection.unused(columns, columns)
        demonstration = selection.demonstration(index, (), columns, unused)
        return replace(demonstration, task=episode.task)

    return dataset._replace(spaces=None, episodes=lambda: map(chosen, count(), dataset.episodes()))


def checked_episodes(dataset: Dataset, wanted: Spaces | None = None) -> Iterator[Demonstration]:
    """Yield each episode, numbered, and validated against `wanted` or the dataset's spaces.

    An episode of one step with no observation after it is skipped, with a warning.
    """
    known_origin = dataset.origin is not None
    if wanted and dataset.spaces and (fault := spaces_fault(dataset.spaces, wanted, known_origin)):
        raise InputError(fault)
    wanted, first = wanted or dataset.spaces, None

    def fault_of(episode: Demonstration) -> str | None:
        assert first is not None
        return consistency_fault(episode) or (
            bounds_fault(episode, wanted) if wanted else shape_change_fault(episode, first)
        )

    for block in in_blocks(_completed_episodes(dataset, wanted)):
        first = block[0] if first is None else first
        # The first episode stands for the form of all. Only a fault is traced to its episode.
        if fault_of(block[0]) or (len(block) > 1 and fault_of(joined(block))):
            faulty = next(filter(fault_of, block))
            raise InputError(f"{episode_name(faulty.number, dataset.labels)}: {fault_of(faulty)}")
        yield from block
    if first is None:
        raise InputError("it has no episodes with an observation after an action.")


def _completed_episodes(dataset: Dataset, wanted: Spaces | None) -> Iterator[Demonstration]:
    """Yield each episode with its number, a final observation and any goal that `wanted` needs."""
    needs_goal = wanted and GOAL_KEYS[1] in fields(wanted.observations)
    skipped = index = 0
    for index, logged in enumerate(dataset.episodes()):
        episode = logged.with_final_observation()
        if not len(episode) and len(logged) == 1:
            skipped += 1
            continue
        episode = _with_desired_goal(episode) if needs_goal else episode
        yield episode if episode.number == index else replace(episode, number=index)
    if 0 < skipped <= index:
        warnings.warn(
            f"{skipped} episodes are left out: they have one step, and no observation after it.",
            stacklevel=1,
        )


def _with_desired_goal(episode: Demonstration) -> Demonstration:
    """Return an episode with its final achieved goal as the desired one, if it has none."""
    achieved = episode.observations.get(GOAL_KEYS[0])
    if achieved is None or GOAL_KEYS[1] in episode.observations:
        return episode
    desired = np.broadcast_to(achieved[-1:], achieved.shape)
    observations = episode.observations | {GOAL_KEYS[1]: desired}
    return replace(episode.without_outcomes(), observations=observations)


def dataset_files(path: Path, sources: Sources) -> tuple[Path, ...]:
    """Return the files with a dataset's content, and the videos of the cameras that `sources` name.

    Minari's metadata is left out, since it holds the dataset's name.
    """
    data = path / "data" if (path / "data").is_dir() else path
    files = sorted(file for file in data.rglob("*") if file.is_file()) if data.is_dir() else [path]
    if sources and (path / INFO).exists():
        info = LeRobotInfo(path)
        if cameras := sorted({*named_cameras(sources, info.kinds, info.features(VIDEO)).values()}):
            files += info.episode_tables()
            files += [file for camera in cameras for file in info.video_files(camera)]
    return tuple(file for file in files if file != data / "metadata.json")


def dataset_digest(path: Path, sources: Sources) -> str:
    """Return a hash of what a run with these `sources` reads of a dataset."""
    return joint_digest(dataset_files(path, sources))
