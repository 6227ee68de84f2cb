"""This module finds an arm's gripper, and opens and closes it in simulation to measure it."""

from copy import copy
from itertools import combinations, product
from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.actuators import (
    Actuator,
    hold_pose,
    leading_actuators,
    position_limits,
    read_actuators,
)
from goalrl_envs.scene.inspect.arms import Arm
from goalrl_envs.scene.inspect.kinematic_tree import HINGE, SLIDE, KinematicTree, distance_to_box

_LONGEST_SECONDS, _CHECK_SECONDS, _AT_REST = 1.5, 0.05, 1e-4
_IMMOVABLE_INERTIA = 1e6
_CLOSING_POSES = 41
# A fingertip is this fraction of the finger's length, and pads touch at this depth in meters.
_TIP_FRACTION, _TOUCHING = 0.05, 2e-4
# These are fractions of the fingers' stroke: how near to a fingertip the geoms of its pad are, and
# the gap between pads that counts as none.
_PAD_REACH, _NEGLIGIBLE = 0.25, 0.1


class Gripper(NamedTuple):
    """A gripper is the fingers, the moving jaw or the suction at the end of an arm.

    Attributes:
        actuators: The names of the actuators that close it. Loose fingers have none.
        joints: The joints of its fingers, with those that only follow. Suction has none.
        entries: The entries of `qpos` of its hinges and slides.
        open: The values of those entries when it is fully open.
        closed: Their values when the fingertips meet, or get no nearer.
        open_controls: The control of each actuator that opens it.
        closed_controls: The control of each actuator that closes it with full force.
        opening: The gap between the fingertips when it is fully open, in meters.
        closed_gap: The gap that is left when it is closed. Most grippers leave none.
        force: The force in newtons with which each finger presses on an object half way between.
        tips: The body of each fingertip, and the tip's place in that body's frame.
    """

    actuators: tuple[str, ...]
    joints: list[int]
    entries: Array
    open: Array
    closed: Array
    open_controls: Array
    closed_controls: Array
    opening: float
    closed_gap: float
    force: float
    tips: list[tuple[int, Array]]

    def opened(self, qpos: Array, fraction: float) -> Array:
        """Return a copy of the pose with the gripper between closed, at 0, and open, at 1."""
        qpos = qpos.copy()
        qpos[self.entries] = self.closed + fraction * (self.open - self.closed)
        return qpos

    def fingertips(self, data: Any) -> Array:
        """Return the position of each fingertip, in the pose that `data` has."""
        return _positions(self.tips, data)

    def friction_on(self, tree: KinematicTree, root: int) -> float:
        """Return the coefficient of friction between the fingers and the object at a root body."""
        model = tree.model
        geoms = [*tree.geoms(tree.subtree(root)), *tree.geoms([body for body, _ in self.tips])]
        # The geoms with the highest priority decide, and of those the roughest.
        ranked = zip(model.geom_priority[geoms], model.geom_friction[geoms, 0], strict=True)
        return float(max(ranked)[1])


def find_gripper(tree: KinematicTree, arm: Arm, qpos: Array) -> Gripper | None:
    """Return the gripper at the end of an arm, or None if the arm ends in a bare flange."""
    model = tree.model
    joints = [joint for finger in arm.fingers for joint in tree.joints_beyond(finger)]
    hand = tree.subtree(model.jnt_bodyid[arm.joints[-1]])

    def grips(actuator: Actuator) -> bool:
        if model.actuator_trntype[actuator.number] == mujoco.mjtTrn.mjTRN_BODY.value:
            return model.actuator_trnid[actuator.number, 0] in hand
        return not tree.joints_of_actuators[actuator.number].isdisjoint(joints)

    actuators = leading_actuators(tree, list(filter(grips, read_actuators(model))))
    if not joints and not actuators:
        return None
    trial = _GripperTrial(tree, arm, joints, actuators, qpos)
    ends = [trial.open_and_closed_controls(actuator) for actuator in actuators]
    opening_controls, closing_controls = np.reshape(ends, (-1, 2)).T
    opened, shut = trial.pose_under(opening_controls), trial.pose_under(closing_controls)
    closed = trial.first_touch(opened, shut)
    strokes = trial.gaps(opened) - trial.gaps(closed)
    stroke = float(strokes.max(initial=0))
    force = trial.work(opened, closed, closing_controls) / stroke if stroke > 0 else 0.0
    stops_short = stroke > 0 and np.array_equal(closed, shut)
    closed_gap = trial.gap_left(closed, strokes) if stops_short else 0.0
    return Gripper(
        tuple(actuator.name for actuator in actuators),
        joints,
        trial.entries,
        opened[trial.entries],
        closed[trial.entries],
        opening_controls,
        closing_controls,
        closed_gap + stroke,
        closed_gap,
        force,
        trial.tips,
    )


