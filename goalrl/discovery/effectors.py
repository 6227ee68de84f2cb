"""Candidates for the end effector: observation entries, with an affine map to the goal's frame."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array
from goalrl.discovery.motion import Motion

MAX_AXES = 3
_CANDIDATES_PER_AXIS = 3
_EXACT = 1e-6
_MIN_ONSETS_TO_FIT = 12
# An entry adds no new direction if those already chosen explain more than this of its variance.
_REDUNDANT = 0.7
_UNSEEN_DIRECTION = 0.25


class Effector(NamedTuple):
    """A candidate for the end effector's position.

    Its offset from the goal is `scale @ (observation[entries] - slope @ goal - shift)`.
    """

    entries: Array
    scale: Array
    slope: Array
    shift: Array
    leave_one_out_factor: Array | float = 1.0
    """Each onset's distance would be this many times larger if the fit had not included it."""

    def offsets(self, observations: Array, goals: Array) -> Array:
        """Return the vector from the achieved goal to the end effector, for each row."""
        gaps = observations[:, self.entries] - goals @ self.slope.T - self.shift
        offsets: Array = gaps @ self.scale.T
        return offsets

    def distances(self, observations: Array, goals: Array) -> Array:
        """Return the distance from the achieved goal to the end effector, for each row."""
        distances: Array = np.linalg.norm(self.offsets(observations, goals), axis=1)
        return distances


def propose_effectors(motion: Motion, driven: Array) -> Iterator[list[Effector]]:
    """Yield lists of candidates among `driven`, the observation entries that follow actions.

    Lists with fewer fitted parameters come first. Candidates for all of the goal's axes come before
    those for only the axes that vary.
    """
    size, varying = motion.goals.shape[1], motion.varying_axes
    yield from _candidate_groups(motion, driven)
    if len(varying) < size:
        widen = np.eye(size)[:, varying]
        for candidates in _candidate_groups(motion.along(varying), driven):
            yield [
                effector._replace(scale=widen @ effector.scale, slope=effector.slope @ widen.T)
                for effector in candidates
            ]


def propose_absolute_effectors(motion: Motion, driven: Array) -> Iterator[list[Effector]]:
    """Yield the candidates that are positions, in the goal's frame and in the observation's."""
    size = motion.goals.shape[1]
    if size <= len(driven):
        yield _candidates_in_frame(motion, driven, np.eye(size), np.zeros(size))
        if (frame := _frame_of_observation(motion)) is not None:
            yield _candidates_in_frame(motion, driven, *frame)


def _candidate_groups(motion: Motion, driven: Array) -> Iterator[list[Effector]]:
    """Yield the candidates in the goal's frame, in the observation's, relative, and fitted."""
    size, onsets = motion.goals.shape[1], motion.onsets
    if not 0 < size <= min(len(driven), MAX_AXES):
        return
    yield from propose_absolute_effectors(motion, driven)
    if len(onsets):
        yield _relative_candidates(motion, driven)
    if len(onsets) >= _MIN_ONSETS_TO_FIT:
        yield _fitted_candidates(motion, driven)


def _candidates_in_frame(
    motion: Motion, driven: Array, slope: Array, shift: Array
) -> list[Effector]:
    """Return candidates in the frame in which the goal is at `slope @ goal + shift`.

    They combine, for each axis, the entries that are nearest to the goal at onsets or, without any
    onset, at all resting steps.
    """
    rows = motion.onsets if len(motion.onsets) else motion.resting
    values, positions = motion.after[rows][:, driven], motion.goals[rows] @ slope.T + shift
    nearest = [
        driven[np.abs(values - position[:, None]).mean(axis=0).argsort()[:_CANDIDATES_PER_AXIS]]
        for position in positions.T
    ]
    groups = (group for group in product(*nearest) if len(set(group)) == len(group))
    return [Effector(np.array(group), np.linalg.inv(slope), slope, shift) for group in groups]


def _frame_of_observation(motion: Motion) -> tuple[Array, Array] | None:
    """Return the slope and shift of an exact affine copy of the goal in the observation, if any.

    Such a copy reveals the observation's frame and units.
    """
    goals, values = (array - array.mean(axis=0) for array in (motion.readings, motion.before))
    slopes = (np.linalg.pinv(goals, _EXACT) @ values).T
    residuals = np.square(values - goals @ slopes.T).sum(axis=0)
    chosen: list[int] = []
    for entry in np.flatnonzero(residuals < _EXACT * np.square(values).sum(axis=0)):
        rows = slopes[[*chosen, entry]]
        if np.linalg.matrix_rank(rows / np.linalg.norm(rows, axis=1)[:, None], 0.1) > len(chosen):
            chosen.append(int(entry))
    if len(chosen) < goals.shape[1]:
        return None
    slope = slopes[chosen]
    return slope, motion.before[:, chosen].mean(axis=0) - slope @ motion.readings.mean(axis=0)


def _relative_candidates(motion: Motion, driven: Array) -> list[Effector]:
    """Return candidates that are near zero at onsets, as a vector to the object would be."""
    size, sizes = motion.goals.shape[1], np.abs(motion.after[:, driven])
    shrinkage = sizes[motion.onsets].mean(axis=0) / sizes[motion.resting].mean(axis=0)
    groups = combinations(np.sort(driven[shrinkage.argsort()[: size + 3]]), size)
    no_frame = np.zeros((size, size)), np.zeros(size)
    return [
        _in_goal_units(motion, Effector(np.array(group), np.eye(size), *no_frame))
        for group in groups
    ]


def _fitted_candidates(motion: Motion, driven: Array) -> list[Effector]:
    """Return the candidate, if any, whose entries the goal predicts at onsets and only then."""
    onsets, center = motion.onsets, motion.goals[motion.onsets].mean(axis=0)
    # Nothing can be learned of a direction in which the resting goal hardly varies.
    solver = np.linalg.pinv(motion.goals[onsets] - center, _UNSEEN_DIRECTION)
    values = motion.after[:, driven]
    slopes = (solver @ values[onsets]).T
    shifts = values[onsets].mean(axis=0) - slopes @ center
    gaps = values - motion.goals @ slopes.T - shifts
    near, usual = (np.sqrt(np.square(gaps[rows]).mean(axis=0)) for rows in (onsets, motion.resting))
    chosen: list[int] = []
    unexplained = gaps[motion.resting] / usual
    for entry in (near / usual).argsort():
        column = unexplained[:, entry]
        if len(chosen) < len(center) and np.square(column).mean() > 1 - _REDUNDANT:
            chosen.append(entry)
            unexplained = unexplained - np.outer(column, column @ unexplained) / (column @ column)
    if len(chosen) < len(center):
        return []
    leverage = ((motion.goals[onsets] - center) * solver.T).sum(axis=1) + 1 / len(onsets)
    steps = (motion.after - motion.before)[:, driven[chosen]].std(axis=0)
    fit = np.diag(1 / steps), slopes[chosen], shifts[chosen], 1 / np.maximum(1 - leverage, _EXACT)
    return [_in_goal_units(motion, Effector(driven[chosen], *fit))]


def _in_goal_units(motion: Motion, effector: Effector) -> Effector:
    """Rescale a candidate of unknown units, so that it is typically as far as the desired goal."""
    usual = np.median(effector.distances(motion.after, motion.goals))
    return effector._replace(scale=effector.scale * motion.goal_distance / usual)
