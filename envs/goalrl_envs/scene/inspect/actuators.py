"""This module tells from an actuator's gain and bias what its control means."""

import math
from typing import Any, Literal, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.kinematic_tree import BALL, BY_JOINT, HINGE, SLIDE, KinematicTree

_PLAIN_DYNAMICS = (
    mujoco.mjtDyn.mjDYN_NONE.value,
    mujoco.mjtDyn.mjDYN_FILTER.value,
    mujoco.mjtDyn.mjDYN_FILTEREXACT.value,
)
_KINDS_BY_RANK = ("position", "velocity", "torque", "other")


class Actuator(NamedTuple):
    """This describes one actuator. A servo's control is `scale * target + offset`."""

    number: int
    name: str
    kind: Literal["position", "velocity", "torque", "other"]
    joint: int | None
    """This is the hinge or slide that it drives, or None if it has any other transmission."""
    turns: bool
    """This says whether it turns a hinge or a ball joint."""
    gear: float
    scale: float
    offset: float
    low: float
    high: float
    """The control runs from `low` to `high`, which are infinite where the model sets no limit."""
    integrates: bool
    """This says whether it integrates its control into an internal position target."""

    @property
    def takes_targets(self) -> bool:
        """Return whether it can follow a position target: as a servo, or under a PD controller."""
        is_motor = self.kind == "torque" and self.joint is not None
        return is_motor or self.kind in ("position", "velocity")


def read_actuators(model: Any) -> list[Actuator]:
    """Return a description of each of the model's actuators."""
    return [_read(model, number) for number in range(model.nu)]


def _read(model: Any, number: int) -> Actuator:
    """Classify one actuator as a position servo, a velocity servo, a torque motor or other."""
    view = model.actuator(number)
    gain, (constant, stiffness, damping) = float(view.gainprm[0]), view.biasprm[:3].tolist()
    scalar = view.trntype[0] in BY_JOINT and model.jnt_type[view.trnid[0]] in (SLIDE, HINGE)
    gear = (
        float(view.gear[0])
        if scalar or view.trntype[0] == mujoco.mjtTrn.mjTRN_TENDON.value
        else 1.0
    )
    low, high = (
        view.ctrlrange.tolist() if model.actuator_ctrllimited[number] else (-math.inf, math.inf)
    )
    affine = view.biastype[0] == mujoco.mjtBias.mjBIAS_AFFINE.value
    integrates = view.dyntype[0] == mujoco.mjtDyn.mjDYN_INTEGRATOR.value
    linear = view.gaintype[0] == mujoco.mjtGain.mjGAIN_FIXED.value and gain and gear

    kind: Any = "other"
    scale, offset = 1.0, 0.0
    if linear and affine and stiffness < 0 and integrates:
        kind, scale = "velocity", -stiffness * gear / gain
    elif linear and view.dyntype[0] in _PLAIN_DYNAMICS:
        if affine and stiffness < 0:
            kind, scale, offset = "position", -stiffness * gear / gain, -constant / gain
        elif affine and damping < 0:
            kind, scale, offset = "velocity", -damping * gear / gain, -constant / gain
        else:
            kind = "torque"
    if kind == "torque" and model.actuator_forcelimited[number]:
        # Beyond this, more control would change nothing.
        lowest, highest = sorted(view.forcerange / gain)
        low, high = max(low, float(lowest)), min(high, float(highest))
    joint = int(view.trnid[0]) if scalar else None
    return Actuator(
        number,
        view.name,
        kind,
        joint,
        bool(view.trntype[0] in BY_JOINT and model.jnt_type[view.trnid[0]] in (BALL, HINGE)),
        gear or 1.0,
        scale,
        offset + 0.0,
        low,
        high,
        bool(integrates and kind == "velocity"),
    )


def leading_actuators(tree: KinematicTree, actuators: list[Actuator]) -> list[Actuator]:
    """Return those of the actuators that have to be driven, so that the others can idle.

    Of several on one axis, position servos lead before velocity servos, and those before motors. A
    velocity servo that idles is a damper. A motor on a tendon or a site idles if each of its joints
    has an actuator of its own.
    """
    model = tree.model

    def axis(actuator: Actuator) -> tuple[Any, ...]:
        number = actuator.number
        if actuator.joint is not None:
            return (actuator.joint,)
        gear = model.actuator_gear[number]
        direction = np.abs(gear / (np.linalg.norm(gear) or 1)).round(6)
        return model.actuator_trntype[number], *model.actuator_trnid[number], *direction

    live = [actuator for actuator in actuators if tree.enabled[actuator.number]]
    live = [actuator for actuator in live if not _only_brakes(model, actuator.number)]
    by_rank = sorted(live, key=lambda actuator: _KINDS_BY_RANK.index(actuator.kind), reverse=True)
    best = {axis(actuator): actuator.kind for actuator in by_rank}
    direct = {actuator.joint for actuator in live if actuator.kind != "other"}

    def is_spare(actuator: Actuator) -> bool:
        joints = tree.joints_of_actuators[actuator.number]
        pushes = actuator.joint is None and actuator.kind in ("torque", "other")
        return actuator.kind != best[axis(actuator)] or bool(pushes and joints and joints <= direct)

    return [actuator for actuator in live if not is_spare(actuator)]


