"""This module measures an object's mesh: its convex hull, and a pose in which it rests."""

import codecs
import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.load.mesh_formats import readable_mesh
from goalrl_envs.scene.load.object_meshes import MeshSource

_INERTIA = mujoco.mjtMeshInertia
# These widths are in meters. Beyond them, the file is taken to have other units.
_NARROWEST, _WIDEST = 0.001, 2.0
# A mesh is flat if it is thinner than this fraction of its width.
_FLAT = 1e-3
# The hull has so many vertices, and up to one more in each direction around its top and its base.
_HULL_VERTICES = 40
# The directions are askew, so that the corners of a regular shape do not tie for one.
_AROUND = np.array([[np.cos(turn), np.sin(turn), 0] for turn in np.radians(range(7, 360, 30))])
# A pose is stable if a tilt by the first angle raises the center of mass. The file's pose is
# kept if it is within the second angle of a stable one.
_TILT, _NEAR = np.radians(1), np.radians(15)
# Feet stand where the hull is within this fraction of its width of the ground, and this fraction
# of the way from there to below the center of mass.
_SOLE, _INSET = 0.005, 0.1


class ObjectMesh(NamedTuple):
    """This is a mesh as its object carries it: at rest, with its bounding box around the origin.

    Attributes:
        file: The path of the mesh's copy, from the folder of the model's assets.
        position: Where the file's origin lies in the object's frame.
        quaternion: The orientation of the file's axes in that frame.
        hull: The vertices of the convex hull that collides, in that frame.
        feet: Points that span the face on which the hull rests.
        volume: The hull's volume.
        is_turned: Whether it rests on another side than in the file.
    """

    file: str
    position: Array
    quaternion: Array
    hull: Array
    feet: Array
    volume: float
    is_turned: bool


def measure_mesh(source: MeshSource, scale: float, folder: Path) -> ObjectMesh:
    """Copy a mesh to the `folder` of a model's assets, and measure it or refuse it."""
    entry, content = source.read()
    readable = readable_mesh(content.removeprefix(codecs.BOM_UTF8), Path(entry).suffix)
    if readable is None:
        raise source.error("holds no solid shape. It is empty, flat or damaged.")
    file = folder / f"object-{hashlib.sha256(content).hexdigest()[:8]}{readable[1]}"
    try:
        file.write_bytes(readable[0])
    except OSError as error:
        raise source.error(f"cannot be copied to a temporary folder: {error.strerror}.") from error
    try:
        model = _compiled(file=str(file), inertia=_INERTIA.mjMESH_INERTIA_SHELL)
    except ValueError as error:
        cause = str(error).removeprefix("Error: ").replace(str(file), source.path.name)
        raise source.error(f"cannot be read: {cause.splitlines()[0].rstrip('.')}.") from error
    points = scale * _vertices(model)
    _check_extent(source, points)
    # MuJoCo's vertices have single precision, and its thresholds suit a mesh of about unit size.
    middle, width = _middle(points), np.ptp(points, axis=0).max()
    points = (points - middle) / width
    triangles, center = _hull(_few_vertices(points))
    up, is_turned = _resting_direction(triangles - center)
    rotation = _rotation(quaternion := _quaternion_to(up)).T
    shift = _middle(points @ rotation.T)
    hull = np.unique(triangles.reshape(-1, 3), axis=0) @ rotation.T - shift
    return ObjectMesh(
        file.name,
        -rotation @ middle - width * shift,
        quaternion * [1, -1, -1, -1],
        width * hull,
        width * _feet(hull, rotation @ center - shift),
        float(width**3 * np.abs(np.linalg.det(triangles - center)).sum() / 6),
        is_turned,
    )


