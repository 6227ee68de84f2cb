"""A script that grasps goes through stages, which it tells from the state and does not remember.

So it can take over from any state, such as one that a noisy action has led to.
"""

import math
from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.grasp import ANGLES, Fingers, horizontal_widths
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.controller import Controller

OPEN, CLOSE = 1.0, -1.0
# The fingers may close along any direction in which the object is at most this much wider.
_NEARLY_NARROWEST = 1.04


class Stage(IntEnum):
    """These are the stages of moving one object."""

    APPROACHING, CLOSING, MOVING, FINISHING = range(4)


class StagedScript(ABC):
    """This is the base of the scripts that drive the tool and the gripper.

    Attributes:
        levels: The number of objects that it moves in turn.
        progress: The index of the object and the stage, as of the last action.
    """

    levels = 1

    def __init__(self, scene: SceneModel, controller: Controller, data: Any) -> None:
        assert controller.diff_ik is not None
        self._diff_ik, self._grip, self._data = controller.diff_ik, controller.grip, data
        self._tool = data.site_xpos[scene.tool.site]
        self._solver = solver = IKSolver(scene, 4 * self._diff_ik.step)
        self._fingers = Fingers(solver, scene.start)
        self._start_frame = (
            solver.forward(scene.start).site_xmat[scene.tool.site].reshape(3, 3).copy()
        )
        self.progress = 0, Stage.APPROACHING

    @abstractmethod
    def __call__(self, goal: Array) -> Array:
        """Return the action toward a goal."""

    @property
    def _opening(self) -> float:
        """Return the gripper's command, from 0 for closed to 1 for open."""
        return 0.0 if self._grip is None else float(self._grip.command[0])

    def _action(self, destination: Array, yaw: float | None, grip: float) -> Array:
        """Return the action that moves the tool toward a point and a yaw, and the gripper."""
        return np.append(self._diff_ik.action_toward(destination, yaw), [grip] * bool(self._grip))

    def _aligned_yaw(self, outline: Array) -> float:
        """Return the nearest yaw at which fingers that point down close across a narrow side."""
        yaw = self._diff_ik.yaw
        if self._fingers.across is None or not self._diff_ik.yaw_step:
            return yaw
        x, y, _ = self._start_frame @ self._fingers.across
        widths = horizontal_widths(outline)
        angles = ANGLES[widths <= _NEARLY_NARROWEST * widths.min()] - math.atan2(y, x)
        yaws = (angles + math.pi / 2) % math.pi - math.pi / 2
        return float(yaws[np.abs(yaws - yaw).argmin()])
