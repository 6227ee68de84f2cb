"""What a LeRobot folder's meta/info.json declares: its features, and where its videos lie.

Version 2 has a video file for each camera and episode. In version 3 episodes share the files, and
the tables in meta/episodes say where each episode is.
"""

import glob
import json
import math
from pathlib import Path
from string import Formatter
from typing import Any

from goalrl.core.errors import InputError

INFO = "meta/info.json"
VIDEO, IMAGE = "video", "image"


class LeRobotInfo:
    """The declarations of a LeRobot folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self._declared = json.loads((folder / INFO).read_bytes())
            features = self._declared.get("features", {})
            self.kinds = {name: _kind(feature) for name, feature in features.items()}
            """This maps each feature to its type, such as "float32", "video" or "depth video"."""
            self.descriptions = {
                name: f"{kind} {tuple(features[name].get('shape', ()))}".removesuffix(" ()")
                for name, kind in self.kinds.items()
            }
        except (OSError, ValueError, AttributeError, TypeError) as error:
            raise InputError(f"{INFO} is cut off or damaged: {error}.") from error
        self._template = str(self._declared.get("video_path") or "")

    def features(self, kind: str) -> list[str]:
        """Return the names of the features of one type."""
        return [name for name in self.kinds if self.kinds[name] == kind]

    def positive(self, key: str) -> float:
        """Return a declared number, such as `fps`, and refuse it unless it is above zero."""
        value = self._declared.get(key)
        if not (isinstance(value, int | float) and 0 < value < math.inf):
            raise InputError(f"{INFO} needs a positive number as {key!r}, not {value!r}.")
        return value

    @property
    def shares_video_files(self) -> bool:
        """Return whether a video file may hold several episodes, as in version 3."""
        return "{file_index" in self._template

    def episode_tables(self) -> list[Path]:
        """Return the files that say where each episode is in the videos, in version 3."""
        return sorted(self.folder.glob("meta/episodes/**/[!.]*.parquet"))

    def video_path(self, camera: str, **numbers: int) -> Path:
        """Return the path, within the folder, of the camera's video with these numbers."""
        try:
            return self._inside(self._template.format(video_key=camera, **numbers))
        except (LookupError, ValueError, AttributeError, TypeError) as error:
            raise self._template_error() from error

    def video_files(self, camera: str) -> list[Path]:
        """Return all of a camera's video files that exist."""
        if not self._template:
            return []
        fixed = {None: "", "video_key": glob.escape(camera)}
        try:
            pattern = "".join(
                glob.escape(text) + fixed.get(field, "[0-9]*")
                for text, field, _, _ in Formatter().parse(self._template)
            )
            return sorted(filter(Path.is_file, self.folder.glob(str(self._inside(pattern)))))
        except ValueError as error:
            raise self._template_error() from error

    def _inside(self, name: str) -> Path:
        """Return a relative path, and refuse one that leads out of the folder."""
        path = Path(name)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise self._template_error()
        return path

    def _template_error(self) -> InputError:
        """Return the error for a `video_path` that cannot be used."""
        return InputError(
            f"{INFO} does not say where in the folder its videos are: 'video_path' is "
            f"{self._template!r}."
        )


def _kind(feature: dict[str, Any]) -> str:
    """Return a feature's type. Depth maps get their own, since their values are no colors."""
    kind = str(feature.get("dtype"))
    notes = (feature.get("info") or {}) | (feature.get("video_info") or {})
    is_marked = notes.get("is_depth_map") or notes.get("video.is_depth_map")
    is_depth = kind in (VIDEO, IMAGE) and (is_marked or 1 in feature.get("shape", ()))
    return f"depth {kind}" if is_depth else kind