def _only_brakes(model: Any, number: int) -> bool:
    """Return whether an actuator is a damper, which gives no force at rest."""
    affine = model.actuator_gaintype[number] == mujoco.mjtGain.mjGAIN_AFFINE.value
    return bool(affine and not model.actuator_gainprm[number, :2].any())


def position_limits(model: Any, actuator: Actuator) -> tuple[float, float]:
    """Return the positions that both the joint's range and a servo's control range allow."""
    low, high = -math.inf, math.inf
    if actuator.kind == "position":
        low, high = sorted(
            (end - actuator.offset) / actuator.scale for end in (actuator.low, actuator.high)
        )
    if actuator.joint is not None and model.jnt_limited[actuator.joint]:
        lowest, highest = model.jnt_range[actuator.joint].tolist()
        low, high = max(low, lowest), min(high, highest)
    return low, high


def limits_of(model: Any, quantity: str, number: int) -> Array:
    """Return a range of the model, such as `jnt_actfrc` for `jnt_actfrcrange`, or infinite ends."""
    if getattr(model, f"{quantity}limited")[number]:
        return np.array(getattr(model, f"{quantity}range")[number])
    return np.array([-math.inf, math.inf])


def standstill_forces(model: Any, actuator: Actuator) -> Array:
    """Return the lowest and highest force of a joint's actuator at rest, before its `forcerange`.

    A motor is bounded by its control, and a servo by how far that can be from the joint's position.
    """
    number = actuator.number
    assert actuator.joint is not None
    inputs = limits_of(model, "actuator_act", number)
    if not actuator.integrates:
        inputs = limits_of(model, "actuator_ctrl", number).clip(*inputs)
    constant, stiffness, _ = bias_of(model, number)
    forces = np.sort(inputs * model.actuator_gainprm[number, 0]) + constant
    if stiffness < 0:
        forces += np.sort(limits_of(model, "jnt_", actuator.joint) * actuator.gear * stiffness)
    return np.asarray(forces)


def bias_of(model: Any, number: int) -> Array:
    """Return an actuator's constant force, and its force for each unit of length and of speed."""
    affine = model.actuator_biastype[number] == mujoco.mjtBias.mjBIAS_AFFINE.value
    return np.asarray(model.actuator_biasprm[number, :3] * affine)


def hold_pose(actuators: list[Actuator], model: Any, data: Any) -> None:
    """Set all controls so that servos hold the present pose, and other actuators idle."""
    mujoco.mj_fwdPosition(model, data)
    for actuator in actuators:
        position = data.actuator_length[actuator.number] / actuator.gear
        wanted = actuator.scale * position * (actuator.kind == "position") + actuator.offset
        data.ctrl[actuator.number] = min(max(wanted, actuator.low), actuator.high)
        # Older releases of MuJoCo have no delayed actuators.
        if hasattr(model, "actuator_history") and (
            count := model.actuator_history[actuator.number, 0]
        ):
            past = np.full(count, data.ctrl[actuator.number])
            mujoco.mj_initCtrlHistory(model, data, actuator.number, None, past)
        if (state := model.actuator_actadr[actuator.number]) >= 0:
            activation = (
                actuator.scale * position if actuator.integrates else data.ctrl[actuator.number]
            )
            low, high = limits_of(model, "actuator_act", actuator.number)
            data.act[state] = min(max(activation, low), high)


def make_position_servo(model: Any, motor: Actuator, stiffness: float, damping: float) -> None:
    """Turn a torque motor into a PD position servo with the same force limits.

    The `stiffness` and the `damping` are in the units of its joint.
    """
    view = model.actuator(motor.number)
    limits = limits_of(model, "actuator_force", motor.number)
    view.forcerange = standstill_forces(model, motor).clip(*limits)
    # Through the named view, a flag would be set on a copy.
    model.actuator_forcelimited[motor.number] = True
    # These bounded a torque, and would now bound a position.
    model.actuator_ctrllimited[motor.number] = model.actuator_actlimited[motor.number] = False
    view.biastype = mujoco.mjtBias.mjBIAS_AFFINE.value
    view.gainprm[0] = stiffness / motor.gear
    view.biasprm[:3] = 0, -stiffness / motor.gear**2, -damping / motor.gear**2
    # Other integrators would need a far smaller time step for so much damping.
    if model.opt.integrator != mujoco.mjtIntegrator.mjINT_IMPLICIT.value:
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST.value
