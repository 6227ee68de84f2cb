"""Random shifts of images are data augmentation, which keeps a CNN from memorizing frames.

See Kostrikov et al. 2021, "Image Augmentation Is All You Need" (DrQ).
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from goalrl.core.data import Array, Image, State


def shifted(state: State, goal: Image | None, most: int, random: np.random.Generator) -> State:
    """Return the states with their images shifted by up to `most` pixels, repeating the edges.

    All images of a state get the same shift, so that a history or a `goal` image still lines up.
    """
    shifts = random.integers(-most, most + 1, (len(state.observation), 2))
    if state.images is not None:
        assert state.layout is not None
        shapes = {key: Image.of_shape(state.layout.entries[key].shape) for key in state.images}
        images = {key: _shift(values, shapes[key], shifts) for key, values in state.images.items()}
        state = state._replace(images=images)
    if goal is None:
        return state
    achieved, desired = (_shift(rows, goal, shifts) for rows in (state.achieved, state.desired))
    return state._replace(achieved=achieved, desired=desired)


def _shift(values: Array, image: Image, shifts: Array) -> Array:
    """Return a batch of images, or of histories of them, with each row shifted down and right."""
    (height, width), most = image.sides, int(np.abs(shifts).max())
    depth = 1 if image.channels_first else image.channels
    planes = values.reshape(len(values), -1, height, width, depth)
    padded = np.pad(planes, [(0, 0), (0, 0), (most, most), (most, most), (0, 0)], mode="edge")
    windows = sliding_window_view(padded, (height, width, depth), axis=(2, 3, 4))
    tops, lefts = (most - shifts).T
    return np.reshape(windows[np.arange(len(values)), :, tops, lefts, 0], values.shape)
