"""A robot scene has a scene's observations, actions and goals, and runs them on a robot."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

import mujoco
import numpy as np

from goalrl_envs.common import Array, Observation, Step
from goalrl_envs.scene.hardware.approach import JOINT_SPEED, Approach
from goalrl_envs.scene.hardware.object_poses import Tracker
from goalrl_envs.scene.hardware.robot_checks import camera_keys, check_motors
from goalrl_envs.scene.hardware.robot_link import RobotLink
from goalrl_envs.scene.hardware.robot_settings import RobotFaultError, RobotSettings
from goalrl_envs.scene.hardware.shadow_scene import ShadowScene
from goalrl_envs.scene.hardware.twin import Twin
from goalrl_envs.scene.runtime.proximity import pairs_to_keep_apart
from goalrl_envs.scene.runtime.work_area import work_area
from goalrl_envs.scene.settings import SceneError, SceneSettings, list_names
from goalrl_envs.task_env import TaskEnv

_SETTLING_SECONDS = 0.3
# An object may start so many meters outside the area that the policy knows.
_START_SLACK = 0.05


class Operator(Protocol):
    """The operator is the person who stands by the robot."""

    is_present: bool
    """Without one, every question counts as answered with yes."""

    def confirm(self, plan: str, question: str) -> None:
        """Show a plan, and return only if the answer to the question is yes."""

    def check(self) -> None:
        """Raise an exception if the robot is to stop."""


def connect(robot: Any, operator: Operator) -> bool:
    """Connect a robot after asking, and return whether it had not been connected yet."""
    if getattr(robot, "is_connected", True):
        return False
    if not isinstance(robot, Twin):
        plan = "Connecting switches the motors off and on. Rest or support the arm, and keep clear."
        operator.confirm(plan, "Connect?")
    try:
        # LeRobot's own calibration would begin a dialog, and change what the readings mean.
        robot.connect(calibrate=False)
        fault = not getattr(robot, "is_calibrated", True) and "run lerobot-calibrate first."
    except (OSError, RuntimeError) as error:
        fault = " ".join(str(error).split())
    if fault:
        disconnect(robot)
        raise SceneError(f"the robot cannot be connected: {fault}")
    return True


def disconnect(robot: Any) -> None:
    """Disconnect a robot. An error in doing so would only hide how the work with it ended."""
    with suppress(Exception):
        robot.disconnect()


class RobotScene(ShadowScene):
    """This environment drives a robot. Any exception in it leaves the arm holding its pose.

    Making it only checks the robot's description. The first reset connects it.

    Args:
        settings: The scene's complete settings.
        robot: An object with LeRobot's `Robot` interface.
        robot_settings: What its readings mean.
        tracker: The function that reports the objects, if there is one.
        operator: Who is asked before the robot moves.

    Attributes:
        link: The link to the robot.
        knows_objects: Whether the achieved goal, and with it the reward, is measured.
    """

    def __init__(
        self,
        settings: SceneSettings,
        robot: Any,
        robot_settings: RobotSettings,
        tracker: Tracker | None,
        operator: Operator,
    ) -> None:
        super().__init__(settings, robot_settings)
        self._robot, self._tracker, self._operator = robot, tracker, operator
        self._twin = robot if isinstance(robot, Twin) else None
        check_motors(robot, self.motors, robot_settings)
        self._camera_keys: dict[str, str] = {}
        if (vision := self.settings.vision) is not None:
            cameras = vision.cameras or ()
            self._camera_keys = camera_keys(robot, cameras, vision.sides, robot_settings)
        self.knows_objects = tracker is not None or not self.poses.objects
        self.link = RobotLink(robot, self.motors, robot_settings, self._twin or time)
        self._counts_degrees = robot_settings.units != "radians"
        self._approach = Approach(self._scene, self.settings, self.motors)
        links = np.flatnonzero(self._scene.tree.robot & ~self._scene.tree.static).tolist()
        self._avoided = pairs_to_keep_apart(self._scene, links, margin=0)
        self._commanded = mujoco.MjData(self.model)
        self._goal_pose: Array | None = None
        self._has_connected = self._has_refused = False
        self._tracked_at = -math.inf

    def look(self) -> dict[str, Array]:
        """Read the robot and any tracker without a command, and return the cameras' images."""
        with self._holding_on_errors():
            self._read_at_rest()
            self._take_in(is_first=True)
            return self._frames()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Move the arm slowly to its start pose, and have the objects put in place."""
        with self._holding_on_errors():
            self._seed = int(self.np_random.integers(2**63)) if seed is None else seed
            return super().reset(seed=self._seed, options=options)

    def start_episode(self) -> None:
        self._check_equipment()
        super().start_episode()
        start, targets = self.data.qpos.copy(), self.start_targets()
        self._has_refused = False
        self._read_at_rest()
        if self.link.targets is None:
            self._check_first_reading()
        self._move_to(targets)
        if self._goal_pose is not None and self._cameras is not None:
            self._set_up(self._goal_pose, "for the picture of the goal", "Take it?")
            self._cameras.picture_goal(self._goal_pose)
        self._set_up(start, "to start", "Start the episode?")
        self._commanded.qpos = self.data.qpos

    def step(self, action: Any) -> Step:
        """Send an action's commands, which takes one control period."""
        with self._holding_on_errors():
            observation, reward, _, truncated, info = TaskEnv.step(self, action)
        info |= {"broken_limits": ("avoid",) * self._has_refused, "crashed": self._has_refused}
        if self._twin is not None and not self._has_refused:
            info |= self._twin.verdict(self.goal)
        info["is_success"] &= not info["crashed"]
        return observation, reward, info["crashed"], truncated, info

    def advance(self, action: Any) -> None:
        for targets in self.plan(action):
            self._operator.check()
            self.motors.place(self._commanded.qpos, targets)
            mujoco.mj_kinematics(self.model, self._commanded)
            self._has_refused |= bool(self._avoided.near(self._commanded))
            if self._has_refused:
                break
            self.link.move(targets, self.tick)
        self._take_in()

    def close(self) -> None:
        """Leave the arm holding, and disconnect a robot that this has connected."""
        self.link.hold()
        if self._has_connected:
            self._has_connected = False
            disconnect(self._robot)
        if self._twin is not None:
            self._twin.close()
        super().close()

    def _picture_goal(self, qpos: Array) -> None:
        """Keep the goal's pose until the arm is out of the way."""
        self._goal_pose = qpos

    @contextmanager
    def _holding_on_errors(self) -> Iterator[None]:
        """Hold the arm if the block fails. A fault before the first command is a refusal."""
        try:
            yield
        except BaseException as error:
            self.link.hold()
            if not isinstance(error, RobotFaultError):
                raise
            if self.link.targets is None:
                raise SceneError(f"{error}. Nothing was sent to the robot.") from error
            raise RobotFaultError(f"{error}. The arm is holding its pose.") from error

    def _read_at_rest(self) -> None:
        """Connect the robot if need be, and read it while no commands are being sent."""
        self._has_connected |= connect(self._robot, self._operator)
        self.link.pause()
        self.link.read()

    def _check_equipment(self) -> None:
        """Refuse to run a policy without the tracker or the operator that it needs."""
        vision, names = self.settings.vision, [point.name for point in self.poses.objects]
        if vision is None and not self.knows_objects:
            raise SceneError(
                f"the policy has to be told where {list_names(names)} is. Name a tracker in the "
                "robot file, or teach the policy to see with goalrl distill."
            )
        if vision is not None and vision.goal_picture:
            if self._tasks[self.task].lifts and not self._tasks[self.task].lets_go:
                raise SceneError(f"nobody can set up a picture of {self.task!r} held in the air.")
            if not (self._twin or self._operator.is_present):
                raise SceneError("the goal is a picture, which somebody has to set up when asked.")

    def _check_first_reading(self) -> None:
        """Refuse readings that look like radians, and a tracker or a camera that gives nonsense."""
        readings = self.motors.readings(self.link.positions)[self.motors.is_joint]
        if self._counts_degrees and self._twin is None and np.abs(readings).max() <= math.pi:
            raise SceneError(
                f"the joints read {readings.round(2).tolist()}, which looks like radians. If so, "
                'set units = "radians" in the robot file. If not, start it in another pose.'
            )
        self._take_in(is_first=True)

    def _move_to(self, targets: Array) -> None:
        """Ask, and then move slowly to these positions."""
        link, motors, is_first = self.link, self.motors, self.link.targets is None
        start = link.positions if link.targets is None else link.targets
        commands = self._approach.commands(start, targets, self.tick)
        commands += [targets] * math.ceil(_SETTLING_SECONDS / self.tick)
        moves = (
            f"  {name}: {motors.describe(at, start[at])} to {motors.describe(at, targets[at])}"
            for at, name in enumerate(motors.names)
        )
        if is_first or self._twin is None:
            plan = (
                f"The arm will move to its start pose in {len(commands) * self.tick:.1f} s, at "
                f"up to {math.degrees(JOINT_SPEED):.0f}° a second. The gripper moves first."
            )
            self._operator.confirm("\n".join([plan, *moves]), "Is the way clear?")
            self._read_at_rest()
        if is_first and np.abs((link.positions - start) / motors.levers).max() > 0.02:
            raise RobotFaultError("the arm has moved since the plan was made")
        if self._twin is not None:
            self._twin.clear(self._seed, self.task)
        for command in commands:
            self._operator.check()
            link.move(command, self.tick)

    def _set_up(self, qpos: Array, purpose: str, question: str) -> None:
        """Have the objects put where a pose has them, or near there, and take a first reading."""
        data, goal = self._commanded, self.goal[self._goals.of_task[self.task]]
        data.qpos = qpos
        mujoco.mj_kinematics(self.model, data)
        plan = [
            f"Put {point.name!r} near {data.site_xpos[point.site].round(2).tolist()} {purpose}."
            for point in self.poses.objects
        ]
        plan.append(f"The goal of {self.task!r} is {goal.round(3).tolist()}.")
        while True:
            if self._twin is None:
                self._operator.confirm(" ".join(plan), question)
            else:
                self._twin.arrange(qpos)
            self._read_at_rest()
            self.poses.forget()
            self.data.qpos = qpos
            self._take_in(is_first=True)
            if (stray := self._stray_object()) is None:
                return
            plan[:-1] = [f"{stray!r} is outside the area that the policy knows.", *plan[-2:-1]]
            if self._twin is not None or not self._operator.is_present:
                raise RobotFaultError(plan[0].rstrip("."))

    def _stray_object(self) -> str | None:
        """Return the name of an object that is too far from all starts and goals, if any is."""
        low, high = work_area(self._scene, self.settings)
        for point in self.poses.objects:
            position = self.data.site_xpos[point.site]
            if np.maximum(low - position, position - high).max() > _START_SLACK:
                return point.name
        return None

    def _take_in(self, *, is_first: bool = False) -> None:
        """Bring the shadow up to date with the last reading, the tracker and the cameras."""
        self._track()
        self.sense(self.link.positions, is_first=is_first)
        self.show(self._frames())

    def _frames(self) -> dict[str, Array]:
        """Return the whole image of each of the policy's cameras, at the last reading."""
        return {name: self.link.frame(key) for name, key in self._camera_keys.items()}

    def _track(self) -> None:
        """Put the objects where any tracker sees them."""
        if self._tracker is None or not self.poses.objects:
            return
        started = self.link.clock.monotonic()
        answer = self._tracker(self.link.observation)
        now = self.link.clock.monotonic()
        self.link.check_prompt("the tracker", now - started)
        self.poses.place(self.data.qpos, answer, max(now - self._tracked_at, self.period))
        self._tracked_at = now
