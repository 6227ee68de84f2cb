"""Reading of the frames that an MP4 file shows at given times."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import PIL.Image

from goalrl.core.data import Array
from goalrl.core.errors import InputError


class VideoFile:
    """An open video, which is decoded once as long as its frames are asked for in order.

    A frame is identified by its stamp, which is its time in the ticks of the file's clock.
    """

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError("it is missing.")
        with _refusing_damage():
            # The stamps are in the packets, so listing them needs no decoder.
            with _open(path) as container:
                if not container.streams.video:
                    raise InputError("it is cut off, or holds no video.")
                stream = container.streams.video[0]
                self._tick = float(stream.time_base or 0)
                self._stamps = np.sort(
                    [
                        packet.pts
                        for packet in container.demux(stream)
                        if packet.pts is not None and not (packet.is_corrupt or packet.is_discard)
                    ]
                )
            self._container = _open(path)
        self._stream = self._container.streams.video[0]
        self._frames = self._container.decode(self._stream)
        self._last_decoded = -np.inf

    def stamps_at(self, times: Array, tolerance: float) -> Array:
        """Return the stamp of the frame at each time in seconds, and refuse a time without one."""
        seconds = np.append(self._stamps * self._tick, np.inf)
        frames = seconds.searchsorted(times - tolerance).clip(max=len(self._stamps))
        found = np.abs(seconds[frames] - times) <= tolerance
        found[1:] &= np.diff(frames) > 0
        if not found.all():
            step = int(found.argmin())
            raise InputError(
                f"it has no frame for step {step} of {len(times)}, at {times[step]:.3f} s. It is "
                "cut off, or has too few frames."
            )
        stamps: Array = self._stamps[frames]
        return stamps

    def pictures(self, stamps: Array) -> Iterator[PIL.Image.Image]:
        """Yield the frames with these rising stamps, in RGB."""
        with _refusing_damage():
            if stamps[0] <= self._last_decoded:
                self._container.seek(int(stamps[0]), stream=self._stream)
                self._frames = self._container.decode(self._stream)
            for step, stamp in enumerate(stamps.tolist()):
                frame = next((frame for frame in self._frames if frame.pts >= stamp), None)
                if frame is None or frame.pts != stamp or frame.is_corrupt:
                    raise InputError(f"it is damaged at step {step}.")
                self._last_decoded = stamp
                yield PIL.Image.fromarray(frame.to_ndarray(format="rgb24"))

    def close(self) -> None:
        """Close the file."""
        self._container.close()


def _open(path: Path) -> av.container.InputContainer:
    """Open a file as MP4. Left to guess, FFmpeg would also follow a playlist to other places."""
    return av.open(str(path), format="mp4")


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """Turn FFmpeg's errors into `InputError`."""
    try:
        yield
    except av.FFmpegError as error:
        raise InputError(f"it is cut off or damaged: {error.strerror}.") from error
