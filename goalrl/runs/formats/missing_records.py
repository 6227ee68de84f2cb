"""Stand-ins for records that earlier formats lack, and that no migration can supply.

A migration sees only the stored files. These records need a dataset or a live environment.
"""

from pathlib import Path
from typing import Any

from goalrl.datasets.field_selection import Sources
from goalrl.datasets.reader import dataset_digest
from goalrl.runs.formats.description import read_description


def stored_dataset_digest(folder: Path, dataset: Path, sources: Sources) -> str | None:
    """Return the digest of a run's demonstrations, or None if it cannot be known.

    A run from before format 3 recorded only their path, so whatever lies at `dataset` counts.
    """
    digest: str | None = read_description(folder)["dataset_sha256"]
    return dataset_digest(dataset, sources) if digest is None and dataset.exists() else digest


def with_unrecorded_settings(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return a run's settings by dotted key, with the `given` inner wrappers if it recorded none.

    A run from before format 8 did not record the wrappers inside an environment object.
    """
    key = "env.inner_wrappers"
    return {key: given.get(key)} | stored
