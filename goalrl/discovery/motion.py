"""Statistics of how the observation and the achieved goal move under random actions."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array
from goalrl.core.sensor_noise import measure_noise, steadied

# A torque or a slow servo shows only over several steps.
_ACTION_WINDOW = 4
_MIN_F_RATIO = 4
# Over this many steps, motion adds up and a sensor's noise does not.
_STRETCH_STEPS = 6
_NOISE_FACTOR = 4
_MIN_MOTION = 0.005
# Less noise than this changes nothing, and with more no goal could be met.
_LEAST_NOISE, _MOST_NOISE = 1e-4, 0.1
_MOST_EXPLAINED = 0.2
_MIN_SPREAD = 0.05
_MAX_GRID_CELLS = 30
_STILL_STEPS = 2
_MAX_ONSETS_PER_EPISODE = 2
# By these steps after an onset, the impact itself is over.
_COASTING = range(4, 9)
_MIN_KEPT_SPEED = 0.75


class RandomEpisode(NamedTuple):
    """One episode of uniformly random actions. Discrete actions are one-hot."""

    observations: Array
    goals: Array
    """These are the achieved goals."""
    desired: Array
    actions: Array

    def of_entries(self, entries: Sequence[int]) -> "RandomEpisode":
        """Return the episode with only these entries of its goals."""
        return self._replace(goals=self.goals[:, entries], desired=self.desired[:, entries])


class Motion:
    """The steps of several random episodes, concatenated into arrays with one row per step."""

    def __init__(self, episodes: Sequence[RandomEpisode]) -> None:
        def joined(arrays: list[Array]) -> Array:
            return np.concatenate(arrays, dtype=np.float64)

        self.before = joined([episode.observations[:-1] for episode in episodes])
        self.after = joined([episode.observations[1:] for episode in episodes])
        self.goals = self.readings = joined([episode.goals[:-1] for episode in episodes])
        """These are the achieved goals without any sensor's noise, and as they were read."""
        self.goal_changes = joined([episode.goals[1:] for episode in episodes]) - self.goals
        self.desired = joined([episode.desired for episode in episodes])
        self._actions = joined([episode.actions for episode in episodes])
        self.ages = np.concatenate([np.arange(len(episode.actions)) for episode in episodes])
        """This is each step's index within its episode."""
        self.episodes = np.cumsum(self.ages == 0)
        distances = np.linalg.norm(self.desired - self.goals, axis=1)[self.ages == 0]
        self.goal_distance = float(np.mean(distances))
        """This is the mean initial distance to the desired goal, and the unit of all thresholds."""
        self.noise = self._sensor_noise([episode.goals for episode in episodes])
        """This is the noise of the goal's sensor, or None if that is exact."""
        if self.noise is not None:
            paths = [steadied(episode.goals, self.noise) for episode in episodes]
            self.goals = joined([path[:-1] for path in paths])
            self.goal_changes = joined([path[1:] for path in paths]) - self.goals

    def __len__(self) -> int:
        return len(self.ages)

    @property
    def goal_is_discrete(self) -> bool:
        """Return whether the goals are integers, too close together to be millimeters or pixels."""
        numbers = (self.goals, self.goal_changes, self.desired)
        return self.goal_distance < _MAX_GRID_CELLS and not any(
            (values % 1).any() for values in numbers
        )

    @property
    def varying_axes(self) -> Array:
        """Return the axes along which the goal varies, which omits a planar scene's height."""
        spreads = np.vstack([self.goals, self.desired]).std(axis=0)
        return np.flatnonzero(spreads > _MIN_SPREAD * self.goal_distance)

    def along(self, axes: Array) -> "Motion":
        """Return a copy with only these axes of `goals`, and the same resting steps and onsets."""
        narrow = copy(self)
        narrow.resting, narrow.onsets, narrow.goals = self.resting, self.onsets, self.goals[:, axes]
        narrow.readings = self.readings[:, axes]
        return narrow

    def explained_by_actions(self, changes: Array) -> Array:
        """Return each column's R² in a regression on the last few actions, or 0 if insignificant.

        Under force control it is the second difference that follows the action, so that is fitted
        too, and the higher R² counts.
        """
        rows = np.flatnonzero(self.ages >= _ACTION_WINDOW - 1)
        inputs = np.hstack([self._actions[rows - age] for age in range(_ACTION_WINDOW)])
        if (degrees_of_freedom := len(rows) - inputs.shape[1] - 1) < inputs.shape[1]:
            return np.zeros(changes.shape[1])
        inputs -= inputs.mean(axis=0)
        outputs = np.hstack([changes[rows], changes[rows] - changes[rows - 1]])
        outputs -= outputs.mean(axis=0)
        products, total = inputs.T @ outputs, np.square(outputs).sum(axis=0)
        fitted = (products * (np.linalg.pinv(inputs.T @ inputs, 1e-9) @ products)).sum(axis=0)
        shares = np.divide(fitted, total, out=np.zeros(len(total)), where=total > 0)
        shares *= shares * degrees_of_freedom > _MIN_F_RATIO * (1 - shares) * inputs.shape[1]
        best: Array = shares.reshape(2, -1).max(axis=0)
        return best

    def moving_share(self, fraction: float) -> float:
        """Return the share of short windows of steps in which the goal moves.

        It must cover `fraction` of `goal_distance` or, if its motion looks like sensor noise,
        exceed that noise.
        """
        rows = np.flatnonzero(self.ages >= _STRETCH_STEPS)
        distances = np.linalg.norm(self.goals[rows] - self.goals[rows - _STRETCH_STEPS], axis=1)
        if not len(rows):
            return float(np.mean(self._speeds > fraction * self.goal_distance))
        is_noise = np.median(distances) < 1.5 * np.median(self._speeds)
        return float(
            np.mean(
                distances > (self._motion_threshold if is_noise else fraction * self.goal_distance)
            )
        )

    @property
    def coasts(self) -> bool:
        """Return whether the object glides on and slows after most onsets, unlike one pushed."""
        rows = self.onsets[self.onsets + _COASTING.stop <= len(self)]
        rows = rows[self.episodes[rows] == self.episodes[rows + _COASTING.stop - 1]]
        speeds = self._speeds[rows[:, None] + np.array(_COASTING)]
        before, after = speeds[:, :-1], speeds[:, 1:]
        gliding = ((_MIN_KEPT_SPEED * before < after) & (after <= before)).all(axis=1)
        return bool(gliding.any() and gliding.mean() >= 0.5)

    @cached_property
    def is_moving(self) -> Array:
        """Return a mask of the steps in which the goal moves."""
        return self._speeds > self._motion_threshold

    @cached_property
    def resting(self) -> Array:
        """Return the indices of the steps that begin with the goal at rest.

        An episode's first steps are left out, because an object may still be settling after a
        reset.
        """
        still = ~self.is_moving
        rested = np.logical_and.reduce([np.roll(still, age + 1) for age in range(_STILL_STEPS)])
        return np.flatnonzero(rested & (self.ages >= _STILL_STEPS))

    @cached_property
    def onsets(self) -> Array:
        """Return the indices of the onsets: the steps that set the resting goal in motion.

        Only each episode's first few count, because later ones add little information.
        """
        onsets = self.resting[self.is_moving[self.resting]]
        episodes = self.episodes[onsets]
        earlier = np.arange(len(onsets)) - np.searchsorted(episodes, episodes)
        return onsets[earlier < _MAX_ONSETS_PER_EPISODE]

    def _sensor_noise(self, paths: list[Array]) -> float | None:
        """Return the noise of the goal's sensor, 0 if it only loses its object, or else None."""
        if self.goal_is_discrete:
            return None
        noise = measure_noise(paths)
        # A goal that jumps to wherever a random action says also takes back each change.
        is_noise = _LEAST_NOISE * self.goal_distance < noise < _MOST_NOISE * self.goal_distance
        if is_noise and self.explained_by_actions(self.goal_changes).max() < _MOST_EXPLAINED:
            return noise
        return None if all(np.array_equal(steadied(path, 0), path) for path in paths) else 0.0

    @cached_property
    def _speeds(self) -> Array:
        """Return how far the achieved goal moves in each step."""
        speeds: Array = np.linalg.norm(self.goal_changes, axis=1)
        return speeds

    @cached_property
    def _motion_threshold(self) -> float:
        """Return the speed above which the goal counts as moving, and not as sensor noise."""
        return max(_MIN_MOTION * self.goal_distance, _NOISE_FACTOR * float(np.median(self._speeds)))
