"""This module builds the objects that a scene adds: loose ones, and ready-made fixed ones.

A ready-made object stands on its origin, with its front toward lower x. Its handle is a bar at its
top, so that a gripper which points down can take it, and can slide along it.
"""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.scene.calibrate.grasp_physics import ROLLING
from goalrl_envs.scene.calibrate.object_mesh import ObjectMesh, measure_mesh
from goalrl_envs.scene.inspect.object_sizer import BAR, ObjectSizer, half_sizes
from goalrl_envs.scene.inspect.scene_model import BODY_SITE, FRAME_BODY
from goalrl_envs.scene.load.object_meshes import mesh_sources
from goalrl_envs.scene.settings import MECHANISMS, ObjectSettings, SceneSettings

Color = tuple[float, ...]
_ALL_BITS = 2**31 - 1
_WOOD, _METAL = (0.72, 0.58, 0.4), (0.35, 0.35, 0.4)
_GEOM_KEYS = ["pos", "quat", "fromto", "friction", "condim", "margin", "gap", "solref", "solimp"]
_GEOM_KEYS += ["mass", "group", "material"]
_JOINT_KEYS = ("pos", "ref", "stiffness", "springref", "armature", "margin", "actfrcrange")
# These are half thicknesses and lengths, in units of a mechanism's size.
_WALL, _BAR_LENGTH, _STANDOFF = 0.06, 0.85, 1.0
# What moves in a mechanism weighs this many kilograms for each meter of its size, and a push of
# this many newtons for each kilogram moves it.
_MASS, _RESISTANCE = 2.5, 3.0
# The radius of a mesh's feet is this fraction of its shortest side.
_FOOT = 0.025


class MeshObjects:
    """This measures the objects that have a mesh file, which it copies to a model's assets."""

    def __init__(self, settings: SceneSettings, folder: Path) -> None:
        self.meshes = {
            source.name: measure_mesh(source, settings.objects[source.name].scale or 1, folder)
            for source in mesh_sources(settings)
        }
        self._are_lifted = settings.lifts
        self.notes = [
            f"{name!r} would fall over as its mesh file has it, so it starts on another side."
            for name, mesh in self.meshes.items()
            if mesh.is_turned
        ]

    def weighed(self, sizer: ObjectSizer, settings: SceneSettings) -> dict[str, ObjectSettings]:
        """Return all objects, in which those with a mesh have a mass if a task lifts them."""
        lifted = self.meshes if self._are_lifted else {}
        return dict(settings.objects) | {
            name: sizer.weighed(settings.objects[name], mesh.volume)
            for name, mesh in lifted.items()
        }

    def add(self, spec: Any, name: str, added: ObjectSettings, color: Color) -> None:
        """Add one of the objects that have a mesh."""
        hull = _add_mesh_object(spec, name, added, color, mesh := self.meshes[name])
        if self._are_lifted:
            # A finger that is not quite parallel to a face would touch it at one point, and chatter
            # until the object slips. With a margin MuJoCo looks for more, and friction calms it.
            hull.margin, hull.condim = 1e-6, 6
            hull.friction[2] = ROLLING * np.ptp(mesh.hull, axis=0).min()


def add_object(spec: Any, name: str, added: ObjectSettings, color: Color) -> None:
    """Add an object. One that moves gets a site at its center, or at its handle."""
    if added.shape in MECHANISMS:
        getattr(_Mechanism(spec, name, added, color), added.shapes[0])()
        return
    body, half = spec.worldbody.add_body(name=name), half_sizes(added)
    if added.is_loose:
        _make_loose(body, added, color)
    elif added.shape == "platform":
        add_geom(body, "box", half, _WOOD, pos=[0, 0, half[2]])
    else:
        _add_tray(body, half, [0, 0, half[2]], _WOOD)


def add_geom(body: Any, shape: str, size: Any, color: Color, **others: Any) -> Any:
    """Add a geom that collides with everything, with MuJoCo's defaults and not the file's."""
    defaults = mujoco.MjSpec().worldbody.add_geom()
    values = {key: getattr(defaults, key) for key in _GEOM_KEYS} | others
    kind = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}")
    return body.add_geom(
        type=kind, size=size, rgba=[*color, 1], contype=_ALL_BITS, conaffinity=_ALL_BITS, **values
    )


