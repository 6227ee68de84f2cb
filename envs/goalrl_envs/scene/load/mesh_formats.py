"""This module rewrites the STL and OBJ files that MuJoCo would refuse, or read only in part."""

import re

import numpy as np

from goalrl_envs.common import Array

_STL_HEADER_BYTES = 84
_STL_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("color", "<u2")])
_MOST_STL_FACES = 200_000
_FEWEST_VERTICES = 4
_TEXT_VERTEX = re.compile(rb"vertex\s+(\S+)\s+(\S+)\s+(\S+)", re.IGNORECASE)
_OBJ_GROUP = re.compile(rb"^[og][ \t].*$", re.MULTILINE)
_OBJ_VERTEX = re.compile(rb"^\s*v\s", re.MULTILINE)


def readable_mesh(content: bytes, suffix: str) -> tuple[bytes, str] | None:
    """Return a mesh file's content and suffix as MuJoCo needs them, or None if it holds no mesh."""
    if suffix == ".obj":
        # MuJoCo reads the faces of the first group alone.
        whole = _OBJ_GROUP.sub(b"", content)
        return (whole, suffix) if len(_OBJ_VERTEX.findall(whole)) >= _FEWEST_VERTICES else None
    if suffix != ".stl":
        return content, suffix
    faces = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    if len(content) == _STL_HEADER_BYTES + faces * _STL_FACE.itemsize:
        if 1 < faces <= _MOST_STL_FACES:
            return content, suffix
        return _as_obj(np.frombuffer(content, _STL_FACE, offset=_STL_HEADER_BYTES)["corners"])
    try:
        return _as_obj(np.array(_TEXT_VERTEX.findall(content), float).reshape(-1, 3, 3))
    except ValueError:
        return None


def _as_obj(triangles: Array) -> tuple[bytes, str] | None:
    """Return triangles as an OBJ file, which may have any number of them, or None for too few."""
    vertices, corners = np.unique(triangles.reshape(-1, 3), axis=0, return_inverse=True)
    if len(vertices) < _FEWEST_VERTICES:
        return None
    lines = [f"v {x:.9g} {y:.9g} {z:.9g}\n" for x, y, z in vertices.tolist()]
    lines += [f"f {a} {b} {c}\n" for a, b, c in (corners.reshape(-1, 3) + 1).tolist()]
    return "".join(lines).encode(), ".obj"
