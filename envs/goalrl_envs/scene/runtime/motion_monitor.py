"""The motion monitor measures a robot's speeds and contact forces, and checks their limits."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, get_args

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.mujoco_versions import HAS_CONTACT_SENSORS
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.kinematic_tree import HINGE, SLIDE
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.contact_forces import ContactForces
from goalrl_envs.scene.runtime.contact_sensors import Contact
from goalrl_envs.scene.runtime.physics import Physics
from goalrl_envs.scene.runtime.proximity import GeomPairs, links_that_never_collide
from goalrl_envs.scene.settings import SceneError, SceneSettings, unknown_name_error

SPEED_TOLERANCE = 1.1
"""A speed breaks its limit when it is more than this many times as high."""
_SETTLING_SECONDS = 0.3


class MotionMonitor:
    """This checks every physics step, since an impact may be over within one control period.

    Attributes:
        joints: The names of the robot's hinges and slides.
        speed_limits: The limit of each of those, and last that of the tool.
        resting_force: The largest force of any contact that counts, at rest in the start pose.
        broken: The limits that this episode has broken, each with the joint or the bodies at fault.
        crashed: Whether a contact has broken a limit, which ends the episode.
    """

    def __init__(self, scene: SceneModel, settings: SceneSettings) -> None:
        self._scene, self._model = scene, (model := scene.model)
        joints = [
            joint for joint in scene.tree.robot_joints if model.jnt_type[joint] in (SLIDE, HINGE)
        ]
        self.joints = [model.joint(joint).name for joint in joints]
        self._dofs, self._tool = model.jnt_dofadr[joints], scene.tool.name
        limits = settings.limits
        for name in limits.joint_speed if isinstance(limits.joint_speed, Mapping) else ():
            if name not in self.joints:
                kind = "hinge or slide of the robot"
                raise unknown_name_error("limits.joint_speed", kind, name, self.joints)
        self.speed_limits = np.array(
            [*(limits.of("joint_speed", name) for name in self.joints), limits.of("tool_speed")]
        )
        first = len(scene.file_sensors)
        self._readings = slice(model.sensor_adr[first], None)
        self._sensors = [model.sensor(sensor) for sensor in range(first + 1, model.nsensor)]
        self._kinds = np.array([sensor.name.split("/")[1] for sensor in self._sensors], str)
        self._sensors_by_kind = {
            f"{kind}_force": np.flatnonzero(self._kinds == kind).tolist()
            for kind in get_args(Contact)
        }
        if settings.avoid or math.isfinite(limits.of("contact_force")):
            model.opt.disableflags &= ~mujoco.mjtDisableBit.mjDSBL_SENSOR.value

        resting = self._resting_forces(scene)
        on_robot = np.array(
            [scene.tree.robot[self._body(sensor)] for sensor in self._sensors], bool
        )
        avoided = self._kinds == "avoid"
        # Wheels belong on the floor, and an object may lie on a table that the robot is to avoid.
        expected = np.where(avoided, ~on_robot, scene.tool.kind == "roaming")
        self._counts = ~(expected & (resting > 0))
        resting *= self._counts
        self.resting_force = float(resting[~avoided].max(initial=0))
        # One comparison finds any broken limit, among the speeds and then the forces.
        force_limits = np.where(avoided, 0, limits.of("contact_force"))
        self._bounds = np.concatenate([SPEED_TOLERANCE * self.speed_limits, force_limits])
        self._step_peaks = np.zeros(len(self._bounds))
        for index in np.flatnonzero(resting > force_limits).tolist():
            key = "avoid" if avoided[index] else "limits.contact_force"
            raise SceneError(
                f"scene.{key} is broken in the start pose, where {self._pair(index)} press on each "
                f"other with {resting[index]:.3g} N."
            )
        self.reset()

    def reset(self) -> None:
        """Forget the peaks and the broken limits of the last episode."""
        self._peaks = np.zeros(len(self._bounds))
        self.broken: dict[str, str] = {}
        self.crashed = False
        self._overlap: str | None = None

    def record(self, physics: Physics) -> None:
        """Take in the control period that has just been simulated."""
        count, peaks = len(self._dofs), self._step_peaks
        peaks[:count] = np.abs(physics.qvel).max(axis=0)[self._dofs]
        peaks[count:] = _peak_norms(physics.sensordata[:, self._readings])
        peaks[count + 1 :] *= self._counts
        np.maximum(self._peaks, peaks, out=self._peaks)
        for index in (peaks > self._bounds).nonzero()[0].tolist():
            # The controller holds the speeds, but only the policy can avoid a blow that breaks one.
            self.crashed |= bool(peaks[count + 1 :].any())
            if index < count:
                self.broken.setdefault("joint_speed", repr(self.joints[index]))
            elif index == count:
                self.broken.setdefault("tool_speed", repr(self._tool))
            else:
                sensor = index - count - 1
                key = "avoid" if self._kinds[sensor] == "avoid" else "contact_force"
                self.broken.setdefault(key, self._pair(sensor))

    def look_for_overlaps(self, data: Any) -> None:
        """Note any two links that are inside each other, since the model lets them pass through."""
        if self._overlap is None and (pairs := self._unseen_pairs.near(data)):
            bodies = map(self._model.body, self._model.geom_bodyid[list(pairs[0])])
            self._overlap = " and ".join(repr(body.name) for body in bodies)

    def step_info(self) -> dict[str, Any]:
        """Return the peak speeds and force of the last period, and the limits broken so far."""
        count, peaks = len(self._dofs), self._step_peaks
        tool_speed, *forces = peaks[count:].tolist()
        return {
            "joint_speeds": peaks[:count].copy(),
            "tool_speed": tool_speed,
            "contact_force": max(forces, default=0.0),
            "broken_limits": tuple(self.broken),
        }

    def peaks(self) -> dict[str, Any]:
        """Return the peak speeds and contact forces so far, and the broken limits."""
        count, peaks = len(self._dofs), self._peaks.tolist()
        tool_speed, *forces = peaks[count:]
        return {
            "joint_speeds": dict(zip(self.joints, peaks[:count], strict=True)),
            "tool_speed": tool_speed,
            "broken_limits": dict(self.broken),
            "overlap": self._overlap,
        } | {
            key: max(map(forces.__getitem__, sensors), default=0.0)
            for key, sensors in self._sensors_by_kind.items()
        }

    @cached_property
    def _unseen_pairs(self) -> GeomPairs:
        """Return the links' geoms that never collide, which only an evaluation looks at."""
        return links_that_never_collide(self._scene)

    def _resting_forces(self, scene: SceneModel) -> Array:
        """Return the force at each contact sensor, once the start pose has settled."""
        solver = IKSolver(scene, 1)
        solver.reset(scene.start)
        solver.simulate(_SETTLING_SECONDS)
        if not HAS_CONTACT_SENSORS:
            ContactForces(scene.model).measure(solver.data)
        return _peak_norms(solver.data.sensordata[None, self._readings])[1:]

    def _body(self, sensor: Any) -> int:
        """Return the body on the first side of a contact sensor."""
        is_geom = sensor.objtype[0] == mujoco.mjtObj.mjOBJ_GEOM.value
        return int(self._model.geom_bodyid[sensor.objid[0]] if is_geom else sensor.objid[0])

    def _pair(self, index: int) -> str:
        """Return the two sides of a contact sensor, in words."""
        sensor, tree, sides = self._sensors[index], self._scene.tree, []
        for kind, number in ((sensor.objtype, sensor.objid), (sensor.reftype, sensor.refid)):
            is_geom = kind[0] == mujoco.mjtObj.mjOBJ_GEOM.value
            name = (self._model.geom if is_geom else self._model.body)(number[0]).name
            is_branch = kind[0] == mujoco.mjtObj.mjOBJ_XBODY.value
            if is_branch and tree.robot[number[0]]:
                is_whole = tree.static[self._model.body_parentid[number[0]]]
                sides.append("the robot" if is_whole else f"{name!r} or a link beyond it")
            else:
                sides.append(repr(name) if is_geom or number[0] else "the floor or a fixture")
        return " and ".join(sides)


def _peak_norms(readings: Array) -> Array:
    """Return the greatest length of each vector, from a row of vectors for each physics step."""
    squares = np.square(readings)
    return np.asarray(np.sqrt((squares[:, ::3] + squares[:, 1::3] + squares[:, 2::3]).max(axis=0)))
