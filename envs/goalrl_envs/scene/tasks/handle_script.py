"""This script takes a handle and follows it to the goal, or presses on it with a closed gripper."""

import math
from typing import Any

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.handle import Handle, JointPath, is_pressed
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.runtime.grip import Touch
from goalrl_envs.scene.tasks.staged_script import CLOSE, OPEN, Stage, StagedScript

# These are in steps of the tool: how far before the handle it lines up, and how exactly.
_STANDOFF, _CENTERED = 2.5, 0.25
_ALIGNED = 0.12


class HandleScript(StagedScript):
    """This moves one joint. The tool keeps the tilt that it starts with."""

    def __init__(
        self, scene: SceneModel, controller: Controller, data: Any, keypoint: Keypoint
    ) -> None:
        super().__init__(scene, controller, data)
        self._model, self._touch = scene.model, Touch(scene, keypoint)
        self._path = JointPath(self._solver, scene.start, keypoint)
        self._handle = Handle.at(self._solver, scene.start, keypoint)
        self._point, self._lever = data.site_xpos[keypoint.site], scene.lever(keypoint)
        self._tolerance = scene.tolerances[keypoint.task] / self._lever
        self._ahead = self._start_frame @ self._fingers.ahead
        self._presses = is_pressed(self._path, self._ahead)
        self._frame = data.site_xmat[scene.tool.site].reshape(3, 3)

    def __call__(self, goal: Array) -> Array:
        position, step = self._data.qpos[self._path.entry], self._diff_ik.step
        ahead, offset = self._frame @ self._fingers.ahead, self._point - self._tool
        along = float(offset @ ahead)
        aside = float(np.linalg.norm(offset - along * ahead))
        yaw = self._path.turning * (position - self._path.rest)
        if self._ahead[2] < -0.9 and not self._presses:
            yaw = self._aligned_yaw(self._handle.outline(self._model, self._data))
        is_held = self._opening == 0 and (self._grip is None or self._touch.holds(self._data))
        is_lined_up = aside < _CENTERED * step * (1 if self._opening == 1 else 2)
        is_turned = abs(yaw - self._diff_ik.yaw) < _ALIGNED
        moving = Stage.FINISHING if abs(goal[0] - position) < 2 * self._tolerance else Stage.MOVING
        if self._presses and is_lined_up and self._opening == 0:
            gap = 0 if self._touch.touches(self._data) else max(along, 0) / 2
            depth = (self._path.point(goal[0]) - self._point) @ ahead + gap
            stage, action = moving, self._action(self._point + (depth - along) * ahead, yaw, CLOSE)
        elif self._presses:
            stage, action = (
                Stage.APPROACHING,
                self._action(self._point - _STANDOFF * step * ahead, yaw, CLOSE),
            )
        elif is_held and math.hypot(along, aside) < step:
            stage, action = moving, self._pull(position, goal[0], yaw)
        elif is_lined_up and along < _CENTERED * step:
            stage, action = Stage.CLOSING, self._action(self._point, yaw, CLOSE)
        else:
            back = 0 if is_lined_up and is_turned and self._opening == 1 else _STANDOFF * step
            # Fingers that are beside the handle first go straight back.
            through = self._tool + along * ahead if along < back / 2 else self._point
            stage, action = Stage.APPROACHING, self._action(through - back * ahead, yaw, OPEN)
        self.progress = 0, stage
        return action

    def _pull(self, position: float, goal: float, yaw: float) -> Array:
        """Return the action that takes the handle one step further along its path."""
        turning, diff_ik = self._path.turning, self._diff_ik
        most = min(
            diff_ik.step / self._lever, (diff_ik.yaw_step or np.inf) / max(abs(turning), 1e-9)
        )
        change = float(np.clip(goal - position, -most, most))
        return self._action(self._path.point(position + change), yaw + turning * change, CLOSE)
