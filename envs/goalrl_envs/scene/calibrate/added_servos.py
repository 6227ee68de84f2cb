"""A robot without actuators gets a position servo for each joint that can move on its own."""

import math
from copy import copy
from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.mujoco_versions import dof_inertias, set_damping
from goalrl_envs.scene.calibrate.rounding import round_value
from goalrl_envs.scene.inspect.kinematic_tree import FREE, HINGE, SLIDE, KinematicTree
from goalrl_envs.scene.settings import list_names


class _Scales(NamedTuple):
    """These are typical of one kind of joint, in radians or meters."""

    full_error: float
    """A servo gives its whole effort when it is this far from its target."""
    top_speed: float
    acceleration: float


_SCALES = {HINGE: _Scales(0.04, math.pi, 10.0), SLIDE: _Scales(0.005, 0.5, 5.0)}
# A servo's time constant is at least so many seconds, and so many of the model's time steps.
_SHORTEST_RESPONSE, _FEWEST_TIME_STEPS = 0.03, 10
# This natural frequency, in rad/s, keeps a weak servo on a heavy link from lagging.
_LOWEST_FREQUENCY = 20.0
# Many files state an effort that no motor has. A servo is no stiffer for more than this many
# times the effort that its joint needs.
_MOST_SURPLUS = 5.0
_LEAST_PUSH = 10.0
# Two hinged fingers press with so many newtons each, at this fraction of their range from closed.
_GRIP_FORCE, _OF_A_FINGERS_RANGE = 20.0, 0.25
_POSES = 100
_JOINT_TIE = mujoco.mjtEq.mjEQ_JOINT.value


class _Demand(NamedTuple):
    """This is the most that each degree of freedom must move and hold, over many poses."""

    inertia: Array
    effort: Array


def joints_to_drive(model: Any, *, every_mechanism: bool) -> list[str]:
    """Return the joints that need a servo, which are none if the model has actuators.

    A file may hold doors and drawers beside its robot. So without `every_mechanism`, only the
    mechanisms with the longest chains of moving bodies count.
    """
    if model.nu:
        return []
    tree, mechanisms = KinematicTree(model), {}
    for joint, body in enumerate(model.jnt_bodyid):
        if model.jnt_type[joint] in _SCALES and FREE not in model.jnt_type[tree.chain(body)]:
            mechanisms[joint] = model.jnt_bodyid[tree.chain(body)].tolist()
    longest = max((len(set(bodies)) for bodies in mechanisms.values()), default=0)
    roots = {bodies[0] for bodies in mechanisms.values() if len(set(bodies)) == longest}
    joints = [joint for joint, chain in mechanisms.items() if every_mechanism or chain[0] in roots]
    return [model.joint(joint).name for joint in _independent(model, joints)]


def add_servos(spec: Any, joints: list[str], speeds: dict[str, float]) -> list[str]:
    """Add a critically damped servo to each of the joints, and return notes on them."""
    model = spec.compile()
    demand, estimated, weakened = _demand(model), [], []
    shortest = max(_SHORTEST_RESPONSE, _FEWEST_TIME_STEPS * model.opt.timestep)
    for name in joints:
        joint = model.joint(name)
        dof, scales = joint.dofadr[0], _SCALES[joint.type[0]]
        inertia, needed = demand.inertia[dof], round_value(float(demand.effort[dof]))
        if model.jnt_actfrclimited[joint.id]:
            efforts = model.jnt_actfrcrange[joint.id]
        else:
            efforts = np.array([-needed, needed])
            estimated.append(f"{name!r} {needed:g} {'N m' if joint.type[0] == HINGE else 'N'}")
        full_error = scales.full_error
        if (grip := _grip_effort(model, joint.id)) is not None:
            # As stiff as an arm's, it would need such armature that the fingers hit like hammers.
            full_error = _OF_A_FINGERS_RANGE * np.ptp(joint.range)
            if np.abs(efforts).max() > grip:
                efforts = efforts.clip(-grip, grip)
                weakened.append(f"{name!r} {grip:g} N m")
            # As a motor's does, its torque fades with speed, or a slip would break the speed limit.
            fading = np.abs(efforts).max() / speeds.get(name, math.inf)
            set_damping(spec.joint(name), max(model.dof_damping[dof], fading))
        effort = np.abs(efforts).max()
        stiffness = max(
            min(effort, _MOST_SURPLUS * needed) / full_error, inertia * _LOWEST_FREQUENCY**2
        )
        # From its top speed, the joint must begin to brake early enough to stop at its target.
        braking = inertia * min(speeds.get(name, math.inf), scales.top_speed) / (2 * effort)
        critical = 2 * math.sqrt(inertia / stiffness)
        damping = stiffness * max(shortest, critical, min(braking, 2 * critical))
        _add_servo(spec, joint, stiffness, damping, efforts)
        _add_armature(spec, model, joint.id, damping * model.opt.timestep)
    # Other integrators would need a far smaller time step for so much damping.
    if spec.option.integrator != mujoco.mjtIntegrator.mjINT_IMPLICIT:
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    notes = [
        f"The model has no actuators for {list_names(joints)}, so each of these joints gets a "
        "position servo, with the inertia of a geared motor."
    ]
    if estimated:
        notes.append(
            "Where the model states no effort limit, it is estimated from the robot's weight and "
            f"size: {', '.join(estimated)}."
        )
    if weakened:
        notes.append(
            "So that it does not crush what it holds, a gripper's servo gives at most: "
            f"{', '.join(weakened)}."
        )
    return notes


