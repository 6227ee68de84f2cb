"""The scene environment runs episodes on a MuJoCo model, from complete settings."""

import math
import os
from collections.abc import Iterable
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
from goalrl_envs.scene.runtime.goal_markers import POSE_SIZE, POSITION_SIZE, Mark, show_marks
from goalrl_envs.scene.runtime.imperfections import ControlDelay, Sensors
from goalrl_envs.scene.runtime.motion_monitor import MotionMonitor
from goalrl_envs.scene.runtime.observation_entries import label_of
from goalrl_envs.scene.runtime.observer import Observer
from goalrl_envs.scene.runtime.physics import Physics
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.exploring_starts import ExploringStarts
from goalrl_envs.scene.tasks.registry import make_tasks
from goalrl_envs.scene.tasks.reset_sampler import ResetSampler
from goalrl_envs.scene.tasks.task import Script, sample_episode


class Scene(MujocoTaskEnv):
    """This goal-conditioned environment is made from a MuJoCo model file.

    Each body that the `moved` setting lists is to be brought to a goal, in a task of that name. The
    reward is 0 within the tolerance of the goal, and -1 elsewhere. A contact that breaks
    `limits.contact_force` or `avoid` terminates the episode as a failure.

    A step's info has the peaks within that step: `joint_speeds`, for each of the robot's hinges and
    slides in the model's order, `tool_speed` and `contact_force`. Its `broken_limits` names those
    that the episode has broken so far.

    Args:
        file: The path of the MJCF or URDF file, or `menagerie:NAME`.
        render_mode: None, or "rgb_array" for images.
        training: Whether to use `exploring_starts`. An evaluation never does.
        **settings: The other keys of `SceneSettings`. Those that are left out are calibrated by
            trials in simulation.

    Attributes:
        settings: The complete settings.
        notes: Sentences that say what the scene changed in the model, or left out of it.
        observation_names: The indices in the `observation` of each named entry.
        goal_names: The indices in the goals of each moved body's position and quaternion.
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
        **settings: Any,
    ) -> None:
        if isinstance(gripper := settings.get("gripper"), os.PathLike):
            settings["gripper"] = os.fspath(gripper)
        self.settings = complete = calibrate(
            SceneSettings(file=str(Path(file).expanduser()), **settings)
        )
        self._scene = scene = SceneModel(assemble(complete)[0], complete)
        self.notes = (*scene.assembly.notes, *(complete.notes or ()))
        self._goal_size = POSE_SIZE if complete.orientation else POSITION_SIZE
        self._entries = {
            name: slice(at * self._goal_size, (at + 1) * self._goal_size)
            for at, name in enumerate(complete.moved)
        }
        super().__init__(*self._parts_and_tasks(), None, render_mode)
        self.load(scene.model)
        self._controller = Controller(scene, complete)
        self._substeps = self._controller.substeps
        self.metadata = self.metadata | {
            "render_fps": 1 / (self._substeps * scene.model.opt.timestep)
        }
        self._physics = Physics(self.model, self.data, self._substeps)
        self._monitor = MotionMonitor(scene, complete)
        self._randomizer = DomainRandomizer(scene, complete.randomize)
        self._sampler = ResetSampler(scene, complete)
        explores = training and complete.exploring_starts
        self._exploring_starts = ExploringStarts(scene, complete) if explores else None
        self._delay = ControlDelay(scene.model.opt.timestep)
        self._sensors = Sensors(scene, complete.randomize, self.data)
        self._observer = Observer(
            scene, complete, self._controller, self._sensors.data, self._sampler.upright
        )
        self.observation_names = self._observer.names
        self.goal_names = self._goal_names()
        is_observed = self.goal_names.keys() <= self.observation_names.keys()
        self.sensed_goal = None if self._sensors.are_exact else list(self.goal_names) * is_observed
        self._tasks = make_tasks(scene, complete)
        self._sites = np.array([keypoint.site for keypoint in scene.moved])
        self._options: dict[str, Any] = {}
        self._marks: dict[str, Mark] | None = None
        self.physics: dict[str, float] = {}
        self._aim_camera()
        # This refuses now a region in which nothing can start.
        self._reset_simulation(np.random.default_rng(0))
        self.action_space = spaces.Box(-1, 1, (self._controller.size,))
        self.observation_space = goal_space(
            unbounded(len(self._observer.observe())), unbounded(len(self.goal))
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: The seed for the start, the goals and the physics.
            options: Any of `task`, the name of a moved body; `goal`, for that task; `physics`, a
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
        self._reset_simulation(self.np_random)
        if (goal := self._options.get("goal")) is not None:
            self.goal[self._entries[self.task]] = self.checked_goal(self.task, goal)
        self._monitor.reset()

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = super().step(action)
        info |= self._monitor.step_info()
        if self._monitor.crashed:
            terminated, info["is_success"] = True, False
        if self._options.get("watch"):
            position = self.data.site_xpos[self._scene.keypoints[self.task].site]
            distance = math.dist(position, self.goal[self._entries[self.task]][:POSITION_SIZE])
            self._monitor.look_for_overlaps(self.data)
            info["motion"] = self._monitor.peaks() | {"distance": distance}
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
        achieved = self.data.site_xpos[self._sites]
        if self.settings.orientation:
            turns = [
                self._sampler.orientation(self.data, keypoint) for keypoint in self._scene.moved
            ]
            achieved = np.hstack([achieved, turns])
        return {
            "observation": self._observer.observe(),
            "achieved_goal": achieved.ravel(),
            "desired_goal": self.goal.copy(),
        }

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
        keypoint, values = self._scene.moved[self.settings.moved.index(task)], np.array(goal, float)
        low, high = self._sampler.box("goal", keypoint)
        if len(values) == self._goal_size - 1 and low[2] == high[2]:
            values = np.insert(values, 2, low[2])
        if values.shape != (self._goal_size,):
            turn = " and a quaternion (w, x, y, z)" * self.settings.orientation
            raise SceneError(f"a goal for {task!r} is x, y, z{turn}, not {values.size} numbers.")
        # Along a flat axis, the value is only where the body happens to be.
        slack = self.settings.of("tolerance", task) * np.where(low == high, 0.5, 0.02)
        if not ((values[:3] >= low - slack) & (values[:3] <= high + slack)).all():
            raise SceneError(
                f"the goal {values[:3].tolist()} is outside the scene's region for {task!r}, "
                f"{low.tolist()} to {high.tolist()}."
            )
        if self.settings.orientation:
            if not abs((length := np.linalg.norm(values[3:])) - 1) < 0.05:
                raise SceneError(
                    f"{values[3:].tolist()} is no quaternion, since its length is not 1."
                )
            values[3:] /= length * (1 if values[3:] @ self._sampler.upright[task] >= 0 else -1)
        return values

    def describe_controller(self) -> dict[str, Any]:
        """Return the controller as plain data, with physics that no episode has randomized."""
        scene = SceneModel(self._scene.assembly, self.settings)
        return describe(scene, self.settings, self._observer, self._substeps)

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
        scripts: dict[str, Script] = {}
        for task in self._tasks:
            script = task.script(self._scene, self.settings, self._controller, self.data)
            if script is None:
                return None
            scripts[task.keypoint.name] = script

        def act(observation: Observation) -> Array:
            return scripts[self.task](observation["desired_goal"][self._entries[self.task]])

        return Expert(act, self.settings.moved)

    def goal_effectors(self) -> dict[str, dict[str, Any]]:
        """Return how the tool moves each object, from which goalrl sets up its relay."""
        return describe_effectors(SceneModel(self._scene.assembly, self.settings), self.settings)

    def coordinate_of(self, source: str, index: int) -> tuple[str, int] | None:
        """Return the tool or body, and its axis, that an entry of the goal or observation holds.

        The `source` is "goal" or "observation". None means that the entry is something else.
        """
        if source == "observation":
            return self._observer.coordinates.get(index)
        body, axis = divmod(index, self._goal_size)
        return (self.settings.moved[body], axis) if body < len(self.settings.moved) else None

    def mark_goal(self, entries: Iterable[tuple[str, int, float, float]]) -> None:
        """Show another goal in rendered frames, until the next reset.

        Each entry is a name and an axis, as from `coordinate_of`, with the value that it should
        have and a tolerance.
        """
        values: dict[str, dict[int, float]] = {}
        sizes = {name: self.settings.of("tolerance", name) for name in self.settings.moved}
        for name, axis, value, tolerance in entries:
            values.setdefault(name, {})[axis] = value
            sizes |= {name: tolerance} if axis < POSITION_SIZE else {}
        self._marks = {name: Mark(values[name], sizes[name]) for name in values}

    def place_markers(self) -> None:
        goal = dict(enumerate(self.goal[self._entries[self.task]]))
        task_marks = {self.task: Mark(goal, self.settings.of("tolerance", self.task))}
        show_marks(self._scene, self.data, task_marks if self._marks is None else self._marks)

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
        start, self.goal = sample_episode(self._tasks, self._sampler, random)
        if self._exploring_starts and random.random() < (self.settings.exploring_starts or 0):
            keypoint = self._scene.keypoints[self.task]
            start, self.goal = self._exploring_starts.sample(self._tasks, random, keypoint)
        # This comes last, so that a seed has the same start and goals with any physics.
        self.physics = self._randomizer.randomize(random, self._options.get("physics", {}))
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos = start
        self._sensors.reset(random, self.physics)
        self._controller.reset(self.data)
        self._delay.reset(self.physics.get("delay", 0), self.data.ctrl)
        with self._sensors.simulating():
            mujoco.mj_forward(self.model, self.data)
        self._sensors.read()
        self._observer.reset()

    def _goal_names(self) -> dict[str, list[int]]:
        """Return the goal's indices by name, which is that of the same entry in the observation."""
        names = {}
        for keypoint, span in zip(self._scene.moved, self._entries.values(), strict=True):
            label, indices = label_of(self._scene, keypoint), list(range(span.start, span.stop))
            names[f"{label}.position"] = indices[:POSITION_SIZE]
            if self.settings.orientation:
                names[f"{label}.quaternion"] = indices[POSITION_SIZE:]
        return names

    def _parts_and_tasks(self) -> tuple[dict[str, dict[str, Any]], dict[str, dict[str, Any]]]:
        """Return config tables that split the goal vector into parts and assign them to tasks.

        A part is a named group of goal entries with a tolerance: a body's position or orientation.
        """
        parts: dict[str, dict[str, Any]] = {}
        tasks = {}
        for name, span in self._entries.items():
            entries = list(range(span.start, span.stop))
            body_parts = {
                name: {"goal": entries[:3], "tolerance": self.settings.of("tolerance", name)}
            }
            if self.settings.orientation:
                body_parts[f"{name}-orientation"] = {
                    "goal": entries[3:],
                    "tolerance": self.settings.angle_tolerance,
                    "distance": "quaternion",
                }
            parts |= body_parts
            tasks[name] = {"parts": list(body_parts)}
        return parts, tasks

    def _aim_camera(self) -> None:
        """Aim the camera so that it shows the robot and all goals."""
        corners = [self._sampler.box("goal", keypoint) for keypoint in self._scene.moved]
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
