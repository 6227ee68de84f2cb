"""This module hashes and archives a model together with all files that it refers to."""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from goalrl_envs.scene.load import xml_parser
from goalrl_envs.scene.load.limits import LIMITS, check_limits
from goalrl_envs.scene.load.menagerie import locate
from goalrl_envs.scene.load.object_meshes import MeshSource
from goalrl_envs.scene.load.portable_copy import GRIPPER_PREFIX, portable_copy
from goalrl_envs.scene.load.references import FOLDER_KEYS, References, names_a_document, path_in
from goalrl_envs.scene.load.stores import (
    INDEX,
    ArchiveStore,
    FolderStore,
    gripper_source,
    is_archive,
    joined,
    open_store,
)
from goalrl_envs.scene.settings import SceneError

Mention = tuple[Path, str, str]
"""A mention is an XML file, an attribute in it, and the path that the attribute holds."""
Meshes = tuple[MeshSource, ...]


def digest(path: Path, gripper: str | None = None, meshes: Meshes = ()) -> str:
    """Return a digest that is the same for the files and for their archive, wherever either is."""
    path = locate(path)
    if is_archive(path):
        return _digest(path, None, (), _stamps([path]))
    references = References(FolderStore(path), path)
    if gripper is None and not (meshes or references.is_urdf):
        return _digest(path, None, (), _stamps(_gather(references)[0]))
    files = references.files + [mesh.checked_path() for mesh in meshes]
    if source := gripper_source(path, gripper):
        source = locate(source, gripper=True)
        files += [source] if is_archive(source) else References(FolderStore(source), source).files
    return _digest(path, gripper, meshes, _stamps(files))


def write_archive(
    path: Path, archive: Path, gripper: str | None = None, meshes: Meshes = ()
) -> None:
    """Write the model at `path`, any gripper and any objects' meshes to a zip archive."""
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target:
        for name, content in _contents(locate(path), gripper, meshes):
            target.writestr(name, content)


def _stamps(files: list[Path]) -> tuple[object, ...]:
    """Return a value that changes whenever one of the files does."""
    return tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files)


@lru_cache(maxsize=16)
def _digest(path: Path, gripper: str | None, meshes: Meshes, stamps: object) -> str:
    """Return the hash of a model's files. `stamps` renews the cache when a file changes."""
    hasher = hashlib.sha256()
    for name, content in _contents(path, gripper, meshes):
        hasher.update(hashlib.sha256(name.encode()).digest() + hashlib.sha256(content).digest())
    return hasher.hexdigest()


def _contents(path: Path, gripper: str | None, meshes: Meshes) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each entry of the model's archive."""
    with open_store(path) as store:
        if isinstance(store, ArchiveStore):
            yield from store.contents()
        elif (references := References(store, path)).is_urdf or gripper is not None or meshes:
            yield from _portable_files(references, gripper_source(path, gripper), meshes)
        else:
            yield from _original_files(references)


def _original_files(references: References) -> Iterator[tuple[str, bytes]]:
    """Yield an MJCF's files as they are, under their paths from the folder that holds them all."""
    files, has_absolute_paths = _gather(references)
    root = Path(os.path.commonpath([file.parent for file in files]))
    index = {"main": files[0].relative_to(root).as_posix()}
    if has_absolute_paths:
        index["root"] = str(root)
    yield INDEX, json.dumps(index).encode()
    for file in sorted(files):
        yield _checked_name(file.relative_to(root).as_posix(), file), references.store.read(file)


def _portable_files(
    references: References, gripper: Path | None, meshes: Meshes
) -> Iterator[tuple[str, bytes]]:
    """Yield portable copies of the robot, any gripper and meshes, whose files may lie anywhere."""
    copies = {"main": portable_copy(references)}
    if gripper is not None:
        with open_store(gripper, gripper=True) as other:
            copies["gripper"] = portable_copy(References(other, gripper), GRIPPER_PREFIX)
    files = {name: content for copy in copies.values() for name, content in copy.files.items()}
    _check_total(references.display_path, files)
    for mesh in meshes:
        files.update([mesh.read()])
        _check_total(references.display_path, files)
    yield INDEX, json.dumps({key: copy.main for key, copy in copies.items()}).encode()
    for name, content in files.items():
        yield _checked_name(name, Path(Path(name).name)), content


def _check_total(path: Path, files: dict[str, bytes]) -> None:
    """Refuse a model whose files are too many or too large together."""
    check_limits(path, {"files": len(files), "bytes in its files": sum(map(len, files.values()))})


def _checked_name(name: str, file: Path) -> str:
    """Return the name of a file's entry, and refuse one that an archive cannot hold."""
    if not xml_parser.is_utf8(name):
        raise SceneError(f"the name of {str(file)!r} is not UTF-8. Rename the file.")
    return name


def _gather(references: References) -> tuple[list[Path], bool]:
    """Return the files to store, the main one first, and whether any path in them is absolute.

    Beside the files that are used, these are all files that a path in the model could mean. The
    digests in stored runs depend on that choice, so it must not change.
    """
    store, path = references.store, references.display_path
    mentions = list(_mentions(references, store.main, store.main.parent, set()))
    folders = {"", *(value for _, key, value in mentions if key in FOLDER_KEYS)}
    homes = {store.main.parent, *(source.parent for source, _, _ in mentions)}
    paths = {value for _, key, value in mentions if key not in FOLDER_KEYS}
    names = paths | {Path(value).name for value in paths}
    bases = {str(joined(home, folder)) for home in homes for folder in folders}
    # As strings, since a model with many folders has a great many.
    candidates = {os.path.normpath(os.path.join(base, name)) for base in bases for name in names}  # noqa: PTH118
    files = set(map(Path, filter(os.path.isfile, candidates)))
    files |= {document.file for document in references.documents}
    size = sum(map(store.size, files))
    check_limits(path, {"files": len(files), "bytes in its files": size})
    absolute = any(Path(value).is_absolute() for *_, value in mentions)
    return [store.main, *sorted(files - {store.main})], absolute


def _mentions(
    references: References, source: Path, home: Path, seen: set[Path]
) -> Iterator[Mention]:
    """Yield each path that a file names, and those in all files that it could be including."""
    seen.add(source)
    check_limits(references.display_path, {"includes and attached models": len(seen) // 2})
    root = next((root for file, root in references.documents if file == source), None)
    if root is None:
        # MuJoCo does not read this one, so it may be anything.
        with suppress(SceneError):
            root = xml_parser.parse(references.store.read(source, LIMITS["bytes of XML"]), source)
    for element in root.walk() if root else ():
        for key in element.attributes:
            if key.startswith("file") or key in FOLDER_KEYS:
                yield source, key, path_in(element, key)
        for folder in (home, source.parent) if names_a_document(element) else ():
            inner = references.store.find([joined(folder, path_in(element, "file"))])
            if inner is not None and inner not in seen:
                inner_home = inner.parent if element.tag == "model" else home
                yield from _mentions(references, inner, inner_home, seen)
