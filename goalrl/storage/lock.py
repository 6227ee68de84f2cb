"""One writer to a folder."""

import errno
import fcntl
import os
import socket
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from goalrl.core.errors import InputError

# The system's lock does not keep a process from itself, and would go with the second close.
_HELD: set[Path] = set()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """A POSIX lock: it works over NFS, and ends with its process however that ends."""
    path = folder.resolve() / "lock"
    if path in _HELD:
        raise InputError(f"{folder} is in use by this process. Choose another folder.")
    # A stranger's folder may hold a link to a file of the user's.
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b", 0) as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                holder = file.read().decode(errors="replace") or "another job"
                raise InputError(
                    f"{folder} is in use by {holder}. Stop that job, or choose another folder."
                ) from error
            message = f"{folder} cannot be locked ({error.strerror}), so start only one job on it."
            warnings.warn(message, stacklevel=1)
        file.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
        file.truncate()
        _HELD.add(path)
        try:
            yield
        finally:
            _HELD.remove(path)
