"""A user's photographs are read from a folder, to serve as backgrounds."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from glob import glob
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from goalrl_envs.scene.settings import SceneError

_HEIF_SUFFIXES = (".heic", ".heif")
_PILLOW_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".tif", ".tiff")
_SUFFIXES = (*_PILLOW_SUFFIXES, *_HEIF_SUFFIXES)
_MOST_PHOTOGRAPHS = 1000
# Phones take up to 200 million pixels, which is more than Pillow opens by default.
_MOST_PIXELS = 250_000_000
_SIZE = (256, 256)


@lru_cache(maxsize=1)
def read_photographs(folder: str) -> tuple[Image.Image, ...]:
    """Return the photographs in a folder and below it, scaled down."""
    if not (root := Path(folder).expanduser()).is_dir():
        raise SceneError(
            f'scene.vision.backgrounds: there is no folder {folder}. Name one, or set "none". '
            "For `goalrl resume`, do so in the run's config.toml."
        )
    # Unlike `Path.glob`, this follows links, and skips hidden files and folders such as thumbnails.
    names = glob("**/*", root_dir=root, recursive=True)  # noqa: PTH207
    paths = sorted(root / name for name in names if name.lower().endswith(_SUFFIXES))
    if not 0 < len(paths) <= _MOST_PHOTOGRAPHS:
        raise SceneError(
            f"scene.vision.backgrounds: {folder} has {len(paths):,} photographs, and needs 1 to "
            f"{_MOST_PHOTOGRAPHS:,}. Their names have to end in one of {', '.join(_SUFFIXES)}."
        )
    if any(path.suffix.lower() in _HEIF_SUFFIXES for path in paths):
        _register_heif(folder)
    with _large_images():
        return tuple(map(_read_photograph, paths))


def _read_photograph(path: Path) -> Image.Image:
    """Return a photograph as RGB, with a shorter side of the size that crops are taken from."""
    try:
        with Image.open(path) as opened:
            opened.draft("RGB", _SIZE)
            # Pillow would clip 16 bits of gray to 8, and not scale them.
            is_deep = opened.mode.startswith("I;16")
            pixels = Image.fromarray((np.array(opened) >> 8).astype("u1")) if is_deep else opened
            return ImageOps.cover(pixels.convert("RGB"), _SIZE)
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise SceneError(f"scene.vision.backgrounds: cannot read {path}: {error}") from error


def _register_heif(folder: str) -> None:
    """Let Pillow read HEIC files, as iPhones take them."""
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        raise SceneError(
            f"scene.vision.backgrounds: {folder} has HEIC files, which need the extra `heic`. In "
            'goalrl\'s folder, run pip install ".[heic]".'
        ) from None
    register_heif_opener()


@contextmanager
def _large_images() -> Iterator[None]:
    """Raise Pillow's limit on the size of an image, within the block."""
    usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, _MOST_PIXELS
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = usual
