"""A portable copy of a model has all its files under one folder, and names no path outside it."""

from pathlib import Path
from typing import NamedTuple

from goalrl_envs.scene.load import xml_parser
from goalrl_envs.scene.load.references import FOLDER_KEYS, Asset, References
from goalrl_envs.scene.settings import SceneError

GRIPPER_PREFIX = "gripper-"
"""This begins the names of a gripper's files, which share a folder with the robot's."""
# MuJoCo picks a reader by either of these, and some other readers open further files.
_ASSET_SUFFIXES = (".stl", ".obj", ".msh", ".png", ".ktx", ".skn")
_CONTENT_TYPES = ("model/stl", "model/obj", "model/vnd.mujoco.", "image/")


class PortableCopy(NamedTuple):
    """This holds the content of each file of the copy, by its relative path."""

    main: str
    files: dict[str, bytes]
    assets: dict[str, Asset]
    """These are the model's assets by their paths in the copy, including the missing ones."""


def portable_copy(references: References, prefix: str = "") -> PortableCopy:
    """Return a copy whose paths begin with `prefix`. This changes the documents of `references`.

    Stored runs have digests of such copies, so the same files must always give the same copy.
    """
    files: dict[str, bytes] = {}
    assets: dict[str, Asset] = {}
    numbers: dict[Path | str, int] = {}
    for asset in references.assets:
        kind = asset.element.get("content_type")
        if kind and not kind.startswith(_CONTENT_TYPES):
            source = references.name(asset.source)
            raise SceneError(f"{source} has an asset of type {kind!r}, which a scene cannot read.")
        folder = f"{prefix}asset-{numbers.setdefault(asset.file or asset.written, len(numbers))}"
        copy = f"{folder}/{_safe_name(asset.file or Path(asset.written))}"
        if asset.file is not None and copy not in files:
            files[copy] = references.store.read(asset.file)
        # A URDF's copy still says which meshes had a format that MuJoCo cannot read.
        named = f"{folder}/{Path(asset.written).name}" if references.is_urdf else copy
        asset.element.set(asset.key, named if Path(named).stem == Path(copy).stem else copy)
        assets[copy] = asset
    files |= copy_documents(references, prefix)
    return PortableCopy(f"{prefix}0.xml", files, assets)


def copy_documents(references: References, prefix: str) -> dict[str, bytes]:
    """Return each XML file under its index, pointing to the other copies."""
    for element, number in references.targets.items():
        element.set("file", f"{prefix}{number}.xml")
        element.attributes.pop("content_type", None)
    files = {}
    for number, (_, root) in enumerate(references.documents):
        for compiler in (element for element in root.walk() if element.tag == "compiler"):
            for key in (*FOLDER_KEYS, "strippath"):
                compiler.attributes.pop(key, None)
        files[f"{prefix}{number}.xml"] = xml_parser.serialize(root)
    return files


def _safe_name(file: Path) -> str:
    """Return the name for an asset's copy. An asset without a name is called after its file."""
    name = Path(file.name.replace("\\", "_") or "_")
    return name.name if name.suffix.lower() in _ASSET_SUFFIXES else f"{name.stem}.data"
