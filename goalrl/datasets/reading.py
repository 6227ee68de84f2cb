"""From a dataset's name to checked demonstrations."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from goalrl.core.errors import InputError
from goalrl.datasets.array_files import open_arrays
from goalrl.datasets.checks import bounds_fault, consistency_fault, spaces_fault
from goalrl.datasets.demonstration import Dataset, Demonstration, Spaces
from goalrl.storage.files import file_digest
from goalrl.storage.paths import user_path


def locate(name: str) -> Path:
    """The file or folder that a path or a Minari id stands for."""
    # Imported late here and below, so that runs and policies without demonstrations need no Minari.
    from goalrl.datasets.minari_files import folder_of_id

    places = [place for place in (user_path(name), folder_of_id(name)) if place]
    found = {place.resolve() for place in places if name and place.exists()}
    if not found:
        raise InputError(
            f"there are no demonstrations at {' or '.join(repr(str(place)) for place in places)}. "
            "Name a Minari dataset by its folder or id, or an .npz file."
        )
    if len(found) > 1:
        raise InputError(f"{name} could be the folder ./{name} or {places[1]}. Name one of those.")
    return found.pop()


@contextmanager
def reading(name: str, observed: Collection[str] | None = None) -> Iterator[Dataset]:
    """Any input error within the block is said to be this dataset's."""
    from goalrl.datasets.minari_files import open_minari

    path = locate(name)
    try:
        yield open_minari(path) if path.is_dir() else open_arrays(path, observed)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def checked_episodes(dataset: Dataset, wanted: Spaces | None = None) -> Iterator[Demonstration]:
    """Checked against `wanted`, or else against the dataset's own spaces."""
    if wanted and dataset.spaces and (fault := spaces_fault(dataset.spaces, wanted)):
        raise InputError(fault)
    wanted, index = wanted or dataset.spaces, None
    for index, demonstration in enumerate(dataset.episodes()):
        fault = consistency_fault(demonstration) or (wanted and bounds_fault(demonstration, wanted))
        if fault:
            raise InputError(f"episode {index}: {fault}")
        yield demonstration
    if index is None:
        raise InputError("it has no episodes.")


def dataset_digest(path: Path) -> str:
    """Of its content, wherever it lies. Minari's metadata, which names it, is left out."""
    data = path / "data" if (path / "data").is_dir() else path
    files = sorted(one for one in data.rglob("*") if one.is_file()) if data.is_dir() else [path]
    digests = [file_digest(file) for file in files if file != data / "metadata.json"]
    return hashlib.sha256("".join(digests).encode()).hexdigest()
