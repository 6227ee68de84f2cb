"""The kinematic tree says how a model's bodies, joints and actuators are connected."""

from itertools import product
from typing import Any, Literal

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.transmissions import find_couplings, joints_of_actuators, moved

FREE, BALL, SLIDE, HINGE = range(4)
Kind = Literal["fixed", "object", "driven", "roaming"]
"""A body is of one of four kinds.

A "fixed" body is carried by no joint. An "object" is moved only by contact. A "driven" body is part
of a robot with a fixed base, and a "roaming" one of a mobile robot.
"""
TURN_AS_DEGREES = np.radians(6.3)
"""Read as degrees, a hinge's range of a full turn in radians ends at this angle."""
_CORNERS = np.array(list(product((-1, 1), repeat=3)))
_UP = np.array([0, 0, 1])
_SPHERE_POINTS = np.array(
    [
        np.divide(direction, np.linalg.norm(direction))
        for direction in product(range(-2, 3), repeat=3)
        if any(direction)
    ]
)
BY_JOINT = (mujoco.mjtTrn.mjTRN_JOINT.value, mujoco.mjtTrn.mjTRN_JOINTINPARENT.value)
_BY_TENDON = mujoco.mjtTrn.mjTRN_TENDON.value
_QPOS_SIZES = {FREE: 7, BALL: 4, SLIDE: 1, HINGE: 1}


class KinematicTree:
    """This answers which joints carry a body of a compiled model, and which actuators move it."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._lineages: list[tuple[int, ...]] = [()]
        self._chains: list[tuple[int, ...]] = [()]
        # A body's parent comes before it.
        for body in range(1, model.nbody):
            parent, first = model.body_parentid[body], model.body_jntadr[body]
            self._lineages.append((*self._lineages[parent], body))
            joints = range(first, first + model.body_jntnum[body])
            self._chains.append((*self._chains[parent], *joints))
        self.joints_of_actuators = joints_of_actuators(model)
        self.couplings = find_couplings(model, self.chain)
        off = [
            group >= 0 and model.opt.disableactuator >> group & 1
            for group in model.actuator_group.tolist()
        ]
        self.enabled = np.logical_not(off)
        """This marks each actuator that `actuatorgroupdisable` has not switched off."""
        self.direct_actuators = {
            int(model.actuator_trnid[index, 0]): index
            for index in reversed(range(model.nu))
            if model.actuator_trntype[index] in BY_JOINT
            and model.jnt_type[model.actuator_trnid[index, 0]] in (SLIDE, HINGE)
        }
        """This maps each hinge or slide to the first actuator that drives that joint alone."""
        self.driven_joints = {
            joint
            for index, joints in enumerate(self.joints_of_actuators)
            if model.actuator_trntype[index] in (*BY_JOINT, _BY_TENDON)
            for joint in joints
        }
        roots = [
            self._root(model.jnt_bodyid[joint]) for joint in set().union(*self.joints_of_actuators)
        ]
        self.robot = np.array([self._root(body) in roots for body in range(model.nbody)])
        """This marks each body that moves as part of a mechanism with actuators."""
        self.static = np.array([not self.chain(body) for body in range(model.nbody)])
        self.robot_bodies = np.flatnonzero(self.robot).tolist()
        self.robot_joints = np.flatnonzero(self.robot[model.jnt_bodyid]).tolist()
        paired = np.isin(np.arange(model.ngeom), [model.pair_geom1, model.pair_geom2])
        self.solid = ((model.geom_contype | model.geom_conaffinity) != 0) | paired
        """This marks each geom that can collide."""

    def ancestry(self, body: int) -> list[int]:
        """Return the bodies from a child of the world down to this body."""
        return list(self._lineages[body])

    def chain(self, body: int) -> list[int]:
        """Return the kinematic chain: the joints that carry a body, from the world outward."""
        return list(self._chains[body])

    def subtree(self, body: int) -> list[int]:
        """Return a body and all of its descendants."""
        return [other for other in range(self.model.nbody) if body in self.ancestry(other)]

    def joints_beyond(self, body: int) -> list[int]:
        """Return the joints of a body and of all its descendants."""
        return list(np.flatnonzero(np.isin(self.model.jnt_bodyid, self.subtree(body))).tolist())

    def tied_joints(self, joints: set[int]) -> set[int]:
        """Return the joints, and all that couplings tie to them, directly or through others."""
        touched = [tied for _, _, tied in self.couplings if tied & joints and not tied <= joints]
        return self.tied_joints(joints.union(*touched)) if touched else joints

    def kind(self, body: int) -> Kind:
        """Return how a body can be moved."""
        if not self.robot[body]:
            return "object" if self.chain(body) else "fixed"
        return "roaming" if self.base_joints(body) else "driven"

    def base_joints(self, body: int) -> list[int]:
        """Return the joints of the body's floating base, or none if its base is fixed."""
        model, first_joints = self.model, []
        for joint in self.chain(body):
            carried = self.chain(model.body_parentid[model.jnt_bodyid[joint]])
            if not self.driven_joints.intersection(carried):
                first_joints.append(joint)
        floats = any(
            model.jnt_type[joint] == FREE
            or (model.jnt_type[joint] == SLIDE and joint not in self.driven_joints)
            for joint in first_joints
        )
        return first_joints if floats else []

    def placing_joints(self, body: int) -> list[int]:
        """Return the joints that inverse kinematics sets, to put the body somewhere."""
        chain = self.chain(body)
        if self.kind(body) != "driven":
            return self.base_joints(body) if self.robot[body] else chain
        actuated = [joint for joint in chain if joint in self.direct_actuators]
        return actuated or [joint for joint in chain if joint in self.driven_joints] or chain

    def dofs(self, joints: list[int]) -> Array:
        """Return the joints' degrees of freedom, as indices into `qvel`."""
        return np.flatnonzero(np.isin(self.model.dof_jntid, joints))

    def positions(self, joint: int) -> slice:
        """Return a joint's entries of `qpos`."""
        first = self.model.jnt_qposadr[joint]
        return slice(first, first + _QPOS_SIZES[self.model.jnt_type[joint]])

    def entries(self, joints: list[int]) -> Array:
        """Return several joints' entries of `qpos`, as indices."""
        return np.concatenate([np.arange(self.model.nq)[self.positions(joint)] for joint in joints])

    def geoms(self, bodies: list[int]) -> list[int]:
        """Return the bodies' geoms. Those that cannot collide count only if there are no others."""
        geoms = np.isin(self.model.geom_bodyid, bodies)
        geoms &= self.model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE.value
        solid = geoms & self.solid
        return list(np.flatnonzero(solid if solid.any() else geoms).tolist())

    def outline(self, data: Any, bodies: list[int]) -> Array:
        """Return points that span the bodies' geoms, in the pose that `data` has."""
        points = [
            data.geom_xpos[geom]
            + geom_outline(self.model, geom) @ data.geom_xmat[geom].reshape(3, 3).T
            for geom in self.geoms(bodies)
        ]
        return np.concatenate(points or [data.xpos[bodies]])

    def random_poses(
        self,
        qpos: Array,
        joints: list[int],
        count: int,
        limits: tuple[Array, Array] | None = None,
        stroke: float = 0.0,
    ) -> Array:
        """Return poses with these joints anywhere in their ranges, or in the `limits` of `qpos`.

        A hinge moves by at most half a turn, and a slide without a range by at most `stroke`.
        """
        model, random = self.model, np.random.default_rng(0)
        scalar = [joint for joint in joints if model.jnt_type[joint] in (SLIDE, HINGE)]
        entries, (lowest, highest) = model.jnt_qposadr[scalar], limits or self.position_limits()
        slides = np.where(np.isfinite(highest - lowest)[entries], np.inf, stroke)
        spans = np.where(model.jnt_type[scalar] == HINGE, np.pi, slides)
        low = np.maximum(lowest[entries], qpos[entries] - spans)
        high = np.minimum(highest[entries], qpos[entries] + spans)
        poses = np.tile(qpos, (count, 1))
        poses[:, entries] = random.uniform(low, high, (count, len(entries)))
        for ball in (joint for joint in joints if model.jnt_type[joint] == BALL):
            widest = model.jnt_range[ball, 1] if model.jnt_limited[ball] else np.pi
            poses[:, self.positions(ball)] = 1, 0, 0, 0
            for pose, axis in zip(poses, random.normal(size=(count, 3)), strict=True):
                turn = axis / np.linalg.norm(axis) * widest * random.random() ** (1 / 3)
                pose[:] = moved(model, pose, self.dofs([ball]), turn)
        return poses

    def position_limits(self) -> tuple[Array, Array]:
        """Return the limits of `qpos` that the ranges of hinges and slides set."""
        model = self.model
        low, high = np.full(model.nq, -np.inf), np.full(model.nq, np.inf)
        joints = np.flatnonzero(model.jnt_limited & np.isin(model.jnt_type, (SLIDE, HINGE)))
        low[model.jnt_qposadr[joints]], high[model.jnt_qposadr[joints]] = model.jnt_range[joints].T
        return low, high

    def _root(self, body: int) -> int | None:
        """Return the first body with a joint on the way from the world to this one, or None."""
        return next((other for other in self.ancestry(body) if self.model.body_jntnum[other]), None)


