"""A tracker is the user's function that says where the objects are. This checks its answers."""

from collections.abc import Callable, Mapping
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.hardware.robot_settings import RobotFaultError
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.kinematic_tree import FREE
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.runtime.observation_entries import Block
from goalrl_envs.scene.runtime.target_limits import reach_of
from goalrl_envs.scene.runtime.work_area import objects_of

Tracker = Callable[[Mapping[str, Any]], Mapping[str, Any]]
"""A tracker takes the robot's observation, and returns each object's pose by its name."""

_POSITION, _WITH_YAW, _WITH_QUATERNION = 3, 4, 7
# An object is never farther from the arm's work than so many of the arm's lengths.
_FARTHEST = 2.0
# In meters a second. A cube that falls from 20 cm has half of this speed on average.
_FASTEST = 2.0
_JOINT_SLACK = 0.5


class ObjectPoses:
    """This turns a tracker's answers into `qpos`.

    A pose is x, y, z, and perhaps a yaw or a quaternion. For a drawer or a door it is the position
    of the joint.

    Attributes:
        objects: The objects that a tracker has to report.
        turning: The names of those whose orientation the policy observes.
    """

    def __init__(self, scene: SceneModel, blocks: list[Block]) -> None:
        self._scene, self._solver = scene, IKSolver(scene, 1)
        self.objects = objects_of(scene)
        turning = {name for block in blocks if block.field == "site_xmat" for name in block.names}
        self.turning = {
            point.name for point in self.objects if point.name in turning and self.is_free(point)
        }
        self._middle = self._solver.point(scene.start, scene.tool)
        self._farthest = _FARTHEST * reach_of(self._solver, scene.start)
        self._last: dict[str, Array] = {}

    def is_free(self, keypoint: Keypoint) -> bool:
        """Return whether an object is loose, and not on a slide or a hinge."""
        return bool(self._scene.model.jnt_type[keypoint.joints[0]] == FREE)

    def forget(self) -> None:
        """Allow the objects to be anywhere at the next answer, as after someone has moved them."""
        self._last = {}

    def place(self, qpos: Array, answer: Any, seconds: float) -> None:
        """Put the objects where an answer has them, which comes so long after the last one.

        Raises:
            RobotFaultError: If a pose is missing, malformed or absurd.
        """
        if not isinstance(answer, Mapping):
            raise RobotFaultError(f"the tracker returned {answer!r}, and no dictionary of poses")
        for keypoint in self.objects:
            pose = self._numbers(keypoint, answer.get(keypoint.name))
            if keypoint.goal_joint is None:
                self._check_place(keypoint.name, pose[:_POSITION], seconds)
                self._put(qpos, keypoint, pose)
                continue
            joint = self._scene.model.joint(keypoint.goal_joint)
            low, high = joint.range
            if low < high and abs(pose[0] - (low + high) / 2) > (0.5 + _JOINT_SLACK) * (high - low):
                raise RobotFaultError(
                    f"the tracker puts {keypoint.name!r} at {pose[0]:g}, and its joint runs from "
                    f"{low:g} to {high:g}. It has to give meters or radians"
                )
            qpos[joint.qposadr] = pose

    def _numbers(self, keypoint: Keypoint, given: Any) -> Array:
        """Return a pose as an array, and refuse one that has not the numbers that are needed."""
        name, sizes, form = keypoint.name, [_WITH_YAW, _WITH_QUATERNION], "x, y, z and a yaw"
        if given is None:
            raise RobotFaultError(f"the tracker has no pose for {name!r}")
        if keypoint.goal_joint is not None:
            sizes, form = [1], "the position of its joint"
        elif name not in self.turning:
            sizes, form = [_POSITION, *sizes], "x, y and z"
        try:
            pose = np.array(given, float).ravel()
        except (TypeError, ValueError):
            pose = np.zeros(0)
        is_rotation = len(pose) != _WITH_QUATERNION or abs(np.linalg.norm(pose[3:]) - 1) < 0.1
        if len(pose) not in sizes or not np.isfinite(pose).all() or not is_rotation:
            raise RobotFaultError(f"the tracker gives {given!r} for {name!r}, which needs {form}")
        return pose

    def _check_place(self, name: str, position: Array, seconds: float) -> None:
        """Refuse a position that no object of this scene could have."""
        place = f"the tracker puts {name!r} at {position.round(3).tolist()}"
        if not position.any():
            raise RobotFaultError(f"{place}, as one does that has lost its object")
        if np.linalg.norm(position - self._middle) > self._farthest:
            raise RobotFaultError(f"{place}, far out of reach. It has to give meters")
        if (jump := np.linalg.norm(position - self._last.get(name, position))) > _FASTEST * seconds:
            raise RobotFaultError(f"{place}, {jump:.2f} m from where it was {seconds:.2f} s ago")
        self._last[name] = position

    def _put(self, qpos: Array, keypoint: Keypoint, pose: Array) -> None:
        """Change `qpos` so that a keypoint has a pose, as far as its joints allow."""
        model, entries = self._scene.model, self._scene.tree.entries(keypoint.joints)
        if self.is_free(keypoint) and len(pose) == _WITH_QUATERNION:
            qpos[entries[3:7]] = pose[3:] / np.linalg.norm(pose[3:])
        elif self.is_free(keypoint):
            half = pose[3] / 2 if len(pose) == _WITH_YAW else 0.0
            turn, turned = np.array([np.cos(half), 0, 0, np.sin(half)]), np.zeros(4)
            mujoco.mju_mulQuat(turned, turn, self._scene.start[entries[3:7]])
            qpos[entries[3:7]] = turned
        data = self._solver.forward(qpos)
        error = pose[:_POSITION] - data.site_xpos[keypoint.site]
        if self.is_free(keypoint):
            qpos[entries[:3]] += error
            return
        jacobian = np.zeros((3, model.nv))
        mujoco.mj_comPos(model, data)
        mujoco.mj_jacSite(model, data, jacobian, None, keypoint.site)
        qpos[entries] += np.linalg.lstsq(jacobian[:, keypoint.dofs], error, rcond=1e-6)[0]
