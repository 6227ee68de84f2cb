"""Short trials measure how fast the robot responds, and how far objects slide."""

import math
from collections.abc import Iterator, Mapping
from statistics import median

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.actuators import Actuator
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.scene_model import Keypoint

PERIODS = (0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
LONGEST_TRIP = 3.0
_TRIAL_STEP_SECONDS = 0.01
_MAX_ACTUATORS_TRIED = 8
_TRIAL_TURN = 0.05
_TIME_CONSTANT_FRACTION = 1 - math.exp(-1)
# An actuator that needs this many times as long as the fastest has little to do with the motion.
_SLOW = 4
_SLIDING_SECONDS = 1.5


def response_time(solver: IKSolver, qpos: Array, servos: list[Actuator], step: float) -> float:
    """Return the median time constant of the position servos' step responses."""
    times = []
    for servo in servos[:_MAX_ACTUATORS_TRIED]:
        data = solver.reset(qpos)
        change = servo.scale * (_TRIAL_TURN if servo.turns else step)
        held, before = data.ctrl[servo.number], data.actuator_length[servo.number]
        wanted = max(
            np.clip([held + change, held - change], servo.low, servo.high),
            key=lambda control: abs(control - held),
        )
        data.ctrl[servo.number] = wanted
        distance = abs((wanted - held) / servo.scale * servo.gear)
        while (
            data.time < PERIODS[-1]
            and abs(data.actuator_length[servo.number] - before)
            < _TIME_CONSTANT_FRACTION * distance
        ):
            if not _advance(solver):
                break
        times.append(data.time)
    return float(median(times))


def closing_time(solver: IKSolver, qpos: Array, grip: Mapping[str, tuple[float, float]]) -> float:
    """Return how long the open gripper takes to get most of the way to where it comes to rest."""
    data, numbers = solver.reset(qpos), [solver.scene.actuator(name).number for name in grip]
    data.ctrl[numbers] = [closed for closed, _ in grip.values()]
    before, times, ways = data.actuator_length[numbers], [], []
    while data.time < 2 * PERIODS[-1] and _advance(solver):
        times.append(data.time)
        ways.append(np.abs(data.actuator_length[numbers] - before).sum())
    return next(
        (
            time
            for time, way in zip(times, ways, strict=True)
            if way >= _TIME_CONSTANT_FRACTION * ways[-1]
        ),
        0.0,
    )


def stabilizing_armature(solver: IKSolver, qpos: Array) -> dict[str, float]:
    """Return the armature that stops each servo from chattering between its force limits.

    MuJoCo makes a light joint with strong damping chatter, and it then never gets to its target.
    """
    model, data = solver.model, solver.reset(qpos)
    servos = [
        servo
        for servo in solver.scene.actuators
        if servo.kind == "position" and servo.joint is not None
    ]
    for servo in servos:
        if servo.turns:
            inward = (
                1
                if data.ctrl[servo.number] - servo.low < servo.high - data.ctrl[servo.number]
                else -1
            )
            data.ctrl[servo.number] += 3 * _TRIAL_TURN * abs(servo.scale) * inward
    solver.simulate(PERIODS[-1])
    before = data.actuator_force.copy()
    solver.simulate(0)
    flips = np.isclose(before * data.actuator_force, model.actuator_forcerange.prod(axis=1))
    # All such joints get it, since the others may begin to chatter once these have stopped.
    damping = -model.actuator_biasprm[:, 2] * model.opt.timestep
    return {
        model.joint(servo.joint).name: round(float(needed), 6)
        for servo in servos
        if (flips & (before != 0)).any()
        and model.actuator_forcelimited[servo.number]
        and (needed := damping[servo.number] * servo.gear**2)
        * model.dof_invweight0[model.jnt_dofadr[servo.joint]]
        > 1
    }


def _trips(
    solver: IKSolver, qpos: Array, keypoint: Keypoint, commands: list[Array], distance: float
) -> list[tuple[float, float]]:
    """Return how far each command moves a keypoint from rest, up to `distance`, and how soon."""
    start, results, longest = solver.point(qpos, keypoint), [], LONGEST_TRIP
    for command in commands:
        data, traveled = solver.reset(qpos), 0.0
        data.ctrl = np.where(np.isnan(command), data.ctrl, command)
        while traveled < distance and data.time < longest and _advance(solver):
            traveled = max(traveled, float(np.linalg.norm(data.site_xpos[keypoint.site] - start)))
        results.append((min(traveled, distance), data.time))
        longest = min(longest, _SLOW * data.time) if traveled >= distance else longest
    return results


def vehicle_trips(
    solver: IKSolver, qpos: Array, keypoint: Keypoint, actuators: list[Actuator], distance: float
) -> list[tuple[float, float]]:
    """Return a vehicle's distances and times under full controls, combined and singly."""
    commands = [*_combined_commands(solver, actuators), *_single_commands(solver, actuators)]
    return _trips(solver, qpos, keypoint, commands, distance)


def travel_time(
    solver: IKSolver, qpos: Array, keypoint: Keypoint, actuators: list[Actuator], distance: float
) -> float:
    """Return the median time that one actuator at its limit needs to move a keypoint so far."""
    results = _trips(solver, qpos, keypoint, list(_single_commands(solver, actuators)), distance)
    times = [time for traveled, time in results if traveled >= distance] or [PERIODS[-1]]
    return median(time for time in times if time <= _SLOW * min(times))


def _single_commands(solver: IKSolver, actuators: list[Actuator]) -> Iterator[Array]:
    """Yield commands with one actuator at either limit. NaN leaves a control as it is."""
    for actuator in actuators[:_MAX_ACTUATORS_TRIED]:
        for end in filter(math.isfinite, (actuator.low, actuator.high)):
            yield np.where(np.arange(solver.model.nu) == actuator.number, end, np.nan)


def _combined_commands(solver: IKSolver, actuators: list[Actuator]) -> Iterator[Array]:
    """Yield commands with all drives at a limit, in several patterns, as wheels may be mirrored."""
    drives = [actuator for actuator in actuators if actuator.kind != "position"] or actuators
    places = np.arange(len(drives))
    patterns = [places * 0, places % 2, places // 2 % 2, (places + 1) // 2 % 2]
    for signs in dict.fromkeys(
        tuple(side) for pattern in patterns for side in (pattern, 1 - pattern)
    ):
        command = np.full(solver.model.nu, np.nan)
        command[[actuator.number for actuator in drives]] = [
            (actuator.high, actuator.low)[sign]
            for actuator, sign in zip(drives, signs, strict=True)
        ]
        yield np.where(np.isfinite(command), command, np.nan)


def period_for_sliding(
    solver: IKSolver, qpos: Array, keypoint: Keypoint, step: float, max_slide: float
) -> float:
    """Return the shortest control period at which a pushed object slides at most `max_slide`.

    The object is let go at the tool's top speed, which is one `step` in a period.
    """
    start, jacobian = solver.point(qpos, keypoint), solver.jacobian(qpos, keypoint)[:3]
    # Away from the tool, so that nothing is in its way.
    away = (start - solver.point(qpos, solver.scene.tool)) * [1, 1, 0]
    motion = np.linalg.pinv(jacobian) @ away
    motion /= max(np.linalg.norm(jacobian @ motion), 1e-12)
    periods = [period for period in PERIODS if period <= 0.25]
    for period in periods:
        solver.reset(qpos).qvel[keypoint.dofs] = motion * step / period
        while solver.data.time < _SLIDING_SECONDS and _advance(solver):
            traveled = np.linalg.norm(solver.data.site_xpos[keypoint.site] - start)
            if traveled > max_slide:
                break
            if np.linalg.norm(jacobian @ solver.data.qvel[keypoint.dofs]) < 0.01 * step / period:
                return period
        else:
            return period
    return periods[-1]


def usable_period(seconds: float, timestep: float) -> float:
    """Return the round control period nearest to `seconds`, as a whole number of time steps."""
    period = min(PERIODS, key=lambda period: abs(math.log(period / max(seconds, 1e-6))))
    return round(max(round(period / timestep), 1) * timestep, 9)


def _advance(solver: IKSolver) -> bool:
    """Simulate briefly, and return False if the simulation diverged, which resets its clock."""
    before = solver.data.time
    solver.simulate(_TRIAL_STEP_SECONDS)
    return bool(solver.data.time > before) and not solver.data.warning.number.any()
