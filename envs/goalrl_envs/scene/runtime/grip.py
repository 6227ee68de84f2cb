"""One entry of the action drives the gripper, and contacts show what the gripper holds."""

from typing import Any

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.runtime.target_limits import top_speeds
from goalrl_envs.scene.settings import SceneSettings


class Grip:
    """This keeps the gripper's command, which runs from 0 for closed to 1 for open.

    An action is added to the command, so a zero action keeps the grip as it is. The command never
    follows the measured opening, since the gap between the two is what makes the fingers squeeze.

    Attributes:
        actuators: The gripper's actuators.
        ends: Their controls for closed, and those for open.
        step: The change of the command under a full action.
        command: The command, as an array of one number.
    """

    def __init__(self, scene: SceneModel, settings: SceneSettings) -> None:
        assert settings.grip is not None
        assert settings.control_period is not None
        self.actuators = list(map(scene.actuator, settings.grip))
        self._numbers = np.array([actuator.number for actuator in self.actuators])
        self.ends = np.array(list(settings.grip.values())).T
        self._closed, self._open = self.ends
        moves = top_speeds(scene, settings, self.actuators) * settings.control_period
        steps = [
            min(settings.of("joint_steps", servo.name), move) * abs(servo.scale / (opened - closed))
            for servo, move, (closed, opened) in zip(
                self.actuators, moves, settings.grip.values(), strict=True
            )
            if servo.kind == "position"
        ]
        self.step = float(min([1, *steps]))
        self.command = np.ones(1)

    def reset(self, data: Any) -> None:
        """Start an episode with the gripper open."""
        self.command[0] = 1
        self.apply(0, data)

    def apply(self, action: float, data: Any) -> None:
        """Change the command by an action in [-1, 1], and write the controls to `data`."""
        self.command[0] = command = min(max(self.command[0] + action * self.step, 0), 1)
        data.ctrl[self._numbers] = self._closed + command * (self._open - self._closed)


class Touch:
    """This reads from the simulation's contacts how the robot touches one object."""

    def __init__(self, scene: SceneModel, keypoint: Keypoint) -> None:
        model, tree = scene.model, scene.tree
        carrier = keypoint.joints[0] if keypoint.goal_joint is None else keypoint.goal_joint
        self._is_object = np.isin(model.geom_bodyid, tree.subtree(model.jnt_bodyid[carrier]))
        self._is_robot = tree.robot[model.geom_bodyid]
        self._fingers = np.zeros(model.ngeom, int)
        """This numbers the geoms by their finger, from 1. A fixed jaw has 0, as the palm does."""
        arm = scene.working_arm
        for number, finger in enumerate(() if arm is None else arm.fingers, 1):
            self._fingers[np.isin(model.geom_bodyid, tree.subtree(finger))] = number
        self._needed = 2 if self._fingers.any() else 1

    def touches(self, data: Any) -> bool:
        """Return whether any part of the robot touches the object."""
        return bool(self._is_robot[self._partners(data)].any())

    def holds(self, data: Any) -> bool:
        """Return whether two fingers touch the object, or a gripper that has none does."""
        partners = self._partners(data)
        return len(set(self._fingers[partners[self._is_robot[partners]]].tolist())) >= self._needed

    def carries(self, data: Any) -> bool:
        """Return whether the robot holds the object, and nothing else bears it."""
        return self.holds(data) and bool(self._is_robot[self._partners(data)].all())

    def _partners(self, data: Any) -> Array:
        """Return the geoms that are in contact with the object."""
        pairs = data.contact.geom
        return np.asarray(pairs[self._is_object[pairs][:, ::-1]])
