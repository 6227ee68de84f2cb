"""In the stack task, the robot sets an object down on another loose one, and lets go."""

from typing import Any

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.object_shape import HORIZONTAL, Shape, bodies_of
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.runtime.goal_vector import GoalEntry, Part
from goalrl_envs.scene.runtime.observation_entries import label_of
from goalrl_envs.scene.runtime.proximity import bounds_of
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.carry import Carry
from goalrl_envs.scene.tasks.grasp_planner import UP, GraspPlanner
from goalrl_envs.scene.tasks.object_placement import place_beside_others
from goalrl_envs.scene.tasks.reset_sampler import ResetSampler
from goalrl_envs.scene.tasks.task import Layout, Region

# These are in widths of the object. A base that the user has placed moves by up to the last.
_START_HALF_WIDTH, _TOLERANCE, _HEADROOM, _BASE_HALF_WIDTH = 2.0, 0.5, 2.0, 1.0


class Stack(Carry):
    """The goal is the object's offset from its base, so it follows the base if that moves.

    The goal box says where the stack is built: the base starts anywhere below it. If the base has
    a task of its own, that is a part of this one, which makes a tower.
    """

    kinds = ("stack", "place")
    lets_go = True
    has_one_goal = True

    @staticmethod
    def applies(keypoint: Keypoint, settings: SceneSettings) -> bool:
        return Carry.applies(keypoint, settings) and keypoint.base is not None

    def lay_out(self, layout: Layout) -> None:
        solver, scene, base = layout.solver, layout.solver.scene, self.keypoint.base
        assert base is not None
        planner = GraspPlanner(layout, self.keypoint)
        area = planner.work_area()
        is_tower = len(scene.bases) > 1 and not isinstance(layout.settings.task, tuple)
        start = planner.start_box(area, np.inf if is_tower else _START_HALF_WIDTH)
        layout.regions[self.name] = Region(start, start, 0)
        was_placed = layout.has_a_place(base)
        place_beside_others(layout, base)
        below = solver.point(layout.qpos, base)
        bodies = np.flatnonzero(bodies_of(solver, base)).tolist()
        geoms = scene.tree.geoms(bodies)
        top = bounds_of(solver.model, solver.data, geoms).high[2]
        if (above := GraspPlanner(layout, self.keypoint).resting_point(below, geoms, top)) is None:
            raise SceneError(f"{self.keypoint.name!r} cannot rest on the middle of {base.name!r}.")
        rise = (above[2] - below[2]) * UP
        if lower := self.levels(scene)[:-1]:
            goal = Box(*(end + rise for end in layout.regions[lower[-1].task].goal))
        elif (given := planner.given_box("goal", 0)) is not None:
            goal = Box(*(np.append(end[:2], above[2]) for end in given))
        elif was_placed:
            goal = Box.around(above, _BASE_HALF_WIDTH * planner.width * HORIZONTAL)
        else:
            goal = Box(*(np.append(end[:2], above[2]) for end in area))
        if not planner.holds_at(goal.center):
            raise SceneError(
                f"the top of {base.name!r} is out of reach: the gripper cannot point down at "
                f"{goal.center.round(3).tolist()}. Stretched out, the arm reaches about "
                f"{layout.arm.reach:.2f} m from its base at {layout.arm.base.round(3).tolist()}."
            )
        # The object's middle has to be over its base, or it would fall off.
        tolerance = _TOLERANCE * min(Shape.of(solver, layout.qpos, base).width, 2 * planner.width)
        box = planner.tool_box(start, goal, top - above[2] + (_HEADROOM + 0.5) * planner.width)
        layout.add(self.keypoint, Region(start, goal, tolerance), box)

    def levels(self, scene: SceneModel) -> list[Keypoint]:
        levels = [self.keypoint]
        stacked = {point.name: point for point in scene.moved if point.base is not None}
        while (base := levels[0].base) is not None and base.name in stacked:
            if len(levels) > len(stacked):
                raise SceneError(f"scene.on sets {base.name!r} on an object that lies on it.")
            levels.insert(0, stacked[base.name])
        return levels

    def parts(
        self, scene: SceneModel, settings: SceneSettings, sampler: ResetSampler
    ) -> dict[str, Part]:
        """Return the offset of each object from its base, the highest first, and the release."""
        parts = {}
        for point in reversed(self.levels(scene)):
            assert point.base is not None
            name = f"{label_of(scene, point)}.from_{label_of(scene, point.base)}"

            def read(data: Any, upper: int = point.site, lower: int = point.base.site) -> Array:
                return np.asarray(data.site_xpos[upper] - data.site_xpos[lower])

            entry = GoalEntry(name, 3, read, (point.name, point.base.name))
            tolerance = settings.of("tolerance", point.task)
            parts[f"{point.name}-on-{point.base.name}"] = Part(entry, tolerance)
        return parts | self.release_part(scene, settings)

    def sample_goal(
        self, sampler: ResetSampler, random: np.random.Generator, start: Array
    ) -> Array:
        return self._goal(sampler)

    def checked_goal(self, sampler: ResetSampler, goal: Array) -> Array:
        """Refuse any goal but the task's own, since an object can only lie on its base."""
        if not np.array_equal(goal, self._goal(sampler)):
            raise SceneError(
                f"the goal of {self.name!r} is to lie on a loose object, wherever that is, so it "
                "cannot be chosen."
            )
        return goal

    def marked_point(self, scene: SceneModel, data: Any, goal: Array) -> Array:
        assert self.keypoint.base is not None
        return np.asarray(data.site_xpos[self.keypoint.base.site] + goal[:3])

    def _goal(self, sampler: ResetSampler) -> Array:
        """Return the offsets at which the objects lie on each other, and the release distance."""
        levels = self.levels(sampler.scene)
        assert levels[0].base is not None
        heights = [sampler.box("start", levels[0].base)[0, 2]]
        heights += [sampler.box("goal", point)[0, 2] for point in levels]
        offsets = np.outer(np.diff(heights)[::-1], UP) + 0.0
        return np.append(offsets, sampler.settings.release_distance or 0)


TASK = Stack
