"""In the place task, the robot sets an object down on a fixed support or in it, and lets go."""

from collections.abc import Iterator

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.object_shape import HORIZONTAL
from goalrl_envs.scene.inspect.part_lookup import geoms_named
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.runtime.goal_vector import Part
from goalrl_envs.scene.runtime.proximity import bounds_of
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.carry import Carry
from goalrl_envs.scene.tasks.grasp_planner import UP, GraspPlanner
from goalrl_envs.scene.tasks.reset_sampler import ResetSampler
from goalrl_envs.scene.tasks.task import Layout, Region

# These are in widths of the object.
_START_HALF_WIDTH, _GOAL_HALF_WIDTH, _TOLERANCE, _HEADROOM = 1.25, 2.0, 0.75, 2.0
_SIDES = np.array([[1.0, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])


class Place(Carry):
    """Goals lie wherever the object rests on the support, and it starts beside that."""

    kinds = ("place",)
    lets_go = True
    order = 0

    @staticmethod
    def applies(keypoint: Keypoint, settings: SceneSettings) -> bool:
        return Carry.applies(keypoint, settings) and keypoint.base is None

    def lay_out(self, layout: Layout) -> None:
        name: str = layout.settings.of("on", self.name)
        planner, geoms = (
            GraspPlanner(layout, self.keypoint),
            geoms_named(layout.solver.scene.tree, name),
        )
        if (added := layout.settings.objects.get(name)) is not None and added.position is None:
            self._place_support(layout, planner, name, geoms)
        support = bounds_of(layout.solver.model, layout.solver.forward(layout.qpos), geoms)
        first = next(planner.places(), None)
        if first is not None and planner.is_unplaced:
            _check_near(layout, name, support)
        area = planner.work_area(None if first is None else self._places(planner, support, first))
        start = planner.start_box(area, _START_HALF_WIDTH)
        goal = self._goal_box(layout, planner, geoms, support)
        headroom = support.high[2] - goal.high[2] + _HEADROOM * planner.width
        region = Region(start, goal, _TOLERANCE * planner.width)
        box = planner.tool_box(start, goal, max(headroom, _HEADROOM * planner.width))
        layout.add(self.keypoint, region, box)

    def parts(
        self, scene: SceneModel, settings: SceneSettings, sampler: ResetSampler
    ) -> dict[str, Part]:
        return super().parts(scene, settings, sampler) | self.release_part(scene, settings)

    def sample_goal(
        self, sampler: ResetSampler, random: np.random.Generator, start: Array
    ) -> Array:
        goal = super().sample_goal(sampler, random, start)
        return np.append(goal, sampler.settings.release_distance or 0)

    def checked_goal(self, sampler: ResetSampler, goal: Array) -> Array:
        """Return a user's goal, which is a position, followed by the release distance."""
        release = sampler.settings.release_distance or 0
        position = goal[:-1] if len(goal) > 3 and goal[-1] == release else goal
        return np.append(super().checked_goal(sampler, position), release)

    def _place_support(
        self, layout: Layout, planner: GraspPlanner, name: str, geoms: list[int]
    ) -> None:
        """Put an added support to one side of where the object would lie by itself."""
        solver = layout.solver
        if (place := next(planner.places(), None)) is None:
            raise SceneError(f"found no free place for {name!r}. Give it a position.")
        half = bounds_of(solver.model, solver.forward(layout.qpos), geoms).half
        gap = planner.room_beside(2 * half[2]) + _START_HALF_WIDTH * planner.width
        # If the object has no place yet, the two share the way from the best one.
        side = _sides(place - layout.arm.base)[0]
        away = abs(half @ side) + gap
        position = place + side * away * (0.5 if planner.is_unplaced else 1) + planner.bottom * UP
        layout.place_fixed(name, position, layout.settings.objects[name].yaw or 0)

    def _places(self, planner: GraspPlanner, support: Box, first: Array) -> Iterator[Array]:
        """Yield places for the object: its own if it has one, or else those beside the support."""
        if not planner.is_unplaced:
            yield first
            return
        gap = _START_HALF_WIDTH * planner.width
        gap += planner.room_beside(support.high[2] - first[2] - planner.bottom)
        around = support.center + _SIDES * (support.half + gap)
        places = [
            np.append(point[:2], height) for height in planner.resting_heights() for point in around
        ]
        places.sort(key=lambda place: float(np.linalg.norm(place - first)))
        yield from (place for place in places if planner.is_free(place, True))
        yield from planner.places()

    def _goal_box(
        self, layout: Layout, planner: GraspPlanner, geoms: list[int], support: Box
    ) -> Box:
        """Return the part of the support's top, or of a container's floor, that is in reach."""
        name, tool = layout.settings.of("on", self.name), layout.solver.scene.tool
        given = planner.given_box("goal", 0)
        # Of a large support, such as a table, the part that is nearest to the arm is used.
        inner = np.maximum(support.half - (_GOAL_HALF_WIDTH + 1) * planner.width, 0)
        nearest = layout.solver.point(layout.qpos, tool).clip(*Box.around(support.center, inner))
        center = planner.resting_point((given.center if given else nearest), geoms, support.high[2])
        if center is None:
            raise SceneError(
                f"scene.on: {self.keypoint.name!r} finds nothing of {name!r} to rest on."
            )
        rim = np.append(center[:2], support.high[2] - planner.bottom)
        if not planner.holds_at(rim + planner.height / 2 * UP):
            raise _out_of_reach(layout, name, rim)
        if given is not None:
            return Box(*(np.append(end[:2], center[2]) for end in given))

        def passes(point: Array) -> bool:
            return planner.is_supported(point) and planner.holds_at(np.append(point[:2], rim[2]))

        wanted = Box.around(center, _GOAL_HALF_WIDTH * planner.width * HORIZONTAL)
        return planner.shrunk(wanted, center, passes)


TASK = Place


def _sides(outward: Array) -> list[Array]:
    """Return the horizontal directions along the axes, first those across `outward`."""
    return sorted(_SIDES, key=lambda side: round(abs(float(side @ outward)), 6))


def _check_near(layout: Layout, name: str, support: Box) -> None:
    """Refuse a support that is beyond the outstretched arm, before an object is put beside it."""
    arm = layout.arm
    nearest = np.append(arm.base.clip(*support)[:2], support.high[2])
    if np.linalg.norm(nearest - arm.base) > arm.reach:
        raise _out_of_reach(layout, name, nearest)


def _out_of_reach(layout: Layout, name: str, point: Array) -> SceneError:
    """Return the error for a support at whose top the gripper cannot point down."""
    arm = layout.arm
    return SceneError(
        f"scene.on: {name!r} is out of reach. The gripper cannot point down at "
        f"{point.round(3).tolist()}, which is {np.linalg.norm((point - arm.base)[:2]):.2f} m from "
        f"the arm's base and {point[2] - arm.base[2]:.2f} m above it. Stretched out, the arm "
        f"reaches about {arm.reach:.2f} m."
    )
