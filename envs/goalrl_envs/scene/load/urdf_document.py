"""This module checks the XML of a URDF, and finds the mesh files that it names."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from goalrl_envs.scene.load.limits import check_limits
from goalrl_envs.scene.load.stores import Store, joined
from goalrl_envs.scene.load.xml_parser import Element
from goalrl_envs.scene.settings import SceneError

MESH_SUFFIXES = (".stl", ".obj", ".msh")
# All else is for other programs, and may name files that a scene must neither read nor store.
_USED = {"link", "joint", "material", "mujoco", "visual", "collision", "inertial", "geometry"}
_USED |= {"origin", "mass", "inertia", "box", "cylinder", "sphere", "capsule", "mesh", "color"}
_USED |= {"parent", "child", "axis", "limit", "dynamics", "mimic", "compiler", "option", "flag"}
_USED |= {"size"}
_PACKAGE_SCHEMES = ("package", "model")


class MeshUse(NamedTuple):
    """This is a `mesh` element, with the `visual` or `collision` element and the link around it."""

    link: Element
    shape: Element
    mesh: Element


def is_urdf(root: Element) -> bool:
    """Return whether a document is a URDF, whatever its file is called."""
    return root.tag.lower() == "robot"


def xacro_error(file: Path) -> SceneError:
    """Return the error that says how to turn a xacro file into a URDF."""
    name = file.name.removesuffix(".xacro").removesuffix(".urdf")
    name += "-plain" * (file.suffix != ".xacro")
    return SceneError(
        f"{file} is a xacro file, whose macros must be expanded first. Run "
        f"`xacro {file.name} -o {name}.urdf` in its folder, and give that file. The command comes "
        "with ROS, or with `pip install xacro`."
    )


def reduce_to_model(root: Element, file: Path) -> None:
    """Remove the elements that do not describe the robot, and refuse macros and closed loops."""
    if any(element.tag.startswith("xacro:") for element in root.walk()):
        raise xacro_error(file)
    for element in root.walk():
        element.children = [child for child in element.children if child.tag in _USED]
        if any(mark in value for value in element.attributes.values() for mark in ("${", "$(")):
            raise xacro_error(file)
    check_limits(file, {"bodies": len(links := root.find_all("link"))})
    known, parents = {link.get("name") for link in links}, {}
    for joint in root.find_all("joint"):
        parent, child = (joint.find(end).get("link") for end in ("parent", "child"))
        if unknown := {parent, child} - known:
            raise SceneError(
                f"{file}: the joint {joint.get('name')!r} names the link {min(unknown)!r}, which "
                "the file does not have."
            )
        parents[child] = parent
    for link in parents:
        chain = {link}
        while (link := parents.get(link, "")) in parents:
            if link in chain:
                raise SceneError(f"{file}: the joints form a loop through the link {link!r}.")
            chain.add(link)
            check_limits(file, {"levels of nesting": len(chain)})


def mesh_uses(root: Element) -> Iterator[MeshUse]:
    """Yield each mesh of the URDF's links."""
    for link in root.find_all("link"):
        for shape in (*link.find_all("visual"), *link.find_all("collision")):
            for mesh in shape.find("geometry").find_all("mesh"):
                yield MeshUse(link, shape, mesh)


def find_meshes(store: Store, paths: Iterable[str], meshdir: str) -> dict[str, Path | None]:
    """Return the file for each of a URDF's mesh paths, or None if there is none to read.

    A path that leads nowhere is tried without its first folders, since downloads are renamed and
    rearranged. Such a guess is dropped if it is the file of another mesh too.
    """
    folder = store.main.parent
    found, guessed = {}, set()
    users: dict[Path | None, set[tuple[str, ...]]] = defaultdict(set)
    for written in dict.fromkeys(paths):
        scheme, _, rest = written.rpartition("://")
        path = Path(unquote(rest) if scheme else rest)
        file = store.find(_readable(_stated_places(folder, scheme, path, meshdir)))
        if file is None:
            file = store.find(_readable(_guessed_places(folder, path, meshdir)))
            guessed.add(written)
        found[written] = file
        users[file].add(path.parent.parts)
    return {
        written: None if written in guessed and len(users[file]) > 1 else file
        for written, file in found.items()
    }


def _stated_places(folder: Path, scheme: str, path: Path, meshdir: str) -> Iterator[Path]:
    """Yield the places that a path can mean as it is written, for a URDF in `folder`."""
    if scheme not in _PACKAGE_SCHEMES:
        yield from (joined(folder, meshdir, path), joined(folder, path))
        return
    sources, installs = (
        filter(None, os.environ.get(variable, "").split(os.pathsep))
        for variable in ("ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH")
    )
    # A package is a folder around the URDF, or lies beside one, or is installed.
    shares = (Path(prefix, "share") for prefix in installs)
    for home in (folder, *folder.parents, *map(Path, sources), *shares):
        yield joined(home, path)


def _guessed_places(folder: Path, path: Path, meshdir: str) -> Iterator[Path]:
    """Yield ever shorter ends of a path, in the folders that usually hold a URDF's meshes."""
    homes = (meshdir, ".", "..", "../..", "meshes", "../meshes")
    for start in range(max(path.is_absolute(), len(path.parts) - 20), len(path.parts)):
        yield from (joined(folder, home, *path.parts[start:]) for home in homes)


def _readable(places: Iterable[Path]) -> Iterator[Path]:
    """Yield each place, or for a format that MuJoCo cannot read, the converted files beside it."""
    for place in filter(lambda place: place.name, places):
        if (suffix := place.suffix.lower()) in MESH_SUFFIXES:
            # Files from Windows may differ from their paths in the suffix's case.
            suffixes = [place.suffix, suffix, suffix.upper()]
        else:
            suffixes = [".stl", ".STL", ".obj"]
        yield from map(place.with_suffix, suffixes)
