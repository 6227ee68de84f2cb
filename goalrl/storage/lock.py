"""A folder's lock allows only one process at a time to write there.

A POSIX lock is released when its process ends, however that happens, but a shared file system may
grant it on several nodes at once. So the writer also identifies itself in a holder file, and
touches that file as a heartbeat for as long as it lives.
"""

import errno
import fcntl
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from goalrl.core.errors import InputError, TrainingError

_HOLDER_FILE = "lock-holder"
_BEAT_SECONDS = 1
_MAX_MISSED_BEATS = 10
# A reader that does not wait for a heartbeat must compare timestamps, and the clocks of two
# machines differ.
_CLOCK_SLACK_SECONDS = 300
# These are the folders that this process has locked, with their holder records. A POSIX lock does
# not exclude its holder, and closing a second descriptor of the file would release it.
_HELD: dict[Path, bytes] = {}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock during the block, or raise InputError if it is already held."""
    if (resolved := folder.resolve()) in _HELD:
        raise InputError(f"{folder} is in use by this process. Choose another folder.")
    # In a folder from someone else, the lock file may be a symlink to one of the user's files.
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    with os.fdopen(os.open(resolved / "lock", flags, 0o666), "r+b", 0) as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise _in_use_error(folder, file.read()) from error
        if _is_held_by_another(resolved):
            raise _in_use_error(folder, file.read())
        with _holding(resolved):
            file.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
            file.truncate()
            yield


def check_still_held(folder: Path) -> None:
    """Raise TrainingError if another job has taken over this process's lock on the folder.

    Call this before any write, since a job that was frozen for a while may have been taken for
    dead.
    """
    resolved = folder.resolve()
    if resolved in _HELD and _read_holder(resolved)[0] != _HELD[resolved]:
        raise TrainingError(f"another job has taken over {folder}, so this one stops writing.")


def is_in_use(folder: Path) -> bool:
    """Return whether a job appears to be writing to the folder, without waiting for a heartbeat."""
    resolved = folder.resolve()
    record, touched = _read_holder(resolved)
    recent = time.time() - touched < _CLOCK_SLACK_SECONDS
    return resolved in _HELD or (recent and not _has_ended(record, resolved))


class HeartbeatWatch:
    """This tells, over repeated calls and without waiting, whether folders are in use.

    `is_in_use` takes a job that was killed on another machine for alive for some minutes.
    """

    def __init__(self) -> None:
        self._last_beats: dict[Path, tuple[tuple[bytes | None, float], float]] = {}

    def is_in_use(self, folder: Path) -> bool:
        """Return whether a job holds the folder, and has not been silent for too many beats."""
        if not is_in_use(folder):
            return False
        holder, now = _read_holder(folder.resolve()), time.monotonic()
        if self._last_beats.get(folder, (None,))[0] != holder:
            self._last_beats[folder] = holder, now
        return now - self._last_beats[folder][1] < _MAX_MISSED_BEATS * _BEAT_SECONDS


def _is_held_by_another(resolved: Path) -> bool:
    """Return whether another live process holds the lock, waiting for its heartbeat if needed."""
    first = _read_holder(resolved)
    if first[0] is None or _has_ended(first[0], resolved):
        return False
    for _ in range(_MAX_MISSED_BEATS):
        time.sleep(_BEAT_SECONDS)
        if (now := _read_holder(resolved)) != first:
            return now[0] is not None
    return False


def _has_ended(record: bytes | None, resolved: Path) -> bool:
    """Return whether the holder has certainly ended, which only its machine can tell."""
    try:
        holder = json.loads(record or b"")
        if holder["host"] != socket.gethostname():
            return False
        # Copying a folder copies its holder file too.
        if holder["folder"] != str(resolved) or holder["process"] == os.getpid():
            return True
        os.kill(holder["process"], 0)
    except ProcessLookupError:
        return True
    except (OSError, KeyError, TypeError, ValueError):
        return False
    return False


def _read_holder(resolved: Path) -> tuple[bytes | None, float]:
    """Return the holder's record and when it was last touched, or (None, 0) if there is none.

    The file is opened, since that bypasses NFS's attribute cache.
    """
    try:
        with (resolved / _HOLDER_FILE).open("rb") as file:
            return file.read(), os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return None, 0


@contextmanager
def _holding(resolved: Path) -> Iterator[None]:
    """Write the holder file, and keep up its heartbeat from a thread during the block."""
    identity = {"host": socket.gethostname(), "process": os.getpid(), "folder": str(resolved)}
    path, record = (
        resolved / _HOLDER_FILE,
        json.dumps(identity | {"job": secrets.token_hex(8)}).encode(),
    )
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        file.write(record)
    released = threading.Event()

    def beat() -> None:
        while not released.wait(_BEAT_SECONDS):
            with suppress(OSError):
                if _read_holder(resolved)[0] == record:
                    os.utime(path)

    threading.Thread(target=beat, daemon=True).start()
    _HELD[resolved] = record
    try:
        yield
    finally:
        del _HELD[resolved]
        released.set()
        with suppress(OSError):
            if _read_holder(resolved)[0] == record:
                path.unlink()


def _in_use_error(folder: Path, name: bytes) -> InputError:
    """Return the error that tells the user which job is using the folder."""
    holder = name.decode(errors="replace") or "another job"
    return InputError(f"{folder} is in use by {holder}. Stop that job, or choose another folder.")