def add_site(body: Any, name: str, **others: Any) -> None:
    """Add a small spherical site, which is hidden unless `others` gives it another group."""
    defaults = {"pos": [0, 0, 0], "quat": [1, 0, 0, 0], "size": [0.01] * 3, "group": 5}
    body.add_site(name=name, type=mujoco.mjtGeom.mjGEOM_SPHERE, **defaults | others)


def _add_mesh_object(
    spec: Any, name: str, added: ObjectSettings, color: Color, mesh: ObjectMesh
) -> Any:
    """Add a loose object whose mesh is only seen, and return the hidden hull that collides."""
    inertia = mujoco.mjtMeshInertia
    hull = spec.add_mesh(name=f"goalrl/{name}/hull", uservert=mesh.hull.ravel())
    hull.scale, hull.maxhullvert, hull.inertia = [1] * 3, -1, inertia.mjMESH_INERTIA_CONVEX
    seen = spec.add_mesh(name=f"goalrl/{name}/visual", file=mesh.file)
    seen.scale, seen.inertia = [added.scale or 1] * 3, inertia.mjMESH_INERTIA_SHELL
    body = spec.worldbody.add_body(name=name)
    _make_loose(body, added, color, meshname=hull.name, group=3)
    # MuJoCo finds too few contacts under a hull, which would rock for ever without feet.
    radius = _FOOT * np.ptp(mesh.hull, axis=0).min()
    for foot in mesh.feet + np.array([0, 0, 0.9 * radius]):
        geom = add_geom(body, "sphere", [radius] * 3, color, pos=foot, mass=0, group=3, priority=1)
        geom.friction[0] = added.friction
    pose = {"pos": mesh.position, "quat": mesh.quaternion}
    geom = add_geom(body, "mesh", [0] * 3, color, meshname=seen.name, mass=0, **pose)
    geom.contype = geom.conaffinity = 0
    spec.compiler.discardvisual = False
    return body.first_geom()


def _make_loose(body: Any, added: ObjectSettings, color: Color, **others: Any) -> None:
    """Give a body a free joint and one geom. Of several shapes, it gets the box around them all."""
    body.add_freejoint(name=f"goalrl/{body.name}")
    shape = added.shapes[0] if len(added.shapes) == 1 else "box"
    # With its priority, its friction applies to every contact that it has.
    size = np.resize(added.size or 0, 3)
    geom = add_geom(body, shape, size, color, priority=1, density=1000, **others)
    geom.friction[0] = added.friction
    if "sphere" in added.shapes:
        # Without rolling friction, a sphere would never stop.
        geom.condim, geom.friction[2] = 6, 0.05 * geom.size[0]
    if added.mass is not None:
        geom.mass = added.mass
    add_site(body, BODY_SITE.format(body.name))


def _add_tray(body: Any, half: Any, center: Any, color: Color) -> None:
    """Add a floor and four walls, which fill the outside of a box."""
    thickness = _WALL * min(half[:2])
    for axis, side in ((2, -1), (0, -1), (0, 1), (1, -1), (1, 1)):
        size, position = np.array(half, float), np.array(center, float)
        size[axis] = thickness
        position[axis] += side * (half[axis] - thickness)
        add_geom(body, "box", size, color, pos=position)


