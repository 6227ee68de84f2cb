"""This module adds to a URDF's `MjSpec` what MuJoCo's reader leaves out, and mends its faults."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.mujoco_versions import delete
from goalrl_envs.scene.load.xml_parser import Element
from goalrl_envs.scene.settings import SceneError, list_names

_SCALAR_JOINTS = ("revolute", "continuous", "prismatic")
_FREE = mujoco.mjtJoint.mjJNT_FREE
_HIDDEN_GROUP = 3
_DENSITY = 1000.0
_TOKEN_MASS = 1e-3
_NOTES = {
    "floating": "The base is fixed in place, without the floating joint {}.",
    "range": "The URDF gives no range for {}, so these joints turn without end.",
    "speed": "The URDF gives no velocity limit for {}.",
    "mass": "The URDF gives no mass for {}, so each is taken to be as dense as water.",
    "shape": "The URDF gives neither mass nor shape for {}, so each weighs one gram.",
    "inertia": "The URDF gives no possible inertia for {}, so each has that of a solid ball.",
}


class _Mimic(NamedTuple):
    """A mimic joint's position is `multiplier` times that of its `leader`, plus `offset`."""

    leader: str
    multiplier: float
    offset: float


class UrdfAmendment:
    """This completes the spec that MuJoCo has read from the URDF `root`.

    Attributes:
        joint_speeds: The velocity limits that the URDF states, by joint.
    """

    def __init__(self, spec: Any, root: Element, file: Path) -> None:
        self._spec, self._root, self._file = spec, root, file
        self._mended: dict[str, list[str]] = defaultdict(list)
        self.joint_speeds: dict[str, float] = {}
        self._joints = {
            joint.get("name"): joint
            for joint in root.find_all("joint")
            if joint.get("type") in _SCALAR_JOINTS
        }

    def apply(self) -> list[str]:
        """Change the spec, and return notes on what the URDF lacked."""
        self._fix_base()
        for name, joint in self._joints.items():
            self._read_limits(name, joint)
        self._couple_mimic_joints()
        links = [link for link in self._root.find_all("link") if link.get("name") != "world"]
        for link in links:
            self._read_inertia(self._spec.body(link.get("name")), link.find("inertial"))
        for body in self._spec.bodies[1:]:
            self._weigh_if_massless(body)
            _hide_collision_shapes(body)
            self._exclude_base_contacts(body)
        # A flat mesh has no volume, which MuJoCo needs even of one that is only shown.
        weighed = {geom.meshname for geom in self._spec.geoms if geom.density}
        for mesh in self._spec.meshes:
            mesh.inertia = (
                mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
                if mesh.name in weighed
                else mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
            )
        return [_NOTES[kind].format(list_names(names)) for kind, names in self._mended.items()]

    def _fix_base(self) -> None:
        """Remove a floating joint that carries other joints. One that carries an object stays."""
        for body in self._spec.bodies:
            for joint in list(body.joints):
                if joint.type == _FREE and len(body.find_all("joint")) > 1:
                    self._mended["floating"].append(joint.name)
                    delete(self._spec, joint)

    def _read_limits(self, name: str, element: Element) -> None:
        """Set a joint's range and effort as URDF defines them, and record its velocity limit."""
        joint, limit, kind = self._spec.joint(name), element.find("limit"), element.get("type")
        low, high, effort, speed = (
            self._number(limit, key) for key in ("lower", "upper", "effort", "velocity")
        )
        follows = bool(element.find_all("mimic"))
        if 0 < abs(speed) < math.inf:
            self.joint_speeds[name] = abs(speed)
        elif not follows:
            self._mended["speed"].append(name)
        effort = abs(effort) if math.isfinite(effort) else 0
        joint.actfrcrange, joint.actfrclimited = [-effort, effort], effort > 0
        # The leader decides where a mimic joint is, and their ranges often disagree.
        unlimited = kind == "continuous" or follows
        if not unlimited and (low == high == 0 or high - low == math.inf) and kind == "revolute":
            self._mended["range"].append(name)
            unlimited = True
        if not (unlimited or 0 < high - low < math.inf):
            raise SceneError(
                f"{self._file}: the {kind} joint {name!r} runs from {low:g} to {high:g}. Give its "
                "<limit> a lower end below its upper one, or make the joint fixed."
            )
        joint.range, joint.limited = [0, 0] if unlimited else [low, high], not unlimited

    def _couple_mimic_joints(self) -> None:
        """Tie each mimic joint to its leader, and add a home pose in which all ties hold."""
        spec = self._spec
        mimics = {
            name: self._resolved_mimic(name)
            for name, joint in self._joints.items()
            if joint.find_all("mimic")
        }
        for name, (leader, multiplier, offset) in mimics.items():
            # MuJoCo's default constraint is so soft that a finger would give way in a grasp.
            tie = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=name, name2=leader)
            tie.data[:5] = offset, multiplier, 0, 0, 0
            tie.solref[0], tie.solimp[:2] = 2.5 * spec.option.timestep, (0.95, 0.99)
        if not mimics:
            return
        home: list[float] = []
        for body in _depth_first(spec.worldbody):
            for joint in body.joints:
                leader, multiplier, offset = mimics.get(joint.name, (joint.name, 1, 0))
                rest = multiplier * float(np.clip(0, *spec.joint(leader).range)) + offset
                home += {
                    _FREE: [*body.pos, *body.quat],
                    mujoco.mjtJoint.mjJNT_BALL: [1, 0, 0, 0],
                }.get(joint.type, [rest])
        spec.add_key(name="home", qpos=home)

    def _resolved_mimic(self, name: str) -> _Mimic:
        """Return how a joint follows the first joint in its line of leaders that mimics none."""
        leader, multiplier, offset, seen = name, 1.0, 0.0, {name}
        while mimics := self._joints[leader].find_all("mimic"):
            follower, leader = leader, mimics[0].get("joint")
            if leader in seen or leader not in self._joints:
                cause = "follows it in turn" if leader in seen else "is no moving joint of the file"
                raise SceneError(
                    f"{self._file}: the joint {follower!r} mimics {leader!r}, which {cause}."
                )
            seen.add(leader)
            offset += multiplier * self._number(mimics[0], "offset")
            multiplier *= self._number(mimics[0], "multiplier", 1.0)
        return _Mimic(leader, multiplier, offset)

    def _read_inertia(self, body: Any, inertial: Element) -> None:
        """Set a link's principal inertia, or that of a ball if no body could have the file's."""
        if not 0 <= body.mass < math.inf and inertial.children:
            raise SceneError(f"{self._file}: the link {body.name!r} has a mass of {body.mass:g}.")
        body.fullinertia = [math.nan, 0, 0, 0, 0, 0]
        if not inertial.children or not body.mass:
            body.explicitinertial, body.mass, body.inertia = True, 0, np.zeros(3)
            body.ipos = np.zeros(3)
            return
        keys = [["ixx", "ixy", "ixz"], ["ixy", "iyy", "iyz"], ["ixz", "iyz", "izz"]]
        tensor = [[self._number(inertial.find("inertia"), key) for key in row] for row in keys]
        moments, axes = np.linalg.eigh(np.nan_to_num(tensor, posinf=0, neginf=0))
        # Rounding in the file can take a thin rod or a plate just past what is possible.
        if moments[0] > 1e-14 and moments[2] <= 1.01 * (moments[0] + moments[1]):
            moments[2] = min(moments[2], moments[0] + moments[1])
        else:
            moments = _ball_inertia(body.mass)
            if _moves(body) and body.mass > _TOKEN_MASS:
                self._mended["inertia"].append(body.name)
        turn, principal = np.zeros(4), np.zeros(4)
        angles = [float(word) for word in inertial.find("origin").get("rpy").split()]
        mujoco.mju_euler2Quat(turn, angles or np.zeros(3), "XYZ")
        mujoco.mju_mat2Quat(principal, (axes * np.linalg.det(axes)).ravel())
        mujoco.mju_mulQuat(body.iquat, turn, principal)
        body.inertia = moments

    def _weigh_if_massless(self, body: Any) -> None:
        """Give a mass to a link with a joint, if neither it nor a link fixed to it has any."""
        parts = _rigid_parts(body)
        if not body.joints or any(part.mass for part in parts):
            return
        for part in (part for part in parts if part.geoms):
            part.explicitinertial, part.ipos = False, [math.nan, 0, 0]
            for geom in [geom for geom in part.geoms if geom.contype] or part.geoms:
                geom.density = _DENSITY
            self._mended["mass"].append(part.name)
        if not any(part.geoms for part in parts):
            body.mass, body.inertia = _TOKEN_MASS, _ball_inertia(_TOKEN_MASS)
            self._mended["shape"].append(body.name)

    def _exclude_base_contacts(self, body: Any) -> None:
        """Let the first moving links overlap the base, as MuJoCo lets all other neighbors."""
        if not body.joints or _moves(body.parent) or body.joints[0].type == _FREE:
            return
        base = body.parent
        while base.name != "world":
            for part in _rigid_parts(body) if base.geoms else ():
                self._spec.add_exclude(bodyname1=base.name, bodyname2=part.name)
            base = self._spec.worldbody if base.geoms else base.parent

    def _number(self, element: Element, key: str, default: float = 0.0) -> float:
        """Return the number in an attribute, and refuse any other text."""
        try:
            value = float(element.get(key) or default)
        except ValueError:
            value = math.nan
        if math.isnan(value):
            raise SceneError(
                f"{self._file}: the {key} of the {element.tag} at line {element.line} is "
                f"{element.get(key)!r}, which is no number."
            )
        return value


def _hide_collision_shapes(body: Any) -> None:
    """Leave a link's collision shapes out of videos, if it has visuals."""
    if not all(geom.contype for geom in body.geoms):
        for geom in body.geoms:
            geom.group = _HIDDEN_GROUP if geom.contype else geom.group


def _depth_first(body: Any) -> list[Any]:
    """Return a body and its descendants, in the order in which MuJoCo numbers them."""
    return [body, *(inner for child in body.bodies for inner in _depth_first(child))]


def _rigid_parts(body: Any) -> list[Any]:
    """Return a body and the descendants that are fixed to it."""
    fixed = (child for child in body.bodies if not child.joints)
    return [body, *(part for child in fixed for part in _rigid_parts(child))]


def _moves(body: Any) -> bool:
    """Return whether any joint carries a body."""
    return body.name != "world" and (bool(body.joints) or _moves(body.parent))


def _ball_inertia(mass: float) -> Array:
    """Return the moments of inertia of a ball with this mass, and the density of water."""
    radius = (3 * mass / (4 * math.pi * _DENSITY)) ** (1 / 3)
    return np.full(3, 0.4 * mass * radius**2)
