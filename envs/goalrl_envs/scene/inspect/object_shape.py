"""This module measures an object's size, and the room that it needs beside the tool."""

from typing import NamedTuple

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.scene_model import Keypoint
from goalrl_envs.scene.inspect.workspace import directions

HORIZONTAL = np.array([True, True, False])
"""This mask selects the horizontal axes."""
# An origin that is more than this fraction of the width off center does not stand for the object.
_OFF_CENTER = 0.25


class Shape(NamedTuple):
    """This is the extent of an object as it rests, with heights measured from its keypoint."""

    width: float
    bottom: float
    top: float

    @classmethod
    def of(cls, solver: IKSolver, qpos: Array, keypoint: Keypoint) -> "Shape":
        """Measure the object that a keypoint is on, in a pose."""
        tree, point = solver.scene.tree, solver.point(qpos, keypoint)
        body = solver.model.jnt_bodyid[keypoint.joints[-1]]
        points = tree.outline(solver.data, tree.subtree(body)) - point
        return cls(
            float(np.ptp(points[:, :2], axis=0).max()), points[:, 2].min(), points[:, 2].max()
        )


def offset_to_center(solver: IKSolver, qpos: Array, keypoint: Keypoint) -> Array | None:
    """Return the way from a body's origin to the middle of its geoms, in the body's frame.

    It is None if the origin is near the middle, or straight above or below it within the body.
    """
    tree, point = solver.scene.tree, solver.point(qpos, keypoint)
    bodies = tree.subtree(keypoint.body)
    fixed = [body for body in bodies if tree.chain(body) == tree.chain(keypoint.body)]
    points = tree.outline(solver.data, fixed) - point
    middle, extent = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0)
    allowed = _OFF_CENTER * extent + [0, 0, extent[2] / 2]
    if not tree.geoms(fixed) or (np.abs(middle) <= allowed).all():
        return None
    return np.asarray(middle @ solver.data.site_xmat[keypoint.site].reshape(3, 3))


def bodies_of(solver: IKSolver, keypoint: Keypoint) -> Array:
    """Return a mask of all bodies that belong to a keypoint's object."""
    bodies = solver.scene.tree.subtree(solver.model.jnt_bodyid[keypoint.joints[0]])
    return np.isin(np.arange(solver.model.nbody), bodies)


def clearance(
    solver: IKSolver, keypoint: Keypoint, pose: Array, at_tool: Array, share: float = 0.75
) -> float:
    """Return how far from `at_tool` an object must be, to clear the robot on a `share` of sides."""
    width, bodies = Shape.of(solver, pose, keypoint).width, bodies_of(solver, keypoint)
    units = [direction / np.linalg.norm(direction) for direction in directions(HORIZONTAL)]
    for distance in width * np.arange(0.5, 8, 0.25) if len(keypoint.dofs) > 1 else ():
        poses = (
            solver.solve(pose, keypoint, at_tool + distance * direction).qpos for direction in units
        )
        if sum(solver.collides(qpos, bodies, solver.scene.tree.robot) for qpos in poses) <= (
            1 - share
        ) * len(units):
            return float(distance)
    return width
