"""Candidates for the effector: groups of entries, each with a way to relate it to the goal."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array
from goalrl.discovery.motion import Motion

MOST_AXES = 3
_CHOICES_FOR_AN_AXIS = 3
_EXACT = 1e-6
_FEWEST_ONSETS_TO_FIT = 12
# An entry of which the chosen ones explain more than this adds no direction.
_REDUNDANT = 0.7
_UNSEEN_DIRECTION = 0.25


class Effector(NamedTuple):
    """From the goal, it lies `scale @ (observation[entries] - slope @ goal - shift)` away."""

    entries: Array
    scale: Array
    slope: Array
    shift: Array
    optimism: Array | float = 1.0
    """By what factor each onset would lie farther off, had the fit not seen it."""

    def offsets(self, observations: Array, goals: Array) -> Array:
        gaps = observations[:, self.entries] - goals @ self.slope.T - self.shift
        offsets: Array = gaps @ self.scale.T
        return offsets

    def distances(self, observations: Array, goals: Array) -> Array:
        distances: Array = np.linalg.norm(self.offsets(observations, goals), axis=1)
        return distances


def propose(motion: Motion, driven: Array) -> Iterator[list[Effector]]:
    """Kinds of candidates among the entries `driven`, from the least fitted to the most.

    Those for all of the goal's axes come first, and then those for the axes that vary.
    """
    size, varying = motion.goals.shape[1], motion.varying_axes
    yield from _kinds(motion, driven)
    if len(varying) < size:
        widen = np.eye(size)[:, varying]
        for kind in _kinds(motion.along(varying), driven):
            yield [one._replace(scale=widen @ one.scale, slope=one.slope @ widen.T) for one in kind]


def _kinds(motion: Motion, driven: Array) -> Iterator[list[Effector]]:
    size, onsets = motion.goals.shape[1], motion.onsets
    if not 0 < size <= min(len(driven), MOST_AXES):
        return
    yield _in_frame(motion, driven, np.eye(size), np.zeros(size))
    if (frame := _frame_of_observation(motion)) is not None:
        yield _in_frame(motion, driven, *frame)
    if len(onsets):
        yield _relative(motion, driven)
    if len(onsets) >= _FEWEST_ONSETS_TO_FIT:
        yield _fitted(motion, driven)


def _in_frame(motion: Motion, driven: Array, slope: Array, shift: Array) -> list[Effector]:
    """For each axis, the entries nearest to the goal at its onsets or, without any, at all."""
    rows = motion.onsets if len(motion.onsets) else motion.resting
    values, places = motion.after[rows][:, driven], motion.goals[rows] @ slope.T + shift
    nearest = [
        driven[np.abs(values - place[:, None]).mean(axis=0).argsort()[:_CHOICES_FOR_AN_AXIS]]
        for place in places.T
    ]
    groups = (group for group in product(*nearest) if len(set(group)) == len(group))
    return [Effector(np.array(group), np.linalg.inv(slope), slope, shift) for group in groups]


def _frame_of_observation(motion: Motion) -> tuple[Array, Array] | None:
    """Where the observation repeats the goal in its own frame and units, that map is exact."""
    goals, values = (one - one.mean(axis=0) for one in (motion.goals, motion.before))
    slopes = (np.linalg.pinv(goals, _EXACT) @ values).T
    left = np.square(values - goals @ slopes.T).sum(axis=0)
    chosen: list[int] = []
    for entry in np.flatnonzero(left < _EXACT * np.square(values).sum(axis=0)):
        rows = slopes[[*chosen, entry]]
        if np.linalg.matrix_rank(rows / np.linalg.norm(rows, axis=1)[:, None], 0.1) > len(chosen):
            chosen.append(int(entry))
    if len(chosen) < goals.shape[1]:
        return None
    slope = slopes[chosen]
    return slope, motion.before[:, chosen].mean(axis=0) - slope @ motion.goals.mean(axis=0)


def _relative(motion: Motion, driven: Array) -> list[Effector]:
    """Entries that are near zero when the goal starts to move, as a vector to it would be."""
    size, sizes = motion.goals.shape[1], np.abs(motion.after[:, driven])
    shrinkage = sizes[motion.onsets].mean(axis=0) / sizes[motion.resting].mean(axis=0)
    groups = combinations(np.sort(driven[shrinkage.argsort()[: size + 3]]), size)
    nothing = np.zeros((size, size)), np.zeros(size)
    return [
        _in_goal_units(motion, Effector(np.array(group), np.eye(size), *nothing))
        for group in groups
    ]


def _fitted(motion: Motion, driven: Array) -> list[Effector]:
    """Entries that the goal foretells at its onsets, and at no other time."""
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
    """Where its units are unknown, it is taken to be usually as far off as the desired goal."""
    usual = np.median(effector.distances(motion.after, motion.goals))
    return effector._replace(scale=effector.scale * motion.way / usual)
