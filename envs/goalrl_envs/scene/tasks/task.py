"""This is the interface that every task implements, and the layout that the tasks fill in."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.grasp import Extent
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.inspect.workspace import Box, Workspace
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.runtime.goal_vector import GoalEntry, GoalVector, Part
from goalrl_envs.scene.runtime.observation_entries import label_of
from goalrl_envs.scene.settings import SceneError, SceneSettings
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
        area: The box in which the gripper can hold an object, once a task has found that.
        regions: The region of each task that has been laid out, by name.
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
    area: Box | None = None
    regions: dict[str, Region] = field(default_factory=dict)
    tool_boxes: list[Box | None] = field(default_factory=list)

    def add(self, keypoint: Keypoint, region: Region, tool_box: Box | None) -> None:
        """Record a moved body's region, and the box that the tool has to move in for it."""
        self.regions[keypoint.task] = region
        self.tool_boxes.append(tool_box)

    def has_a_place(self, keypoint: Keypoint) -> bool:
        """Return whether a body is where the model, the user or an earlier task has put it."""
        added, scene = self.settings.objects.get(keypoint.name), self.solver.scene
        laid_out = (point.name for point in scene.moved if point.task in self.regions)
        return added is None or added.position is not None or keypoint.name in laid_out

    def place_fixed(self, name: str, position: Array, yaw: float) -> None:
        """Give a place to an added object that is fixed."""
        position, yaw = position.round(4) + 0.0, round(yaw, 4) + 0.0
        self.solver.scene.place_fixed(name, position, yaw)
        self.settings = self.settings.placed(name, position.tolist(), yaw)

    @cached_property
    def arm(self) -> Workspace:
        """Return the tool's workspace, as it is when a task first asks for it."""
        return Workspace(self.solver, self.solver.scene.tool, self.qpos)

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
        kinds: The values of `scene.task` that ask for this task.
        priority: Of the tasks that apply to a body, that with the highest priority is used.
        closes_gripper: Whether the robot starts with its gripper closed, and works with its tip.
        drives_gripper: Whether the policy drives the gripper. Such a task has to be asked for.
        lifts: Whether the gripper has to bear the body's weight.
        lets_go: Whether the body then has to be let go.
        has_one_goal: Whether the goal is the same in every episode.
        order: Tasks on objects are laid out in this order, and the first has the freest choice.
        keypoint: The point whose position is the goal.
        name: The task's name.
    """

    kinds: ClassVar[tuple[str, ...]] = ()
    priority: ClassVar[int] = 0
    closes_gripper: ClassVar[bool] = False
    drives_gripper: ClassVar[bool] = False
    lifts: ClassVar[bool] = False
    lets_go: ClassVar[bool] = False
    has_one_goal: ClassVar[bool] = False
    order: ClassVar[int] = 1

    def __init__(self, keypoint: Keypoint) -> None:
        self.keypoint, self.name = keypoint, keypoint.task

    @staticmethod
    @abstractmethod
    def applies(keypoint: Keypoint, settings: SceneSettings) -> bool:
        """Return whether this task can be the one for a moved body."""

    @abstractmethod
    def lay_out(self, layout: Layout) -> None:
        """Add the body's region to the layout, and change the start pose if the task needs to."""

    def held_extent(self, solver: IKSolver) -> Extent:
        """Return the size of what the gripper takes, in a task that drives it."""
        raise NotImplementedError

    def parts(
        self, scene: SceneModel, settings: SceneSettings, sampler: ResetSampler
    ) -> dict[str, Part]:
        """Return the parts of the task's goal, by default those of the body's pose."""
        return pose_parts(scene, settings, sampler, self.keypoint, self.name)

    def checked_goal(self, sampler: ResetSampler, goal: Array) -> Array:
        """Return a user's goal with any height that it left out, or refuse one out of range."""
        name, turns = self.name, sampler.settings.orientation
        (low, high), size = sampler.box("goal", self.keypoint), 3 + 4 * turns
        if goal.size == size - 1 and low[2] == high[2]:
            goal = np.insert(goal, 2, low[2])
        if goal.shape != (size,):
            turn = " and a quaternion (w, x, y, z)" * turns
            raise SceneError(f"a goal for {name!r} is x, y, z{turn}, not {goal.size} numbers.")
        # Along a flat axis, the value is only where the body happens to be.
        slack = sampler.settings.of("tolerance", name) * np.where(low == high, 0.5, 0.02)
        if not ((goal[:3] >= low - slack) & (goal[:3] <= high + slack)).all():
            raise SceneError(
                f"the goal {goal[:3].tolist()} is outside the scene's region for {name!r}, "
                f"{low.tolist()} to {high.tolist()}."
            )
        if turns:
            if not abs((length := np.linalg.norm(goal[3:])) - 1) < 0.05:
                raise SceneError(
                    f"{goal[3:].tolist()} is no quaternion, since its length is not 1."
                )
            goal[3:] /= length * (1 if goal[3:] @ sampler.upright[self.keypoint.name] >= 0 else -1)
        return goal

    def marked_point(self, scene: SceneModel, data: Any, goal: Array) -> Array:
        """Return where the keypoint is to be, followed by its quaternion if that counts."""
        return goal[: 7 if len(goal) >= 7 else 3]

    def goal_pose(self, sampler: ResetSampler, start: Array, goal: Array) -> Array:
        """Return `qpos` as it should be. The arm stays at its `start`, unless the goal needs it."""
        pose = self.marked_point(sampler.scene, sampler.forward(start), goal)
        qpos = sampler.posed(start, self.keypoint, pose)
        is_held = self.lifts and not self.lets_go
        return sampler.posed(qpos, sampler.scene.tool, pose[:3]) if is_held else qpos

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


