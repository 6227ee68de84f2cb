"""Stopping at a safe moment when asked to."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

STOPPED_AND_SAVED = 75
"""The exit code after such a stop."""
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def stop_requests() -> Iterator[Event]:
    """Within the block, Ctrl-C and the like only set the event. For the main thread."""
    requested = Event()
    # A signal that the caller has chosen to ignore, as nohup does, stays ignored.
    heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, lambda *_: requested.set()) for number in heeded}
    try:
        yield requested
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
