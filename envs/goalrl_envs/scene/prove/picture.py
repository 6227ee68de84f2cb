"""This module draws a scene in its start pose, with the tool, the starts and the goals marked."""

from itertools import combinations, product
from typing import Any

import mujoco
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from goalrl_envs.common import Array
from goalrl_envs.scene.environment import Scene
from goalrl_envs.scene.runtime.goal_markers import show_marks
from goalrl_envs.scene.runtime.proximity import world_box
from goalrl_envs.scene.settings import SceneSettings

_SIZE, _LEGEND_HEIGHT = 480, 30
# Marks are drawn this many times too large and then shrunk, which smooths their edges.
_SCALE = 2
_EPISODES = 25
_COLORS = {"tool": (204, 0, 153), "starts": (0, 70, 220), "goals": (0, 158, 115)}
_RADII = {"tool": 6, "starts": 2.5, "goals": 2.5}
_FIELD_OF_VIEW = 45


class MarkedScene(Scene):
    """This scene renders two views of its start pose: one from the side and one from above."""

    def __init__(self, settings: SceneSettings) -> None:
        table = settings.model_dump(exclude_none=True, exclude={"vision"})
        super().__init__(render_mode="rgb_array", **table)

    def render(self) -> Any:
        points: dict[str, list[Array]] = {"goals": [], "starts": []}
        for seed, task in product(range(_EPISODES), self._tasks):
            self.reset(seed=seed, options={"task": task})
            points["starts"].append(self.data.site_xpos[self._tasks[task].keypoint.site].copy())
            points["goals"].append(self._marked_point()[:3])
        self._variation.restore()
        self.data.qpos = self._scene.start
        mujoco.mj_forward(self.model, self.data)
        show_marks(self._scene, self.data, {})
        points["tool"] = [self.data.site_xpos[self._scene.tool.site]]
        views = [dict(self.camera), dict(self.camera) | {"azimuth": 90.0, "elevation": -89.9}]
        width, height = len(views) * _SIZE, _SIZE + _LEGEND_HEIGHT
        picture = Image.new("RGB", (_SCALE * width, _SCALE * height), "white")
        for number, camera in enumerate(views):
            picture.paste(self._marked_view(camera, points), (_SCALE * number * _SIZE, 0))
        _draw_legend(ImageDraw.Draw(picture))
        return np.asarray(picture.resize((width, height), Image.Resampling.LANCZOS))

    def _marked_view(self, camera: dict[str, Any], points: dict[str, list[Array]]) -> Image.Image:
        """Return one camera's image, with marks drawn over it so that the robot hides none."""
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

        view = self.model.vis.global_
        view.offwidth = view.offheight = _SIZE
        view.fovy, view.orthographic = _FIELD_OF_VIEW, False
        renderer = MujocoRenderer(self.model, self.data, camera, _SIZE, _SIZE, camera_id=-1)
        frame: Any = renderer.render("rgb_array")
        renderer.close()  # type: ignore[no-untyped-call]
        image = Image.fromarray(frame).resize((_SCALE * _SIZE,) * 2, Image.Resampling.BICUBIC)
        draw = ImageDraw.Draw(image)
        for box, keypoint in product(("goal", "start"), self._scene.moved):
            corners = np.array(
                list(product(*world_box(self._scene, self.settings, box, keypoint).T))
            )
            for ends in combinations(corners, 2):
                if np.count_nonzero(ends[0] - ends[1]) == 1:
                    line = [_pixel_of(end, camera) for end in ends]
                    draw.line(line, _COLORS[f"{box}s"], _SCALE)
        for kind, marked in points.items():
            for point in marked:
                _draw_dot(draw, _pixel_of(point, camera), kind)
        return image


def _pixel_of(point: Array, camera: dict[str, Any]) -> tuple[float, float]:
    """Return where a free camera of MuJoCo shows a point, in pixels of the enlarged image."""
    azimuth, elevation = np.radians([camera["azimuth"], camera["elevation"]])
    level = np.array([np.cos(azimuth), np.sin(azimuth), 0])
    forward = np.cos(elevation) * level + [0, 0, np.sin(elevation)]
    right = np.cross(level, [0, 0, 1])
    offset = point - (camera["lookat"] - camera["distance"] * forward)
    half_height = (offset @ forward) * np.tan(np.radians(_FIELD_OF_VIEW / 2))
    x, y = np.array([right, np.cross(forward, right)]) @ offset / half_height
    return _SCALE * _SIZE * (1 + x) / 2, _SCALE * _SIZE * (1 + y) / 2


def _draw_dot(draw: ImageDraw.ImageDraw, center: tuple[float, float], kind: str) -> None:
    """Draw the mark of the tool, a start or a goal."""
    (x, y), radius = center, _SCALE * _RADII[kind]
    draw.ellipse([x - radius, y - radius, x + radius, y + radius], _COLORS[kind], "white")


def _draw_legend(draw: ImageDraw.ImageDraw) -> None:
    """Say below the views what each mark is."""
    font, y = ImageFont.load_default(_SCALE * 15), _SCALE * (_SIZE + _LEGEND_HEIGHT / 2)
    for number, kind in enumerate(_COLORS):
        _draw_dot(draw, (x := _SCALE * (20 + 90 * number), y), kind)
        draw.text((x + _SCALE * 12, y), kind, _COLORS[kind], font, "lm")
    caption = "from above: x points right, and y up"
    draw.text((_SCALE * (_SIZE + 10), y), caption, "black", font, "lm")
