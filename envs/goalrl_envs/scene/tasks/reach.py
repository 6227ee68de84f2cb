"""In the reach task, the robot brings a point of itself, usually its end effector, to the goal."""

from typing import Any

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.end_effector import pointing
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.inspect.workspace import Box, Workspace, fit_box
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.task import START_FRACTION, Layout, Region, Script, Task, tolerance_for

# The goal box tries these fractions of the workspace, which is a shell, or a box for a gantry.
_HALVES, _GANTRY_HALVES = (0.3, 0.25, 0.2, 0.15), (0.8, 0.6, 0.45, 0.3, 0.15)
# Around a start pose that is given, it also tries these.
_LAST_HALVES = (0.1, 0.05)
_OTHER_POSES = 4
_TOO_WIDE = 2
# An arm is ready to work at these fractions of its reach, ahead of its base and above it.
_READY_DISTANCE, _READY_HEIGHT = 0.5, 0.25
# The home pose is left if it has less than this fraction of the ready pose's dexterity.
_POOR = 0.4


class Reach(Task):
    """Goals lie in a box that the arm can reach throughout without a collision."""

    kinds = ("reach",)

    @staticmethod
    def applies(keypoint: Keypoint, settings: SceneSettings) -> bool:
        return keypoint.kind == "driven"

    def lay_out(self, layout: Layout) -> None:
        is_tool = self.keypoint is layout.solver.scene.tool
        if is_tool and layout.settings.grasps and layout.settings.of("goal_low", self.name) is None:
            self._lay_out_above_the_work(layout)
            return
        workspace = Workspace(layout.solver, self.keypoint, layout.qpos)
        layout.qpos, region = _find_region(
            workspace, layout.settings, layout.pose_is_fixed, layout.down if is_tool else None
        )
        layout.pose_is_fixed = True
        both = region.start.joined(region.goal)
        margin = region.tolerance * (both.half > 0)
        layout.add(
            self.keypoint, region, Box(both.low - margin, both.high + margin) if is_tool else None
        )

    def script(
        self, scene: SceneModel, settings: SceneSettings, controller: Controller, data: Any
    ) -> Script | None:
        """Return a script that moves the tool straight to the goal, if actions move only that."""
        if (diff_ik := controller.diff_ik) is None or controller.others or settings.orientation:
            return None
        if self.keypoint is not scene.tool:
            return None
        return lambda goal: np.append(diff_ik.action_toward(goal), [0.0] * bool(controller.grip))

    def _lay_out_above_the_work(self, layout: Layout) -> None:
        """Put the goals in the upper half of the box that another task has given the tool."""
        box = next(box for box in layout.tool_boxes if box is not None)
        goal = Box(box.center - box.half * [0.8, 0.8, 0], box.center + 0.8 * box.half)
        start = Box.around(layout.solver.point(layout.qpos, self.keypoint), 0)
        layout.add(self.keypoint, Region(start, goal, tolerance_for(start, goal, 3)), box)


TASK = Reach


def _find_region(
    workspace: Workspace, settings: SceneSettings, pose_is_fixed: bool, down: Array | None
) -> tuple[Array, Region]:
    """Return the start pose, and the region of a keypoint that the arm carries."""
    solver, keypoint = workspace.solver, workspace.keypoint
    if workspace.size < 1e-6:
        raise SceneError(
            f"nothing can move {keypoint.name!r}: it lies on the axes of its joints, or the "
            "robot is blocked. Name a body or a site farther out."
        )
    qpos, height = workspace.poses[0], workspace.points[0, 2]
    start, goal = (Box.given(settings, key, keypoint.task, height) for key in ("start", "goal"))
    for key, box in (("start", start), ("goal", goal)):
        if box is not None and box.half.max() > _TOO_WIDE * workspace.size:
            raise _out_of_reach(workspace, key)
    if goal is None:
        if start is not None and not pose_is_fixed:
            qpos = _pose_in(workspace, start, "start", down)
        qpos, goal = _fit_goal_box(workspace, qpos, pose_is_fixed or start is not None, down)
    elif not pose_is_fixed:
        qpos = _pose_in(workspace, start or goal, "start" if start else "goal", down)
    if start is None:
        near = Box.around(solver.point(qpos, keypoint), START_FRACTION * goal.half)
        varies = not pose_is_fixed and all(
            workspace.reaches(qpos, point, down) is not None for point in near.points()
        )
        start = near if varies else Box.around(near.center, 0)
    return qpos, Region(start, goal, tolerance_for(start, goal, min(keypoint.freedom, 3)))


