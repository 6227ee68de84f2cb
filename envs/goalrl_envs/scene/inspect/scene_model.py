"""Each scene has a private copy of its model, to which its settings are applied."""

import math
from collections.abc import Iterable, Mapping
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.actuators import (
    Actuator,
    leading_actuators,
    make_position_servo,
    read_actuators,
)
from goalrl_envs.scene.inspect.arms import Arm
from goalrl_envs.scene.inspect.gravity_compensation import Compensation, MotorLimits
from goalrl_envs.scene.inspect.gripper import Gripper, find_gripper
from goalrl_envs.scene.inspect.kinematic_tree import HINGE, SLIDE, Kind, KinematicTree
from goalrl_envs.scene.inspect.linkage import Linkage
from goalrl_envs.scene.inspect.part_lookup import arm_of
from goalrl_envs.scene.inspect.transmissions import measure
from goalrl_envs.scene.settings import (
    BY_BODY,
    MECHANISMS,
    SceneError,
    SceneSettings,
    list_names,
    unknown_name_error,
)

TOOL_SITE, BODY_SITE, GOAL_SITE = "goalrl/tool", "goalrl/body/{}", "goalrl/goal/{}"
FRAME_BODY = "{}/frame"
"""This names the fixed part of a ready-made mechanism, such as a drawer's cabinet."""
MARKER_OPACITY = 0.35
# Until they have a place, objects wait where they touch nothing.
_PARKED = np.array([100.0, 0, 100])


class Assembly(NamedTuple):
    """This is the compiled model of a scene, with what was chosen in order to build it."""

    model: Any
    """Scenes share this `MjModel`, so copy it before changing it."""
    home: Array
    """This `qpos` has the robot as in the file's keyframe, and all else as the file places it."""
    choices: Mapping[str, Any]
    """These are the settings that decide what is compiled, such as `tool`, with their defaults."""
    floor_height: float | None
    """This is the height of the added floor, or None if none was added."""
    compensation: Compensation
    """This is what the scene added. It is empty if the file already has gravity compensation."""
    joint_speeds: Mapping[str, float]
    """These are the speed limits that the file states, by joint. Only a URDF states any."""
    notes: tuple[str, ...]
    """These sentences tell the user what was changed in the model, or left out of it."""


class Keypoint(NamedTuple):
    """A keypoint is a point on a body: the end effector, or one whose position is a goal."""

    name: str
    site: int
    body: int
    kind: Kind
    joints: list[int]
    """These are the joints that inverse kinematics sets, to put the keypoint somewhere."""
    dofs: Array
    freedom: int
    """This is the number of its degrees of freedom that equality constraints leave."""
    task: str
    """This is the name of its task, under which the settings have its boxes and its tolerance."""
    goal_joint: int | None = None
    """This is the joint whose position is the goal. The point is then the handle that moves it."""
    base: "Keypoint | None" = None
    """This is the loose object that it is to be set on."""


def fixed_bodies(settings: SceneSettings) -> dict[str, str]:
    """Return the name of the body that stands still, by added object that is fixed in place."""
    return {
        name: FRAME_BODY.format(name) if added.shape in MECHANISMS else name
        for name, added in settings.objects.items()
        if not added.is_loose
    }