def pose_parts(
    scene: SceneModel, settings: SceneSettings, sampler: ResetSampler, keypoint: Keypoint, name: str
) -> dict[str, Part]:
    """Return a part of this name for a keypoint's position, and one for any orientation."""
    label, site = label_of(scene, keypoint), keypoint.site
    position = GoalEntry(
        f"{label}.position", 3, lambda data: data.site_xpos[site], (keypoint.name,)
    )
    parts = {name: Part(position, scene.tolerances[keypoint.task])}
    if settings.orientation:
        turn = GoalEntry(f"{label}.quaternion", 4, partial(sampler.orientation, keypoint=keypoint))
        parts[f"{name}-orientation"] = Part(turn, settings.angle_tolerance, is_quaternion=True)
    return parts


def goal_vector(
    tasks: list[Task], scene: SceneModel, settings: SceneSettings, sampler: ResetSampler
) -> GoalVector:
    """Return the layout of the goals. It begins with each moved body's pose, under its name."""
    parts: dict[str, Part] = {}
    for keypoint in scene.moved:
        parts |= pose_parts(scene, settings, sampler, keypoint, keypoint.name)
    by_task = {task.name: task.parts(scene, settings, sampler) for task in tasks}
    parts |= {name: part for named in by_task.values() for name, part in named.items()}
    return GoalVector(parts, {task: list(named) for task, named in by_task.items()})


def sample_episode(
    tasks: list[Task],
    sampler: ResetSampler,
    random: np.random.Generator,
    pursued: Task | None = None,
) -> tuple[Array, dict[str, Array]]:
    """Return an episode's start as `qpos`, and goals by task.

    Of several tasks on one body only one gets a goal, which is the `pursued` task if it is one.
    """
    by_body = {task.keypoint.name: task for task in (*tasks, *filter(None, [pursued]))}
    start = sampler.start(random, [task.keypoint for task in by_body.values()])
    for task in by_body.values():
        start = task.adjust_start(sampler, random, start)
    return start, {task.name: task.sample_goal(sampler, random, start) for task in by_body.values()}


def tolerance_for(start: Box, goal: Box, dofs: int) -> float:
    """Return a tolerance that chance seldom meets. Along a line, that takes a smaller one."""
    both = start.joined(goal)
    on_a_line = min(dofs, int((both.half > 0.05 * both.half.max()).sum())) < 2
    return float(both.half.max()) / _TOLERANCES_PER_HALF_WIDTH / (1 + on_a_line)
