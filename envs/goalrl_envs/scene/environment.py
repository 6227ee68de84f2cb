"""The scene environment runs episodes on a MuJoCo model, from complete settings."""

import math
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces

from goalrl_envs.common import Array, Expert, Observation, Step, goal_space, unbounded
from goalrl_envs.mujoco_env import MujocoTaskEnv
from goalrl_envs.scene.calibrate.assembly import assemble, refusing_fatal_errors
from goalrl_envs.scene.calibrate.calibration import calibrate
from goalrl_envs.scene.calibrate.mjcf_export import scene_as_mjcf
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.runtime.controller_description import describe
from goalrl_envs.scene.runtime.domain_randomization import DomainRandomizer
from goalrl_envs.scene.runtime.effectors import describe_effectors
from goalrl_envs.scene.runtime.failure_watch import FailureWatch
from goalrl_envs.scene.runtime.goal_markers import POSITION_SIZE, Mark, show_marks
from goalrl_envs.scene.runtime.imperfections import ControlDelay, Sensors
from goalrl_envs.scene.runtime.motion_monitor import MotionMonitor
from goalrl_envs.scene.runtime.object_variation import ObjectVariation
from goalrl_envs.scene.runtime.observation_entries import label_of
from goalrl_envs.scene.runtime.observer import Observer
from goalrl_envs.scene.runtime.physics import Physics
from goalrl_envs.scene.runtime.proximity import world_box
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.exploring_starts import ExploringStarts
from goalrl_envs.scene.tasks.registry import make_tasks
from goalrl_envs.scene.tasks.reset_sampler import ResetSampler
from goalrl_envs.scene.tasks.scripted_starts import advance_by_script
from goalrl_envs.scene.tasks.staged_script import StagedScript
from goalrl_envs.scene.tasks.task import Script, goal_vector, sample_episode
from goalrl_envs.scene.vision.camera_observer import CameraObserver
from goalrl_envs.scene.vision.rendered_cameras import RenderedCameras


