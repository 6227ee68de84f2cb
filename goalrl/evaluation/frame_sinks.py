"""Rendered frames are written to a video file, or shown in a window."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.core.extras import require_extra

# Browsers slow a GIF down to a tenth of a second a frame if it asks for less than this.
_SHORTEST_GIF_MILLISECONDS = 20


@contextmanager
def video_writer(path: Path, frame_rate: float) -> Iterator[Callable[[Array], None]]:
    """Yield a function that appends a frame to a GIF or MP4 file, created at the first frame."""
    import imageio.v2 as imageio

    options: dict[str, Any] = {
        "fps": frame_rate,
        "macro_block_size": 2,
        "ffmpeg_log_level": "error",
        "output_params": ["-preset", "veryfast"],
    }
    if path.suffix == ".gif":
        options = {"duration": max(1000 / frame_rate, _SHORTEST_GIF_MILLISECONDS), "loop": 0}
    else:
        require_extra("video", "an MP4")
    with ExitStack() as stack:
        writer: Any = None

        def write(frame: Array) -> None:
            nonlocal writer
            if writer is None:
                writer = stack.enter_context(imageio.get_writer(path, **options))
            # H.264 requires an even width and height.
            height, width = (side - side % 2 * (path.suffix == ".mp4") for side in frame.shape[:2])
            writer.append_data(frame[:height, :width])

        yield write


class Window:
    """This Tk window shows frames, no faster than `frame_rate`, until the user closes it."""

    def __init__(self, title: str, frame_rate: float) -> None:
        try:
            import tkinter

            self._root = tkinter.Tk()
        except Exception as error:  # Python may lack Tk, and Tk a display.
            raise InputError(f"cannot open a window: {error}. Use --video instead.") from error
        self.is_open = True
        self._root.title(title)
        self._root.protocol("WM_DELETE_WINDOW", self.close)
        self._label = tkinter.Label(self._root)
        self._label.pack()
        self._seconds, self._due = 1 / frame_rate, 0.0

    def show(self, frame: Array) -> None:
        """Wait until the next frame is due, and show it if the window is still open."""
        from PIL.ImageTk import PhotoImage

        if self.is_open:
            time.sleep(max(self._due - time.monotonic(), 0))
            self._due = time.monotonic() + self._seconds
            # Tk keeps no reference to the image, which would otherwise be garbage collected.
            self._image = PhotoImage(Image.fromarray(frame), master=self._root)
            self._label.configure(image=self._image)
            self._root.update()

    def close(self) -> None:
        """Close the window, if it is still open."""
        if self.is_open:
            self.is_open = False
            self._root.destroy()
