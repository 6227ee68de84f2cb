"""A trial plays a few episodes of a scene, with its script, with no action or with random ones."""

import math
from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array, Observation
from goalrl_envs.scene.environment import Scene
from goalrl_envs.scene.prove.mechanism import contacts_of, has_diverged
from goalrl_envs.scene.runtime.grip import Touch
from goalrl_envs.scene.settings import SceneSettings
from goalrl_envs.scene.tasks.staged_script import Stage, StagedScript
from goalrl_envs.scene.tasks.task import Task

# An episode is cut short once the goal has been held, or nothing has moved, for this many steps.
_HELD_STEPS = 5
# These are fractions of the tolerance.
_STILL, _MOVED = 0.002, 0.5
_STEPS_TO_GRASP = 50
_SHAKES = (1, -1, 1, -1)
_HARDEST = {"mass": 1, "object_mass": 1, "friction": 0, "gain": 0}
_PLANE = mujoco.mjtGeom.mjGEOM_PLANE.value

Actor = Callable[[Observation], Array]


class Outcome(NamedTuple):
    """This is what happened in one episode of a trial.

    Attributes:
        steps: The steps after which the goal was achieved for good, or None for a failure.
        distance: How far from its goal the moved body ended, in meters.
        moved: Whether that body ever left its start.
        touched: Whether the robot ever touched it.
        approaching: Whether it got nearer to its goal in each of the last steps.
        broken_limits: The limits that were broken, each with the joint or the bodies at fault.
        obstacle: A fixture, other than a floor, that the robot or the body ran into, or None.
        diverged: Whether the simulation went unstable.
        failure: The stage at which a task for the gripper failed, such as "dropped".
    """

    steps: int | None
    distance: float
    moved: bool
    touched: bool
    approaching: bool
    broken_limits: dict[str, str]
    obstacle: str | None
    diverged: bool
    failure: str | None


class TrialScene(Scene):
    """This scene plays whole episodes, with the same controller and limits as a policy has."""

    def __init__(self, settings: SceneSettings) -> None:
        super().__init__(**settings.model_dump(exclude_none=True, exclude={"vision"}))

    def do_nothing(self, _: Observation) -> Array:
        """Return the action that leaves the robot as it is."""
        return np.zeros(self._controller.size)

    def play(self, act: Actor, task: str, seed: int, horizon: int) -> Outcome:
        """Play an episode of a task, for at most `horizon` steps, and return its outcome."""
        observation, _ = self.reset(
            seed=seed, options={"task": task, "watch": self.settings.grasps}
        )
        span, tolerance = self._goals.leading[task], self.settings.of("tolerance", task)
        path, held, touched = [observation["achieved_goal"][span]], 0, False
        fixtures: list[dict[tuple[int, int], None]] = []
        for _ in range(horizon):
            observation, _, crashed, _, info = self.step(act(observation))
            path.append(observation["achieved_goal"][span])
            fixtures.append(self._contacts_with_fixtures())
            touched = touched or self._touches(task)
            held = held + 1 if info["is_success"] else 0
            rests = act == self.do_nothing and math.dist(*path[-2:]) < _STILL * tolerance
            diverged = has_diverged(self.data)
            if crashed or diverged or rests or held == _HELD_STEPS:
                break
        distances = np.linalg.norm(np.array(path) - self.goal[span], axis=1)
        # What an object lies on at first is not in its way.
        new = (geom for step in fixtures for geom, body in step if (geom, body) not in fixtures[0])
        succeeded = held and not (diverged or self._monitor.broken)
        return Outcome(
            steps=len(path) - held if succeeded else None,
            distance=float(distances[-1]),
            moved=max(math.dist(point, path[0]) for point in path) > _MOVED * tolerance,
            touched=touched,
            approaching=bool((np.diff(distances[-_HELD_STEPS:]) < -_STILL * tolerance).all()),
            broken_limits=dict(self._monitor.broken),
            obstacle=next(map(self._name_of_fixture, new), None),
            diverged=diverged,
            failure=info.get("motion", {}).get("failure"),
        )

    def shake(self, task: str, seed: int) -> float | None:
        """Lift an object by script and shake it at full speed, and return how far it slips.

        That is infinite if it falls, and None if the script never gets its fingers on the object.
        """
        assert self._scripts is not None
        self.reset(seed=seed, options={"task": task, "physics": self._hardest_physics()})
        script, keypoint = self._scripts[task], self._tasks[task].keypoint
        assert isinstance(script, StagedScript)
        touch, goal = Touch(self._scene, keypoint), self.goal[self._goals.of_task[task]]
        for _ in range(_STEPS_TO_GRASP * script.levels):
            action = script(goal)
            if script.progress >= (script.levels - 1, Stage.MOVING):
                break
            self.step(action)
        else:
            return None
        tool = self.data.site(self._scene.tool.site)

        def place() -> Array:
            return np.asarray(
                (self.data.site_xpos[keypoint.site] - tool.xpos) @ tool.xmat.reshape(3, 3)
            )

        before, moves = place(), np.eye(self._controller.size)
        up = moves[len(self._controller.axes) - 1]
        for action in (*[up] * 3, *(sign * move for move in (up, *moves[:2]) for sign in _SHAKES)):
            self.step(action)
        return math.dist(before, place()) if touch.holds(self.data) else math.inf

    def _hardest_physics(self) -> dict[str, float]:
        """Return the ends of the randomized ranges at which an object is hardest to hold."""
        ranges = self.settings.randomize.ranges
        return {name: ranges[name][end] for name, end in _HARDEST.items() if name in ranges}

    @property
    def lifting_tasks(self) -> list[Task]:
        """Return one task for each object that a script has to lift."""
        tasks = self._tasks.values() if self._scripts else ()
        return list({task.keypoint.name: task for task in tasks if task.lifts}.values())

    def _touches(self, name: str) -> bool:
        """Return whether the robot is in contact with a moved body."""
        body, robot = self._tasks[name].keypoint.body, self._scene.tree.robot
        pairs = (pair for pair, _ in contacts_of(self.model, self.data))
        return any(body in pair and robot[[*pair]].any() for pair in pairs)

    def _contacts_with_fixtures(self) -> dict[tuple[int, int], None]:
        """Return each fixed geom that is touched, except for planes, with the body that does."""
        model, static = self.model, self._scene.tree.static
        return {
            (fixed, int(model.geom_bodyid[other])): None
            for pair in self.data.contact.geom.tolist()
            for fixed, other in (pair, pair[::-1])
            if min(pair) >= 0 and static[model.geom_bodyid[fixed]]
            if model.geom_type[fixed] != _PLANE
        }

    def _name_of_fixture(self, geom: int) -> str:
        """Return the name of a fixed geom, or else of its body, for a message."""
        body = self.model.geom_bodyid[geom]
        name = self.model.geom(geom).name or (self.model.body(body).name if body else "")
        return repr(name) if name else "a fixture"
