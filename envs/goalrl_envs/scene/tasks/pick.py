"""In the pick task, the robot lifts an object and holds it at a goal in the air."""

from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.tasks.carry import Carry
from goalrl_envs.scene.tasks.grasp_planner import UP, GraspPlanner
from goalrl_envs.scene.tasks.task import Layout, Region

# These are in widths of the object.
_START_HALF_WIDTH, _TOLERANCE, _HEADROOM = 2.0, 0.8, 0.5
# The lowest goals are this many tolerances above the object, so that none is met without a lift.
_LOWEST = 1.5


class Pick(Carry):
    """Goals lie in the air, wherever the arm can hold the object above its starts."""

    kinds = ("pick",)

    def lay_out(self, layout: Layout) -> None:
        planner = GraspPlanner(layout, self.keypoint)
        area = planner.work_area()
        start = planner.start_box(area, _START_HALF_WIDTH)
        tolerance = layout.settings.of("tolerance", self.name) or _TOLERANCE * planner.width
        if (goal := planner.given_box("goal", area.low[2])) is not None:
            self.check_reach(planner, goal)
        goal = goal or Box((area.low + _LOWEST * tolerance * UP).clip(max=area.high), area.high)
        box = planner.tool_box(start, goal, _HEADROOM * planner.width)
        layout.add(self.keypoint, Region(start, goal, tolerance), box)


TASK = Pick