def _grip_effort(model: Any, joint: int) -> float | None:
    """Return the torque for a firm grip if a twin finger mimics this hinge, or else None."""
    if model.jnt_type[joint] != HINGE or not model.jnt_limited[joint]:
        return None
    body, ties = model.jnt_bodyid[joint], (model.eq_type == _JOINT_TIE) & (model.eq_obj2id == joint)
    followers, hands = (
        model.jnt_bodyid[model.eq_obj1id[ties]],
        model.body_weldid[model.body_parentid],
    )
    are_alike = np.isclose(model.body_subtreemass[followers], model.body_subtreemass[body], 0.1, 0)
    if not (are_alike & (hands[followers] == hands[body])).any():
        return None
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    return round_value(2 * _GRIP_FORCE * _lever(KinematicTree(model), data, joint))


def _lever(tree: KinematicTree, data: Any, joint: int) -> float:
    """Return the distance from a joint to the farthest point of all that it carries."""
    points = tree.outline(data, tree.subtree(tree.model.jnt_bodyid[joint]))
    return float(np.linalg.norm(points - data.xanchor[joint], axis=1).max())


def _independent(model: Any, joints: list[int]) -> list[int]:
    """Return those of the joints that equality constraints do not tie to the ones before them."""
    model = copy(model)
    model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT.value
    mujoco.mj_fwdPosition(model, data := mujoco.MjData(model))
    rows = data.efc_J[: data.ne * model.nv].reshape(data.ne, model.nv)
    _, values, directions = np.linalg.svd(np.vstack([rows, np.zeros(model.nv)]))
    motions = directions[np.count_nonzero(values > 1e-6) :].T
    followers = model.eq_obj1id[model.eq_type == _JOINT_TIE]
    chosen = []
    for joint in sorted(joints, key=lambda joint: joint in followers):
        if (length := np.linalg.norm(row := motions[model.jnt_dofadr[joint]])) > 1e-4:
            chosen.append(joint)
            # These are the motions that remain while this joint is held.
            motions = motions - np.outer(motions @ row, row) / length**2
    return sorted(chosen)


def _demand(model: Any) -> _Demand:
    """Return the effort to hold the robot up, to speed it up, and to push with its far end."""
    tree, data, random = KinematicTree(model), mujoco.MjData(model), np.random.default_rng(0)
    joints = np.flatnonzero(np.isin(model.jnt_type, list(_SCALES)))
    ranges = np.where(model.jnt_limited[:, None], model.jnt_range, [-math.pi, math.pi])
    ranges[(model.jnt_type == SLIDE) & ~model.jnt_limited.astype(bool)] = 0
    inertia, load = np.zeros(model.nv), np.zeros(model.nv)
    low, high = ranges[joints].T
    for pose in random.uniform(low, high, (_POSES, len(joints))):
        data.qpos[model.jnt_qposadr[joints]] = pose
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
            stage(model, data)
        mujoco.mj_rne(model, data, 0, data.qfrc_bias)
        inertia = np.maximum(inertia, dof_inertias(model, data))
        load = np.maximum(load, abs(data.qfrc_bias))
    data.qpos = model.qpos0
    mujoco.mj_kinematics(model, data)
    effort = 1.5 * load + 2 * model.dof_frictionloss
    levers: dict[int, float] = {}
    for joint in joints.tolist():
        body, dof, scales = (
            model.jnt_bodyid[joint],
            model.jnt_dofadr[joint],
            _SCALES[model.jnt_type[joint]],
        )
        levers[joint] = _lever(tree, data, joint)
        first = tree.chain(body)[0]
        # An arm can push with about half of its own weight, and a wrist must bear that too.
        push = max(_LEAST_PUSH, 5 * model.body_subtreemass[model.jnt_bodyid[first]])
        lever = max(levers[joint], 0.1 * levers.get(first, 0), 0.01)
        effort[dof] += push * (lever if model.jnt_type[joint] == HINGE else 1)
        effort[dof] += (
            inertia[dof] * scales.acceleration + model.dof_damping[dof] * scales.top_speed
        )
    return _Demand(inertia, effort)


def _add_servo(spec: Any, joint: Any, stiffness: float, damping: float, efforts: Array) -> None:
    """Add a servo with the joint's name, whose control is the joint's position."""
    servo = spec.add_actuator(name=joint.name, target=joint.name)
    servo.trntype, servo.gear = mujoco.mjtTrn.mjTRN_JOINT, [1, 0, 0, 0, 0, 0]
    servo.gaintype, servo.biastype = mujoco.mjtGain.mjGAIN_FIXED, mujoco.mjtBias.mjBIAS_AFFINE
    servo.gainprm[0], servo.biasprm[:3] = stiffness, [0, -stiffness, -damping]
    servo.dyntype = mujoco.mjtDyn.mjDYN_NONE
    servo.forcerange, servo.forcelimited = efforts, True
    servo.ctrlrange, servo.ctrllimited = joint.range, bool(joint.limited[0])


def _add_armature(spec: Any, model: Any, joint: int, inertia: float) -> None:
    """Give a servo's joint, and those that mimic it, at least this much inertia.

    With less than its damping times the time step, a servo chatters between its effort limits. A
    constraint in MuJoCo is as soft as its lightest joint, so a mimic joint needs as much.
    """
    ratios = {joint: 1.0}
    for tie in np.flatnonzero((model.eq_type == _JOINT_TIE) & (model.eq_obj2id == joint)):
        ratios[model.eq_obj1id[tie]] = max(abs(model.eq_data[tie, 1]), 1e-3)
    for number, ratio in ratios.items():
        element = spec.joint(model.joint(number).name)
        element.armature = max(element.armature, inertia / ratio**2)
