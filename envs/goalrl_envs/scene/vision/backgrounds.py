"""A background covers the floor and the backdrop: a random pattern, or a user's photograph."""

import numpy as np
from PIL import Image

from goalrl_envs.common import Array

SIDE = 128
"""A background is a square of so many pixels."""
# This share of the patterns has shapes printed on it.
_PRINT_SHARE = 0.3
_FILTERS = (Image.Resampling.NEAREST, Image.Resampling.BICUBIC)


def pattern(random: np.random.Generator) -> Array:
    """Return a surface with blotches, tiles or streaks at several scales, on a random color."""
    gray = random.uniform(0.05, 0.95)
    pixels = np.tile(gray + random.random() * (random.random(3) - gray), (SIDE, SIDE, 1))
    for _ in range(random.integers(4)):
        cells = np.exp2(random.uniform(1, np.log2(SIDE), 2)).astype(int)
        cells = cells if random.random() < 0.5 else cells[[0, 0]]
        noise = random.random((*cells, 1)) + random.random() ** 2 * random.normal(
            0, 0.5, (*cells, 3)
        )
        layer = Image.fromarray((255 * noise.clip(0, 1)).astype(np.uint8))
        layer = layer.resize((SIDE, SIDE), _FILTERS[random.integers(2)])
        pixels += random.uniform(0, 0.7) * (np.asarray(layer) / 255 - 0.5)
    if random.random() < _PRINT_SHARE:
        # Shapes with sharp edges and strong colors stand for labels, paper and tablecloths.
        for _ in range(random.integers(1, 4)):
            field = Image.fromarray(random.random(random.integers(3, 17, 2), np.float32))
            shapes = np.asarray(field.resize((SIDE, SIDE), _FILTERS[random.integers(2)]))
            pixels[shapes > random.uniform(0.4, 0.9)] = random.beta(0.5, 0.5, 3)
    return np.asarray(255 * pixels.clip(0, 1), np.uint8)


def crop(random: np.random.Generator, photographs: tuple[Image.Image, ...]) -> Array:
    """Return a random square of one of the photographs."""
    photograph = photographs[random.integers(len(photographs))]
    side = random.uniform(0.5, 1) * min(photograph.size)
    left, top = random.random(2) * np.subtract(photograph.size, side)
    return np.asarray(photograph.resize((SIDE, SIDE), box=(left, top, left + side, top + side)))
