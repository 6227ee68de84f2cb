"""This module turns signals such as Ctrl-C into requests to stop at the next safe moment."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

STOPPED_AND_SAVED = 75
"""The process exits with this code after a signal has stopped a run and it was saved."""
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
PARENT_VARIABLE = "GOALRL_STOP_WITH_PARENT"
"""A process gives its id to a `goalrl` command in this variable, so as not to be outlived by it."""
# One Ctrl-C can arrive twice: from the terminal, and passed on by a launcher.
_DUPLICATE_SIGNAL_SECONDS = 2


class StopRequestedError(BaseException):
    """This is raised instead of moving a robot once a stop has been requested."""


class StopRequest:
    """This flag records whether a stop signal has arrived."""

    def __init__(self) -> None:
        self._first_signal_time: float | None = None

    def is_set(self) -> bool:
        """Return whether a stop has been requested."""
        return self._first_signal_time is not None

    def handle(self, number: int, _frame: object) -> None:
        """Record the first signal, and raise KeyboardInterrupt on a later Ctrl-C."""
        if self._first_signal_time is None:
            self._first_signal_time = time.monotonic()
        elif (
            number == signal.SIGINT
            and time.monotonic() - self._first_signal_time > _DUPLICATE_SIGNAL_SECONDS
        ):
            raise KeyboardInterrupt


_ACTIVE: list[StopRequest] = []


def stop_requested() -> bool:
    """Return whether a stop has been requested in any active `stop_requests` block."""
    return any(request.is_set() for request in _ACTIVE)


def request_stop() -> None:
    """Request a stop as a signal would, for example because another rank received one."""
    for request in _ACTIVE:
        request.handle(signal.SIGTERM, None)


def wait_for_exit_of(parent: int) -> None:
    """Return once this process's parent, which has that id, has ended."""
    while os.getppid() == parent:
        time.sleep(0.5)


def stop_with_parent() -> None:
    """Send this process SIGTERM when the parent that `PARENT_VARIABLE` names has ended."""

    def watch(parent: int) -> None:
        wait_for_exit_of(parent)
        os.kill(os.getpid(), signal.SIGTERM)

    # The processes that this one starts have another parent, so they must not inherit the variable.
    if parent := os.environ.pop(PARENT_VARIABLE, None):
        threading.Thread(target=watch, args=[int(parent)], daemon=True).start()


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """Yield a request that stop signals set within the block. A second Ctrl-C still interrupts."""
    request = StopRequest()
    # A signal that the caller has chosen to ignore, as nohup does, stays ignored.
    handled = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    if threading.current_thread() is not threading.main_thread():
        handled = []
    handlers = {number: signal.signal(number, request.handle) for number in handled}
    _ACTIVE.append(request)
    try:
        yield request
    finally:
        _ACTIVE.remove(request)
        for number, handler in handlers.items():
            signal.signal(number, handler)
