"""This module tells a layout that the user chose from one that repeats the calibrated values.

Calibration works around a start pose or a box that is given, which changes other settings. Writing
down a value that calibration found must not do that.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from goalrl_envs.scene.settings import SceneSettings

# These are in the reverse of the order in which calibration derives them.
_BOXES = (("start_low", "start_high"), ("goal_low", "goal_high"))


def with_less_given(settings: SceneSettings) -> list[SceneSettings]:
    """Return copies of the settings with parts of the layout unset, the emptiest first."""
    unplaced = {
        name: added.model_copy(update={"position": None})
        for name, added in settings.objects.items()
    }
    groups: list[dict[str, Any]] = [{"start_pose": None}, {"objects": unplaced}]
    for keys in _BOXES:
        corners = [settings.of(key, name) for key in keys for name in settings.task_names]
        # A measured corner has a height.
        if all(corner is None or len(corner) != 2 for corner in corners):
            groups.append(dict.fromkeys(keys))
    candidates = [settings]
    for group in groups:
        if (fewer := candidates[-1].model_copy(update=group)) != candidates[-1]:
            candidates.append(fewer)
    return candidates[:0:-1]


def repeats(given: SceneSettings, measured: SceneSettings) -> bool:
    """Return whether every part of the layout that is given has the calibrated value."""
    found = dict(_layout(measured))
    return all(found.get(key) == value for key, value in _layout(given) if value is not None)


def _layout(settings: SceneSettings) -> Iterator[tuple[tuple[str, str], Any]]:
    """Yield each value of the layout, under its key and the name of its joint or body."""
    yield from ((("start_pose", joint), at) for joint, at in (settings.start_pose or {}).items())
    yield from ((("position", name), added.position) for name, added in settings.objects.items())
    for key in (key for keys in _BOXES for key in keys):
        names = (
            value if isinstance(value := getattr(settings, key), Mapping) else settings.task_names
        )
        yield from (((key, name), settings.of(key, name)) for name in names)
