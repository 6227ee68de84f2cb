"""Meshes with fewer triangles are drawn faster, since software rendering costs by the triangle."""

from typing import Any

import numpy as np

from goalrl_envs.common import Array

_FEWEST_SIMPLIFIED_FACES = 100
_FACE_ARRAYS = ("mesh_face", "mesh_facenormal", "mesh_facetexcoord")


def coarse_meshes(model: Any, cell: float, fewest_cells: int) -> dict[str, Array]:
    """Return the model's mesh arrays by name, with the vertices in each cell of a grid merged.

    This is vertex clustering (Rossignac and Borrel, 1993). A cell is `cell` meters wide, or less
    where a mesh would have under `fewest_cells` across it. Faces keep their normals, and so their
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
        centers, clusters = _clusters(vertices, min(cell, size / fewest_cells))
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
