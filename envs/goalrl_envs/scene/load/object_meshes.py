"""This module reads the mesh file of an added object, from the user's disk or a run's archive."""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from goalrl_envs.scene.load.limits import check_limits
from goalrl_envs.scene.load.stores import FolderStore, open_store
from goalrl_envs.scene.settings import SceneError, SceneSettings

_SUFFIXES = (".stl", ".obj")


class MeshSource(NamedTuple):
    """This says where the mesh of the object `name` lies: in a file of its own, or an archive."""

    name: str
    path: Path

    def error(self, cause: str) -> SceneError:
        """Return an error that names the key and the file, and goes on with the `cause`."""
        return SceneError(f"scene.objects.{self.name}.mesh: {self.path} {cause}")

    def checked_path(self) -> Path:
        """Return the path, and refuse one that is no mesh file or archive, or is too large."""
        if not os.path.isfile(self.path):  # noqa: PTH113 (Path.is_file raises for a long name.)
            raise self.error("is no file.")
        if self.path.suffix != ".zip" and self.path.suffix.lower() not in _SUFFIXES:
            raise self.error("is neither an .stl nor an .obj file. Export it as one of those.")
        check_limits(self.path, {"bytes in its files": self.path.stat().st_size})
        return self.path

    def read(self) -> tuple[str, bytes]:
        """Return the name that the mesh has in an archive, and its content."""
        stem = f"object-{quote(self.name, safe='')}"
        if self.checked_path().suffix != ".zip":
            return stem + self.path.suffix.lower(), FolderStore(self.path).read(self.path)
        with open_store(self.path) as store:
            if (entry := store.find(Path(stem + suffix) for suffix in _SUFFIXES)) is None:
                raise self.error("is a run's model that has no mesh for this object.")
            return entry.name, store.read(entry)


def mesh_sources(settings: SceneSettings) -> tuple[MeshSource, ...]:
    """Return where each mesh object is read from. A run's archive holds its own meshes."""
    is_stored = Path(settings.file).suffix == ".zip"
    return tuple(
        # Path.expanduser raises for a user who does not exist.
        MeshSource(name, Path(settings.file if is_stored else os.path.expanduser(mesh)))  # noqa: PTH111
        for name, mesh in sorted(settings.meshes.items())
    )
