"""Each episode has its own look: colors, lights, background and clutter.

This is visual domain randomization (Tobin et al. 2017, "Domain Randomization for Transferring Deep
Neural Networks from Simulation to the Real World").
"""

import colorsys
from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.runtime.work_area import objects_of
from goalrl_envs.scene.vision import backgrounds
from goalrl_envs.scene.vision.photographs import read_photographs
from goalrl_envs.scene.vision_settings import VisionSettings

# MuJoCo draws a geom in its material's color, unless it has another than this one.
_DEFAULT_RGBA = np.array([0.5, 0.5, 0.5, 1])
_GEOM = mujoco.mjtGeom
_CLUTTER_SHAPES = (
    _GEOM.mjGEOM_BOX.value,
    _GEOM.mjGEOM_CYLINDER.value,
    _GEOM.mjGEOM_ELLIPSOID.value,
)
# Clutter keeps this much of the color wheel away from any hue that an object may have.
_HUE_GAP = 0.06
# A shadow takes two more passes over all triangles, so the fast renderer leaves some out.
_SHADOW_SHARE = 0.7
# A surface of over this many times the work's size is a table or a wall.
_SURFACE = 1.5


class Clutter(NamedTuple):
    """These are the shapes of things that are only drawn, with a row for each."""

    types: Array
    sizes: Array
    positions: Array
    yaws: Array
    colors: Array


class Appearance(NamedTuple):
    """This is all that decides how an episode looks, beside the poses of its bodies and cameras."""

    colors: Array
    """This is the RGBA of each of the model's geoms."""
    background: Array
    background_width: float
    """The background is repeated after so many meters."""
    background_pose: Array
    """These are its shift along x and y, and its yaw."""
    light_direction: Array
    light_color: Array
    ambient_color: Array
    headlight_color: Array
    has_shadows: bool
    clutter: Clutter


class AppearanceSampler:
    """This draws the look of episodes.

    Attributes:
        surfaces: A mask of the geoms that the background covers.
    """

    def __init__(
        self, scene: SceneModel, vision: VisionSettings, work: Box, training: bool
    ) -> None:
        model, tree = scene.model, scene.tree
        self._vision, self._work = vision, work
        self._size = float(np.linalg.norm(2 * work.half))
        self._colors = _drawn_colors(model)
        carried = [tree.subtree(model.jnt_bodyid[point.joints[0]]) for point in objects_of(scene)]
        self._is_object = np.isin(model.geom_bodyid, [body for tree in carried for body in tree])
        is_large = (model.geom_type == _GEOM.mjGEOM_PLANE) | (
            model.geom_rbound > _SURFACE * self._size / 2
        )
        self.surfaces = is_large & (tree.static & ~tree.robot)[model.geom_bodyid]
        # Parts that have one color keep having one.
        kinds = np.column_stack([self._colors[:, :3], self._is_object])
        self._palette, self._paints = np.unique(kinds, axis=0, return_inverse=True)
        self._object_hues = [colorsys.rgb_to_hsv(*row[:3])[0] for row in self._palette if row[3]]
        self._photographs = vision.backgrounds and read_photographs(vision.backgrounds)
        self._photograph_share = 0.5 if training else 1.0

    def sample(self, random: np.random.Generator) -> Appearance:
        """Return the look of one episode."""
        paints = np.array([self._paint(random, row[:3], bool(row[3])) for row in self._palette])
        colors = np.column_stack([paints[self._paints], self._colors[:, 3]])
        colors[self.surfaces, :3] = 1
        is_photograph = random.random() < self._photograph_share
        tint = 1 + random.uniform(-0.12, 0.12, 3)
        return Appearance(
            colors=colors,
            background=backgrounds.crop(random, self._photographs)
            if self._photographs and is_photograph
            else backgrounds.pattern(random),
            background_width=self._size * random.uniform(0.8, 2.5),
            background_pose=random.uniform(-1, 1, 3) * [self._size, self._size, np.pi],
            light_direction=np.append(random.uniform(-0.8, 0.8, 2), -1),
            light_color=tint * random.uniform(0.15, 0.7),
            ambient_color=tint * random.uniform(0.15, 0.45),
            headlight_color=tint * random.uniform(0, 0.4),
            has_shadows=random.random() < _SHADOW_SHARE or self._vision.rendering == "full",
            clutter=self._clutter(random),
        )

    def _paint(self, random: np.random.Generator, color: Array, is_object: bool) -> Array:
        """Return a color for an object that is near its own, and for anything else often any."""
        if not is_object and random.random() < 0.6:
            gray = random.random()
            return gray + random.random() * (random.random(3) - gray)
        hue, saturation, value = colorsys.rgb_to_hsv(*color)
        hue += self._vision.hue_error * random.uniform(-1, 1)
        saturation, value = np.clip(random.uniform(0.7, 1.25, 2) * [saturation, value], 0, 1)
        return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value))

    def _clutter(self, random: np.random.Generator) -> Clutter:
        """Return things that lie on the floor around the work, and are not taken for an object."""
        count, work = random.integers(self._vision.clutter + 1), self._work
        sizes = self._size * random.uniform(0.02, 0.08, (count, 3))
        types = random.choice(_CLUTTER_SHAPES, count)
        heights = np.where(types == _GEOM.mjGEOM_CYLINDER.value, sizes[:, 1], sizes[:, 2])
        # Each lies on the outline of a rectangle that leaves it room.
        sides = random.uniform(-1, 1, (count, 2))
        sides /= np.abs(sides).max(axis=1, keepdims=True)
        room = sizes.max(axis=1, keepdims=True) * random.uniform(2, 4, (count, 1))
        places = work.center[:2] + sides * (work.half[:2] + room)
        colors = []
        for hue, saturation, value in random.random((count, 3)):
            gaps = np.abs((hue - np.array(self._object_hues) + 0.5) % 1 - 0.5)
            is_alike = (gaps < self._vision.hue_error + _HUE_GAP).any()
            colors.append([*colorsys.hsv_to_rgb(hue, saturation * (not is_alike), value), 1])
        positions = np.column_stack([places, work.low[2] + heights])
        yaws = random.uniform(-np.pi, np.pi, count)
        return Clutter(types, sizes, positions, yaws, np.reshape(colors, (count, 4)))


def _drawn_colors(model: Any) -> Array:
    """Return the RGBA in which MuJoCo draws each geom."""
    colors: Array = model.geom_rgba.astype(float)
    inherits = (model.geom_matid >= 0) & (colors == _DEFAULT_RGBA).all(axis=1)
    colors[inherits] = model.mat_rgba[model.geom_matid[inherits]]
    return colors
