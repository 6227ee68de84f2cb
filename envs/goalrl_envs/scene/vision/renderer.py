"""The renderer draws small images of a scene through OpenGL, on a GPU or on the CPU.

It has a model of its own, which adds a backdrop, clutter, a light and a camera to the scene's.
"""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import mujoco
import numpy as np
from PIL import Image

from goalrl_envs.coarse_meshes import coarse_meshes
from goalrl_envs.common import Array
from goalrl_envs.mujoco_versions import DIRECTIONAL_LIGHT
from goalrl_envs.opengl import OPENGL_CURE, select_opengl
from goalrl_envs.scene.calibrate.assembly import build
from goalrl_envs.scene.calibrate.robot_model import open_robot
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.runtime.pinhole import DRAWN_GROUPS, Pinhole
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.vision import backgrounds
from goalrl_envs.scene.vision.appearance import Appearance
from goalrl_envs.scene.vision.culling import out_of_view

_UNDRAWN = 5
_NAME = "goalrl/scenery"
# Images are drawn this many times as large and averaged down, which smooths their edges.
_SUPERSAMPLING = 2
# The floor reaches, and the backdrop stands, this many times the work's size away.
_HORIZON = 8
# The fast renderer merges a mesh's vertices on a grid of so many cells across the work.
_CELLS_ACROSS_WORK, _CELLS_ACROSS_MESH = 50, 5
_SHADOW_PIXELS = {"fast": 256, "full": 1024}
_open_renderers: "weakref.WeakValueDictionary[str, Renderer]" = weakref.WeakValueDictionary()


