"""The overlay lays the model over a real camera's image, which shows whether the two agree."""

import math
from copy import copy
from itertools import pairwise

import mujoco
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from goalrl_envs.common import Array
from goalrl_envs.scene.hardware.robot_scene import RobotScene
from goalrl_envs.scene.runtime.pinhole import Pinhole
from goalrl_envs.scene.runtime.proximity import world_box
from goalrl_envs.scene.vision.renderer import free_opengl, open_opengl

_HEIGHT = 480
_ROBOT_COLOR, _OBJECT_COLOR, _AREA_COLOR = (255, 0, 200), (255, 220, 0), (0, 200, 120)
_TINT = 0.25


def overlay(scene: RobotScene, camera_name: str, frame: Array) -> Image.Image:
    """Return the part of a frame that the policy sees, with the model's outlines drawn on it.

    These are the robot as its joints read, any tracked objects, and the areas where objects start.
    """
    model = scene.stages[0]
    camera = Pinhole.named(scene.model, scene.settings, camera_name).in_world(scene.data)
    size = round(_HEIGHT * camera.aspect), _HEIGHT
    pixels = np.array(ImageOps.fit(Image.fromarray(frame), size), float)
    bodies = _bodies_in_view(scene, camera, size)
    is_object = ~(model.tree.robot | model.tree.static) & scene.knows_objects
    for shown, color in ((model.tree.robot, _ROBOT_COLOR), (is_object, _OBJECT_COLOR)):
        labels = np.where(shown[bodies], bodies, 0)
        pixels[labels > 0] += _TINT * (color - pixels[labels > 0])
        edges = np.diff(labels, axis=0, append=labels[-1:]) != 0
        pixels[edges | (np.diff(labels, axis=1, append=labels[:, -1:]) != 0)] = color
    picture = Image.fromarray(pixels.astype(np.uint8))
    for keypoint in model.moved:
        low, high = world_box(model, scene.settings, "start", keypoint)
        corners = [low, [high[0], *low[1:]], [*high[:2], low[2]], [low[0], high[1], low[2]], low]
        points = (camera.project(np.array(corners)).clip(-3, 3) + 1) / 2 * size
        for ends in pairwise(map(tuple, points)):
            ImageDraw.Draw(picture).line(ends, _AREA_COLOR, 2)
    return picture


def _bodies_in_view(scene: RobotScene, camera: Pinhole, size: tuple[int, int]) -> Array:
    """Return the body that each pixel shows, or the world's 0 where it shows none."""
    model = copy(scene.model)
    model.vis.global_.offwidth, model.vis.global_.offheight = size
    # Smoothed edges would mix the bodies' numbers.
    model.vis.quality.offsamples = 0
    drawn, options = mujoco.MjvScene(model, model.ngeom + 100), mujoco.MjvOption()
    options.sitegroup = 0
    everything = mujoco.mjtCatBit.mjCAT_ALL
    mujoco.mjv_updateScene(model, scene.data, options, None, mujoco.MjvCamera(), everything, drawn)
    drawn.flags[mujoco.mjtRndFlag.mjRND_SEGMENT] = True
    drawn.flags[mujoco.mjtRndFlag.mjRND_IDCOLOR] = True
    for eye in drawn.camera:
        eye.pos, eye.forward, eye.up = camera.position, -camera.axes[:, 2], camera.axes[:, 1]
        eye.frustum_top = eye.frustum_near * math.tan(math.radians(camera.fovy) / 2)
        eye.frustum_bottom, eye.frustum_center, eye.frustum_width = -eye.frustum_top, 0, 0
    opengl, viewport = open_opengl(*size), mujoco.MjrRect(0, 0, *size)
    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    mujoco.mjr_render(viewport, drawn, context)
    mujoco.mjr_readPixels(colors := np.zeros((*size[::-1], 3), np.uint8), None, viewport, context)
    free_opengl(context, opengl)
    # A pixel's color is 1 more than its shape's number, and OpenGL's first row is the lowest.
    bodies = np.zeros(drawn.ngeom + 1, int)
    for shape in drawn.geoms[: drawn.ngeom]:
        if shape.objtype == mujoco.mjtObj.mjOBJ_GEOM.value:
            bodies[shape.segid + 1] = model.geom_bodyid[shape.objid]
    return np.asarray(bodies[(colors[::-1] @ 256 ** np.arange(3)).clip(0, drawn.ngeom)])
