"""Cheaper drawing of a MuJoCo model, for videos that the CPU has to render.

Software rendering costs by the triangle, and each shadow or reflection draws all triangles again.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from goalrl.core.data import Array

# Vertices are merged on a grid with at least this many cells across the model, and across a mesh.
_CELLS_ACROSS_MODEL, _CELLS_ACROSS_MESH = 150, 20
_FEWEST_SIMPLIFIED_FACES = 500
_FACE_ARRAYS = ("mesh_face", "mesh_facenormal", "mesh_facetexcoord")


@contextmanager
def draft_quality(model: Any, *, first_frame: bool) -> Iterator[None]:
    """Draw the model without shadows, reflections and its smallest triangles, within the block.

    A renderer reads the meshes only as it is opened, at the `first_frame`. An environment that
    observes images has opened it already, so its observations stay as they are.
    """
    changes: dict[str, Any] = {"light_castshadow": False, "mat_reflectance": 0}
    with ExitStack() as stack:
        for name, values in (changes | (_simplified_meshes(model) if first_frame else {})).items():
            array = getattr(model, name)
            stack.callback(np.copyto, array, array.copy())
            array[...] = values
        yield


def _simplified_meshes(model: Any) -> dict[str, Array]:
    """Return the model's mesh arrays by name, with the vertices in each cell of a grid merged.

    This is vertex clustering (Rossignac and Borrel, 1993). Faces keep their normals, and so their
    shading.
    """
    names = *_FACE_ARRAYS, "mesh_facenum", "mesh_vert"
    arrays = {name: getattr(model, name).copy() for name in names}
    for mesh in np.flatnonzero(model.mesh_facenum >= _FEWEST_SIMPLIFIED_FACES):
        vertices = arrays["mesh_vert"][model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        faces, normals, textures = (
            arrays[name][model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
            for name in _FACE_ARRAYS
        )
        size = np.ptp(vertices, axis=0).max()
        cell = min(model.stat.extent / _CELLS_ACROSS_MODEL, size / _CELLS_ACROSS_MESH)
        centers, clusters = _clusters(vertices, cell)
        vertices[: len(centers)], faces[:] = centers, clusters[faces]
        kept = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
        arrays["mesh_facenum"][mesh] = count = kept.sum()
        for rows in (faces, normals, textures):
            rows[:count] = rows[kept]
    return arrays


def _clusters(vertices: Array, cell: float) -> tuple[Array, Array]:
    """Return the mean of the vertices in each occupied cell, and the index of each one's mean."""
    places = ((vertices - vertices.min(axis=0)) / cell).astype(np.int64)
    cells = np.ravel_multi_index(tuple(places.T), places.max(axis=0) + 1)
    _, clusters, counts = np.unique(cells, return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(clusters, values) for values in vertices.T])
    return sums / counts[:, None], clusters
