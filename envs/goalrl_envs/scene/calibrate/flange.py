"""The flange is the place at the end of an arm where a gripper is mounted, along its z axis."""

import re
from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.kinematic_tree import KinematicTree
from goalrl_envs.scene.settings import SceneError, list_names

_FLANGE_SITE = re.compile("attachment|flange", re.IGNORECASE)
_FINGER = re.compile("finger|jaw|gripper", re.IGNORECASE)
# A link turns about its own length if its middle is within this share of its reach of the axis.
_CENTERED = 0.3
_ALIGNED = 0.9


class Flange(NamedTuple):
    """This is a pose in the frame of a body, with the words that name it for the user."""

    body: str
    position: Array
    quaternion: Array
    description: str


def find_flange(model: Any, joints: list[int], file: str) -> Flange:
    """Return the attachment site of the arm with these joints, or else its last link's end."""
    tree = KinematicTree(model)
    links = sorted({int(model.jnt_bodyid[joint]) for joint in joints})
    ends = [link for link in links if not set(tree.subtree(link)[1:]) & set(links)]
    if not ends:
        raise SceneError(f"scene.gripper: {file} has no arm to mount it on.")
    parts = tree.subtree(ends[0])
    sites = [model.site(site) for site in np.flatnonzero(np.isin(model.site_bodyid, parts))]
    marked = [site for site in sites if _FLANGE_SITE.search(site.name)]
    # One hinged jaw looks like a wrist, so only its name tells.
    is_jaw = not marked and _FINGER.search(model.joint(tree.chain(ends[0])[-1]).name)
    if len(ends) > 1 or is_jaw:
        names = list_names([model.body(end).name for end in ends])
        raise SceneError(
            f"scene.gripper: {file} ends in {names}, so it has a gripper already, or several "
            "arms. Use a model of one arm with a bare flange, or leave out scene.gripper."
        )
    if not marked:
        return _end_of_link(tree, ends[0])
    site = min(marked, key=lambda site: site.name.lower())
    body = model.body(site.bodyid[0]).name
    return Flange(body, site.pos.copy(), site.quat.copy(), f"the site {site.name!r}")


def _end_of_link(tree: KinematicTree, link: int) -> Flange:
    """Return an empty frame that ends the link, or else the far end of the link's shape."""
    model, data = tree.model, mujoco.MjData(tree.model)
    mujoco.mj_kinematics(model, data)
    parts, anchor = tree.subtree(link), data.xanchor[tree.chain(link)[-1]]
    points = tree.outline(data, parts) - anchor
    outward = _outward(data, tree.chain(link), points)
    frames = [
        part
        for part in parts[1:]
        if not model.body_geomnum[part] and part not in model.body_parentid
    ]
    if frames:
        # URDFs often end in several frames, of which one has its z axis as a gripper needs it.
        body = max(frames, key=lambda frame: data.xmat[frame][2::3] @ outward)
        position, description = data.xpos[body], f"the frame {model.body(body).name!r}"
    else:
        body, description = link, f"the end of {model.body(link).name!r}"
        position = anchor + outward * (points @ outward).max()
    to_body, turn = data.xmat[body].reshape(3, 3).T, np.array([1.0, 0, 0, 0])
    if (to_body @ outward)[2] < _ALIGNED:
        mujoco.mju_quatZ2Vec(turn, (to_body @ outward).round(6))
    return Flange(model.body(body).name, to_body @ (position - data.xpos[body]), turn, description)


def _outward(data: Any, chain: list[int], points: Array) -> Array:
    """Return the direction in which the last link points. `points` span it, from its joint."""
    axis, anchor = data.xaxis[chain[-1]], data.xanchor[chain[-1]]
    radial = points - np.outer(points @ axis, axis)
    # The middle of the link's bounding box, in a frame that turns with the link.
    frame = np.zeros(9)
    mujoco.mju_quatZ2Vec(turn := np.zeros(4), axis)
    mujoco.mju_quat2Mat(frame, turn)
    local = points @ frame.reshape(3, 3)
    middle = frame.reshape(3, 3) @ (local.min(axis=0) + local.max(axis=0)) / 2
    across = middle - (middle @ axis) * axis
    if np.linalg.norm(across) > _CENTERED * np.linalg.norm(radial, axis=1).max() + 1e-9:
        return np.asarray(across / np.linalg.norm(across))
    away = anchor + middle - data.xanchor[chain[-2:][0]]
    return np.asarray(axis if away @ axis >= 0 else -axis)
