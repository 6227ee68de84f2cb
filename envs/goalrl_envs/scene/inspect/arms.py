"""This module finds a model's arms, and where each ends and its gripper begins.

It goes by the mechanism's shape, and never by names. A link is a body with a joint, together with
all bodies that are fixed to it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.kinematic_tree import (
    HINGE,
    SLIDE,
    KinematicTree,
    distance_to_box,
    geom_outline,
)
from goalrl_envs.scene.inspect.transmissions import measure

_MAX_FINGER_JOINTS, _MIN_FINGERS_OF_A_HAND = 5, 3
# Of the two largest fingers, the smaller has at least this fraction of the other's size.
_ALIKE = 0.4
# These are fractions of a jaw's length: the gap when it is shut and when it is open, how far its
# tip is beyond its hinge as seen from the wrist, and how far its middle is from its axis.
_SHUT, _OPEN, _OUTWARD, _LEVER = 0.2, 0.4, 0.3, 0.25
_JAW_POSES, _PARALLEL = 25, 0.2
_UNLIMITED_STROKE = 0.5


class Arm(NamedTuple):
    """An arm is a chain of joints from a fixed base to a hand.

    Attributes:
        joints: The joints that carry the hand, from the base outward.
        hand: The body that holds the fingers, or the last link if there are none.
        fingers: The first body of each finger, or of the one moving jaw.
        length: The distance from the base to the hand's end, along the links and slides.
    """

    joints: list[int]
    hand: int
    fingers: list[int]
    length: float


def find_arms(tree: KinematicTree, qpos: Array) -> list[Arm]:
    """Return the arms, longest first. Lesser chains, such as a camera's mount, are left out."""
    search = _ArmSearch(tree, qpos)
    found = [arm for link in search.powered_links(0) for arm in search.follow(link)]
    arms: list[Arm] = []
    for arm in sorted(found, key=lambda arm: -len(arm.joints)):
        if all(_is_rival(tree, arm, other) for other in arms):
            arms.append(arm)
    return arms


def are_one_hand(tree: KinematicTree, arms: list[Arm], qpos: Array) -> bool:
    """Return whether these chains are the fingers of a hand that is mounted without an arm."""
    measure(tree.model, data := mujoco.MjData(tree.model), qpos)
    roots = data.xanchor[[arm.joints[0] for arm in arms]]
    return (
        len(arms) >= _MIN_FINGERS_OF_A_HAND
        and all(len(arm.joints) <= _MAX_FINGER_JOINTS and not arm.fingers for arm in arms)
        and np.ptp(roots, axis=0).max() < max(arm.length for arm in arms)
    )


def _is_rival(tree: KinematicTree, arm: Arm, longer: Arm) -> bool:
    """Return whether a chain is an arm in its own right, beside a longer one."""
    shared = set(arm.joints) & set(longer.joints)
    own, others = (set(chain.joints) - shared for chain in (arm, longer))
    # The legs of a parallel robot are one mechanism.
    apart = tree.tied_joints(own).isdisjoint(others)
    return apart and len(own) >= max(3 if shared else 2, len(others) / 2)