class Scene(MujocoTaskEnv):
    """This goal-conditioned environment is made from a MuJoCo model file.

    Each body in `move` is to be brought to a goal, in a task of that name. If `task` is a list, its
    items are the tasks. The reward is 0 within the tolerance of the goal, and -1 elsewhere. A
    contact that breaks `limits.contact_force` or `avoid` terminates the episode as a failure.

    A step's info has the peaks within that step: `joint_speeds`, for each of the robot's hinges and
    slides in the model's order, `tool_speed` and `contact_force`. Its `broken_limits` names those
    that the episode has broken so far, and `crashed` says whether a contact has ended it.

    Args:
        file: The path of the MJCF or URDF file, or `menagerie:NAME`.
        render_mode: None, or "rgb_array" for images.
        training: Whether to use `exploring_starts`, and patterns beside any `vision.backgrounds`.
            An evaluation never does.
        crash_penalty: What is taken from the reward for a contact that ends the episode. Without
            it, most learners would crash in order to end the stream of -1 rewards.
        **settings: The other keys of `SceneSettings`. Those that are left out are calibrated by
            trials in simulation.

    Attributes:
        settings: The complete settings.
        notes: Sentences that say what the scene changed in the model, or left out of it.
        observation_names: The indices in the `observation` of each named entry.
        privileged_keys: With `vision`, the observation's keys that a real robot would not have.
            The indices of the names count through `observation` and then `privileged_state`.
        goal_names: The indices in the goals of each named entry.
        sensed_goal: The observed entries that are the sensors' reading of the achieved goal, which
            is the true state. This is None if the sensors are exact.
        physics: This episode's factors and amounts from domain randomization, by quantity.

    Raises:
        ValueError: If a setting is invalid, or the model cannot make a scene with the settings.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    @refusing_fatal_errors()
    def __init__(
        self,
        file: str | os.PathLike[str],
        render_mode: str | None = None,
        training: bool = False,
        crash_penalty: float = 50.0,
        **settings: Any,
    ) -> None:
        if isinstance(gripper := settings.get("gripper"), os.PathLike):
            settings["gripper"] = os.fspath(gripper)
        self.settings = complete = calibrate(
            SceneSettings(file=str(Path(file).expanduser()), **settings)
        )
        self._scene = scene = SceneModel(assemble(complete)[0], complete)
        self.notes = (*scene.assembly.notes, *(complete.notes or ()))
        self._sampler = sampler = ResetSampler(scene, complete)
        self._tasks = {task.name: task for task in make_tasks(scene, complete)}
        self._goals = goal_vector(list(self._tasks.values()), scene, complete, sampler)
        self._crash_penalty = crash_penalty
        super().__init__(*self._goals.tables(), None, render_mode)
        self.load(scene.model)
        self._controller = Controller(scene, complete)
        self._substeps = self._controller.substeps
        self.metadata = self.metadata | {
            "render_fps": 1 / (self._substeps * scene.model.opt.timestep)
        }
        self._physics = Physics(self.model, self.data, self._substeps)
        self._monitor = MotionMonitor(scene, complete)
        self._randomizer = DomainRandomizer(scene, complete.randomize)
        self._variation = ObjectVariation(scene, complete)
        self._exploring_share = training * (complete.exploring_starts or 0)
        is_scattered = self._exploring_share and not complete.grasps
        self._exploring_starts = ExploringStarts(scene, complete) if is_scattered else None
        self._delay = ControlDelay(scene.model.opt.timestep)
        self._sensors = Sensors(scene, complete.randomize, self.data)
        self._observer = Observer(
            scene, complete, self._controller, self._sensors.data, self._sampler.upright
        )
        self._cameras = self._make_cameras(training) if complete.vision else None
        self.observation_names = (self._cameras or self._observer).names
        self.privileged_keys = self._cameras.privileged_keys if self._cameras else []
        self.goal_names = self._goals.indices
        is_observed = self.goal_names.keys() <= self.observation_names.keys()
        # Only the simulation knows whether an object that was let go is at rest.
        is_exact = self._sensors.are_exact and complete.release_distance is None
        is_exact &= self._cameras is None
        self.sensed_goal = None if is_exact else list(self.goal_names) * is_observed
        self._failures: FailureWatch | None = None
        self._options: dict[str, Any] = {}
        self._marks: dict[str, Mark] | None = None
        self.physics: dict[str, float] = {}
        self._aim_camera()
        # This refuses now a region in which nothing can start.
        self._reset_simulation(np.random.default_rng(0))
        self.action_space = spaces.Box(-1, 1, (self._controller.size,))
        goals = unbounded(len(self.goal))
        self.observation_space = goal_space(unbounded(len(self._observer.observe())), goals)
        if self._cameras is not None:
            keys = self._cameras.spaces | {"achieved_goal": goals, "desired_goal": goals}
            # As a list, the keys keep their order.
            ordered: Any = spaces.Dict(list(keys.items()))
            self.observation_space = ordered

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: The seed for the start, the goals and the physics.
            options: Any of `task`, a task's name; `goal`, for that task; `physics`, a
                table of values for randomized quantities; and `watch`, with which each step's info
                has the peak speeds and forces so far as `motion`.

        Returns:
            The first observation, and an info with the `task`.

        Raises:
            ValueError: If the task is unknown, the goal is outside its region, or a value is for a
                quantity that is not randomized.
        """
        self._options, self._marks = options or {}, None
        return super().reset(seed=seed, options=options)

    def start_episode(self) -> None:
        task = self._tasks[self.task]
        self._reset_simulation(self.np_random)
        start = self.data.qpos.copy()
        if self.settings.grasps and self._exploring_share:
            self._start_further_along(self.np_random)
        if (goal := self._options.get("goal")) is not None:
            self.goal[self._goals.of_task[self.task]] = self.checked_goal(self.task, goal)
        if self._cameras is not None:
            # With a stream of its own, the look changes nothing else about an episode.
            self._cameras.reset(self.np_random.spawn(1)[0])
        if self.settings.vision is not None and self.settings.vision.goal_picture:
            goal = self.goal[self._goals.of_task[self.task]]
            self._picture_goal(task.goal_pose(self._sampler, start, goal))
        self._monitor.reset()
        is_watched = self._options.get("watch") and task.keypoint.kind == "object"
        watched = self._scene, task.keypoint, task.lifts, task.lets_go
        self._failures = FailureWatch(*watched) if is_watched else None

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = super().step(action)
        info |= self._monitor.step_info() | {"crashed": self._monitor.crashed}
        if self._monitor.crashed:
            reward, terminated, info["is_success"] = reward - self._crash_penalty, True, False
        if self._options.get("watch"):
            goal = self._marked_point()[:POSITION_SIZE]
            distance = math.dist(self.data.site_xpos[self._tasks[self.task].keypoint.site], goal)
            stage = self._failures and self._failures.stage(self.data, goal)
            failure = None if info["is_success"] or self._monitor.broken else stage
            self._monitor.look_for_overlaps(self.data)
            info["motion"] = self._monitor.peaks() | {"distance": distance, "failure": failure}
        return observation, reward, terminated, truncated, info

    def advance(self, action: Any) -> None:
        action = self.clip(action)
        controls = self._controller.apply(action, self._sensors.read())
        self._observer.record(action)
        with self._sensors.simulating():
            self._physics.advance(self._delay.delayed(controls))
        self._monitor.record(self._physics)

    def observe(self) -> Observation:
        self._sensors.read()
        vector = self._observer.observe()
        seen = (
            self._cameras.observe(vector, self.data) if self._cameras else {"observation": vector}
        )
        return seen | {
            "achieved_goal": self._goals.read(self.data),
            "desired_goal": self.goal.copy(),
        }

    def render(self) -> Any:
        """Return a frame of the whole scene, and beside it any images that the policy sees."""
        frame = super().render()
        return frame if frame is None or self._cameras is None else self._cameras.beside(frame)

    def close(self) -> None:
        super().close()
        # The last copy of the scene to let go of the renderer frees it.
        self._cameras = None

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        """Return the sparse reward for a goal or a batch, less the penalty for any crash."""
        reward = super().compute_reward(achieved_goal, desired_goal, info)
        if not self._crash_penalty or info is None:
            return reward
        is_one = isinstance(info, dict)
        crashed = (
            info.get("crashed", False) if is_one else [row.get("crashed", False) for row in info]
        )
        return reward - self._crash_penalty * np.array(crashed)

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        if self.ends_on_success:
            return super().compute_terminated(achieved_goal, desired_goal, info)
        return self.compute_truncated(achieved_goal, desired_goal, info)

    def compute_truncated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        if _is_image(achieved_goal):
            # A wrapper's images have a shape that the scene does not know, but a batch has a list.
            space: Any = self.observation_space
            shape, batched = space["achieved_goal"].shape, not isinstance(info, dict | None)
            axes = achieved_goal.ndim - len(shape) if len(shape) > 1 else int(batched)
            return np.zeros(achieved_goal.shape[:axes], bool)
        return super().compute_truncated(achieved_goal, desired_goal, info)

    def checked_goal(self, task: str, goal: Any) -> Array:
        """Return a user's goal with any height that it left out, or refuse one out of range."""
        return self._tasks[task].checked_goal(self._sampler, np.array(goal, float))

    def describe_controller(self) -> dict[str, Any]:
        """Return the controller as plain data, with physics that no episode has randomized."""
        scene = SceneModel(self._scene.assembly, self.settings)
        table = describe(scene, self.settings, self._observer, self._goals, self._substeps)
        if self._cameras is None:
            return table
        size = self._cameras.spaces["observation"].shape or ()
        names = {name: at for name, at in self.observation_names.items() if at[0] < size[0]}
        blocks = [block for block in table["observation"] if block["entry"] in names]
        cameras = self._cameras.describe()
        return table | {"observation": blocks, "observation_names": names, "cameras": cameras}

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Save the model in MuJoCo's binary format, with nominal physics.

        It includes what the scene added, such as a floor, objects and sites for the goals.
        """
        model = SceneModel(self._scene.assembly, self.settings).model
        mujoco.mj_saveModel(model, os.fspath(path))

    def as_mjcf(self, assets_folder: str) -> tuple[str, dict[str, bytes]]:
        """Return the XML of the model that `save_model` saves, and its assets by their paths."""
        return scene_as_mjcf(self.settings, assets_folder)

    def scripted_expert(self) -> Expert | None:
        """Return an expert that follows each task's script, or None if any task has none."""
        if (scripts := self._scripts) is None:
            return None

        def act(observation: Observation) -> Array:
            return scripts[self.task](observation["desired_goal"][self._goals.of_task[self.task]])

        return Expert(act, self.settings.task_names)

    def goal_effectors(self) -> dict[str, dict[str, Any]]:
        """Return how the tool moves each object, from which goalrl sets up its relay."""
        facts = describe_effectors(SceneModel(self._scene.assembly, self.settings), self.settings)
        return {self.goal_tasks[task]["parts"][0]: facts[task] for task in facts}

    def coordinate_of(self, source: str, index: int) -> tuple[str, int] | None:
        """Return the tool or body, and its axis, that an entry of the goal or observation holds.

        The `source` is "goal" or "observation". None means that the entry is something else.
        """
        if source == "observation":
            index = self._cameras.index_in_vector(index) if self._cameras else index
            return self._observer.coordinates.get(index)
        for keypoint in self._scene.moved:
            label = label_of(self._scene, keypoint)
            pose = [
                at
                for kind in ("position", "quaternion")
                for at in self.goal_names.get(f"{label}.{kind}", ())
            ]
            if index in pose:
                return keypoint.name, pose.index(index)
        return None

    def mark_goal(self, entries: Iterable[tuple[str, int, float, float]]) -> None:
        """Show another goal in rendered frames, until the next reset.

        Each entry is a name and an axis, as from `coordinate_of`, with the value that it should
        have and a tolerance.
        """
        values: dict[str, dict[int, float]] = {}
        sizes = {point.name: self._scene.tolerances[point.task] for point in self._scene.moved}
        for name, axis, value, tolerance in entries:
            values.setdefault(name, {})[axis] = value
            sizes |= {name: tolerance} if axis < POSITION_SIZE else {}
        self._marks = {name: Mark(values[name], sizes[name]) for name in values}

    def place_markers(self) -> None:
        mark = Mark(dict(enumerate(self._marked_point())), self._scene.tolerances[self.task])
        usual = {self._tasks[self.task].keypoint.name: mark}
        show_marks(self._scene, self.data, self._marks or usual)

    @cached_property
    def _scripts(self) -> dict[str, Script] | None:
        """Return each task's script, or None if any task has none."""
        scripts = {
            name: script
            for name, task in self._tasks.items()
            if (script := task.script(self._scene, self.settings, self._controller, self.data))
        }
        return scripts if len(scripts) == len(self._tasks) else None

    def _make_cameras(self, training: bool) -> CameraObserver:
        """Return the observer of the cameras."""
        return RenderedCameras(self._scene, self.settings, self._observer, training)

    def _picture_goal(self, qpos: Array) -> None:
        """Take the picture of the scene as it should be, which is in this pose."""
        assert self._cameras is not None
        self._cameras.picture_goal(qpos)

    def _marked_point(self) -> Array:
        """Return where the body of the present task is to be, in the world's frame."""
        goal = self.goal[self._goals.of_task[self.task]]
        return self._tasks[self.task].marked_point(self._scene, self.data, goal)

    def _is_task_success(self, name: str, achieved: Array, desired: Array) -> Any:
        if not _is_image(achieved):
            return super()._is_task_success(name, achieved, desired)
        if type(self).compute_reward is Scene.compute_reward:
            raise SceneError(
                "the goals are images, which a scene cannot compare. Give the class that makes "
                "them a compute_reward of its own."
            )
        return np.asarray(self.compute_reward(achieved, desired, {"task": name})) >= 0

    def _reset_simulation(self, random: np.random.Generator) -> None:
        """Sample a start, goals and physics, and put the simulation in that state."""
        tasks, pursued = list(self._tasks.values()), self._tasks[self.task]
        self._variation.restore()
        start, goals = sample_episode(tasks, self._sampler, random, pursued)
        if self._exploring_starts and random.random() < self._exploring_share:
            start, goals = self._exploring_starts.sample(tasks, random, pursued)
        # This comes last, so that a seed has the same start and goals with any physics.
        self.physics = self._randomizer.randomize(random, self._options.get("physics", {}))
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos = start
        growth = self._variation.vary(random, self.physics, self.data.qpos)
        self._sensors.reset(random, self.physics)
        self._controller.reset(self.data)
        self._delay.reset(self.physics.get("delay", 0), self.data.ctrl)
        with self._sensors.simulating():
            mujoco.mj_forward(self.model, self.data)
        self._sensors.read()
        self._observer.reset()
        # An entry that no task has a goal for stays as it is.
        self.goal = self._goals.read(self.data)
        for name, goal in goals.items():
            self.goal[self._goals.of_task[name]] = goal
        self._goals.lift(self.goal, growth)

    def _start_further_along(self, random: np.random.Generator) -> None:
        """Let the task's script begin a share of the episodes, if it is one that grasps."""
        script = (self._scripts or {}).get(self.task)
        if random.random() >= self._exploring_share or not isinstance(script, StagedScript):
            return

        def advance(action: Array) -> bool:
            self.advance(action)
            return not self._monitor.crashed

        self._monitor.reset()
        if not advance_by_script(
            script, self.goal[self._goals.of_task[self.task]], advance, random
        ):
            self._reset_simulation(random)

    def _aim_camera(self) -> None:
        """Aim the camera so that it shows the robot and all goals."""
        corners = [
            world_box(self._scene, self.settings, "goal", point) for point in self._scene.moved
        ]
        self.data.qpos = self._scene.start
        mujoco.mj_kinematics(self.model, self.data)
        tree = self._scene.tree
        points = np.concatenate([*corners, tree.outline(self.data, tree.robot_bodies)])
        middle, toward = (points.min(axis=0) + points.max(axis=0)) / 2, corners[0].mean(axis=0)
        self.camera = {
            "lookat": middle,
            "distance": 1.6 * float(np.linalg.norm(np.ptp(points, axis=0))),
            "elevation": -35.0,
            "azimuth": math.degrees(math.atan2(*(middle - toward)[1::-1])) + 40,
        }


def _is_image(goal: Array) -> bool:
    """Return whether a subclass or a wrapper has put an image in place of the positions."""
    return bool(goal.dtype == np.uint8)