def geom_outline(model: Any, geom: int) -> Array:
    """Return points that span a geom, in the geom's frame."""
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH.value:
        mesh = model.geom_dataid[geom]
        first = model.mesh_vertadr[mesh]
        return np.asarray(model.mesh_vert[first : first + model.mesh_vertnum[mesh]])
    (center, half), kind = model.geom_aabb[geom].reshape(2, 3), model.geom_type[geom]
    if kind in (mujoco.mjtGeom.mjGEOM_SPHERE.value, mujoco.mjtGeom.mjGEOM_ELLIPSOID.value):
        return np.asarray(center + half * _SPHERE_POINTS)
    if kind == mujoco.mjtGeom.mjGEOM_CAPSULE.value:
        ends = np.sign(_SPHERE_POINTS) * [0, 0, half[2] - half[0]]
        return np.asarray(center + half[0] * _SPHERE_POINTS + ends)
    if kind == mujoco.mjtGeom.mjGEOM_CYLINDER.value:
        rim = _SPHERE_POINTS[_SPHERE_POINTS[:, 2] == 0]
        return np.asarray(center + half * np.concatenate([rim + _UP, rim - _UP]))
    return np.asarray(center + half * _CORNERS)


def distance_to_box(model: Any, data: Any, geom: int, points: Array) -> Any:
    """Return how far a point, or each of several, is from the box around a geom."""
    center, half = model.geom_aabb[geom].reshape(2, 3)
    local = (points - data.geom_xpos[geom]) @ data.geom_xmat[geom].reshape(3, 3)
    return np.linalg.norm(local - local.clip(center - half, center + half), axis=-1)
