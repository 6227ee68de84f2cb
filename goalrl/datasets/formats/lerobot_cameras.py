"""The cameras of a LeRobot folder, whose frames are in videos or in the Parquet files."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from goalrl.core.data import Array, Image
from goalrl.core.errors import InputError, prefixing_errors
from goalrl.core.extras import require_extra
from goalrl.datasets.formats.lerobot_info import LeRobotInfo
from goalrl.datasets.formats.parquet import open_parquet
from goalrl.datasets.formats.pictures import decode_picture, fitted

if TYPE_CHECKING:
    from goalrl.datasets.formats.video_file import VideoFile

EPISODE, TIME = "episode_index", "timestamp"
# A full-size PNG takes half a megabyte.
_PICTURES_AT_ONCE = 16
ReadColumns = Callable[[list[str]], Iterator[dict[str, Array]]]
"""This reads the named numeric columns, one episode at a time."""


class _Clip(NamedTuple):
    """The video file that holds an episode, and the seconds at which it starts and ends there."""

    path: Path
    start: float = 0.0
    end: float = math.inf


class VideoCamera:
    """A `Camera` whose frames are in MP4 files. A row's `timestamp` says which frame is its own."""

    def __init__(self, name: str, info: LeRobotInfo, read_columns: ReadColumns) -> None:
        self._name, self._info, self._read_columns = name, info, read_columns

    @property
    def is_stored(self) -> bool:
        return bool(self._info.video_files(self._name))

    def check(self) -> None:
        for _ in self._located_episodes():
            pass

    def episodes(self, layout: Image) -> Iterator[Array]:
        for number, clip, video, stamps in self._located_episodes():
            with self._naming(number, clip):
                frames = [fitted(picture, layout) for picture in video.pictures(stamps)]
            yield np.stack(frames)

    def _located_episodes(self) -> Iterator[tuple[int, _Clip, "VideoFile", Array]]:
        """Yield each episode's number, clip and open video, and the stamps of its rows' frames."""
        require_extra("lerobot", "reading a LeRobot folder's videos")
        from goalrl.datasets.formats.video_file import VideoFile

        # Within less than half a period, no other frame can be meant.
        tolerance, opened = 0.45 / self._info.positive("fps"), None
        with ExitStack() as open_file:
            for rows in self._read_columns([EPISODE, TIME]):
                clip = self._clip(number := int(rows[EPISODE][0]))
                times = clip.start + rows[TIME].astype(float).ravel()
                with self._naming(number, clip):
                    if clip.path != opened:
                        open_file.close()
                        opened, video = clip.path, VideoFile(self._info.folder / clip.path)
                        open_file.enter_context(closing(video))
                    # What comes after a clip's end is the next episode.
                    if (own := int((times < clip.end - tolerance).sum())) < len(times):
                        raise InputError(f"it has too few frames: {own} for {len(times)} steps.")
                    stamps = video.stamps_at(times, tolerance)
                yield number, clip, video, stamps

    def _naming(self, number: int, clip: _Clip) -> AbstractContextManager[None]:
        """Return a context in which errors name the episode and its video."""
        return prefixing_errors(f"episode {number}: the video {clip.path}: ")

    def _clip(self, number: int) -> _Clip:
        """Return where the episode with this number is."""
        if not self._info.shares_video_files:
            chunk = int(number // self._info.positive("chunks_size"))
            path = self._info.video_path(self._name, episode_chunk=chunk, episode_index=number)
            return _Clip(path)
        if number not in self._listed_clips:
            raise InputError(f"episode {number}: meta/episodes lists no video of {self._name!r}.")
        return self._listed_clips[number]

    @cached_property
    def _listed_clips(self) -> dict[int, _Clip]:
        """Return the clip of each episode for which meta/episodes has one."""
        keys = "chunk_index", "file_index", "from_timestamp", "to_timestamp"
        names = [EPISODE, *(f"videos/{self._name}/{key}" for key in keys)]
        clips = {}
        for table in self._info.episode_tables():
            with open_parquet(table, names) as file:
                columns = file.read(names).drop_null().to_pydict()
            for number, chunk, index, start, end in zip(*map(columns.get, names), strict=True):
                path = self._info.video_path(self._name, chunk_index=chunk, file_index=index)
                clips[number] = _Clip(path, start, end)
        return clips


class EmbeddedCamera:
    """A `Camera` whose frames are PNG or JPEG files, each in its row of the Parquet files."""

    is_stored = True

    def __init__(self, name: str, files: list[Path], read_columns: ReadColumns) -> None:
        self._name, self._files, self._read_columns = name, files, read_columns

    def check(self) -> None:
        for path in self._files:
            with open_parquet(path, [self._name]):
                pass

    def episodes(self, layout: Image) -> Iterator[Array]:
        contents = self._contents()
        for rows in self._read_columns([EPISODE]):
            number, frames = rows[EPISODE][0], []
            for step, content in enumerate(islice(contents, len(rows[EPISODE]))):
                with prefixing_errors(f"episode {number}: {self._name!r} at step {step}: "):
                    frames.append(fitted(decode_picture(content), layout))
            yield np.stack(frames)

    def _contents(self) -> Iterator[bytes]:
        """Yield the bytes of each row's file, which are empty if the cell holds none."""
        for path in self._files:
            with open_parquet(path, [self._name]) as file:
                for batch in file.iter_batches(
                    _PICTURES_AT_ONCE, columns=[self._name], use_threads=False
                ):
                    for cell in batch[self._name].to_pylist():
                        yield (isinstance(cell, dict) and cell.get("bytes")) or b""
