"""Culling leaves out the geoms that cannot change an image, as a CPU pays for each triangle."""

import math
from typing import Any

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.runtime.pinhole import Pinhole

# A shadow may pass by a corner of the view, so it is tested in this many pieces.
_PIECES = 4


def out_of_view(
    model: Any, data: Any, geoms: Array, camera: Pinhole, light: Array | None, floor: float
) -> Array:
    """Return a mask of the geoms that lie outside a camera's view, as do their shadows.

    `light` is the downward direction in which shadows are cast, or None without shadows. They end
    at the height `floor`.
    """
    slopes = math.tan(math.radians(camera.fovy) / 2) * np.array([camera.aspect, 1])
    sides = np.column_stack([np.vstack([np.eye(2), -np.eye(2)]), np.tile(slopes, 2)])
    # These point out of the view's four sides, and the last one up.
    normals = np.vstack([sides @ camera.axes.T, [0, 0, 1]])
    centers, halves = np.hsplit(model.geom_aabb[geoms], 2)
    local = normals @ data.geom_xmat[geoms].reshape(-1, 3, 3)
    middles = (data.geom_xpos[geoms] - camera.position) @ normals.T
    middles += (local * centers[:, None]).sum(axis=2)
    reaches = (np.abs(local) * halves[:, None]).sum(axis=2)
    clearances = (middles - reaches)[:, :4]
    if light is None:
        return np.asarray((clearances > 0).any(axis=1))
    drops = np.maximum(camera.position[2] + (middles + reaches)[:, 4] - floor, 0)
    ways = np.outer(drops / -light[2], np.linspace(0, 1, _PIECES + 1))
    is_clear = clearances[:, None] + ways[..., None] * (normals[:4] @ light) > 0
    return np.asarray((is_clear[:, :-1] & is_clear[:, 1:]).any(axis=2).all(axis=1))
