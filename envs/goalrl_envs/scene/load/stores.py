"""A model's files are read from a store: the user's folders, or a run's zip archive."""

import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from goalrl_envs.scene.load.limits import LIMITS, check_limits, limit_error
from goalrl_envs.scene.load.menagerie import locate
from goalrl_envs.scene.settings import SceneError

INDEX = "goalrl-model.json"
_MAX_INDEX_BYTES = 10_000
_BYTES_PER_ENTRY = 400
_ESCAPING_PATH = re.compile(r"^/|^\w:/|(^|/)\.\.(/|$)")
# Other methods cannot be stopped at the size that the archive states.
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class Store(Protocol):
    """A store looks up and reads the files of one model, whose top XML file is `main`."""

    main: Path
    missing_file_phrase: str
    """This ends the message about a file that the store does not have."""

    def find(self, candidates: Iterable[Path]) -> Path | None:
        """Return the first of the candidates that is a file, or None."""

    def identity(self, file: Path) -> Path:
        """Return a path that is the same for all links to the file."""

    def size(self, file: Path) -> int:
        """Return a file's size in bytes."""

    def read(self, file: Path, max_bytes: int | None = None) -> bytes:
        """Return a file's content, or only its first `max_bytes`."""


class FolderStore(Store):
    """This store reads a model from the user's file system."""

    missing_file_phrase = "and there is no such file"

    def __init__(self, main: Path) -> None:
        self.main = joined(Path.cwd(), main)

    def find(self, candidates: Iterable[Path]) -> Path | None:
        return next(filter(os.path.isfile, candidates), None)

    def identity(self, file: Path) -> Path:
        return file.resolve()

    def size(self, file: Path) -> int:
        return file.stat().st_size

    def read(self, file: Path, max_bytes: int | None = None) -> bytes:
        try:
            with file.open("rb") as stream:
                return stream.read(max_bytes)
        except OSError as error:
            raise SceneError(f"cannot read {file}: {error.strerror}.") from error


class ArchiveStore(Store):
    """This store reads a model from a run's zip archive.

    The archive may be untrusted, so its paths are looked up only in it, and never on the disk.
    """

    missing_file_phrase = "which is not in the archive. A run's model may use no file outside it"

    def __init__(self, path: Path, archive: zipfile.ZipFile, gripper: bool) -> None:
        """Check the archive. With `gripper`, the main file is that of the stored gripper."""
        self._archive, entries = archive, archive.infolist()
        if INDEX not in archive.namelist():
            raise SceneError(f"{path} is no run's model. Unpack it, and name its .xml file.")
        size = sum(entry.file_size for entry in entries)
        check_limits(path, {"files": len(entries) - 1, "bytes in its files": size})
        for entry in entries:
            if _ESCAPING_PATH.search(entry.filename.replace("\\", "/")):
                raise SceneError(f"{path} is damaged: {entry.filename!r} lies outside it.")
            if entry.compress_type not in _COMPRESSION_METHODS or entry.flag_bits & 1:
                raise SceneError(f"{path} is damaged: {entry.filename!r} is packed in another way.")
        index = json.loads(self._unpack(archive.getinfo(INDEX), _MAX_INDEX_BYTES))
        key = "gripper" if gripper else "main"
        if gripper and isinstance(index, dict) and key not in index:
            raise SceneError(f"{path} is a run's model that has no gripper to mount.")
        if not isinstance(index, dict) or index.get(key) not in archive.namelist():
            raise SceneError(f"{path} is damaged: its main file lies outside it.")
        # Where the files once lay, which is where the absolute paths in them lead.
        root = str(index.get("root", ""))
        self._entries = {joined(root, entry.filename): entry for entry in entries}
        self.main = joined(root, index[key])

    def find(self, candidates: Iterable[Path]) -> Path | None:
        paths = list(candidates)
        # A path may go up out of the archive's top folder, and come back by that folder's name.
        paths += [Path(*path.parts[2 * path.parts.count("..") :]) for path in paths]
        return next((path for path in paths if path in self._entries), None)

    def identity(self, file: Path) -> Path:
        return file

    def size(self, file: Path) -> int:
        return self._entries[file].file_size

    def read(self, file: Path, max_bytes: int | None = None) -> bytes:
        return self._unpack(self._entries[file], max_bytes)

    def contents(self) -> Iterator[tuple[str, bytes]]:
        """Yield the name and the content of each entry."""
        for entry in self._archive.infolist():
            yield entry.filename, self._unpack(entry)

    def _unpack(self, entry: zipfile.ZipInfo, max_bytes: int | None = None) -> bytes:
        """Return an entry's content, or only its first `max_bytes`."""
        # Without a size, zipfile unpacks a gigabyte before it minds what the archive states.
        with self._archive.open(entry) as stream:
            return stream.read(entry.file_size + 1 if max_bytes is None else max_bytes)


class _ArchiveFile(io.BufferedReader):
    """This file refuses a huge list of entries, which zipfile would read whole, and slowly."""

    entries_are_read = False

    def read(self, size: int | None = -1) -> bytes:
        if not self.entries_are_read and (size or 0) > LIMITS["files"] * _BYTES_PER_ENTRY:
            raise limit_error(Path(self.name), "files")
        return super().read(size)


@contextmanager
def open_store(path: Path, *, gripper: bool = False) -> Iterator[Store]:
    """Yield the store for a model file or archive, and turn damage into a `SceneError`.

    With `gripper`, an archive gives the gripper that it holds beside its robot.
    """
    if not is_archive(path := locate(path, gripper=gripper)):
        yield FolderStore(path)
        return
    damage = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, json.JSONDecodeError)
    try:
        with _ArchiveFile(io.FileIO(path)) as file:
            try:
                archive = ArchiveStore(path, zipfile.ZipFile(file), gripper)
            except (OSError, UnicodeDecodeError, RecursionError) as error:
                raise zipfile.BadZipFile(error) from error
            file.entries_are_read = True
            yield archive
    except damage as error:
        raise SceneError(f"{path} is damaged: {str(error) or 'it ends too soon'}.") from error
    except PermissionError as error:
        raise SceneError(f"cannot read {path}: {error.strerror}.") from error


def is_archive(path: Path) -> bool:
    """Return whether the path is a zip archive, and raise a `SceneError` if it is no file."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long.)
        raise SceneError(f"there is no model file at {path}.")
    return path.suffix == ".zip"


def gripper_source(file: Path, gripper: str | None) -> Path | None:
    """Return where a scene's gripper is read from. A run's archive holds its own."""
    if gripper is None:
        return None
    return file if file.suffix == ".zip" else Path(gripper).expanduser()


def joined(*parts: Path | str) -> Path:
    """Return the path as MuJoCo joins it, without following links."""
    return Path(os.path.normpath(Path(*parts)))