class Renderer:
    """This draws any state of one scene in any look. Get one with `shared`."""

    @classmethod
    def shared(cls, settings: SceneSettings, work: Box, surfaces: Array) -> "Renderer":
        """Return the one renderer that all copies of a scene in this process use."""
        if (renderer := _open_renderers.get(key := settings.model_dump_json())) is None:
            renderer = _open_renderers[key] = cls(settings, work, surfaces)
        return renderer

    def __init__(self, settings: SceneSettings, work: Box, surfaces: Array) -> None:
        vision = settings.vision
        assert vision is not None
        self._work, self._size = work, float(np.linalg.norm(2 * work.half))
        self._viewport = mujoco.MjrRect(0, 0, *(_SUPERSAMPLING * np.array(vision.sides[::-1])))
        self._contexts = open_opengl(self._viewport.width, self._viewport.height)
        self._model = model = _model_to_draw(settings, vision.clutter)
        self._data = mujoco.MjData(model)
        self._geoms = len(surfaces)
        self._backdrop, self._clutter = self._geoms, slice(self._geoms + 1, None)
        self._material, self._texture = model.material(_NAME).id, model.texture(_NAME).id
        self._prepare_model(np.flatnonzero(surfaces), vision.rendering)
        self._groups = model.geom_group.copy()
        self._scene, self._camera = mujoco.MjvScene(model, model.ngeom + 100), mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._camera.fixedcamid = model.camera(_NAME).id
        self._options = mujoco.MjvOption()
        self._options.geomgroup, self._options.sitegroup = DRAWN_GROUPS, 0
        for flag in ("SKYBOX", "HAZE", "REFLECTION"):
            self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = False
        self._pixels = np.zeros((self._viewport.height, self._viewport.width, 3), np.uint8)
        self._appearance: Appearance | None = None
        with self._drawing():
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
            mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        weakref.finalize(self, free_opengl, self._context, self._contexts)

    def image(self, model: Any, data: Any, camera: Pinhole, appearance: Appearance) -> Array:
        """Return the RGB image of a scene's state, from a camera with its pose in the world."""
        drawn, state, geoms = self._model, self._data, slice(self._geoms)
        drawn.geom_type[geoms] = model.geom_type
        drawn.geom_size[self._bounded] = model.geom_size[self._bounded]
        state.geom_xpos[self._bounded] = data.geom_xpos[self._bounded]
        state.geom_xmat[self._bounded] = data.geom_xmat[self._bounded]
        with self._drawing():
            if appearance is not self._appearance:
                self._take_on(appearance, data)
            self._aim(camera)
            drawn.geom_group = self._groups
            light = appearance.light_direction if appearance.has_shadows else None
            unseen = out_of_view(model, data, self._bounded, camera, light, self._floor)
            drawn.geom_group[self._bounded[unseen]] = _UNDRAWN
            everything = mujoco.mjtCatBit.mjCAT_ALL
            mujoco.mjv_updateScene(
                drawn, state, self._options, None, self._camera, everything, self._scene
            )
            mujoco.mjr_render(self._viewport, self._scene, self._context)
            mujoco.mjr_readPixels(self._pixels, None, self._viewport, self._context)
        # OpenGL's first row is the lowest.
        return np.asarray(Image.fromarray(self._pixels).reduce(_SUPERSAMPLING))[::-1].copy()

    def _prepare_model(self, surfaces: Array, rendering: str) -> None:
        """Make the changes that OpenGL reads only once, as it is given the model."""
        model, horizon = self._model, _HORIZON * self._size
        is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        self._planes = np.flatnonzero(is_plane[: self._geoms])
        self._bounded = np.flatnonzero(~is_plane[: self._geoms])
        # An endless plane is drawn as thousands of squares, and these as one each.
        model.geom_size[is_plane] = [2 * horizon, 2 * horizon, 4 * horizon]
        model.geom_matid[[*surfaces, self._backdrop]] = self._material
        model.light_active[:-1] = model.mat_reflectance = 0
        quality, ranges = model.vis.quality, model.vis.map
        quality.shadowsize, quality.offsamples = _SHADOW_PIXELS[rendering], 0
        model.stat.extent = self._size
        ranges.znear, ranges.zfar, ranges.shadowclip = 0.02, 3 * _HORIZON, 1.5
        model.vis.global_.offwidth = self._viewport.width
        model.vis.global_.offheight = self._viewport.height
        if rendering == "fast":
            quality.numslices, quality.numstacks, quality.numquads = 10, 4, 1
            cell = self._size / _CELLS_ACROSS_WORK
            for name, values in coarse_meshes(model, cell, _CELLS_ACROSS_MESH).items():
                getattr(model, name)[:] = values

    def _take_on(self, appearance: Appearance, data: Any) -> None:
        """Give the model an episode's colors, background, lights and clutter."""
        model, state, self._appearance = self._model, self._data, appearance
        model.geom_rgba[: self._geoms] = appearance.colors
        first = model.tex_adr[self._texture]
        model.tex_data[first : first + appearance.background.size] = appearance.background.ravel()
        mujoco.mjr_uploadTexture(model, self._context, self._texture)
        model.mat_texrepeat[self._material] = 2 / appearance.background_width
        *shift, yaw = appearance.background_pose
        self._floor = self._work.center[2] - 2 * _HORIZON * self._size
        for plane in self._planes:
            frame = data.geom_xmat[plane].reshape(3, 3)
            if np.isclose(frame[2, 2], 1) and model.geom_rgba[plane, 3] == 1:
                self._floor = max(self._floor, data.geom_xpos[plane, 2])
            nearest = (self._work.center - data.geom_xpos[plane]) @ frame[:, :2] + shift
            state.geom_xpos[plane] = data.geom_xpos[plane] + frame[:, :2] @ nearest
            state.geom_xmat[plane] = (frame @ _turned(np.array([yaw])).reshape(3, 3)).ravel()
        direction = appearance.light_direction / np.linalg.norm(appearance.light_direction)
        state.light_xdir[-1] = direction
        state.light_xpos[-1] = self._work.center - _HORIZON / 2 * self._size * direction
        model.light_diffuse[-1] = appearance.light_color
        model.light_castshadow[-1] = appearance.has_shadows
        headlight = model.vis.headlight
        headlight.ambient, headlight.diffuse = appearance.ambient_color, appearance.headlight_color
        clutter = appearance.clutter
        used = slice(self._clutter.start, self._clutter.start + len(clutter.types))
        self._groups[self._clutter], self._groups[used] = _UNDRAWN, 0
        model.geom_type[used], model.geom_size[used] = clutter.types, clutter.sizes
        state.geom_xpos[used], state.geom_xmat[used] = clutter.positions, _turned(clutter.yaws)
        model.geom_rgba[used] = clutter.colors

    def _aim(self, camera: Pinhole) -> None:
        """Pose the camera, and the backdrop far in front of it."""
        state, number = self._data, self._camera.fixedcamid
        self._model.cam_fovy[number] = camera.fovy
        state.cam_xpos[number] = camera.position
        state.cam_xmat[number] = state.geom_xmat[self._backdrop] = camera.axes.ravel()
        distance = _HORIZON * self._size
        state.geom_xpos[self._backdrop] = camera.position - distance * camera.axes[:, 2]

    @contextmanager
    def _drawing(self) -> Iterator[None]:
        """Make this renderer's OpenGL context the current one, within the block.

        Other renderers free their meshes in whichever context is current when they are collected.
        """
        drawing, idle = self._contexts
        drawing.make_current()
        try:
            yield
        finally:
            idle.make_current()


