"""MuJoCo loads a checked copy of the model, so that it reads nothing that was not checked."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mujoco

from goalrl_envs.mujoco_versions import keep_mesh_folders
from goalrl_envs.scene.load import xml_parser
from goalrl_envs.scene.load.limits import check_limits
from goalrl_envs.scene.load.portable_copy import GRIPPER_PREFIX, portable_copy
from goalrl_envs.scene.load.references import Asset, References
from goalrl_envs.scene.load.size_check import SizeCheck
from goalrl_envs.scene.load.stores import open_store
from goalrl_envs.scene.load.urdf_shapes import readable_copy
from goalrl_envs.scene.load.urdf_spec import UrdfAmendment
from goalrl_envs.scene.settings import SceneError


@dataclass
class LoadedModel:
    """This is a model's `MjSpec`, with what its file says that a spec has no place for."""

    spec: Any
    folder: Path
    """This temporary folder holds the assets, whose paths in the spec start from it."""
    is_urdf: bool
    notes: list[str]
    """These sentences say what was changed in the model, or left out of it."""
    joint_speeds: dict[str, float] = field(default_factory=dict)


@contextmanager
def open_model(path: Path) -> Iterator[LoadedModel]:
    """Yield the model of an MJCF, a URDF or a run's archive, which compiles within the block.

    What MuJoCo raises within the block becomes a `SceneError`.
    """
    with tempfile.TemporaryDirectory() as name, _loading(path, Path(name), False) as model:
        yield model


def load_gripper(path: Path, robot: LoadedModel) -> LoadedModel:
    """Return a gripper's model, with its assets beside those of the `robot`."""
    with _loading(path, robot.folder, True) as gripper:
        # This blames the gripper's file for its faults, which would otherwise show in the robot.
        gripper.spec.compiler.fusestatic = False
        gripper.spec.compile()
        return gripper


def file_assets(spec: Any) -> list[Any]:
    """Return the elements of a spec that may be read from a file."""
    return [*spec.meshes, *spec.textures, *spec.hfields, *spec.skins]


@contextmanager
def _loading(path: Path, folder: Path, gripper: bool) -> Iterator[LoadedModel]:
    """Check a model, copy it to the folder, and yield what MuJoCo reads from the copy."""
    prefix = GRIPPER_PREFIX * gripper
    with open_store(path, gripper=gripper) as store:
        references = References(store, path)
        SizeCheck(references).check()
        if references.is_urdf:
            copy, notes = readable_copy(references, prefix)
        else:
            copy, notes = portable_copy(references, prefix), []
    for name in list(copy.files):
        _write(folder / name, copy.files.pop(name), references)
    try:
        spec = mujoco.MjSpec.from_file(str(folder / copy.main))
        check_limits(path, {"bodies": len(spec.bodies) - 1})
        # A compiled model keeps these paths, and MuJoCo makes those in an include absolute.
        for asset in file_assets(spec):
            if Path(asset.file).is_relative_to(folder):
                asset.file = Path(asset.file).relative_to(folder).as_posix()
        model = LoadedModel(spec, folder, references.is_urdf, notes)
        if references.is_urdf:
            keep_mesh_folders(spec, copy.assets)
            amendment = UrdfAmendment(spec, references.documents[0].root, path)
            model.notes += amendment.apply()
            model.joint_speeds = amendment.joint_speeds
        yield model
    except SceneError:
        raise
    except UnicodeDecodeError as error:
        raise xml_parser.encoding_error(_first_not_utf8(references)) from error
    except (ValueError, MemoryError, mujoco.FatalError) as error:
        message = str(error).replace(f"{folder}{os.sep}", "")
        raise _load_error(references, copy.assets, prefix, message) from error


def _write(file: Path, content: bytes, references: References) -> None:
    """Write one file of the copy, and turn a failure into a `SceneError`."""
    try:
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content)
    except OSError as error:
        raise SceneError(
            f"cannot copy {references.display_path} to a temporary folder: {error.strerror}."
        ) from error


def _load_error(
    references: References, staged: dict[str, Asset], prefix: str, message: str
) -> SceneError:
    """Return MuJoCo's error in one line, with the files' names as the model has them."""
    for copy, asset in staged.items():
        if copy in message and asset.file is None:
            return references.missing_file_error(asset.source, asset.written)
        message = message.replace(copy, asset.written)
    for number, (file, _) in enumerate(references.documents):
        message = message.replace(f"'{prefix}{number}.xml'", f"'{file.name}'")
    cause = " ".join(message.removeprefix("Error: ").split()) or "there is too little memory."
    return SceneError(f"MuJoCo cannot load {references.display_path}: {cause}")


def _first_not_utf8(references: References) -> Path:
    """Return the first XML file with an attribute that is not UTF-8, or else the main file."""
    documents = references.documents
    files = (
        file
        for file, root in documents
        for element in root.walk()
        if not all(map(xml_parser.is_utf8, element.attributes.values()))
    )
    return references.name(next(files, documents[0].file))
