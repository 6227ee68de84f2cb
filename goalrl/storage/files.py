"""Writing so that a kill, a crash or a full disk leaves the old content or the new."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from goalrl.core.errors import TrainingError
from goalrl.storage.lock import check_still_held

# What a file system answers if it has no such operation.
_UNSUPPORTED = (errno.EINVAL, errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP)


def replace_file(path: Path, content: bytes) -> None:
    partial = path.with_suffix(".partial")
    try:
        # In a stranger's folder it may be a link to a file of the user's.
        partial.unlink(missing_ok=True)
        partial.write_bytes(content)
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    flush(path.parent)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError as error:
        if error.errno not in (*_UNSUPPORTED, errno.EXDEV, errno.EMLINK, errno.EACCES):
            raise
        shutil.copyfile(source, target)


def flush(path: Path) -> None:
    """Onto the disk: a file's content, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


@contextmanager
def writing_into(folder: Path) -> Iterator[None]:
    try:
        check_still_held(folder)
        yield
    except (OSError, SafetensorError) as error:
        raise TrainingError(
            f"cannot write in {folder}: {getattr(error, 'strerror', None) or error}. Any earlier "
            "checkpoint is intact, so mend this and resume."
        ) from error


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