def _positions(points: list[tuple[int, Array]], data: Any) -> Array:
    """Return the positions of points that are each given by a body and a place in its frame."""
    return np.array([data.xpos[body] + data.xmat[body].reshape(3, 3) @ at for body, at in points])


class _GripperTrial:
    """This moves the fingers alone, without gravity or contacts, while the arm stands still."""

    def __init__(
        self,
        tree: KinematicTree,
        arm: Arm,
        joints: list[int],
        actuators: list[Actuator],
        qpos: Array,
    ) -> None:
        self._tree, self._qpos = tree, qpos
        self._model = model = copy(tree.model)
        model.opt.gravity = 0
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT.value
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST.value
        model.dof_armature[~np.isin(model.dof_jntid, joints)] = _IMMOVABLE_INERTIA
        self._data, self._all_actuators = mujoco.MjData(model), read_actuators(model)
        self._numbers = [actuator.number for actuator in actuators]
        self._joints = [joint for joint in joints if model.jnt_type[joint] in (SLIDE, HINGE)]
        self.entries = model.jnt_qposadr[self._joints]
        limited = model.jnt_limited[self._joints, None]
        self._limits = np.where(limited, model.jnt_range[self._joints], [-np.inf, np.inf]).T
        self._hand = tree.subtree(model.jnt_bodyid[arm.joints[-1]])
        self.tips = self._fingertips(arm)
        self._poses: dict[bytes, Array] = {}

    def open_and_closed_controls(self, actuator: Actuator) -> list[float]:
        """Return the ends of an actuator's control, first that which opens the gripper."""
        ends = [actuator.low, actuator.high]
        if actuator.kind == "position":
            limits = position_limits(self._model, actuator)
            ends = [actuator.scale * end + actuator.offset for end in limits]
        ends = np.nan_to_num(ends, posinf=1, neginf=-1).tolist()

        def spread(control: float) -> float:
            controls = np.where(np.equal(self._numbers, actuator.number), control, np.nan)
            return float(self.gaps(self.pose_under(controls)).sum())

        # Suction moves nothing, and is open at its lower end.
        return sorted(ends, key=spread, reverse=True)

    def pose_under(self, controls: Array) -> Array:
        """Return the pose in which the fingers come to rest. NaN leaves a control as it is."""
        if (key := controls.tobytes()) not in self._poses:
            data, before = self._start(self._qpos, controls), self._qpos[self.entries]
            steps = max(round(_CHECK_SECONDS / self._model.opt.timestep), 1)
            for _ in range(round(_LONGEST_SECONDS / _CHECK_SECONDS)):
                mujoco.mj_step(self._model, data, steps)
                change, before = data.qpos[self.entries] - before, data.qpos[self.entries]
                if np.abs(change).max(initial=0) < _AT_REST:
                    break
            self._poses[key] = self._qpos.copy()
            self._poses[key][self.entries] = before.clip(*self._limits)
        return self._poses[key]

    def first_touch(self, opened: Array, shut: Array) -> Array:
        """Return the pose on the way from `opened` to `shut` at which the fingertips meet."""
        path = np.linspace(opened, shut, _CLOSING_POSES)
        nearest = int(np.argmin([self.gaps(pose).sum() for pose in path]))
        by_design = self._overlaps(opened)
        clear = (pose for pose in path[nearest::-1] if self._overlaps(pose) <= by_design)
        return np.asarray(next(clear))

    def gaps(self, qpos: Array) -> Array:
        """Return the distance between each two fingertips."""
        tips = _positions(self.tips, self._forward(qpos))
        return np.array([np.linalg.norm(first - second) for first, second in combinations(tips, 2)])

    def gap_left(self, closed: Array, strokes: Array) -> float:
        """Return the gap between closed fingertips, whose pairs have come `strokes` nearer."""
        tree, data, stroke = self._tree, self._forward(closed), strokes.max()
        pads = [
            [
                geom
                for geom in tree.geoms(tree.subtree(self._model.body_weldid[body]))
                if distance_to_box(tree.model, data, geom, tip) < _PAD_REACH * stroke
            ]
            for (body, _), tip in zip(self.tips, _positions(self.tips, data), strict=True)
        ]
        distances = [
            mujoco.mj_geomDistance(tree.model, data, *geoms, 1, None)
            for facing, nearer in zip(combinations(pads, 2), strokes, strict=True)
            if nearer > stroke / 2
            for geoms in product(*facing)
        ]
        gap = float(min(distances, default=0))
        return gap if gap > _NEGLIGIBLE * stroke else 0.0

    def work(self, opened: Array, closed: Array, controls: Array) -> float:
        """Return the work of closing the gripper, with the force that it has half way."""
        data = self._start((opened + closed) / 2, controls)
        for number, control in zip(self._numbers, controls, strict=True):
            if (state := self._model.actuator_actadr[number]) >= 0:
                data.act[state] = control
        mujoco.mj_forward(self._model, data)
        forces = data.qfrc_actuator[self._model.jnt_dofadr[self._joints]]
        return max(float(forces @ (closed - opened)[self.entries]), 0.0)

    def _fingertips(self, arm: Arm) -> list[tuple[int, Array]]:
        """Return each fingertip's body, and its place on that. A lone jaw has a fixed partner."""
        tree, model, data = self._tree, self._model, self._forward(self._qpos)
        wrist, parts = data.xanchor[arm.joints[-1]], []
        for finger in arm.fingers:
            joint = model.body_jntadr[finger]
            root = data.xanchor[joint] if model.jnt_type[joint] == HINGE else wrist
            parts.append((tree.subtree(finger), root))
        if len(parts) == 1:
            parts.append(([body for body in self._hand if body not in parts[0][0]], wrist))
        tips = []
        for bodies, root in parts:
            shaped = sorted(set(model.geom_bodyid[tree.geoms(bodies)].tolist())) or bodies
            outlines = {body: tree.outline(data, [body]) for body in shaped}
            reaches = {body: np.linalg.norm(outlines[body] - root, axis=1) for body in shaped}
            _, body = max((reach.max(), body) for body, reach in reaches.items())
            end = reaches[body] >= reaches[body].max() - _TIP_FRACTION * np.ptp(reaches[body])
            tip = outlines[body][end].mean(axis=0)
            tips.append((body, (tip - data.xpos[body]) @ data.xmat[body].reshape(3, 3)))
        return tips

    def _overlaps(self, qpos: Array) -> set[tuple[int, ...]]:
        """Return the pairs of the hand's bodies that penetrate each other."""
        mujoco.mj_collision(self._tree.model, data := self._forward(qpos))
        pairs = self._model.geom_bodyid[data.contact.geom[data.contact.dist < -_TOUCHING]]
        return set(map(tuple, pairs[np.isin(pairs, self._hand).all(axis=1)].tolist()))

    def _start(self, qpos: Array, controls: Array) -> Any:
        """Return the simulation at rest in a pose, with these controls for the gripper."""
        mujoco.mj_resetData(self._model, data := self._data)
        data.qpos = qpos
        hold_pose(self._all_actuators, self._model, data)
        data.ctrl[self._numbers] = np.where(np.isnan(controls), data.ctrl[self._numbers], controls)
        return data

    def _forward(self, qpos: Array) -> Any:
        """Run forward kinematics for a pose, and return the `MjData`."""
        self._data.qpos = qpos
        mujoco.mj_kinematics(self._model, self._data)
        return self._data
