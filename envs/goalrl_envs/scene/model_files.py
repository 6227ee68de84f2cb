"""An MJCF file with all that it refers to, where the user has it or as one archive."""

import hashlib
import html
import json
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import mujoco

from goalrl_envs.scene.settings import SceneError

_INDEX = "goalrl-model.json"
# MuJoCo reads files that an XML parser refuses, and names no includes once it has read them.
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_ELEMENT = re.compile(r"<(\w+)([^<>]*)>")
_PATH = re.compile(r"""\b(file\w*|(?:mesh|texture|asset)dir)\s*=\s*(["'])(.*?)\2""")


def digest(path: Path) -> str:
    """The same for the files and for their archive, wherever either lies."""
    files = [path] if _is_archive(path) else _referred_to(path)
    return _digest(path, tuple((one, one.stat().st_mtime_ns, one.stat().st_size) for one in files))


def write_archive(path: Path, archive: Path) -> None:
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target:
        for name, content in _contents(path):
            target.writestr(name, content)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Its `MjSpec`, which can be compiled within the block."""
    if path.suffix == ".xml" and not _is_archive(path):
        yield mujoco.MjSpec.from_file(str(path))
        return
    with tempfile.TemporaryDirectory() as folder:
        if not _is_archive(path):
            write_archive(path, path := Path(folder, "goalrl-model.zip"))
        with _reading(path) as archive:
            archive.extractall(folder)
            index = json.loads(archive.read(_INDEX))
        if (
            not (main := Path(folder, index["main"]))
            .resolve()
            .is_relative_to(Path(folder).resolve())
        ):
            raise SceneError(f"{path} is damaged: its main file lies outside it.")
        # MuJoCo goes by the file's ending, and knows only this one.
        if main.suffix != ".xml":
            main = main.rename(f"{main}.xml")
        spec = mujoco.MjSpec.from_file(str(main))
        if "root" in index:
            _redirect(spec, index["root"], folder)
        yield spec


def _redirect(spec: Any, root: str, folder: str) -> None:
    """Absolute paths, from where the files were to where they have been unpacked."""

    def moved(path: str) -> str:
        outside = Path(path).is_absolute() and not Path(path).is_relative_to(folder)
        return str(Path(folder, os.path.relpath(path, root))) if outside else path

    spec.meshdir, spec.texturedir = moved(spec.meshdir), moved(spec.texturedir)
    for asset in (*spec.meshes, *spec.textures, *spec.hfields, *spec.skins):
        asset.file = moved(asset.file)
        # What an included file names and MuJoCo does not find, it expects beside that file.
        if Path(asset.file).is_absolute() and not Path(asset.file).exists():
            parts = Path(asset.file).parts
            homes = (spec.meshdir, spec.texturedir)
            found = (Path(home, *parts[at:]) for at in range(1, len(parts)) for home in homes)
            asset.file = str(next(filter(Path.is_file, found), asset.file))


def _is_archive(path: Path) -> bool:
    if not path.is_file():
        raise SceneError(f"there is no model file at {path}.")
    return path.suffix == ".zip"


@contextmanager
def _reading(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            if _INDEX not in archive.namelist():
                raise SceneError(f"{path} is no run's model. Unpack it, and name its .xml file.")
            yield archive
    except (zipfile.BadZipFile, zlib.error) as error:
        raise SceneError(f"{path} is damaged: {error}.") from error


@lru_cache(maxsize=16)
def _digest(path: Path, stamps: object) -> str:
    whole = hashlib.sha256()
    for name, content in _contents(path):
        whole.update(hashlib.sha256(name.encode()).digest() + hashlib.sha256(content).digest())
    return whole.hexdigest()


def _contents(path: Path) -> Iterator[tuple[str, bytes]]:
    if _is_archive(path):
        with _reading(path) as archive:
            yield from ((name, archive.read(name)) for name in archive.namelist())
        return
    files = _referred_to(path)
    root = Path(os.path.commonpath([file.parent for file in files]))
    index = {"main": files[0].relative_to(root).as_posix()}
    if any(Path(value).is_absolute() for *_, value in _references(files[0], set())):
        index["root"] = str(root)
    yield _INDEX, json.dumps(index).encode()
    for file in sorted(files):
        yield file.relative_to(root).as_posix(), file.read_bytes()


def _referred_to(main: Path) -> list[Path]:
    """`main` first. Whichever way MuJoCo resolves a name, its file is among these."""
    main = _joined(Path.cwd(), main)
    references = list(_references(main, set()))
    folders = {"", *(value for _, key, value in references if key.endswith("dir"))}
    homes = {main.parent, *(source.parent for source, _, _ in references)}
    candidates = (
        _joined(home, folder, name)
        for _, key, value in references
        if not key.endswith("dir")
        for name in {value, Path(value).name}
        for home in homes
        for folder in folders
    )
    return [main, *sorted({path for path in candidates if path.is_file()} - {main})]


def _references(
    source: Path, seen: set[Path], home: Path | None = None
) -> Iterator[tuple[Path, str, str]]:
    """Each path that a file and its includes name, after its file and its attribute."""
    seen.add(source)
    home = home or source.parent
    try:
        text = _COMMENT.sub("", source.read_text(encoding="utf-8", errors="surrogateescape"))
    except OSError as error:
        raise SceneError(f"cannot read {source}: {error.strerror}.") from error
    for tag, attributes in _ELEMENT.findall(text):
        for key, _, written in _PATH.findall(attributes):
            yield source, key, (value := html.unescape(written).replace("\\", "/"))
            if tag not in ("include", "model"):
                continue
            if Path(value).is_absolute():
                raise SceneError(
                    f"{source} includes {value} by its full path, so a run could not hold the "
                    "whole model. Make that path relative."
                )
            for inner in (_joined(home, value), _joined(source.parent, value)):
                if inner.is_file() and inner not in seen:
                    yield from _references(inner, seen, home if tag == "include" else None)


def _joined(*parts: Path | str) -> Path:
    # As MuJoCo does, without following links.
    return Path(os.path.normpath(Path(*parts)))
