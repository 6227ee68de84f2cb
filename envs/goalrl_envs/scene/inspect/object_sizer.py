"""An object that the user gave no size or mass gets those that suit the robot and its gripper."""

from functools import cached_property

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.arms import Arm
from goalrl_envs.scene.inspect.gripper import Gripper, find_gripper
from goalrl_envs.scene.inspect.kinematic_tree import KinematicTree
from goalrl_envs.scene.inspect.part_lookup import arm_of, find_place
from goalrl_envs.scene.settings import MECHANISMS, ObjectSettings

GRAVITY = 9.81
# The cube's width is this fraction of the arm's length or the vehicle's, and of the opening.
_OF_ARM, _OF_VEHICLE, _OF_OPENING = 0.045, 0.3, 0.5
# It is as dense as wood, unless that is more than this fraction of the robot's mass.
_WOOD, _WATER, _OF_ROBOT = 500.0, 1000.0, 0.05
# The friction of two fingers can bear this many times its weight.
_SAFETY = 8.0
# These are the half sizes of the ready-made objects, in widths of the cube.
_FIXED_SIZES = {"platform": (1.5, 1.5, 1.0), "bin": (2.0, 2.0, 0.4)}
_MECHANISM_SIZE = 1.5
BAR = 0.15
"""This is half of the thickness of a ready-made handle, in units of its mechanism's size."""
# Fingers that do not close fully still have this fraction of their stroke to go, on an object.
_SQUEEZE = 0.15
# These are the volumes of the shapes, as fractions of that of the box around them.
_FILLED = {"box": 1.0, "cylinder": np.pi / 4, "sphere": np.pi / 6}


class ObjectSizer:
    """This measures a robot when an object first needs that, and sizes objects for it."""

    def __init__(self, tree: KinematicTree, home: Array, tool: str) -> None:
        self.tree, self.home, self.tool = tree, home, tool

    @cached_property
    def gripper(self) -> Gripper | None:
        """Return the gripper of the tool's arm, or None if it has none."""
        return None if self._arm is None else find_gripper(self.tree, self._arm, self.home)

    def cube(self, friction: float) -> ObjectSettings:
        """Return a cube that suits the robot's size and strength, and that its gripper can hold."""
        size = _rounded(self._width / 2)
        heaviest = min(
            _OF_ROBOT * self.tree.model.body_mass[self.tree.robot].sum(), self._held(friction)
        )
        mass = _rounded(min(_WOOD * (2 * size) ** 3, heaviest))
        return ObjectSettings(size=size, mass=mass, friction=friction)

    def sized(self, added: ObjectSettings) -> ObjectSettings:
        """Return an object with a size, which is its own if it has one or has a mesh."""
        if added.size is not None or added.mesh is not None:
            return added
        widths = 0.5 if added.is_loose else _FIXED_SIZES.get(added.shapes[0], _MECHANISM_SIZE)
        sizes = tuple(_rounded(self._width * share) for share in np.atleast_1d(widths))
        if added.shape in MECHANISMS:
            sizes = (max(*sizes, _rounded(self._narrowest / (2 * BAR))),)
        return added.model_copy(update={"size": sizes if len(sizes) > 1 else sizes[0]})

    def weighed(self, added: ObjectSettings, volume: float | None = None) -> ObjectSettings:
        """Return a loose object with a mass: its own, or else one that the gripper can hold.

        An object with a mesh gets one only once its `volume` is given.
        """
        if added.mass is not None or not added.is_loose or (added.mesh and volume is None):
            return added
        volume = volume or _FILLED[added.shapes[0]] * float(np.prod(2 * half_sizes(added)))
        mass = _rounded(min(_WATER * volume, self._held(added.friction)))
        return added.model_copy(update={"mass": mass})

    @cached_property
    def _arm(self) -> Arm | None:
        """Return the arm that the tool is on, or None for a vehicle."""
        return arm_of(self.tree, self.home, find_place(self.tree.model, "tool", self.tool, []).body)

    @cached_property
    def _width(self) -> float:
        """Return the width of an object that suits the robot."""
        if self._arm is None:
            mujoco.mj_kinematics(self.tree.model, data := mujoco.MjData(self.tree.model))
            outline = self.tree.outline(data, self.tree.robot_bodies)
            return _OF_VEHICLE * float(np.ptp(outline, axis=0).max())
        grips = self.gripper is not None and self.gripper.force > 0
        opening = self.gripper.opening if self.gripper is not None and grips else np.inf
        return max(min(_OF_ARM * self._arm.length, _OF_OPENING * opening), self._narrowest)

    @cached_property
    def _narrowest(self) -> float:
        """Return the least width that the fingers squeeze firmly. It is 0 if they close fully."""
        if self.gripper is None or not (gap := self.gripper.closed_gap):
            return 0.0
        return gap + _SQUEEZE * (self.gripper.opening - gap)

    def _held(self, friction: float) -> float:
        """Return the most kilograms that the fingers hold safely, or infinity if there are none."""
        force = 0 if self.gripper is None else self.gripper.force
        return 2 * friction * force / (_SAFETY * GRAVITY) or np.inf


def half_sizes(added: ObjectSettings) -> Array:
    """Return half of the length, width and height of an added object that has a size."""
    sizes = np.atleast_1d(np.array(added.size, float))
    return sizes[[0, 0, 1]] if len(sizes) == 2 else np.resize(sizes, 3)


def _rounded(value: float) -> float:
    """Round a value to two significant digits."""
    return float(f"{value:.2g}")
