"""One writer to a folder.

A POSIX lock ends with its process, however that ends, but a shared file system may grant it on
every node. So the writer also names itself in a file, which it touches for as long as it lives.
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

_HOLDER = "lock-holder"
_BEAT_SECONDS = 1
_SILENT_BEATS = 10
# Without waiting for a beat, only clocks can tell, and those of two machines differ.
_CLOCK_SLACK_SECONDS = 300
# The system's lock does not keep a process from itself, and would go with the second close.
_HELD: dict[Path, bytes] = {}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    if (place := folder.resolve()) in _HELD:
        raise InputError(f"{folder} is in use by this process. Choose another folder.")
    # A stranger's folder may hold a link to a file of the user's.
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    with os.fdopen(os.open(place / "lock", flags, 0o666), "r+b", 0) as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise _in_use(folder, file.read()) from error
        if _is_held_by_another(place):
            raise _in_use(folder, file.read())
        with _holding(place):
            file.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
            file.truncate()
            yield


def check_still_held(folder: Path) -> None:
    """Before any write. A job that froze for a while may have been taken for dead."""
    place = folder.resolve()
    if place in _HELD and _holder(place)[0] != _HELD[place]:
        raise TrainingError(f"another job has taken over {folder}, so this one writes no more.")


def is_in_use(folder: Path) -> bool:
    """At a glance, for those who only read."""
    place = folder.resolve()
    record, touched = _holder(place)
    recent = time.time() - touched < _CLOCK_SLACK_SECONDS
    return place in _HELD or (recent and not _has_ended(record, place))


def _is_held_by_another(place: Path) -> bool:
    first = _holder(place)
    if first[0] is None or _has_ended(first[0], place):
        return False
    for _ in range(_SILENT_BEATS):
        time.sleep(_BEAT_SECONDS)
        if (now := _holder(place)) != first:
            return now[0] is not None
    return False


def _has_ended(record: bytes | None, place: Path) -> bool:
    """For certain, which only the holder's own machine can tell."""
    try:
        holder = json.loads(record or b"")
        if holder["host"] != socket.gethostname():
            return False
        # A copy of a folder has its holder's file too.
        if holder["folder"] != str(place) or holder["process"] == os.getpid():
            return True
        os.kill(holder["process"], 0)
    except ProcessLookupError:
        return True
    except (OSError, KeyError, TypeError, ValueError):
        return False
    return False


def _holder(place: Path) -> tuple[bytes | None, float]:
    """Its record, and when that was last touched. Opening it gets past NFS's cache."""
    try:
        with (place / _HOLDER).open("rb") as file:
            return file.read(), os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return None, 0


@contextmanager
def _holding(place: Path) -> Iterator[None]:
    own = {"host": socket.gethostname(), "process": os.getpid(), "folder": str(place)}
    path, record = place / _HOLDER, json.dumps(own | {"job": secrets.token_hex(8)}).encode()
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        file.write(record)
    released = threading.Event()

    def beat() -> None:
        while not released.wait(_BEAT_SECONDS):
            with suppress(OSError):
                if _holder(place)[0] == record:
                    os.utime(path)

    threading.Thread(target=beat, daemon=True).start()
    _HELD[place] = record
    try:
        yield
    finally:
        del _HELD[place]
        released.set()
        with suppress(OSError):
            if _holder(place)[0] == record:
                path.unlink()


def _in_use(folder: Path, name: bytes) -> InputError:
    holder = name.decode(errors="replace") or "another job"
    return InputError(f"{folder} is in use by {holder}. Stop that job, or choose another folder.")
