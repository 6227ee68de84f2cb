"""This is the interface that every task implements, and the layout that the tasks fill in."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.settings import SceneSettings
from goalrl_envs.scene.tasks.reset_sampler import ResetSampler

_TOLERANCES_PER_HALF_WIDTH = 6
START_FRACTION = 1 / 3
"""By default, the start box is this fraction of the goal box's width."""

Script = Callable[[Array], Array]
"""A script returns the action toward a goal, from the present state of the simulation."""


class Region(NamedTuple):
    """This says where a moved body starts, where its goals lie, and how near it has to get."""

    start: Box
    goal: Box
    tolerance: float


@dataclass
class Layout:
    """This is the arrangement of a scene, to which each task adds during calibration.

    Attributes:
        solver: The IK solver for the scene's model.
        settings: The settings so far, with the positions that added objects have been given.
        tasks: The task of each moved body.
        actuators: The names of the actuators that the policy drives.
        qpos: The start pose so far.
        pose_is_fixed: Whether the user or an earlier task has chosen the arm's start pose.
        down: The direction in the tool's frame that is kept down, or None if the tool may tilt.
        regions: The region of each moved body that has been laid out, by name.
        tool_boxes: For each of those, the box that the tool has to move in, or None if inverse
            kinematics cannot do the task.
    """

    solver: IKSolver
    settings: SceneSettings
    tasks: list["Task"]
    actuators: tuple[str, ...]
    qpos: Array
    pose_is_fixed: bool
    down: Array | None
    regions: dict[str, Region] = field(default_factory=dict)
    tool_boxes: list[Box | None] = field(default_factory=list)

    def add(self, keypoint: Keypoint, region: Region, tool_box: Box | None) -> None:
        """Record a moved body's region, and the box that the tool has to move in for it."""
        self.regions[keypoint.name] = region
        self.tool_boxes.append(tool_box)

    @property
    def tool_box(self) -> Box | None:
        """Return the box that the tool needs for all tasks, or None if IK cannot do them all."""
        scene, boxes = self.solver.scene, [box for box in self.tool_boxes if box is not None]
        if len(boxes) < len(self.tool_boxes) or not scene.holds_tool(self.qpos):
            return None
        return reduce(Box.joined, boxes)


class Task(ABC):
    """A task defines the starts, the goals and the scripted expert for one moved body.

    Attributes:
        name: The value of `scene.task` that asks for this task.
        priority: Of the tasks that apply to a body, that with the highest priority is used.
        closes_gripper: Whether the robot starts with its gripper closed, and works with its tip.
        keypoint: The point whose position is the goal.
    """

    name: ClassVar[str | None] = None
    priority: ClassVar[int] = 0
    closes_gripper: ClassVar[bool] = False

    def __init__(self, keypoint: Keypoint) -> None:
        self.keypoint = keypoint

    @staticmethod
    @abstractmethod
    def applies(keypoint: Keypoint, settings: SceneSettings) -> bool:
        """Return whether this task can be the one for a moved body."""

    @abstractmethod
    def lay_out(self, layout: Layout) -> None:
        """Add the body's region to the layout, and change the start pose if the task needs to."""

    def needs_gripper(self, solver: IKSolver, settings: SceneSettings) -> bool:
        """Return whether the policy has to drive the gripper as well as the arm."""
        return False

    def shortest_period(self, layout: Layout, step: float) -> float:
        """Return the shortest control period that suits the task, for a tool `step` in meters."""
        return 0.0

    def adjust_start(
        self, sampler: ResetSampler, random: np.random.Generator, qpos: Array
    ) -> Array:
        """Return an episode's start, given a `qpos` with every moved body in its start box."""
        return qpos

    def sample_goal(
        self, sampler: ResetSampler, random: np.random.Generator, start: Array
    ) -> Array:
        """Return an episode's goal, by default a reachable one from the goal box."""
        return sampler.goal(random, self.keypoint, start)

    def script(
        self, scene: SceneModel, settings: SceneSettings, controller: Controller, data: Any
    ) -> Script | None:
        """Return an expert's script that reads the simulation's `data`, if the task has one."""
        return None


def sample_episode(
    tasks: list[Task], sampler: ResetSampler, random: np.random.Generator
) -> tuple[Array, Array]:
    """Return an episode's start as `qpos`, and the goals of all tasks, concatenated."""
    start = sampler.start(random)
    for task in tasks:
        start = task.adjust_start(sampler, random, start)
    return start, np.concatenate([task.sample_goal(sampler, random, start) for task in tasks])


def tolerance_for(start: Box, goal: Box, dofs: int) -> float:
    """Return a tolerance that chance seldom meets. Along a line, that takes a smaller one."""
    both = start.joined(goal)
    on_a_line = min(dofs, int((both.half > 0.05 * both.half.max()).sum())) < 2
    return float(both.half.max()) / _TOLERANCES_PER_HALF_WIDTH / (1 + on_a_line)