class _ArmSearch:
    """This walks from each base outward, until the links become fingers or end."""

    def __init__(self, tree: KinematicTree, qpos: Array) -> None:
        self._tree, self._model, self._qpos = tree, tree.model, qpos
        self._data = mujoco.MjData(tree.model)
        measure(tree.model, self._data, qpos)
        self._powered = tree.tied_joints(set().union(*tree.joints_of_actuators))

    def powered_links(self, parent: int) -> list[int]:
        """Return the links on a parent link in or beyond which an actuator moves a joint."""
        return [
            link
            for link in self._links_on(parent)
            if self._tree.kind(link) == "driven"
            and self._powered.intersection(self._tree.joints_beyond(link))
        ]

    def follow(self, link: int) -> Iterator[Arm]:
        """Yield each arm that this link is a part of."""
        branches, powered = self._links_on(link), self.powered_links(link)
        if self._are_fingers(link, branches):
            yield self._arm(link, branches)
        elif len(powered) == 1 and self._is_jaw(link, powered[0]):
            yield self._arm(link, powered)
        elif not powered:
            yield self._arm(link, [])
        else:
            for branch in powered:
                yield from self.follow(branch)

    def _arm(self, link: int, fingers: list[int]) -> Arm:
        """Return the arm that ends with this link."""
        tree = self._tree
        lineages = [set(tree.ancestry(self._model.body_parentid[body])) for body in fingers]
        hand = int(max(set.intersection(*lineages))) if fingers else link
        end = self._outline(tree.subtree(link)) - self._data.xanchor[tree.chain(link)[-1]]
        length = self._length_to(link) + float(np.linalg.norm(end, axis=1).max())
        return Arm(tree.chain(link), hand, fingers, length)

    def _are_fingers(self, link: int, branches: list[int]) -> bool:
        """Return whether the branches on a link are alike, and small beside what carries them."""
        if len(branches) < 2:
            return False
        depth = max(self._depth(link, branch) for branch in branches)
        extents = (np.ptp(self._outline(self._tree.subtree(body)), axis=0) for body in branches)
        *_, second, largest = sorted(map(np.linalg.norm, extents))
        small = depth == 1 or second < min(map(self._length_to, branches))
        return bool(depth <= _MAX_FINGER_JOINTS and small and second >= _ALIKE * largest)

    def _is_jaw(self, link: int, jaw: int) -> bool:
        """Return whether a last link opens and shuts against the link that carries it."""
        tree, model, data = self._tree, self._model, self._data
        carrying, joint = tree.chain(link), int(model.body_jntadr[jaw])
        if len(carrying) < 2 or self._depth(link, jaw) > 2 or model.body_jntnum[jaw] > 1:
            return False
        axis, anchor = data.xaxis[joint], data.xanchor[joint]
        # A jaw's knuckles bend in one plane, and a wrist's joints do not.
        if np.abs(np.cross(data.xaxis[tree.joints_beyond(jaw)], axis)).max() > _PARALLEL:
            return False
        wrist, turns = data.xanchor[carrying[-1]], model.jnt_type[joint] == HINGE
        if not turns and (model.jnt_type[joint] != SLIDE or self._extends_reach(link, axis)):
            return False
        points = self._outline(tree.subtree(jaw))
        across = np.cross(points - (anchor if turns else wrist), axis)
        tip = points[(radii := np.linalg.norm(across, axis=1)).argmax()]
        ends = model.jnt_range[joint] if model.jnt_limited[joint] else (-np.pi, np.pi)
        moves = np.linspace(ends[0], ends[1], _JAW_POSES) - self._qpos[model.jnt_qposadr[joint]]
        if turns:
            length = radii.max()
            middle = np.linalg.norm(across.min(axis=0) + across.max(axis=0)) / 2
            path = anchor + _turned(tip - anchor, axis, moves)
            beyond = np.linalg.norm(path - wrist, axis=1) - np.linalg.norm(anchor - wrist)
            possible = (beyond > _OUTWARD * length) & (middle > _LEVER * length)
        else:
            length, path = np.ptp(ends), tip + np.outer(moves, axis)
            # A finger is longer than it is thick, unlike a rod that slides along itself.
            possible = np.full(len(path), np.ptp(across, axis=0).max() > np.ptp(points @ axis))
        gaps = _distances(tree, data, np.flatnonzero(model.body_weldid == link).tolist(), path)
        return bool((possible & (gaps < _SHUT * length)).any() and gaps.max() > _OPEN * length)

    def _extends_reach(self, link: int, direction: Array) -> bool:
        """Return whether the joints that carry a link cannot move it in a direction."""
        jacobian = np.zeros((3, self._model.nv))
        mujoco.mj_jacBodyCom(self._model, self._data, jacobian, None, link)
        few = len(self._tree.chain(link)) <= 3
        return bool(few and np.linalg.norm(jacobian @ np.linalg.pinv(jacobian) @ direction) < 0.5)

    def _links_on(self, parent: int) -> list[int]:
        """Return the first body of each link that is jointed to a parent link, or to the world."""
        model = self._model
        on_parent = model.body_weldid[model.body_parentid] == parent
        return list(np.flatnonzero(on_parent & (model.body_jntnum > 0)).tolist())

    def _depth(self, link: int, branch: int) -> int:
        """Return the most joints in a row on a branch of a link."""
        tree = self._tree
        return max(len(tree.chain(body)) for body in tree.subtree(branch)) - len(tree.chain(link))

    def _length_to(self, link: int) -> float:
        """Return the distance from the base to a link's joint, with half of each slide's stroke."""
        model, joints = self._model, self._tree.chain(link)
        base = self._data.xpos[model.body_rootid[link]]
        spans = np.linalg.norm(np.diff([base, *self._data.xanchor[joints]], axis=0), axis=1)
        strokes = np.where(model.jnt_limited, np.ptp(model.jnt_range, axis=1), _UNLIMITED_STROKE)
        return float(spans.sum() + (strokes * (model.jnt_type == SLIDE))[joints].sum() / 2)

    def _outline(self, bodies: list[int]) -> Array:
        """Return points that span the bodies."""
        return self._tree.outline(self._data, bodies)


def _turned(vector: Array, axis: Array, angles: Array) -> Array:
    """Return the vector turned about an axis by each of the angles."""
    along = axis * (vector @ axis)
    turning = np.outer(np.cos(angles), vector - along)
    return np.asarray(along + turning + np.outer(np.sin(angles), np.cross(axis, vector)))


def _distances(tree: KinematicTree, data: Any, bodies: list[int], points: Array) -> Array:
    """Return each point's distance from the bodies: from a mesh's vertices, or a bounding box."""
    model, distances = tree.model, np.full(len(points), np.inf)
    for geom in tree.geoms(bodies):
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH.value:
            local = (points - data.geom_xpos[geom]) @ data.geom_xmat[geom].reshape(3, 3)
            vertices = geom_outline(model, geom)
            gaps = [np.linalg.norm(vertices - point, axis=1).min() for point in local]
        else:
            gaps = distance_to_box(model, data, geom, points)
        distances = np.minimum(distances, gaps)
    return distances