class SceneModel:
    """This is a copy of the assembled model, with the settings applied and their names looked up.

    Attributes:
        tool: The end effector.
        moved: The keypoint of each task, in the order of the tasks. Several may be on one body.
        bases: The loose objects that others are to be set on.
        added: The loose objects that the scene added.
        keypoints: All of those by name.
        fixed_bodies: For each added object that is fixed in place, the body that stands still.
        linkage: The arm's coupled joints, or None if each joint has just an actuator of its own.
    """

    def __init__(self, assembly: Assembly, settings: SceneSettings) -> None:
        self.assembly = assembly
        self.model = model = copy(assembly.model)
        self.tree = KinematicTree(model)
        self.file_sensors = range(model.sensor(TOOL_SITE).id)
        """The sensors after these are the scene's, and measure the tool's speed and contacts."""
        self.actuators = read_actuators(model)
        self.actuator_names = tuple(actuator.name for actuator in self.actuators)
        self._check_names(settings)
        for name, (low, high) in (settings.control_ranges or {}).items():
            self._narrow_control_range(self.actuator(name), low, high)
        for name, inertia in (settings.armature or {}).items():
            model.joint(name).armature = inertia
        if settings.armature:
            mujoco.mj_setConst(model, mujoco.MjData(model))
        self.motor_limits = MotorLimits(self.tree, assembly.model, assembly.compensation.joints)
        self.motor_limits.apply()
        self.motors = self.actuators
        """These are the actuators as the robot has them, before any gets a PD controller."""
        for name, gains in (settings.servos or {}).items():
            if (motor := self.actuator(name)).kind != "torque" or motor.joint is None:
                raise SceneError(f"scene.servos: {name!r} is no torque motor on a joint.")
            make_position_servo(model, motor, *gains)
        self.actuators = read_actuators(model)

        self.linkage = self._linkage(settings)
        assert settings.tool is not None
        self.tool = self._keypoint(settings.tool, TOOL_SITE, settings)
        if isinstance(settings.task, tuple):
            self.tool = self.tool._replace(task="reach")
        if settings.tool_offset is not None:
            self.shift(self.tool, np.array(settings.tool_offset))
        self.moved = self._keypoints_of_tasks(settings)
        self.bases = [keypoint.base for keypoint in self.moved if keypoint.base is not None]
        self.added = [
            self._keypoint(name, BODY_SITE.format(name), settings)
            for name in settings.loose_objects
        ]
        self.keypoints = {
            keypoint.name: keypoint
            for keypoint in (*self.added, *self.bases, self.tool, *self.moved)
        }
        self._settings = settings
        self.fixed_bodies = fixed_bodies(settings)
        for number, name in enumerate(self.fixed_bodies):
            added = settings.objects[name]
            self.place_fixed(name, added.position or (number + 1.5) * _PARKED, added.yaw or 0)
        for name, offset in (settings.move_offsets or {}).items():
            self.shift(self.keypoints[name], np.array(offset))
        self.start = self._start_pose(assembly.home, settings)
        """This is all of `qpos` in the start pose."""

    def actuator(self, name: str) -> Actuator:
        """Return the actuator with this name."""
        return self.actuators[int(self.model.actuator(name).id)]

    @cached_property
    def working_arm(self) -> Arm | None:
        """Return the arm that the tool is on, or None for a vehicle."""
        return arm_of(self.tree, self.assembly.home, self.tool.body)

    @cached_property
    def gripper(self) -> Gripper | None:
        """Return the gripper of the tool's arm, or None if that has none."""
        arm = self.working_arm
        return None if arm is None else find_gripper(self.tree, arm, self.assembly.home)

    @cached_property
    def tolerances(self) -> dict[str, float]:
        """Return each task's tolerance in meters. For a hinge, that is the way of its handle."""
        return {
            keypoint.task: self._settings.of("tolerance", keypoint.task) * self.lever(keypoint)
            for keypoint in self.moved
        }

    def lever(self, keypoint: Keypoint) -> float:
        """Return the meters that one unit of a keypoint's goal stands for."""
        if (joint := keypoint.goal_joint) is None or self.model.jnt_type[joint] != HINGE:
            return 1.0
        data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, data)
        outline = self.tree.outline(data, [keypoint.body])
        points = np.vstack([data.site_xpos[keypoint.site], outline]) - data.xanchor[joint]
        radii = np.linalg.norm(np.cross(points, data.xaxis[joint]), axis=1)
        # A knob is held on its axis.
        return float(max(radii[0], radii.max() / 2))

    def arm(self, chosen: Iterable[str]) -> list[Actuator]:
        """Return those of the `chosen` actuators that carry the tool, from the base outward."""
        if self.linkage is not None:
            return [actuator for actuator in self.linkage.actuators if actuator.name in chosen]
        by_joint = {
            actuator.joint: actuator for actuator in self.actuators[::-1] if actuator.name in chosen
        }
        return [by_joint[joint] for joint in self.tool.joints if joint in by_joint]

    def holds_tool(self, qpos: Array) -> bool:
        """Return whether actuators and couplings hold the tool, so that it cannot swing."""
        tree, linkage = self.tree, self.linkage
        passive = set(tree.chain(self.tool.body)) - tree.driven_joints
        if linkage is None:
            return not passive
        measure(self.model, data := mujoco.MjData(self.model), qpos)
        jacobian = np.zeros((3, self.model.nv))
        mujoco.mj_jacSite(self.model, data, jacobian, None, self.tool.site)
        swing = np.abs(jacobian[:, linkage.dofs] @ linkage.loose_motion(qpos)).max()
        return passive <= set(linkage.joints) and swing <= 1e-3 * np.abs(jacobian).max()

    def shift(self, keypoint: Keypoint, offset: Array) -> None:
        """Move a keypoint on its body, by an offset in its own frame."""
        site, turned = self.model.site(keypoint.site), np.zeros(3)
        mujoco.mju_rotVecQuat(turned, offset, site.quat)
        site.pos += turned
        site.sameframe = mujoco.mjtSameFrame.mjSAMEFRAME_NONE

    def may_overlap_by_design(self, geoms: tuple[int, int]) -> bool:
        """Return whether an overlap of two geoms may be part of the model's design.

        It cannot be if it is between an added object and anything else that moves.
        """
        bodies = self.model.geom_bodyid[list(geoms)]
        added = any(keypoint.body in bodies for keypoint in self.added)
        return not added or bool(self.tree.static[bodies].any())

    def place_added(self, qpos: Array, keypoint: Keypoint, position: Array) -> None:
        """Write an added object's position into `qpos`."""
        qpos[self.tree.positions(keypoint.joints[0])][:3] = position

    def place_fixed(self, name: str, position: Any, yaw: float) -> None:
        """Move an added object that is fixed in place, in this scene's model."""
        body = self.model.body(self.fixed_bodies[name])
        body.pos, body.quat = position, [math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)]

    def _keypoints_of_tasks(self, settings: SceneSettings) -> list[Keypoint]:
        """Return a keypoint for each task. In a list, each takes the body that suits it."""
        points = [
            self.tool
            if name == settings.tool
            else self._keypoint(name, BODY_SITE.format(name), settings)
            for name in settings.moved
        ]
        if not isinstance(settings.task, tuple):
            return [self._for_task(point, settings.task, point.name, settings) for point in points]
        found = []
        for kind in settings.task:
            objects = [point for point in points if point.kind == "object"]
            if "open" in settings.task:
                objects = [point for point in objects if (point.freedom == 1) == (kind == "open")]
            suited = (
                [point for point in points if point is self.tool] if kind == "reach" else objects
            )
            if len(suited) != 1:
                raise SceneError(
                    f'in a list of tasks, "{kind}" takes one object, and scene.move has '
                    f"{len(suited)} that suit it, of: {list_names(list(settings.moved))}."
                )
            found.append(self._for_task(suited[0], kind, kind, settings))
        return found

    def _for_task(
        self, keypoint: Keypoint, kind: str | None, task: str, settings: SceneSettings
    ) -> Keypoint:
        """Return a body's keypoint with what a task adds: its name, and any joint or base."""
        if keypoint is self.tool:
            return keypoint
        keypoint = keypoint._replace(task=task)
        if kind == "open" and keypoint.kind == "object":
            named = mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_JOINT, keypoint.name)
            joint = named if named in keypoint.joints else keypoint.joints[-1]
            is_scalar = self.model.jnt_type[joint] in (SLIDE, HINGE)
            return keypoint._replace(goal_joint=joint if is_scalar else None)
        site = BODY_SITE.format(on := settings.of("on", task))
        # Only what can move has a site.
        if on is None or mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_SITE, site) < 0:
            return keypoint
        return keypoint._replace(base=self._keypoint(on, site, settings)._replace(task=task))

    def _keypoint(self, name: str, site: str, settings: SceneSettings) -> Keypoint:
        """Return the keypoint at a site, with those of its joints that the policy can move."""
        tree, found = self.tree, self.model.site(site)
        body = int(found.bodyid[0])
        joints = tree.placing_joints(body)
        if settings.actuators is not None and tree.kind(body) == "driven":
            chosen = (self.actuator(actuator).number for actuator in settings.actuators)
            free = set().union(*(tree.joints_of_actuators[actuator] for actuator in chosen))
            joints = [joint for joint in joints if joint in free]
        linkage, freedom = self.linkage, len(tree.dofs(joints))
        if linkage is not None and (linked := set(linkage.joints) & set(tree.chain(body))):
            joints = sorted(linked)
            allowed = linkage.allowed_motion(self.assembly.home)
            freedom = np.linalg.matrix_rank(allowed[np.isin(linkage.dofs, tree.dofs(joints))], 1e-3)
        if not joints:
            raise SceneError(f"nothing can move {name!r}: none of scene.actuators carries it.")
        kind = tree.kind(body)
        return Keypoint(name, found.id, body, kind, joints, tree.dofs(joints), int(freedom), name)

    def _linkage(self, settings: SceneSettings) -> Linkage | None:
        """Return the linkage of the `coupled_joints`, with the chosen actuators that drive it."""
        if not settings.coupled_joints:
            return None
        joints = sorted(self.model.joint(name).id for name in settings.coupled_joints)
        if settings.actuators is None:
            chosen = leading_actuators(self.tree, self.actuators)
        else:
            chosen = [
                actuator for actuator in self.actuators if actuator.name in settings.actuators
            ]
        driven = self.tree.joints_of_actuators
        acting = [actuator for actuator in chosen if not driven[actuator.number].isdisjoint(joints)]
        return Linkage(self.tree, joints, acting)

    def _start_pose(self, home: Array, settings: SceneSettings) -> Array:
        """Return the home pose with the settings' joint positions and object positions."""
        start = home.copy()
        for name, value in (settings.start_pose or {}).items():
            joint = self.model.joint(name)
            entries = start[self.tree.positions(joint.id)]
            if np.size(value) != len(entries):
                raise SceneError(f"scene.start_pose: {name!r} takes {len(entries)} numbers.")
            entries[:] = value
            low, high = joint.range + 0.01 * np.ptp(joint.range) * np.array([-1, 1])
            if joint.limited[0] and len(entries) == 1 and not low <= entries[0] <= high:
                raise SceneError(
                    f"scene.start_pose: {name!r} runs over {joint.range}, not to {value}."
                )
        for number, (keypoint, added) in enumerate(
            zip(self.added, settings.loose_objects.values(), strict=True)
        ):
            self.place_added(start, keypoint, np.array(added.position or (number + 1) * _PARKED))
        return start

    def _narrow_control_range(self, actuator: Actuator, low: float, high: float) -> None:
        """Restrict an actuator's control range to a part of the model's."""
        if not actuator.low <= low < high <= actuator.high:
            raise SceneError(
                f"scene.control_ranges: {actuator.name!r} needs a low and a higher end within "
                f"the model's own, {actuator.low:g} to {actuator.high:g}."
            )
        self.model.actuator_ctrlrange[actuator.number] = low, high
        self.model.actuator_ctrllimited[actuator.number] = True
        self.actuators = read_actuators(self.model)

    def _check_names(self, settings: SceneSettings) -> None:
        """Refuse settings that name an actuator, joint, sensor or moved body that is unknown."""
        model = self.model
        known = {
            "actuator": list(self.actuator_names),
            "joint": [model.joint(joint).name for joint in range(model.njnt)],
            "sensor": [model.sensor(sensor).name for sensor in self.file_sensors],
            "moved body": list(settings.moved),
            "body": [*settings.moved, *(settings.of("on", name) for name in settings.task_names)],
            "task": list(settings.task_names),
        }
        kinds = dict.fromkeys(("actuators", "control_ranges", "joint_steps", "servos"), "actuator")
        by_task = "task" if isinstance(settings.task, tuple) else "moved body"
        kinds |= dict.fromkeys((*BY_BODY, "on"), by_task) | {
            "grip": "actuator",
            "start_pose": "joint",
            "armature": "joint",
            "coupled_joints": "joint",
            "move_offsets": "body" if settings.on else "moved body",
            "sensors": "sensor",
        }
        for key, kind in kinds.items():
            value = getattr(settings, key)
            named = isinstance(value, Mapping) or key in ("actuators", "coupled_joints", "sensors")
            for name in (value or ()) if named else ():
                if name not in known[kind]:
                    raise unknown_name_error(key, kind, name, known[kind])
        if len(set(chosen := settings.actuators or ())) < len(chosen):
            raise SceneError("scene.actuators names one twice.")
