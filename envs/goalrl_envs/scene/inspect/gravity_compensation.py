"""The robot's motors supply gravity compensation, within their limits.

MuJoCo's `gravcomp` is a passive force on every joint that carries a body, whether or not a motor
drives that joint. With `actuatorgravcomp` it is added to the actuators' force, after their
`ctrlrange`, `actrange` and `forcerange` and a tendon's `actuatorfrcrange` have been applied. Only
the joint's `actuatorfrcrange` bounds the sum, so a scene sets that to what the motors can give.
"""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.scene.inspect.actuators import limits_of, read_actuators, standstill_forces
from goalrl_envs.scene.inspect.kinematic_tree import HINGE, SLIDE, KinematicTree

_NEGLIGIBLE = 1e-9


class Compensation(NamedTuple):
    """This lists the bodies whose weight is compensated, and the joints whose motors hold it."""

    bodies: tuple[int, ...] = ()
    joints: tuple[int, ...] = ()


def plan_compensation(tree: KinematicTree) -> Compensation:
    """Return the bodies whose weight bears only on joints that each have a motor.

    A pendulum on an arm must still swing, and nothing holds up a free base. A tendon pulls on all
    of its joints at once, so it cannot give each the force that its load needs.
    """
    model = tree.model
    live = [actuator for actuator in read_actuators(model) if tree.enabled[actuator.number]]
    unsupported = tree.driven_joints - {actuator.joint for actuator in live}
    for actuator in live:
        if actuator.joint is None or actuator.kind == "other":
            unsupported |= tree.joints_of_actuators[actuator.number]
    loaded = _loaded_joints(tree)
    bodies, joints = [], set()
    for body in tree.robot_bodies:
        chain = tree.chain(body)
        bearing = loaded.intersection(chain)
        carried = tree.kind(body) == "driven" and tree.driven_joints.issuperset(chain)
        if carried and bearing and not bearing & unsupported:
            bodies.append(body)
            joints |= bearing
    return Compensation(tuple(bodies), tuple(sorted(joints)))


def _loaded_joints(tree: KinematicTree) -> set[int]:
    """Return the joints that gravity can move in some pose.

    A level slide or an upright hinge is left out, unless a joint that carries it can tilt it.
    """
    model, data = tree.model, mujoco.MjData(tree.model)
    mujoco.mj_kinematics(model, data)
    along = np.abs(data.xaxis @ model.opt.gravity) > _NEGLIGIBLE
    across = np.linalg.norm(np.cross(data.xaxis, model.opt.gravity), axis=1) > _NEGLIGIBLE
    tilts = np.where(model.jnt_type == HINGE, across, model.jnt_type != SLIDE)
    return {
        joint
        for joint, body in enumerate(model.jnt_bodyid.tolist())
        if (model.jnt_type[joint] == SLIDE and along[joint])
        or any(tilts[carrier] for carrier in tree.chain(body) if carrier <= joint)
    }


class MotorLimits:
    """This bounds the total force at each compensated joint by what its motors can give."""

    def __init__(self, tree: KinematicTree, original: Any, joints: tuple[int, ...]) -> None:
        """Read the motors' strength. `original` is the model before the settings changed it."""
        self._model = model = tree.model
        self._original, self._joints = original, joints
        # A narrower control range makes a servo slower or its travel shorter, but no weaker.
        self._motors = [
            (motor, standstill_forces(model if motor.kind == "torque" else original, motor))
            for motor in read_actuators(original)
            if motor.joint in joints and tree.enabled[motor.number]
        ]

    def apply(self, gain: float = 1.0) -> None:
        """Set the limits, for motors whose gains are multiplied by `gain`."""
        totals = {joint: np.zeros(2) for joint in self._joints}
        for motor, strength in self._motors:
            assert motor.joint is not None
            forces = np.clip(
                gain * strength, *limits_of(self._model, "actuator_force", motor.number)
            )
            totals[motor.joint] += np.sort(forces * motor.gear)
        for joint, total in totals.items():
            limits = total.clip(*limits_of(self._original, "jnt_actfrc", joint))
            self._model.jnt_actfrcrange[joint] = limits
            self._model.jnt_actfrclimited[joint] = np.isfinite(limits).any()
