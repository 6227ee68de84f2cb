"""These checks look at an arm at rest: whether it bears its weight, and each joint can move."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.actuators import (
    Actuator,
    limits_of,
    position_limits,
    standstill_forces,
)
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.kinematic_tree import SLIDE
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.prove.finding import Finding
from goalrl_envs.scene.settings import SceneSettings, list_names

# A trial asks a hinge to turn by this many radians, and a slide to move by a tolerance.
_TURN = 0.1
# A joint moves if it covers this fraction of the way within so many trials of so many seconds.
_MOVED, _TRIALS, _SECONDS = 0.1, 20, 0.05
# Links that press on each other are this many meters deep at most. Any deeper, they overlap.
_DEPTH = 0.001
UNSTABLE = (
    "goes unstable. Give the model a shorter time step, softer servos, or the integrator "
    '"implicitfast".'
)
"""This ends a sentence on a simulation that has diverged."""


class Mechanism:
    """This examines the actuators that carry the tool, on a model without randomization."""

    def __init__(self, scene: SceneModel, settings: SceneSettings) -> None:
        self._scene, self._settings, self._model = scene, settings, scene.model
        self._tolerance = min(scene.tolerances.values())
        self._solver = IKSolver(scene, 3 * self._tolerance)
        self._arm = scene.arm(settings.actuators or ())

    def findings(self) -> list[Finding]:
        """Return what the checks at rest find. A vehicle has no arm to check."""
        if self._scene.tool.kind != "driven" or not self._arm:
            return []
        if (dead := self._dead_actuator()) is not None:
            message = f"the actuator {dead.name!r} moves nothing, since its gain, gear or force "
            return [Finding("joints", "fault", message + "range is zero.")]
        overlaps = self._overlaps()
        return [
            self._check_overlaps(overlaps),
            self._check_strength(),
            self._check_joints(overlaps),
        ]

    def overload_at_goals(self) -> str | None:
        """Return which joint cannot bear the arm's weight somewhere in the tool's box, or None."""
        scene, settings = self._scene, self._settings
        if settings.control != "tool":
            return None
        down = self._solver.downward(scene.start, scene.tool) if settings.upright else None
        box = Box(np.array(settings.tool_low), np.array(settings.tool_high))
        poses = (self._solver.solve(scene.start, scene.tool, at, down).qpos for at in box.points())
        return next(filter(None, map(self.overload, poses)), None)

    def overload(self, qpos: Array) -> str | None:
        """Return which joint cannot bear the arm's weight in a pose, or None if all can."""
        model, data = self._model, self._solver.reset(qpos)
        mujoco.mj_forward(model, data)
        linked = () if self._scene.linkage is None else self._scene.linkage.joints
        # In a linkage, the joints share their loads.
        for joint in (motor.joint for motor in self._arm if motor.joint not in (None, *linked)):
            dof = model.jnt_dofadr[joint]
            load = data.qfrc_bias[dof] - data.qfrc_passive[dof]
            most = abs(self._strength(joint)[int(load > 0)])
            if abs(load) > most + model.dof_frictionloss[dof] + 1e-6:
                return (
                    f"the joint {model.joint(joint).name!r} needs {abs(load):.3g} "
                    f"{self._unit(joint)} to hold the arm up, and its motor gives {most:.3g}"
                )
        return None

    def _check_strength(self) -> Finding:
        """Return whether the motors can hold the start pose."""
        if (overload := self.overload(self._scene.start)) is None:
            return Finding("strength", "ok", "the motors can hold the start pose.")
        message = f"the arm is too weak for its own weight: in the start pose, {overload}."
        if any(actuator.kind != "position" for actuator in self._arm):
            return Finding("strength", "warning", f"{message} A policy has to swing it up.")
        return Finding("strength", "fault", f"{message} Check the model's masses and force limits.")

    def _check_overlaps(self, overlaps: dict[tuple[int, int], float]) -> Finding:
        """Return whether any link is inside another in the start pose."""
        if not overlaps:
            return Finding("overlaps", "ok", "no link that collides overlaps another at the start.")
        pair = max(overlaps, key=overlaps.__getitem__)
        return Finding("overlaps", "warning", f"{self._describe(pair, overlaps[pair])}.")

    def _check_joints(self, overlaps: dict[tuple[int, int], float]) -> Finding:
        """Return whether each actuator moves its joint, and if one does not, why."""
        servos = [actuator for actuator in self._arm if actuator.kind == "position"]
        locked = [servo.name for servo in servos if self._room(servo) <= self._trial_move(servo)]
        # A servo may be blocked by the move of another, so each gets a trial of its own too.
        unmoved = self._unmoved([servo for servo in servos if servo.name not in locked], 1)
        if has_diverged(self._solver.data):
            return Finding("joints", "fault", f"when the joints move, the simulation {UNSTABLE}")
        for servo in unmoved:
            if all(self._unmoved([servo], sign) for sign in (1, -1)):
                return self._explain_stuck(servo, overlaps)
        tried = "follows its servo" if servos == self._arm else "has a motor that gives a force"
        exceptions = f", but their ranges leave {list_names(locked)} next to no room" * bool(locked)
        return Finding("joints", "ok", f"each of the arm's joints {tried}{exceptions}.")

    def _unmoved(self, servos: list[Actuator], sign: int) -> list[Actuator]:
        """Return the servos that fail to follow a small move, toward more room if `sign` is 1."""
        data, moves = self._solver.reset(self._scene.start), {}
        before = data.actuator_length.copy()
        for servo in servos:
            low, high = position_limits(self._model, servo)
            position = before[servo.number] / servo.gear
            move = self._trial_move(servo) * (sign if high - position >= position - low else -sign)
            moves[servo] = move * servo.gear
            data.ctrl[servo.number] += move * servo.scale
        for _ in range(_TRIALS):
            if moves:
                self._solver.simulate(_SECONDS)
            moved = data.actuator_length - before
            moves = {
                servo: move for servo, move in moves.items() if moved[servo.number] / move < _MOVED
            }
        return list(moves)

    def _explain_stuck(self, servo: Actuator, overlaps: dict[tuple[int, int], float]) -> Finding:
        """Return the fault of a servo that cannot move, with its likeliest cause."""
        model, tree = self._model, self._scene.tree
        joints = tree.joints_of_actuators[servo.number]
        stuck = f"the joint {model.joint(joint := min(joints)).name!r} cannot move"
        for pair, depth in overlaps.items():
            if joints & (between := set(tree.chain(pair[0])) ^ set(tree.chain(pair[1]))):
                names = model.body(pair[0]).name, model.body(pair[1]).name
                message = f"{stuck}, since {self._describe(pair, depth)}."
                # Links that are farther apart collide on the real robot too, and the world's geoms
                # can only be excluded all at once.
                are_neighbors = len(between) <= tree.robot[[*pair]].sum() and all(pair)
                return Finding("joints", "fault", message, names if are_neighbors else None)
        dof, unit = model.jnt_dofadr[joint], self._unit(joint)
        stiffness = abs(model.actuator_biasprm[servo.number, 1]) * servo.gear**2
        push = min(stiffness * self._trial_move(servo), *abs(self._strength(joint)))
        damping = abs(model.actuator_biasprm[servo.number, 2])
        resisting = {
            f"the servo's kv of {damping:g}": damping * servo.gear**2 * _TURN,
            f"its frictionloss of {model.dof_frictionloss[dof]:g}": model.dof_frictionloss[dof],
            f"its damping of {model.dof_damping[dof]:g}": model.dof_damping[dof] * _TURN,
            f"its stiffness of {model.jnt_stiffness[joint]:g}": model.jnt_stiffness[joint] * _TURN,
        }
        if resisting[cause := max(resisting, key=resisting.__getitem__)] > push / 2:
            cause = f"its servo pushes with {push:.3g} {unit}, against {cause}"
        elif (self._solver.data.efc_type == mujoco.mjtConstraint.mjCNSTR_EQUALITY.value).any():
            cause = (
                f"its servo pushes with {push:.3g} {unit}, and an equality constraint may hold it"
            )
        else:
            cause = f"its servo pushes with only {push:.3g} {unit}, or something blocks it"
        return Finding("joints", "fault", f"{stuck}: {cause}.")

    def _overlaps(self) -> dict[tuple[int, int], float]:
        """Return the depth by pair of bodies, where a link is inside another or a fixture."""
        model, tree, gripper = self._model, self._scene.tree, self._scene.gripper
        mujoco.mj_collision(model, data := self._solver.forward(self._scene.start))
        fingers = set(() if gripper is None else gripper.joints)
        depths: dict[tuple[int, int], float] = {}
        for bodies, depth in contacts_of(model, data):
            between = set(tree.chain(bodies[0])) ^ set(tree.chain(bodies[1]))
            counts = tree.robot[[*bodies]].any() and (tree.robot | tree.static)[[*bodies]].all()
            if counts and not between <= fingers and depth > depths.get(bodies, _DEPTH):
                depths[bodies] = depth
        return depths

    def _describe(self, pair: tuple[int, int], depth: float) -> str:
        """Return an overlap in words."""
        first, second = (_name_of(self._model, body) for body in pair)
        return f"{first} and {second} overlap by {1000 * depth:.0f} mm in the start pose"

    def _dead_actuator(self) -> Actuator | None:
        """Return an actuator on the arm that gives no force, unless another drives its joint."""
        model, scene = self._model, self._scene
        gives_force = model.actuator_gainprm.any(axis=1) & model.actuator_gear.any(axis=1)
        gives_force &= model.actuator_forcerange.any(axis=1) | (model.actuator_forcelimited == 0)
        live = (scene.tree.joints_of_actuators[number] for number in np.flatnonzero(gives_force))
        limp = set(scene.tree.chain(scene.tool.body)).difference(*live)
        dead = (motor for motor in scene.actuators if not gives_force[motor.number])
        return next((motor for motor in dead if motor.joint in limp or motor in self._arm), None)

    def _room(self, servo: Actuator) -> float:
        """Return how far a servo's ranges let it move."""
        low, high = position_limits(self._model, servo)
        return high - low

    def _trial_move(self, servo: Actuator) -> float:
        """Return how far a trial asks a servo to move."""
        return _TURN if servo.turns else self._tolerance

    def _strength(self, joint: Any) -> Array:
        """Return the lowest and the highest force that a joint's actuators give at rest."""
        total = np.zeros(2)
        for motor in self._scene.actuators:
            if joint in self._scene.tree.joints_of_actuators[motor.number]:
                forces = np.array([-np.inf, np.inf])
                if motor.joint is not None and motor.kind == "torque":
                    forces = standstill_forces(self._model, motor)
                if motor.joint is not None:
                    forces = forces.clip(*limits_of(self._model, "actuator_force", motor.number))
                total += np.sort(forces * motor.gear)
        return total.clip(*limits_of(self._model, "jnt_actfrc", joint))

    def _unit(self, joint: Any) -> str:
        """Return the unit of a joint's force."""
        return "N" if self._model.jnt_type[joint] == SLIDE else "N m"


def contacts_of(model: Any, data: Any) -> Iterator[tuple[tuple[int, int], float]]:
    """Yield the two bodies of each contact, in order, and how deep it is in meters."""
    for geoms, distance in zip(data.contact.geom.tolist(), data.contact.dist.tolist(), strict=True):
        # A flex has no geom.
        if min(geoms) >= 0:
            first, second = sorted(model.geom_bodyid[geoms].tolist())
            yield (first, second), -distance


def has_diverged(data: Any) -> bool:
    """Return whether a simulation has gone unstable since it was last reset."""
    return bool(data.warning.number[mujoco.mjtWarning.mjWARN_BADQACC.value])


def _name_of(model: Any, body: int) -> str:
    """Return a body's name for a message."""
    return repr(model.body(body).name) if body else "the floor or a fixture"
