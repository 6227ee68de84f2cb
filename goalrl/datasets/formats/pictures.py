"""Conversion of a camera's pictures to the small arrays that a policy observes."""

from io import BytesIO

import numpy as np
import PIL.Image
import PIL.ImageOps

from goalrl.core.data import Array, Image
from goalrl.core.errors import InputError


def fitted(picture: PIL.Image.Image, layout: Image) -> Array:
    """Crop a picture's center to the layout's aspect ratio, and scale it by averaging areas."""
    height, width = layout.sides
    colored = picture.convert("RGB" if layout.channels == 3 else "L")
    small = PIL.ImageOps.fit(colored, (width, height), PIL.Image.Resampling.BOX)
    pixels = np.asarray(small).reshape(height, width, layout.channels)
    return pixels.transpose(2, 0, 1) if layout.channels_first else pixels


def decode_picture(content: bytes) -> PIL.Image.Image:
    """Return the picture that the bytes of a PNG or JPEG file hold."""
    try:
        picture = PIL.Image.open(BytesIO(content), formats=("PNG", "JPEG"))
        picture.load()
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise InputError("it is not a whole PNG or JPEG image.") from error
    return picture
