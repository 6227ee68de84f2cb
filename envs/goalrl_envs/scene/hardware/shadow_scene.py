"""A shadow scene simulates nothing. It takes what a robot reports, and computes its commands."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import mujoco
import numpy as np
from PIL import Image, ImageOps

from goalrl_envs.common import Array
from goalrl_envs.scene.environment import Scene
from goalrl_envs.scene.hardware.motor_map import MotorMap
from goalrl_envs.scene.hardware.object_poses import ObjectPoses
from goalrl_envs.scene.hardware.robot_settings import RobotSettings
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.runtime.goal_markers import show_marks
from goalrl_envs.scene.runtime.imperfections import offset_joints
from goalrl_envs.scene.runtime.observation_entries import Block, known_entries
from goalrl_envs.scene.runtime.observer import Observer
from goalrl_envs.scene.runtime.work_area import work_area
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.vision.camera_observer import CameraObserver

# A policy may run this many times slower than it learned to.
_SLOWEST = 2
_LIFTING_STEPS = 4
_EXACT = {"delay": 0, "position_noise": 0, "joint_offset": 0}


def nominal(settings: SceneSettings) -> dict[str, Any]:
    """Return the keywords for a scene with these settings, but without domain randomization."""
    return settings.model_dump(exclude_none=True) | {"randomize": _EXACT, "crash_penalty": 0}


class ShadowScene(Scene):
    """This has a scene's observations and controller, for a state that comes from outside.

    Attributes:
        motors: The map of the robot's motors.
        poses: The reader of a tracker's answers.
        period: The seconds between two actions in training.
        tick: The seconds between two commands.
        tick_weights: A row for each command that the robot gets in a period, with the weight of
            each physics step's controls.
    """

    def __init__(self, settings: SceneSettings, robot: RobotSettings) -> None:
        super().__init__(**nominal(settings))
        self.motors = MotorMap(self._scene, self.settings, robot)
        self.poses = ObjectPoses(self._scene, self._observer.blocks)
        for block in self._observer.blocks:
            if block.field in ("sensordata", "act"):
                raise SceneError(
                    f"the policy observes {block.entry!r}, and a robot reports only positions and "
                    "images. Train it with a scene.observe that leaves that out."
                )
        self.period = self._substeps * self.model.opt.timestep
        ticks, self.tick = robot.ticks_in(self.period), 1 / robot.rate
        if ticks * self.tick > _SLOWEST * self.period:
            raise SceneError(
                f"the policy acts {1 / self.period:.3g} times a second, and the robot's rate is "
                f"{robot.rate:g}. Train it with a longer scene.control_period."
            )
        if ticks > self._substeps:
            raise SceneError(
                f"rate = {robot.rate:g} is faster than the scene's physics, which has "
                f"{1 / self.model.opt.timestep:g} steps a second. Lower it."
            )
        ends, steps = np.arange(1, ticks + 1) / ticks, np.arange(1, self._substeps + 1)
        self.tick_weights = np.maximum(1 - np.abs(ends[:, None] * self._substeps - steps), 0)
        self._target_line = self.motors.target_line()
        self._earlier_qpos, self._shows_goal = self.data.qpos.copy(), True
        if (limiter := self._controller.limiter) is not None and limiter.lowest is not None:
            limiter.lowest += robot.offset_error * self._height_per_radian()

    @property
    def stages(self) -> tuple[SceneModel, Controller, Observer]:
        """Return the model, the controller and the observer, for a graph to copy."""
        return self._scene, self._controller, self._observer

    @cached_property
    def known_blocks(self) -> list[Block]:
        """Return the blocks of all entries that could be observed, which include the goal's."""
        entries = known_entries(self._scene, self.settings)
        return [block for name in entries for block in entries[name] if block.entry == name]

    def start_episode(self) -> None:
        """Start an episode, with the arm lifted as far above the floor as its offsets require."""
        super().start_episode()
        self.motors.place(self.data.qpos, self.lifted(self.data.qpos))
        self._controller.reset(self.data)
        self.sense(self.motors.positions_in(self.data.qpos), is_first=True)

    def lifted(self, qpos: Array) -> Array:
        """Return the motors' positions in a pose, with the gripper no lower than it may go."""
        controller, positions = self._controller, self.motors.positions_in(qpos)
        if (limiter := controller.limiter) is None:
            return positions
        arm = [self.motors.actuators.index(controller.servos[at]) for at in controller.limited]
        for _ in range(_LIFTING_STEPS):
            positions[arm] += limiter.limited(positions[arm], np.zeros(len(arm)), qpos)
        return np.asarray(positions.clip(self.motors.low, self.motors.high))

    def pictures(self, poses: list[Array], draw: Callable[[], Array]) -> list[Array]:
        """Return what `draw` gives in each of these positions, from a view that shows them all."""
        tree, points = self._scene.tree, []
        for positions in poses:
            self.sense(positions)
            points.append(tree.outline(self.data, tree.robot_bodies))
        points.append(np.array(work_area(self._scene, self.settings)))
        low, high = np.vstack(points).min(axis=0), np.vstack(points).max(axis=0)
        view = {"lookat": (low + high) / 2, "distance": 1.3 * float(np.linalg.norm(high - low))}
        self.camera = {**self.camera, **view, "elevation": -20.0}
        self.render_mode, self._shows_goal, frames = "rgb_array", False, []
        for positions in poses:
            self.sense(positions)
            frames.append(draw())
        return frames

    def place_markers(self) -> None:
        if self._shows_goal:
            super().place_markers()
        else:
            show_marks(self._scene, self.data, {})

    def start_targets(self) -> Array:
        """Return the target positions with which the controller has started the episode."""
        return self._targets(self.data.ctrl)

    def object_readings(self) -> dict[str, Array]:
        """Return the objects' positions, quaternions and joints, as the robot graph names them."""
        readings = {}
        for point in self.poses.objects:
            readings[f"{point.name}.position"] = self.data.site_xpos[point.site]
            readings[f"{point.name}.quaternion"] = self.data.xquat[
                self.model.body_rootid[point.body]
            ]
            if point.goal_joint is not None:
                readings[f"{point.name}.joint"] = self.data.joint(point.goal_joint).qpos
        return readings

    def show(self, frames: Mapping[str, Array]) -> None:
        """Give the policy's cameras these images, cropped and scaled as it needs them."""
        if self._cameras is not None and (vision := self.settings.vision) is not None:
            for name, frame in frames.items():
                small = ImageOps.fit(
                    Image.fromarray(frame), vision.sides[::-1], Image.Resampling.BOX
                )
                self._cameras.frames[name] = np.asarray(small)

    def sense(self, positions: Array, *, is_first: bool = False) -> None:
        """Set the robot to these positions. The objects are as `data.qpos` already has them."""
        model, data = self.model, self.data
        self.motors.place(data.qpos, positions)
        before = data.qpos if is_first else self._earlier_qpos
        mujoco.mj_differentiatePos(model, data.qvel, self.period, before, data.qpos)
        self._earlier_qpos[:] = data.qpos
        for update in ("kinematics", "comPos", "tendon", "transmission"):
            getattr(mujoco, f"mj_{update}")(model, data)
        # Any contact would come from errors of measurement, as would a resting object's speed.
        data.ncon = 0
        if not any(block.entry.startswith("all_joints") for block in self._observer.blocks):
            data.qvel[[dof for point in self.poses.objects for dof in point.dofs]] = 0
        if is_first:
            self._observer.reset()

    def plan(self, action: Any) -> Array:
        """Apply an action to the controller, and return the target positions for each command."""
        action = self.clip(action)
        if not np.isfinite(action).all():
            raise ValueError(f"the action {action.tolist()} is not finite")
        controls = self._controller.apply(action, self.data)
        self._observer.record(action)
        return self._targets(self.tick_weights @ controls)

    def _targets(self, controls: Array) -> Array:
        """Return the positions that the actuators' controls ask for, within the motors' ranges."""
        matrix, offset = self._target_line
        return np.asarray(np.clip(controls @ matrix + offset, self.motors.low, self.motors.high))

    def _height_per_radian(self) -> float:
        """Return how far the tool sinks, at worst, if all of the arm's hinges are a radian off."""
        data, jacobian = (
            IKSolver(self._scene, 1).forward(self._scene.start),
            np.zeros((3, self.model.nv)),
        )
        mujoco.mj_comPos(self.model, data)
        mujoco.mj_jacSite(self.model, data, jacobian, None, self._scene.tool.site)
        return float(np.abs(jacobian[2, self.model.jnt_dofadr[offset_joints(self._scene)]]).sum())

    def _make_cameras(self, training: bool) -> CameraObserver:
        return CameraObserver(self._scene, self.settings, self._observer)
