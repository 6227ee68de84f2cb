"""This module measures the end effector (the tool), with its tip and its direction."""

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.inverse_kinematics import DOWN, IKSolver
from goalrl_envs.scene.inspect.kinematic_tree import BALL, HINGE

_TIP_FRACTION = 0.03
# The middle of a hand that lies on an axis is within this fraction of its size from it.
_ON_AXIS = 0.3


def hand(solver: IKSolver) -> list[int]:
    """Return the bodies that the arm's last joint carries, or the last joint that has geoms."""
    tree, joints = solver.scene.tree, solver.scene.tool.joints
    hands = [tree.subtree(solver.model.jnt_bodyid[joint]) for joint in reversed(joints)]
    return next(filter(tree.geoms, hands), hands[0])


def pointing(solver: IKSolver, qpos: Array) -> Array:
    """Return the direction in which the tool points, in the tool's frame.

    That is along its last joint if the hand lies on that axis, and otherwise the axis of the tool's
    body that leads best from that joint to its bulk.
    """
    scene, data = solver.scene, solver.forward(qpos)
    joints, frame = scene.tool.joints, data.xmat[scene.tool.body].reshape(3, 3)
    points = (scene.tree.outline(data, hand(solver)) - data.xanchor[joints[-1]]) @ frame
    middle, size = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0).max()
    axis = data.xaxis[joints[-1]] @ frame
    kinds = scene.model.jnt_type[joints]
    if (
        len(joints) > 2
        and HINGE in kinds
        and kinds[-1] != BALL
        and np.linalg.norm(np.cross(middle, axis)) <= _ON_AXIS * size
    ):
        # A flange's bulk may lie behind its joint, so the link before it shows the way.
        link = scene.tree.outline(data, [scene.model.jnt_bodyid[joints[-2]]])
        link = (link - data.xanchor[joints[-1]]) @ frame
        behind = (link.min(axis=0) + link.max(axis=0)) / 2
        if scene.model.jnt_bodyid[joints[-2]] in hand(solver):
            behind = (data.xanchor[joints[-2]] - data.xanchor[joints[-1]]) @ frame
        offset = middle - behind
    else:
        offset = middle if np.linalg.norm(middle) >= 0.05 * size else DOWN @ frame
        axis = np.eye(3)[np.abs(offset).argmax()]
    direction = frame @ axis * (1 if offset @ axis >= 0 else -1)
    return np.asarray(direction @ data.site_xmat[scene.tool.site].reshape(3, 3))


def tip(solver: IKSolver, qpos: Array) -> Array:
    """Return the point at which the tool's body ends, in the tool's frame."""
    scene, direction = solver.scene, pointing(solver, qpos)
    bodies = scene.tree.subtree(scene.tool.body)
    bodies = bodies if scene.tree.geoms(bodies) else hand(solver)
    points = _in_tool_frame(solver, scene.tree.outline(solver.data, bodies))
    heights = points @ direction
    end = points[heights >= heights.max() - _TIP_FRACTION * np.ptp(heights)]
    return np.asarray((end.min(axis=0) + end.max(axis=0)) / 2)


def with_gripper(solver: IKSolver, qpos: Array, opened: bool) -> Array:
    """Return the pose with any gripper open or closed, unless it would then be inside an object."""
    gripper, tree = solver.scene.gripper, solver.scene.tree
    if gripper is None:
        return qpos
    pose = gripper.opened(qpos, opened)
    return qpos if solver.collides(pose, tree.robot, ~(tree.robot | tree.static)) else pose


def _in_tool_frame(solver: IKSolver, points: Array) -> Array:
    """Convert points from the world's frame to the tool's, in the solver's present pose."""
    site = solver.data.site(solver.scene.tool.site)
    return np.asarray((points - site.xpos) @ site.xmat.reshape(3, 3))
