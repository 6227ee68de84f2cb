"""The ids of Minari datasets, which are told from paths without loading Minari."""

import re
from pathlib import Path

MINARI_ID = re.compile(r"([\w-]{2,}/)*[\w-]+-v\d+")


def folder_of_id(name: str) -> Path | None:
    """Return the folder where Minari keeps a dataset, or None if `name` is not a Minari id."""
    if not MINARI_ID.fullmatch(name):
        return None
    from minari.storage import get_dataset_path

    return Path(get_dataset_path(name))