class _Mechanism:
    """This builds a fixed frame and the part that moves in it. Lengths are in units of its size."""

    def __init__(self, spec: Any, name: str, added: ObjectSettings, color: Color) -> None:
        self._added, self._color, self._size = added, color, float(half_sizes(added)[0])
        self._mass, self._in_degrees = added.mass or _MASS * self._size, spec.compiler.degree
        self._frame = spec.worldbody.add_body(name=FRAME_BODY.format(name))
        self._body = self._frame.add_body(name=name, gravcomp=1, explicitinertial=True)
        self._body.mass, self._body.ipos = self._mass, [0, 0, self._size / 2]
        self._body.inertia = [self._mass * self._size**2] * 3
        spec.add_exclude(bodyname1=self._frame.name, bodyname2=name)

    def drawer(self) -> None:
        """Build a drawer, which slides out of a cabinet toward the front."""
        self._cabinet(depth=1.2, width=1.1)
        size = self._size
        _add_tray(
            self._body, size * np.array([1.15, 1, 0.4]), [-size / 10, 0, size / 2], self._color
        )
        self._box(self._body, [_WALL, 1.1, 0.46], [-1.2 - _WALL, 0, 0.54], self._color)
        self._handle(-1.2, 0)
        self._joint("slide", [-1, 0, 0], (0, 2 * size), lever=1)

    def door(self) -> None:
        """Build a door, which swings toward the front about a vertical hinge at its side."""
        self._cabinet(depth=0.6, width=1.6)
        self._box(self._body, [_WALL, 1.6, 0.46], [-0.6 - _WALL, 0, 0.54], self._color)
        self._handle(-0.6, 0.7)
        hinge = self._size * np.array([-0.6, -1.6, 0])
        self._joint("hinge", [0, 0, 1], (0, 1.4), lever=2.5 * self._size, pos=hinge)

    def button(self) -> None:
        """Build a button, which a spring pushes back up."""
        self._box(self._frame, [0.7, 0.7, 0.25], [0, 0, 0.25], _WOOD)
        size, travel = self._size, 0.5 * self._size
        cap = [0.5 * size, 0.3 * size, 0]
        add_geom(self._body, "cylinder", cap, self._color, pos=[0, 0, 0.8 * size])
        add_site(self._body, BODY_SITE.format(self._body.name), pos=[0, 0, 1.1 * size])
        spring = 4 * _RESISTANCE * self._mass / travel
        self._joint("slide", [0, 0, -1], (0, travel), lever=1, stiffness=spring)

    def knob(self) -> None:
        """Build a knob, which turns either way about the vertical."""
        self._box(self._frame, [0.7, 0.7, 0.15], [0, 0, 0.15], _WOOD)
        self._box(self._body, [BAR, 0.6, 0.25], [0, 0, 0.6], self._color)
        add_site(self._body, BODY_SITE.format(self._body.name), pos=[0, 0, 0.6 * self._size])
        self._joint("hinge", [0, 0, 1], (-1.3, 1.3), lever=0.1 * self._size)

    def _cabinet(self, depth: float, width: float) -> None:
        """Add a top, a back and two sides to the frame."""
        self._box(self._frame, [depth, width, _WALL / 2], [0, 0, 1 - _WALL / 2], _WOOD)
        self._box(self._frame, [_WALL / 2, width, 0.5], [depth, 0, 0.5], _WOOD)
        for side in (-width, width):
            self._box(self._frame, [depth, _WALL / 2, 0.5], [0, side, 0.5], _WOOD)

    def _handle(self, front: float, aside: float) -> None:
        """Add a bar on two posts, with room for a finger between it and the front."""
        bar = np.array([front - _STANDOFF, aside, 1 - BAR])
        self._box(self._body, [BAR, _BAR_LENGTH, BAR], bar, _METAL)
        for end in (-_BAR_LENGTH, _BAR_LENGTH):
            post = bar + np.array([_STANDOFF / 2, end, 0])
            self._box(self._body, [_STANDOFF / 2, _WALL, _WALL], post, _METAL)
        add_site(self._body, BODY_SITE.format(self._body.name), pos=self._size * bar)

    def _box(self, body: Any, half: Any, center: Any, color: Color) -> None:
        """Add a box to the frame or to the moving part."""
        size, position = self._size * np.array([half, center])
        geom = add_geom(body, "box", size, color, pos=position, priority=1)
        geom.friction[0] = self._added.friction

    def _joint(
        self, kind: str, axis: Any, limits: tuple[float, float], lever: float, **others: Any
    ) -> None:
        """Add the joint, with enough friction to stop where it is let go."""
        defaults = mujoco.MjSpec().worldbody.add_body().add_joint()
        values = {key: getattr(defaults, key) for key in _JOINT_KEYS} | others
        friction = _RESISTANCE * self._mass * lever
        in_degrees = kind == "hinge" and self._in_degrees
        self._body.add_joint(
            name=self._body.name,
            type=getattr(mujoco.mjtJoint, f"mjJNT_{kind.upper()}"),
            axis=axis,
            range=np.degrees(limits) if in_degrees else limits,
            limited=True,
            frictionloss=friction,
            damping=10 * friction * lever,
            **values,
        )
