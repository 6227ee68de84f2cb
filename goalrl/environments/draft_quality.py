"""Cheaper drawing of a MuJoCo model, for videos that the CPU has to render.

Software rendering costs by the triangle, and each shadow or reflection draws all triangles again.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from goalrl_envs.coarse_meshes import coarse_meshes

# Vertices are merged on a grid with at least this many cells across the model, and across a mesh.
_CELLS_ACROSS_MODEL, _CELLS_ACROSS_MESH = 150, 20


@contextmanager
def draft_quality(model: Any, *, first_frame: bool) -> Iterator[None]:
    """Draw the model without shadows, reflections and its smallest triangles, within the block.

    A renderer reads the meshes only as it is opened, at the `first_frame`. An environment that
    observes images has opened it already, so its observations stay as they are.
    """
    changes: dict[str, Any] = {"light_castshadow": False, "mat_reflectance": 0}
    if first_frame:
        changes |= coarse_meshes(model, model.stat.extent / _CELLS_ACROSS_MODEL, _CELLS_ACROSS_MESH)
    with ExitStack() as stack:
        for name, values in changes.items():
            array = getattr(model, name)
            stack.callback(np.copyto, array, array.copy())
            array[...] = values
        yield
