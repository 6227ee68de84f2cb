"""This module finds links that overlap by design, and whose contact would jam a joint.

MuJoCo ignores contacts between a link and its parent, but not if the parent is a fixed base. It
also collides a mesh as its convex hull, which may reach into a neighbor that the real part clears.
"""

from collections import Counter
from itertools import product
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.gripper import Gripper
from goalrl_envs.scene.inspect.kinematic_tree import SLIDE, KinematicTree

_POSES = 40
# These are fractions of the poses.
_ALWAYS, _MOSTLY = 0.9, 0.5
_MAX_JOINTS_BETWEEN_NEIGHBORS = 2
_FLUSH_METERS = 1e-5


def overlapping_links(
    tree: KinematicTree, home: Array, gripper: Gripper | None = None
) -> tuple[tuple[str, str], ...]:
    """Return the names of each pair of bodies between which contacts should be excluded.

    The links of a `gripper` that is to move are tried in its own poses too.
    """
    model, data = tree.model, mujoco.MjData(tree.model)
    driven = [joint for joint in tree.robot_joints if not tree.base_joints(model.jnt_bodyid[joint])]
    poses = tree.random_poses(home, driven, _POSES)
    at_rest = _touching(tree, data, home)
    at_rest |= _flush_with_the_base(tree, data)
    counts = Counter(pair for pose in poses for pair in _touching(tree, data, pose))
    pairs = [
        pair
        for pair in sorted({*at_rest, *counts})
        if driven and _is_by_design(tree, pair, pair in at_rest, counts[pair] / _POSES)
    ]
    if gripper is not None:
        pairs = sorted({*pairs, *_touching_in_every_grip(tree, data, home, gripper)})
    return tuple((model.body(first).name, model.body(second).name) for first, second in pairs)


def _touching(tree: KinematicTree, data: Any, qpos: Array) -> set[tuple[int, int]]:
    """Return the pairs of bodies that are in contact, but for contacts that the file asks for."""
    model, data.qpos = tree.model, qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    asked = set(map(frozenset, np.transpose([model.pair_geom1, model.pair_geom2]).tolist()))
    geoms = data.contact.geom[data.contact.exclude == 0].tolist()
    # A flex has no geom.
    bodies = (
        model.geom_bodyid[pair].tolist()
        for pair in geoms
        if min(pair) >= 0 and frozenset(pair) not in asked
    )
    return {(min(pair), max(pair)) for pair in bodies}


def _touching_in_every_grip(
    tree: KinematicTree, data: Any, home: Array, gripper: Gripper
) -> set[tuple[int, int]]:
    """Return the pairs of finger links that touch however far the gripper is open.

    A URDF closes a four-bar linkage by mimic joints, and random poses would tear that apart.
    """
    links = {
        body for joint in gripper.joints for body in tree.subtree(tree.model.jnt_bodyid[joint])
    }
    touching = (_touching(tree, data, gripper.opened(home, share)) for share in (0, 0.5, 1))
    return {pair for pair in set.intersection(*touching) if links.issuperset(pair)}


def _flush_with_the_base(tree: KinematicTree, data: Any) -> set[tuple[int, int]]:
    """Return the pairs of a fixed base and a first link that sits on it without any gap.

    Rounding gives those a contact now and then, with hundreds of newtons.
    """
    model, owners = tree.model, tree.model.geom_bodyid
    solid = np.flatnonzero(tree.solid).tolist()
    bases = [geom for geom in solid if tree.static[owners[geom]]]
    links = [geom for geom in solid if len(tree.chain(owners[geom])) == 1]
    return {
        (int(min(owners[[base, link]])), int(max(owners[[base, link]])))
        for base, link in product(bases, links)
        if model.body_rootid[owners[base]] == model.body_rootid[owners[link]]
        and mujoco.mj_geomDistance(model, data, base, link, _FLUSH_METERS, None) < _FLUSH_METERS
    }


def _is_by_design(tree: KinematicTree, pair: tuple[int, int], at_rest: bool, share: float) -> bool:
    """Return whether a contact, seen in a `share` of all poses, is one that no real robot has."""
    model = tree.model
    inner, outer = sorted(pair, key=lambda body: len(tree.chain(body)))
    if tree.kind(outer) != "driven" or tree.kind(inner) not in ("driven", "fixed"):
        return False
    between = len(set(tree.chain(inner)) ^ set(tree.chain(outer)))
    if model.body_rootid[inner] != model.body_rootid[outer]:
        # The world's geoms are excluded all at once, so only a link that cannot leave them may be.
        only_turns = between == 1 and model.jnt_type[tree.chain(outer)[0]] != SLIDE
        return bool(tree.static[inner]) and only_turns and at_rest and share >= _ALWAYS
    if tree.static[inner] and between == 1:
        hulls = (model.geom_type[tree.geoms(list(pair))] == mujoco.mjtGeom.mjGEOM_MESH.value).all()
        return bool(at_rest or hulls or share >= _MOSTLY)
    neighbors = between <= _MAX_JOINTS_BETWEEN_NEIGHBORS
    return share >= _ALWAYS or (neighbors and at_rest and share >= _MOSTLY)
