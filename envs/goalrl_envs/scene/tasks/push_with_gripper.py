"""Beside tasks that grasp, pushing shares their work area, and the policy may use the gripper."""

from typing import Any

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.object_shape import HORIZONTAL, Shape, clearance
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.settings import SceneSettings
from goalrl_envs.scene.tasks.grasp_planner import GraspPlanner
from goalrl_envs.scene.tasks.push import push_waypoint
from goalrl_envs.scene.tasks.task import Layout, Region, Script, Task

# These are in widths of the object.
_START_HALF_WIDTH, _ROOM_BEHIND = 2.0, 0.75


class PushWithGripper(Task):
    """Goals lie on the object's surface, throughout the work area."""

    kinds = ("push",)
    priority = 1

    @staticmethod
    def applies(keypoint: Keypoint, settings: SceneSettings) -> bool:
        return settings.grasps and keypoint.kind == "object"

    def lay_out(self, layout: Layout) -> None:
        planner = GraspPlanner(layout, self.keypoint)
        area = planner.work_area()
        start = planner.start_box(area, _START_HALF_WIDTH)
        level = Box(area.low, np.where(HORIZONTAL, area.high, area.low))
        goal = planner.given_box("goal", area.low[2]) or level
        room = _ROOM_BEHIND * planner.width * HORIZONTAL
        box = planner.tool_box(Box(start.low - room, start.high + room), goal, 0)
        layout.add(self.keypoint, Region(start, goal, planner.width), box)

    def script(
        self, scene: SceneModel, settings: SceneSettings, controller: Controller, data: Any
    ) -> Script | None:
        """Return a script that closes the gripper, comes down beside the object and pushes it."""
        if (diff_ik := controller.diff_ik) is None or controller.others or settings.orientation:
            return None
        solver, keypoint = IKSolver(scene, 4 * diff_ik.step), self.keypoint
        start, shape = solver.point(scene.start, keypoint), Shape.of(solver, scene.start, keypoint)
        closed = scene.start if scene.gripper is None else scene.gripper.opened(scene.start, 0)
        low = solver.solve(closed, scene.tool, start, diff_ik.down).qpos
        # The object may be turned, with a corner toward the tool.
        radius = clearance(solver, keypoint, low, start, share=1) + shape.width / 4
        tolerance, closing = settings.of("tolerance", self.name), [-1.0] * bool(controller.grip)

        def act(goal: Array) -> Array:
            tool, body = data.site_xpos[[scene.tool.site, keypoint.site]]
            waypoint = push_waypoint(tool[:2], body[:2], goal[:2], radius, diff_ik.step, tolerance)
            height = body[2]
            if tool[2] - body[2] > shape.top:
                behind = (body - goal)[:2]
                waypoint = body[:2] + 1.1 * radius * behind / max(np.linalg.norm(behind), 1e-9)
                waypoint = waypoint.clip(diff_ik.low[:2], diff_ik.high[:2])
                height += 3 * shape.top * (np.linalg.norm((tool - body)[:2]) < 0.9 * radius)
            return np.append(diff_ik.action_toward(np.append(waypoint, height)), closing)

        return act


TASK = PushWithGripper