def _check_extent(source: MeshSource, points: Array) -> None:
    """Refuse a mesh that is flat, or whose width suggests other units than meters."""
    if not np.isfinite(points).all():
        raise source.error("has a coordinate that is not a finite number.")
    centered = points - points.mean(axis=0)
    extents = np.ptp(centered @ np.linalg.svd(centered, full_matrices=False)[2].T, axis=0)
    if extents.min() <= _FLAT * extents.max():
        raise source.error("is flat, and an object needs a volume.")
    if not _NARROWEST <= (width := np.ptp(points, axis=0).max()) <= _WIDEST:
        raise source.error(
            f"makes an object that is {width:.3g} m wide, and one may be {_NARROWEST:g} to "
            f"{_WIDEST:g} m wide. Set scene.objects.{source.name}.scale to the meters in one of "
            "the file's units, such as 0.001 for millimeters."
        )


def _few_vertices(points: Array) -> Array:
    """Return a few of the points with nearly the same hull, and with a level top and base kept."""
    chosen = [_hull(points, _HULL_VERTICES)[0].reshape(-1, 3)]
    for height in (points[:, 2].min(), points[:, 2].max()):
        level = points[np.abs(points[:, 2] - height) < _FLAT / 10]
        chosen.append(level[(level @ _AROUND.T).argmax(axis=0)])
    return np.unique(np.concatenate(chosen).round(5), axis=0)


def _resting_direction(triangles: Array) -> tuple[Array, bool]:
    """Return what points up when a hull rests, and whether that is far from the file's z.

    The hull's center of mass is the origin. If the hull would fall over, it gets the face on which
    that center lies lowest.
    """
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    has_area = (areas := np.linalg.norm(normals, axis=1)) > 1e-9
    inward = -np.sign((normals * triangles[:, 0]).sum(axis=1))
    ups, points = (
        (inward[:, None] * normals)[has_area] / areas[has_area, None],
        triangles.reshape(-1, 3),
    )
    heights = -(points @ ups.T).min(axis=0)
    around = np.sin(_TILT) * _AROUND + [0, 0, np.cos(_TILT)]
    for face in np.argsort(-ups[:, 2])[: (ups[:, 2] > np.cos(_NEAR)).sum()]:
        tilted = _rotation(_quaternion_to(ups[face])) @ around.T
        if (-(points @ tilted).min(axis=0) > heights[face]).all():
            return ups[face], False
    lowest = ups[heights.argmin()]
    return lowest, bool(lowest[2] < np.cos(_NEAR))


def _feet(hull: Array, center: Array) -> Array:
    """Return up to six points just inside the rim of a resting hull's underside."""
    ground = hull[:, 2].min()
    sole = hull[hull[:, 2] < ground + _SOLE]
    rim = sole[np.unique((sole @ _AROUND[1::2].T).argmax(axis=0))]
    feet: Array = rim + _INSET * (center - rim)
    feet[:, 2] = ground
    return feet


def _hull(points: Array, most_vertices: int = -1) -> tuple[Array, Array]:
    """Return the triangles of the points' convex hull, and its center of mass."""
    convex = _INERTIA.mjMESH_INERTIA_CONVEX
    model = _compiled(uservert=points.ravel(), maxhullvert=most_vertices, inertia=convex)
    # A mesh that is given no faces gets those of its hull.
    return _vertices(model)[model.mesh_face], model.mesh_pos[0].copy()


def _compiled(**mesh: Any) -> Any:
    """Return a model that has only a mesh with these attributes."""
    spec = mujoco.MjSpec()
    spec.add_mesh(name="mesh", **mesh)
    return spec.compile()


def _vertices(model: Any) -> Array:
    """Return the vertices of a model's only mesh, in the frame in which they were given."""
    return np.asarray(model.mesh_vert @ _rotation(model.mesh_quat[0]).T + model.mesh_pos[0])


def _middle(points: Array) -> Array:
    """Return the middle of the points' bounding box."""
    return np.asarray((points.min(axis=0) + points.max(axis=0)) / 2)


def _quaternion_to(direction: Array) -> Array:
    """Return the smallest rotation that takes the z axis to a direction."""
    mujoco.mju_quatZ2Vec(quaternion := np.zeros(4), direction)
    return quaternion


def _rotation(quaternion: Array) -> Array:
    """Return a quaternion's rotation matrix."""
    mujoco.mju_quat2Mat(matrix := np.zeros(9), quaternion)
    return matrix.reshape(3, 3)
