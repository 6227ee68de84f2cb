"""MuJoCo collides with a mesh's convex hull, so a concave jaw or container is cut into pieces.

The cuts form a grid along the axes of the mesh's file. That takes milliseconds, and the numbers of
cuts are all that a run has to store. A jaw needs only slices along its length.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise, product
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.gripper import Gripper
from goalrl_envs.scene.inspect.kinematic_tree import KinematicTree
from goalrl_envs.scene.inspect.part_lookup import PIECE
from goalrl_envs.scene.settings import unknown_name_error

Counts = tuple[int, int, int]
_SLICES, _COLUMNS = 10, 7
# A mesh is concave if it fills less than this fraction of its hull.
_FULL = 0.7
# A mesh is a jaw if it comes within this fraction of its own size of a fingertip.
_AT_THE_TIP = 0.1
# A piece that is thinner than this many meters has no volume for a hull.
_THINNEST = 1e-4
_MOST_VERTICES = 32
_DIRECTIONS = np.array([ray for ray in product(range(-2, 3), repeat=3) if any(ray)])
_COPIED_KEYS = ("contype", "conaffinity", "condim", "priority", "friction", "solref", "solimp")
_MESH = mujoco.mjtGeom.mjGEOM_MESH


def pieces_to_cut(
    tree: KinematicTree, qpos: Array, gripper: Gripper | None, containers: list[int]
) -> dict[str, Counts]:
    """Return the pieces by mesh, for concave jaws and for the concave among the `containers`."""
    model, data = tree.model, mujoco.MjData(tree.model)
    data.qpos = qpos if gripper is None else gripper.opened(qpos, 0)
    mujoco.mj_kinematics(model, data)
    pieces: dict[str, Counts] = {}
    for geom in np.flatnonzero(tree.solid & (model.geom_type == _MESH.value)).tolist():
        mesh, body = int(model.geom_dataid[geom]), model.geom_bodyid[geom]
        frame = data.geom_xmat[geom].reshape(3, 3)
        axes, counts = frame @ _file_frame(model, mesh).T, None
        points = data.geom_xpos[geom] + _vertices(model, mesh) @ frame.T
        if geom in containers:
            counts = np.where(np.arange(3) == np.abs(axes[2]).argmax(), 1, _COLUMNS)
        elif gripper is not None and body in [body for body, _ in gripper.tips]:
            gaps = np.linalg.norm(points[:, None] - gripper.fingertips(data), axis=2)
            along = points[gaps.min(axis=1).argmin()] - points.mean(axis=0)
            if gaps.min() < _AT_THE_TIP * np.ptp(points, axis=0).max():
                counts = np.where(np.arange(3) == np.abs(along @ axes).argmax(), _SLICES, 1)
        if counts is not None and _is_concave(model, mesh):
            pieces[model.mesh(mesh).name] = tuple(counts.tolist())
    return pieces


def cut_meshes(spec: Any, model: Any, pieces: Mapping[str, Counts]) -> None:
    """Replace each colliding geom of these meshes by its pieces. `model` is the compiled spec.

    The geom itself stays, to be seen and to give its body mass.
    """
    names = [model.mesh(mesh).name for mesh in range(model.nmesh)]
    # Early versions of MuJoCo do not tell a geom's number, which follows the spec's order.
    geoms = [
        (geom, getattr(geom, "id", place))
        for place, geom in enumerate(spec.geoms)
        if geom.type == _MESH and (geom.contype | geom.conaffinity)
    ]
    for name, counts in pieces.items():
        if name not in names:
            raise unknown_name_error("convex_pieces", "mesh", name, names)
        added = []
        for number, points in enumerate(_pieces(model, names.index(name), counts)):
            mesh = spec.add_mesh(name=f"goalrl/{name}/{number}", uservert=points.ravel())
            mesh.scale, mesh.maxhullvert = [1, 1, 1], _MOST_VERTICES
            mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
            added.append(mesh.name)
        for geom, number in geoms:
            if geom.meshname == name:
                values = {key: getattr(geom, key) for key in _COPIED_KEYS}
                values |= {"pos": model.geom_pos[number], "quat": model.geom_quat[number]}
                for index, piece in enumerate(added):
                    values["name"] = geom.name and f"{PIECE.format(geom.name)}{index}"
                    geom.parent.add_geom(type=_MESH, meshname=piece, mass=0, group=3, **values)
                geom.contype = geom.conaffinity = 0


def _pieces(model: Any, mesh: int, counts: Counts) -> Iterator[Array]:
    """Yield the outermost points of each cell of the grid, in the compiled mesh's frame."""
    to_file = _file_frame(model, mesh)
    cells = [whole := _triangles(model, mesh) @ to_file.T]
    for axis, count in enumerate(counts):
        cuts = np.linspace(whole[..., axis].min(), whole[..., axis].max(), count + 1)
        if count > 1:
            cells = [_between(cell, axis, *ends) for cell in cells for ends in pairwise(cuts)]
    for points in (cell.reshape(-1, 3) for cell in cells if len(cell)):
        scaled = points / np.maximum(np.ptp(points, axis=0), _THINNEST)
        points = points[np.unique((scaled @ _DIRECTIONS.T).argmax(axis=0))]
        extents = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
        if len(points) > 3 and extents[-1] > _THINNEST:
            yield points @ to_file


def _between(triangles: Array, axis: int, low: float, high: float) -> Array:
    """Return the part of a surface that lies between two planes."""
    triangles = _below(triangles, triangles[..., axis] - high)
    return _below(triangles, low - triangles[..., axis])


def _below(triangles: Array, heights: Array) -> Array:
    """Return the part of a surface at which the heights, given for each corner, are at most 0."""
    inside = heights <= 0
    kept = [triangles[inside.all(axis=1)]]
    for count in (1, 2):
        rows = np.flatnonzero(inside.sum(axis=1) == count)
        # The corner that is alone on its side of the plane comes first.
        order = ((inside[rows] == (count == 1)).argmax(axis=1) + np.arange(3)[:, None]) % 3
        (lone, second, third), (height, *others) = triangles[rows, order], heights[rows, order]
        near, far = (
            lone + (corner - lone) * (height / (height - other))[:, None]
            for corner, other in zip((second, third), others, strict=True)
        )
        faces = [(lone, near, far)] if count == 1 else [(near, second, third), (near, third, far)]
        kept += [np.stack(corners, axis=1) for corners in faces]
    return np.concatenate(kept)


def _is_concave(model: Any, mesh: int) -> bool:
    """Return whether a mesh leaves much of its convex hull empty."""
    if (first := model.mesh_graphadr[mesh]) < 0:
        return False
    vertices, faces = model.mesh_graph[first : first + 2]
    corners = model.mesh_graph[first + 2 + 3 * vertices + 3 * faces :][: 3 * faces]
    hull = _vertices(model, mesh)[corners.reshape(-1, 3)]
    volume = abs(np.linalg.det(_triangles(model, mesh)).sum())
    return bool(volume < _FULL * np.abs(np.linalg.det(hull)).sum())


def _vertices(model: Any, mesh: int) -> Array:
    """Return a compiled mesh's vertices."""
    return np.array(model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]], float)


def _triangles(model: Any, mesh: int) -> Array:
    """Return the three corners of each face of a compiled mesh."""
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    return np.asarray(_vertices(model, mesh)[faces])


def _file_frame(model: Any, mesh: int) -> Array:
    """Return the rotation from a compiled mesh's frame to that of its file."""
    mujoco.mju_quat2Mat(matrix := np.zeros(9), model.mesh_quat[mesh])
    return matrix.reshape(3, 3)
