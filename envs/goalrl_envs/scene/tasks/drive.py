"""In the drive task, a mobile robot moves itself to the goal."""

import numpy as np

from goalrl_envs.scene.inspect import dynamics
from goalrl_envs.scene.inspect.object_shape import HORIZONTAL
from goalrl_envs.scene.inspect.scene_model import Keypoint
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.task import START_FRACTION, Layout, Region, Task, tolerance_for

# Goals lie up to this many of the vehicle's lengths away.
_MAX_LENGTHS = 2


class Drive(Task):
    """Goals lie around the vehicle, as far away as it gets in a few seconds. It has no script."""

    kinds = ("reach",)

    @staticmethod
    def applies(keypoint: Keypoint, settings: SceneSettings) -> bool:
        return keypoint.kind == "roaming"

    def lay_out(self, layout: Layout) -> None:
        solver, qpos, keypoint = layout.solver, layout.qpos, self.keypoint
        tree, point = solver.scene.tree, solver.point(qpos, keypoint)
        robot = tree.outline(solver.forward(qpos), tree.robot_bodies)
        tall = float(np.ptp(robot[:, 2]))
        start, goal = (
            Box.given(layout.settings, key, keypoint.task, point[2], tall)
            for key in ("start", "goal")
        )
        axes = HORIZONTAL & (np.abs(solver.jacobian(qpos, keypoint)[:3]).max(axis=1) > 0.1)
        if goal is None:
            center = point if start is None else start.center
            length = float(np.ptp(robot[:, :2], axis=0).max())
            box = Box.around(center, self._range(layout, _MAX_LENGTHS * length) * axes)
            # The base's joints may have limits.
            ends = (solver.solve(qpos, keypoint, corner).point for corner in box)
            goal = Box(*(np.where(axes, end, center) for end in ends))
        start = start or Box.around(point, START_FRACTION * goal.half * axes)
        layout.add(keypoint, Region(start, goal, tolerance_for(start, goal, int(axes.sum()))), None)

    def _range(self, layout: Layout, wanted: float) -> float:
        """Return how far the vehicle gets at full control, up to the `wanted` distance."""
        actuators = list(map(layout.solver.scene.actuator, layout.actuators))
        trips = dynamics.vehicle_trips(layout.solver, layout.qpos, self.keypoint, actuators, wanted)
        farthest = max((traveled for traveled, _ in trips), default=0)
        if farthest < 0.01 * wanted:
            raise SceneError(
                f"nothing can move {self.keypoint.name!r}: at full control it stays in place."
            )
        return farthest


TASK = Drive