def _pose_in(workspace: Workspace, box: Box, key: str, down: Array | None) -> Array:
    """Return a pose with the keypoint in the user's "start" or "goal" box."""
    poses = (
        pose for point in (box.center, *box.points()) for pose in workspace.poses_at(point, down)
    )
    inside = ((workspace.points >= box.low) & (workspace.points <= box.high)).all(axis=1)
    if (pose := next(poses, next(iter(workspace.poses[inside]), None))) is None:
        raise _out_of_reach(workspace, key)
    return pose


def _out_of_reach(workspace: Workspace, key: str) -> SceneError:
    """Return the error for a box of the user's that lies outside the workspace."""
    low, high = (end.round(2).tolist() for end in workspace.bounds)
    return SceneError(
        f"scene.{key}_low and scene.{key}_high go out of reach: {workspace.keypoint.name!r} "
        f"moves only within {low} to {high}, in metres."
    )


def _fit_goal_box(
    workspace: Workspace, home: Array, pose_is_fixed: bool, down: Array | None
) -> tuple[Array, Box]:
    """Return a start pose and a reachable goal box around it. The home pose is tried first."""
    solver, keypoint, axes = workspace.solver, workspace.keypoint, workspace.axes
    others = [] if pose_is_fixed else workspace.most_dexterous(_OTHER_POSES)
    first = [home] if pose_is_fixed or not solver.is_blocked(home) else []
    if not pose_is_fixed and (ready := _ready_pose(workspace)) is not None:
        # A file's zero pose is often stretched out, or at a joint's limit.
        is_poor = workspace.dexterity(home) < _POOR * workspace.dexterity(ready)
        first = [ready] if is_poor else [*first, ready]
    fractions = _GANTRY_HALVES if workspace.only_slides else _HALVES
    tries = [
        (first, fractions[:2]),
        (first, fractions[2:]),
        *((others, [fraction]) for fraction in fractions),
        (first if pose_is_fixed else [], _LAST_HALVES),
    ]
    for poses, sizes in tries if keypoint.freedom >= axes.sum() else ():
        for pose in poses:
            if (
                box := _box_around(workspace, pose, np.array(sizes) * workspace.size, down)
            ) is None:
                continue
            # From the middle, no goal is far.
            middle = None if pose_is_fixed else workspace.reaches(pose, box.center, down)
            return pose if middle is None else middle, box
    if not pose_is_fixed and keypoint.freedom >= axes.sum():
        # No roomy box fits into a thin shell, so goals are drawn in the part of one that is in it.
        pose = others[0]
        return pose, Box.around(solver.point(pose, keypoint), _HALVES[-1] * workspace.size * axes)
    # It moves on a curve or a surface, and goals are drawn on that.
    pose = (first + others)[0]
    flat = solver.point(pose, keypoint)
    return pose, Box(*(np.where(axes, end, flat) for end in workspace.bounds))


def _ready_pose(workspace: Workspace) -> Array | None:
    """Return a pose with the tool in front of the arm, at best pointing down, or None."""
    solver = workspace.solver
    if (
        workspace.only_slides
        or not workspace.axes.all()
        or workspace.keypoint is not solver.scene.tool
    ):
        return None
    height = workspace.base[2] + _READY_HEIGHT * (workspace.bounds.high[2] - workspace.base[2])
    poses = (
        pose
        for level in workspace.points_in_front([_READY_DISTANCE])
        for down in (pointing(solver, workspace.poses[0]), None)
        for pose in workspace.poses_at(np.append(level, height), down)
    )
    return next(poses, None)


def _box_around(workspace: Workspace, pose: Array, halves: Array, down: Array | None) -> Box | None:
    """Return a box around a pose with the first of the half widths that IK reaches, or None."""

    def passes(point: Array, _: Array) -> bool:
        return workspace.reaches(pose, point, down) is not None

    return fit_box(workspace.solver.point(pose, workspace.keypoint), halves, workspace.axes, passes)
