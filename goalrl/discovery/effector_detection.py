"""Detection of the end effector that moves an object, and so of whether a goal needs a relay.

An *onset* is a step that sets the resting goal in motion. The end effector is the candidate that is
much nearer to the goal at onsets than at other steps.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array
from goalrl.discovery.effectors import MAX_AXES, Effector, propose_effectors
from goalrl.discovery.motion import Motion

SHORT_EPISODE_STEPS = 100
"""The first `SHORT_EPISODE_COUNT` random episodes end at this length, to see several starts."""
SHORT_EPISODE_COUNT = 6
_FAST_QUANTILE = 0.95
# A goal that is the robot itself may have to turn, or gather speed.
_MIN_CROSSING_STEPS = 20
_DRIVEN_R2 = 0.3
# The effect of an arm's joints on its tip depends on the pose, so a linear fit explains it poorly.
_WEAKLY_DRIVEN_R2 = 0.1
# These are fractions of the initial distance to the goal, covered in a few steps.
_CREEPING, _MOVING = 0.001, 0.01
_ALWAYS_MOVING_SHARE = 0.8
_GUESSED_CONTACT = 0.2
_MIN_CONCLUSIVE_STEPS = 400
_MIN_EPISODES = 3
_MAX_ONSETS = 60
_COMPARED_STEPS = 2000
_CONTACT_BEFORE = 0.7
# At an onset, an end effector is nearer than in all but exp(-2), or a seventh, of the other steps.
_MIN_SURPRISE = 2.0
_SURE_DEVIATIONS = 6
MARGIN = 1.15
"""A less plausible candidate, such as one with more fitted parameters, must win by this factor."""
# These limit the median distance at onsets and at other steps, in initial distances to the goal.
# Entries that are farther off are in other units or frames.
_MAX_DISTANCES = np.array([1.5, 20])


class Detection(NamedTuple):
    """The result of looking for an end effector: the best candidate, or why there is none."""

    sure: bool
    """This is whether the result is conclusive, so that no more random steps are needed."""
    reason: str = ""
    """This continues a message that starts with "the goal"."""
    effector: Effector | None = None
    contact: float = 0.0
    """The end effector is typically this far from the object when that starts to move."""
    crossing_steps: float = math.inf
    """Moving fast, it takes this many steps to reach any object and then the desired goal."""
    coasts: bool = False
    """This is whether the object keeps sliding once it is struck."""
    noise: float | None = None
    """This is the noise of the goal's sensor, or None if that is exact."""
    surprise: float = 0.0
    """This scores how unusually near the end effector is at onsets. It is 0 for a guess."""
    may_hold_positions: bool = False
    """This is whether a piece of the goal may have an end effector, though the whole has none."""


