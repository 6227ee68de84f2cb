"""A dataset's cameras, whose frames are decoded only on demand, and the fields that they fill.

The `sources` say which of a dataset's columns make up each field, such as the observation.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from gymnasium import spaces

from goalrl.core.data import Image
from goalrl.core.errors import InputError
from goalrl.datasets.column_names import NEXT, OUTCOMES, canonical_name, is_action
from goalrl.datasets.demonstration import OBSERVATION, Dataset
from goalrl.datasets.field_selection import (
    CAMERA_PREFIX,
    ColumnSlice,
    Sources,
    as_list,
    parse_known_slices,
)
from goalrl.goals.layout import GOAL_KEYS
from goalrl.goals.logged_fields import without_prefix
from goalrl.spaces.images import image_of


def is_observed(field: str) -> bool:
    """Return whether a key of `demos.fields` is a part of the observation other than a goal."""
    return not (field in (*GOAL_KEYS, *OUTCOMES) or is_action(field))


def camera_fields(
    slices: Mapping[str, list[ColumnSlice]], cameras: Collection[str]
) -> dict[str, str]:
    """Return the camera of each field that is made of one, and refuse any other use of a camera."""
    found = {}
    for field, pieces in slices.items():
        for name in (piece.name for piece in pieces if piece.name in cameras):
            if pieces != [ColumnSlice(name)]:
                raise InputError(
                    f"demos.fields.{field}: {name!r} is a camera, so it must be a field of its "
                    f"own, whole, as in demos.fields.{_short_name(name)}={name}."
                )
            found[field] = name
    return found


def named_cameras(
    sources: Sources, columns: Collection[str], cameras: Collection[str]
) -> dict[str, str]:
    """Return the camera of each field for which `sources` name one."""
    slices = {key: parse_known_slices(as_list(source), columns) for key, source in sources.items()}
    return camera_fields(slices, cameras)


def observed_cameras(dataset: Dataset, sources: Sources) -> dict[str, str]:
    """Return the camera of each image field, in a run without an environment.

    Unless `sources` name a camera or the observation, those are all whose frames the dataset has.
    """
    named = named_cameras(sources, dataset.columns, dataset.cameras)
    if named or OBSERVATION in sources:
        return named
    chosen: dict[str, str] = {}
    for name, camera in dataset.cameras.items():
        if camera.is_stored and not canonical_name(name, dataset.columns).startswith(NEXT):
            field = _short_name(name)
            while field in (*chosen, OBSERVATION) or not is_observed(field):
                field += "_camera"
            chosen[field] = name
    return chosen


def frame_layout(field: str, camera: str, space: spaces.Space[Any]) -> Image:
    """Return the layout of a field's images, and refuse a space that frames cannot fill."""
    image = image_of(space)
    if image is None or image.channels not in (1, 3):
        raise InputError(
            f"{camera!r} is a camera, and the environment's {field!r} is {space}. It must be one "
            "uint8 image, in RGB or gray. To stack frames, use replay.history."
        )
    return image


def _short_name(camera: str) -> str:
    """Return a camera's name without its prefix, and without what would split a config key."""
    return re.sub(r"[^\w-]", "_", without_prefix(camera.removeprefix(CAMERA_PREFIX)))
