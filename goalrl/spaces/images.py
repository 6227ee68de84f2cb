"""Recognizing the images among the entries of an observation."""

from typing import Any

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array, Image
from goalrl.core.errors import InputError

_SHORTEST_SIDE = 5


def image_of(space: spaces.Space[Any]) -> Image | None:
    """Return the layout of a space's images, or None if it does not hold images.

    An image is a uint8 box up to 255 with two sides. Any channels are on the shorter outer axis.
    """
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or space.high.min() != 255:
        return None
    if len(space.shape) not in (2, 3):
        return None
    image = Image.of_shape(space.shape)
    return image if min(image.sides) >= _SHORTEST_SIDE else None


def as_image(value: Any, space: spaces.Space[Any]) -> Array:
    """Return an image as uint8, and refuse one that does not fit its space.

    Floats from 0 to 1 would turn black, and another shape would scramble the pixels.
    """
    image = np.asarray(value)
    if image.shape != space.shape or image.dtype.kind not in "iu":
        raise InputError(
            f"an image must be whole numbers up to 255 in the shape {space.shape}, not "
            f"{image.dtype} in {image.shape}. {_cure(image, space.shape or ())}"
        )
    return image.astype(np.uint8, copy=False)


def _cure(image: Array, shape: tuple[int, ...]) -> str:
    """Return what to do with an array, so that it becomes an image of this shape."""
    if image.shape == shape:
        return "Scale it to the range from 0 to 255, and convert it to uint8."
    if image.ndim not in (2, 3):
        return "Give one image at a time."
    given, wanted = Image.of_shape(image.shape), Image.of_shape(shape)
    order = "2, 0, 1" if wanted.channels_first else "1, 2, 0"
    cures = {
        f"reorder its axes with transpose({order})": given.channels_first != wanted.channels_first,
        f"give it {wanted.channels} color channels": given.channels != wanted.channels,
        f"crop and scale it to a height of {wanted.sides[0]} and a width of {wanted.sides[1]}": (
            given.sides != wanted.sides
        ),
    }
    return f"{', and '.join(filter(cures.get, cures)) or 'reshape it'}.".capitalize()