def detect_effector(
    motion: Motion,
    needs_crossing_steps: bool = False,
    propose: Callable[[Motion, Array], Iterator[list[Effector]]] = propose_effectors,
) -> Detection:
    """Return the best-supported end effector for the steps so far, or why there is none.

    With `needs_crossing_steps`, `crossing_steps` is also measured for a goal that needs no relay.
    `propose` yields lists of candidates among the entries that follow actions, the simplest first.
    """
    if motion.goal_is_discrete:
        return Detection(True, "is discrete")
    enough_steps = len(motion) >= _MIN_CONCLUSIVE_STEPS
    if not motion.goal_distance:
        return Detection(enough_steps, "starts at the desired goal")
    creeps = motion.moving_share(_CREEPING) > _ALWAYS_MOVING_SHARE
    if creeps and motion.explained_by_actions(motion.goal_changes).max() > _DRIVEN_R2:
        return _with_crossing_steps(
            motion, Detection(True, "is moved directly by the actions"), needs_crossing_steps
        )
    if motion.moving_share(_MOVING) > _ALWAYS_MOVING_SHARE:
        return _with_crossing_steps(
            motion, Detection(enough_steps, "moves all the time"), needs_crossing_steps
        )
    changes, onsets = motion.after - motion.before, len(motion.onsets)
    # In one step, a velocity changes by about its whole spread, and a position by much less.
    is_position = changes.var(axis=0) < 0.7 * motion.after.var(axis=0)
    driven = np.flatnonzero(
        is_position & (motion.explained_by_actions(changes) > _WEAKLY_DRIVEN_R2)
    )
    no_effector = Detection(
        onsets >= _MAX_ONSETS,
        "moves, but no end effector was found" if onsets else "never moved",
        may_hold_positions=bool(onsets) and motion.goals.shape[1] >= MAX_AXES,
    )
    if not len(driven) or not len(motion.resting) or len(motion.varying_axes) > MAX_AXES:
        return no_effector
    if not onsets:
        return _guess_effector(motion, next(propose(motion, driven), [])) or no_effector
    best, surprise = None, _MIN_SURPRISE / MARGIN
    for candidates in propose(motion, driven):
        surprises = [_surprise(motion, effector) for effector in candidates]
        if candidates and max(surprises) > MARGIN * surprise:
            best, surprise = candidates[int(np.argmax(surprises))], max(surprises)
    if best is None:
        return no_effector
    # By chance, each onset's surprise has a mean and a standard deviation of 1.
    significant = (surprise - 1) * onsets**0.5 >= _SURE_DEVIATIONS
    varied = len(set(motion.episodes[motion.onsets])) >= _MIN_EPISODES
    goals = motion.goals[motion.onsets]
    before, after = (
        best.distances(observations[motion.onsets], goals)
        for observations in (motion.before, motion.after)
    )
    # With long steps, the end effector ends up right where the object was.
    contact = max(np.median(after), _CONTACT_BEFORE * np.median(before))
    detection = _make_detection(motion, best, float(contact), significant and varied)
    return detection._replace(surprise=surprise)


def _with_crossing_steps(
    motion: Motion, detection: Detection, needs_crossing_steps: bool
) -> Detection:
    """Add `crossing_steps`, if `needs_crossing_steps`, for a goal that moves untouched."""
    if not needs_crossing_steps:
        return detection
    speed = np.quantile(np.linalg.norm(motion.goal_changes, axis=1), _FAST_QUANTILE)
    crossing = max(float(motion.goal_distance / speed), _MIN_CROSSING_STEPS)
    sure = detection.sure and bool(motion.episodes[-1] > SHORT_EPISODE_COUNT)
    return detection._replace(sure=sure, crossing_steps=crossing)


def _surprise(motion: Motion, effector: Effector) -> float:
    """Score how unusually near a candidate is to the goal at onsets.

    The score is the mean over onsets of -log(the fraction of resting steps at which it is as near).
    """
    others = motion.resting[:: len(motion.resting) // _COMPARED_STEPS + 1]
    usual, at_onsets = (
        effector.distances(motion.after[rows], motion.goals[rows])
        for rows in (others, motion.onsets)
    )
    limits = _MAX_DISTANCES * motion.goal_distance
    if (np.array([np.median(at_onsets), np.median(usual)]) > limits).any():
        return 0.0
    ranks = np.searchsorted(np.sort(usual), at_onsets * effector.leave_one_out_factor, side="right")
    return float(-np.log((ranks + 1) / (len(usual) + 1)).mean())


def _guess_effector(motion: Motion, candidates: list[Effector]) -> Detection | None:
    """Guess the end effector when the goal has never moved, or return None.

    The guess is the nearest candidate, if it has been on both sides of the goal along every axis.
    """
    for effector in candidates[:1]:
        offsets = effector.offsets(motion.after, motion.goals)
        if (offsets.min(axis=0) < 0).all() and (offsets.max(axis=0) > 0).all():
            detection = _make_detection(
                motion, effector, _GUESSED_CONTACT * motion.goal_distance, sure=False
            )
            return detection._replace(reason="never moved, but is within reach of")
    return None


def _make_detection(motion: Motion, effector: Effector, contact: float, sure: bool) -> Detection:
    """Return the detection of an end effector, with `crossing_steps` measured from its speed."""
    before, after = (
        effector.offsets(observations, motion.goals)
        for observations in (motion.before, motion.after)
    )
    speed = np.quantile(np.linalg.norm(after - before, axis=1), _FAST_QUANTILE)
    path_length = np.linalg.norm(before[motion.ages == 0], axis=1).mean() + motion.goal_distance
    return Detection(sure, "", effector, contact, float(path_length / speed), motion.coasts)
