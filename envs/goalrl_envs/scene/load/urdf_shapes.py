"""This module prepares a URDF's visual and collision shapes for MuJoCo's reader."""

from collections import defaultdict
from pathlib import Path

from goalrl_envs.scene.load.mesh_formats import readable_mesh
from goalrl_envs.scene.load.portable_copy import PortableCopy, copy_documents
from goalrl_envs.scene.load.references import Asset, References
from goalrl_envs.scene.load.urdf_document import MESH_SUFFIXES, mesh_uses
from goalrl_envs.scene.load.xml_parser import Element
from goalrl_envs.scene.settings import SceneError, list_names


def readable_copy(references: References, prefix: str) -> tuple[PortableCopy, list[str]]:
    """Return a copy of the URDF that MuJoCo reads whole, and notes on the meshes that differ."""
    root = references.documents[0].root
    asset_of = {asset.element: asset for asset in references.assets}
    files, copies = _readable_meshes(references, prefix)
    assets: dict[str, Asset] = {}
    dropped: dict[str, list[str]] = defaultdict(list)
    replaced: list[str] = []
    for link, shape, mesh in list(mesh_uses(root)):
        written = Path((asset := asset_of[mesh]).written)
        if asset.file in copies:
            mesh.set("filename", copies[asset.file])
            assets[copies[asset.file]] = asset
            replaced += [written.name] * (written.suffix.lower() not in MESH_SUFFIXES)
        elif shape.tag == "collision":
            raise _collision_mesh_error(references, link, asset)
        else:
            link.children = [child for child in link.children if child is not shape]
            dropped[_fault(asset)].append(written.name)
    notes = [
        f"Videos leave out the visual meshes that {fault}: {list_names([*dict.fromkeys(names)])}."
        for fault, names in dropped.items()
    ]
    if replaced:
        notes.append(
            f"MuJoCo cannot read {list_names([*dict.fromkeys(replaced)])}, so the STL or OBJ "
            "files of the same names take their place."
        )
    _drop_ambiguous_names(root)
    _keep_visuals(root)
    return PortableCopy(f"{prefix}0.xml", files | copy_documents(references, prefix), assets), notes


def _readable_meshes(
    references: References, prefix: str
) -> tuple[dict[str, bytes], dict[Path | None, str]]:
    """Return the content of each mesh's copy, and the copies' paths by their original files."""
    files: dict[str, bytes] = {}
    copies: dict[Path | None, str] = {}
    for file in filter(None, dict.fromkeys(asset.file for asset in references.assets)):
        if mesh := readable_mesh(references.store.read(file), file.suffix.lower()):
            # MuJoCo takes meshes with the same base name for one, even from different folders.
            stem = file.stem.replace("\\", "_")
            copies[file] = f"{prefix}meshes/{len(copies)}-{stem}{mesh[1]}"
            files[copies[file]] = mesh[0]
    return files, copies


def _fault(asset: Asset) -> str:
    """Return why meshes like this one cannot be used, as the end of a sentence."""
    if asset.file is not None:
        return "are empty or damaged"
    is_readable = Path(asset.written).suffix.lower() in MESH_SUFFIXES
    return "are missing" if is_readable else "are in a format that MuJoCo cannot read"


def _collision_mesh_error(references: References, link: Element, asset: Asset) -> SceneError:
    """Return the error for a collision mesh that is missing, damaged or in another format."""
    written = Path(asset.written)
    if asset.file is not None:
        cause = "which is empty or damaged. If it comes from Git, run `git lfs pull`"
    elif written.suffix.lower() not in MESH_SUFFIXES:
        cause = (
            "and MuJoCo reads only STL and OBJ. Convert it, as with MeshLab or Blender, and save "
            f"it beside the original as {written.stem}.stl"
        )
    else:
        cause = references.store.missing_file_phrase
        if asset.written.startswith("package://"):
            cause += ". Put that package beside the URDF's, or its parent on ROS_PACKAGE_PATH"
    return SceneError(
        f"{references.name(asset.source)}: the link {link.get('name')!r} has the collision mesh "
        f"{asset.written!r}, {cause}."
    )


def _drop_ambiguous_names(root: Element) -> None:
    """Remove the names of visuals, and of collision shapes that repeat a link's or another's."""
    links = root.find_all("link")
    taken = {link.get("name") for link in links}
    for shape in (shape for link in links for shape in link.children):
        if shape.tag != "collision" or shape.get("name") in taken:
            shape.set("name", "")
        taken.add(shape.get("name"))


def _keep_visuals(root: Element) -> None:
    """Tell MuJoCo's reader to keep the visuals and the fixed links, which it would discard."""
    parent = root
    for tag in ("mujoco", "compiler"):
        if not parent.find_all(tag):
            parent.children.append(Element(tag, 0, {}))
        parent = parent.find(tag)
    parent.set("discardvisual", "false")
    parent.set("fusestatic", "false")