def _model_to_draw(settings: SceneSettings, clutter: int) -> Any:
    """Compile the scene with a last body that has the backdrop, clutter, a light and a camera."""
    with open_robot(settings) as (robot, plain):
        build(robot, plain, settings)
        spec, side = robot.spec, backgrounds.SIDE
        spec.compiler.discardvisual = spec.compiler.fusestatic = False
        flat, kind = mujoco.mjtBuiltin.mjBUILTIN_FLAT, mujoco.mjtTexture.mjTEXTURE_2D
        spec.add_texture(name=_NAME, type=kind, builtin=flat, width=side, height=side)
        material = spec.add_material(name=_NAME, texuniform=True, specular=0)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = _NAME
        body = spec.worldbody.add_body()
        for shape in ("PLANE", *["BOX"] * clutter):
            kind = getattr(mujoco.mjtGeom, f"mjGEOM_{shape}")
            body.add_geom(
                type=kind, size=[1, 1, 1], rgba=[1] * 4, group=0, material="", meshname=""
            )
        body.add_light(ambient=[0] * 3, active=True, **DIRECTIONAL_LIGHT)
        body.add_camera(name=_NAME)
        return spec.compile()


def open_opengl(width: int, height: int) -> list[Any]:
    """Return two OpenGL contexts: one to draw in, and one to be current in the meantime."""
    backend = select_opengl()
    # For images this small, Mesa's threads only take cores from learning.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    try:
        module = import_module(f"mujoco.{backend}") if backend in ("osmesa", "egl") else mujoco
        contexts = [module.GLContext(width, height), module.GLContext(1, 1)]
        contexts[0].make_current()
        # Without a display, GLFW only warns, and this is the first thing to fail.
        mujoco.MjrContext(mujoco.MjSpec().compile(), mujoco.mjtFontScale.mjFONTSCALE_50).free()
    except Exception as error:  # Each OpenGL backend fails in its own way.
        raise SceneError(
            f"scene.vision needs OpenGL, which cannot be opened: {error}. {OPENGL_CURE} The "
            "variable MUJOCO_GL chooses between them. Training from states needs neither."
        ) from error
    return contexts


def free_opengl(context: Any, opengl_contexts: list[Any]) -> None:
    """Free a renderer's meshes in its own OpenGL context, and then that context."""
    opengl_contexts[0].make_current()
    context.free()
    # Each frees itself as it is collected, which fails once the interpreter shuts down.
    opengl_contexts.clear()


def _turned(yaws: Array) -> Array:
    """Return the flattened matrix of a rotation about z for each angle."""
    cosines, sines, zeros = np.cos(yaws), np.sin(yaws), np.zeros_like(yaws)
    return np.column_stack([cosines, -sines, zeros, sines, cosines, zeros, zeros, zeros, zeros + 1])
