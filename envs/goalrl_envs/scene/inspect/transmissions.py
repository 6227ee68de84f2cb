"""This module finds the joints that each actuator, tendon and equality constraint acts on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array

EQUALITY, JOINT_LIMIT, TENDON_LIMIT = (
    mujoco.mjtConstraint.mjCNSTR_EQUALITY.value,
    mujoco.mjtConstraint.mjCNSTR_LIMIT_JOINT.value,
    mujoco.mjtConstraint.mjCNSTR_LIMIT_TENDON.value,
)
_NUDGE, _NEGLIGIBLE = 0.1, 1e-9


class Coupling(NamedTuple):
    """A coupling is an equality constraint or a tendon's limit, which ties joints together."""

    kind: int
    """This is `EQUALITY` or `TENDON_LIMIT`."""
    number: int
    joints: frozenset[int]


def joints_of_actuators(model: Any) -> list[set[int]]:
    """Return the joints that each actuator acts on. Adhesion acts on contacts, and has none."""
    data = mujoco.MjData(model)
    joints: list[set[int]] = [set() for _ in range(model.nu)]
    driving = np.flatnonzero(model.actuator_trntype != mujoco.mjtTrn.mjTRN_BODY.value)
    # In one pose, a crank or a tendon may be at a dead point.
    for qpos in (model.qpos0, _general_pose(model)):
        measure(model, data, qpos)
        for number in driving.tolist():
            first = data.moment_rowadr[number]
            row = slice(first, first + data.moment_rownnz[number])
            dofs = data.moment_colind[row][np.abs(data.actuator_moment[row]) > _NEGLIGIBLE]
            joints[number].update(model.dof_jntid[dofs].tolist())
    return joints


def find_couplings(model: Any, chain: Callable[[int], list[int]]) -> list[Coupling]:
    """Return the active couplings. `chain` gives the joints that carry a body."""
    tendons, couplings = _joints_of_tendons(model), []
    for number in np.flatnonzero(model.eq_active0).tolist():
        kind = mujoco.mjtEq(model.eq_type[number])
        ends = [int(end[number]) for end in (model.eq_obj1id, model.eq_obj2id) if end[number] >= 0]
        if kind == mujoco.mjtEq.mjEQ_JOINT:
            joints = set(ends)
        elif kind == mujoco.mjtEq.mjEQ_TENDON:
            joints = set().union(*(tendons[end] for end in ends))
        elif kind in (mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD):
            by_sites = model.eq_objtype[number] == mujoco.mjtObj.mjOBJ_SITE.value
            first, second = model.site_bodyid[ends] if by_sites else ends
            joints = set(chain(first)) ^ set(chain(second))
        else:
            continue
        couplings.append(Coupling(EQUALITY, number, frozenset(joints)))
    limited = np.flatnonzero(model.tendon_limited).tolist()
    couplings += [Coupling(TENDON_LIMIT, number, frozenset(tendons[number])) for number in limited]
    # A loose body that is tied to the robot is its load, and no part of its mechanism.
    loose = np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_FREE.value).tolist()
    return [coupling for coupling in couplings if coupling.joints.isdisjoint(loose)]


def measure(model: Any, data: Any, qpos: Array) -> None:
    """Compute the positions of all bodies, tendons and actuators in a pose, without collisions."""
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_tendon(model, data)
    mujoco.mj_transmission(model, data)


def moved(model: Any, qpos: Array, dofs: Array | int, change: Array | float) -> Array:
    """Return a copy of the pose, in which these degrees of freedom have moved by `change`."""
    qpos, velocity = qpos.copy(), np.zeros(model.nv)
    velocity[dofs] = change
    mujoco.mj_integratePos(model, qpos, velocity, 1)
    return qpos


def _general_pose(model: Any) -> Array:
    """Return a pose near the file's, in which no two links line up by design."""
    nudges = np.random.default_rng(0).uniform(_NUDGE / 2, _NUDGE, model.nv)
    return moved(model, model.qpos0, np.arange(model.nv), nudges)


def _joints_of_tendons(model: Any) -> list[set[int]]:
    """Return the joints that change each tendon's length."""
    joints: list[set[int]] = [set() for _ in range(model.ntendon)]
    if not joints:
        return joints
    data, qpos = mujoco.MjData(model), _general_pose(model)
    measure(model, data, qpos)
    lengths = data.ten_length.copy()
    for dof in range(model.nv):
        measure(model, data, moved(model, qpos, dof, _NUDGE))
        for tendon in np.flatnonzero(np.abs(data.ten_length - lengths) > _NEGLIGIBLE):
            joints[tendon].add(int(model.dof_jntid[dof]))
    return joints
