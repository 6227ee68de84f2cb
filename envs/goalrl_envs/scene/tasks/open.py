"""In the open task, the robot moves the joint of a drawer, door, button or knob to the goal."""

from functools import reduce
from typing import Any

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.grasp import Extent
from goalrl_envs.scene.inspect.handle import Handle, JointPath, is_pressed
from goalrl_envs.scene.inspect.inverse_kinematics import DOWN, IKSolver
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.runtime.goal_vector import GoalEntry, Part
from goalrl_envs.scene.runtime.observation_entries import label_of
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.handle_planner import HandlePlanner
from goalrl_envs.scene.tasks.handle_script import HandleScript
from goalrl_envs.scene.tasks.reset_sampler import MIN_GOAL_DISTANCE, ResetSampler
from goalrl_envs.scene.tasks.task import Layout, Region, Script, Task

# These are fractions of the range that the tool can follow. Goals keep clear of its hard stops.
_TOLERANCE, _INSET = 0.1, 0.1
_DRAWS = 200


class Open(Task):
    """Goals are positions of the joint, as far as the tool can follow its handle."""

    kinds = ("open",)
    drives_gripper = True
    order = 2
    _path: JointPath | None = None

    @staticmethod
    def applies(keypoint: Keypoint, settings: SceneSettings) -> bool:
        return keypoint.goal_joint is not None

    def held_extent(self, solver: IKSolver) -> Extent:
        start = solver.scene.start
        if is_pressed(JointPath(solver, start, self.keypoint), DOWN):
            return Extent(0, 0)
        thickness, depth, _ = Handle.at(solver, start, self.keypoint).sides
        return Extent(float(thickness), float(min(depth, 2 * thickness)))

    def lay_out(self, layout: Layout) -> None:
        solver, planner = layout.solver, HandlePlanner(layout, self.keypoint)
        grasp, path = planner.find(), planner.path
        if not layout.pose_is_fixed:
            layout.qpos, layout.pose_is_fixed = grasp.start, True
        layout.down = solver.downward(layout.qpos, solver.scene.tool)
        low, high = grasp.positions[0], grasp.positions[-1]
        inset = _INSET * (high - low)
        start = self._given(layout.settings, "start", path) or Box.around(np.array([path.rest]), 0)
        goal = self._given(layout.settings, "goal", path) or Box(
            *np.array([[low + inset], [high - inset]])
        )
        points = [solver.point(pose, solver.scene.tool) for pose in (layout.qpos, grasp.start)]
        points += map(path.point, grasp.positions)
        box = reduce(Box.joined, (Box.around(point, planner.standoff / 2) for point in points))
        layout.add(self.keypoint, Region(start, goal, _TOLERANCE * (high - low)), box)

    def parts(
        self, scene: SceneModel, settings: SceneSettings, sampler: ResetSampler
    ) -> dict[str, Part]:
        entries = [scene.model.jnt_qposadr[self.keypoint.goal_joint]]
        entry = GoalEntry(
            f"{label_of(scene, self.keypoint)}.joint", 1, lambda data: data.qpos[entries]
        )
        return {f"{self.keypoint.name}-joint": Part(entry, settings.of("tolerance", self.name))}

    def adjust_start(
        self, sampler: ResetSampler, random: np.random.Generator, qpos: Array
    ) -> Array:
        """Return the pose with the joint in its start range, and the tool shifted at random."""
        qpos, (low, high) = qpos.copy(), sampler.box("start", self.keypoint)[:, 0]
        qpos[sampler.scene.model.jnt_qposadr[self.keypoint.goal_joint]] = random.uniform(low, high)
        return sampler.with_tool_shifted(random, qpos)

    def sample_goal(
        self, sampler: ResetSampler, random: np.random.Generator, start: Array
    ) -> Array:
        position = start[sampler.scene.model.jnt_qposadr[self.keypoint.goal_joint]]
        low, high = sampler.box("goal", self.keypoint)[:, 0]
        goals = random.uniform(low, high, _DRAWS)
        least = MIN_GOAL_DISTANCE * sampler.settings.of("tolerance", self.name)
        return goals[[(np.abs(goals - position) >= least).argmax()]]

    def checked_goal(self, sampler: ResetSampler, goal: Array) -> Array:
        low, high = sampler.box("goal", self.keypoint)[:, 0]
        if goal.size != 1:
            raise SceneError(
                f"a goal for {self.name!r} is its joint's position, not {goal.size} numbers."
            )
        if not low <= goal.item() <= high:
            raise SceneError(
                f"the goal {goal.item():g} is outside the range for {self.name!r}, "
                f"{low:g} to {high:g}."
            )
        return goal.reshape(1)

    def marked_point(self, scene: SceneModel, data: Any, goal: Array) -> Array:
        self._path = self._path or JointPath(IKSolver(scene, 1), scene.start, self.keypoint)
        return self._path.point(goal[0])

    def script(
        self, scene: SceneModel, settings: SceneSettings, controller: Controller, data: Any
    ) -> Script | None:
        if controller.diff_ik is None or controller.others:
            return None
        return HandleScript(scene, controller, data, self.keypoint)

    def _given(self, settings: SceneSettings, key: str, path: JointPath) -> Box | None:
        """Return the "start" or "goal" range that the user set, if any, within the joint's."""
        ends = [settings.of(f"{key}_{end}", self.name) for end in ("low", "high")]
        if ends == [None, None]:
            return None
        keys = f"scene.{key}_low and scene.{key}_high"
        if any(end is None or len(end) != 1 for end in ends):
            raise SceneError(f"{keys} are one number each, the position of {self.keypoint.name!r}.")
        if not path.limits[0] <= ends[0][0] <= ends[1][0] <= path.limits[1]:
            raise SceneError(
                f"{keys} have to be in that order, and within the joint's range of "
                f"{path.limits[0]:g} to {path.limits[1]:g}, in meters or radians."
            )
        return Box(*np.array(ends))


TASK = Open
