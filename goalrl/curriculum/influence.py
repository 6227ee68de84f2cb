"""The belief that the agent can influence each task's part of the goal."""

import numpy as np

from goalrl.core.data import Array, EpisodeResult
from goalrl.core.state import StateDict

PRIOR = 0.2
# How far, in deviations, the action at a change lies from the usual one if it is the cause. One of
# a few discrete actions stands out more than one entry of a continuous action.
_DISCRETE_EFFECT = 0.8
_CONTINUOUS_EFFECT = 0.3
# A rare action would otherwise pass for proof after one coincidence.
_LARGEST_EFFECT = 2.0
_REMEMBERED_CHANGES = 1000
_REMEMBERED_EPISODES = 50


def responses(changes: Array, actions: Array) -> Array:
    """From an episode's changes (-1, 0 or 1) and actions, sums for each pair of their entries.

    They count the changes, add up change times action, and give that sum's variance by chance.
    """
    centered = actions - actions.mean(axis=0)
    variances = np.outer(changes.var(axis=0), np.square(centered).sum(axis=0))
    counts = np.abs(changes).sum(axis=0)[:, None] * (variances > 0)
    return np.stack([counts, changes.T @ centered, variances])


class Influence:
    """A Bayes factor between "changes come at particular actions" and "they come at any".

    Where an action's effect depends too much on the state for that, success proves influence: a
    task is met far more often when it is pursued than when it is not.
    """

    def __init__(self, masks: Array, action_size: int, discrete: bool) -> None:
        self._masks = masks
        self._effect = _DISCRETE_EFFECT if discrete else _CONTINUOUS_EFFECT
        self._sums = np.zeros((3, masks.shape[1], action_size))
        self._met = np.zeros((2, len(masks)))
        """Running shares of episodes: those of other tasks, and its own."""

    def add(self, result: EpisodeResult) -> None:
        if (evidence := result.evidence) is None or not evidence.responses.size:
            return
        self._sums += evidence.responses
        self._sums *= _REMEMBERED_CHANGES / np.maximum(self._sums[0], _REMEMBERED_CHANGES)
        tasks = np.arange(len(self._masks))
        rows = (tasks == result.task).astype(int), tasks
        achieved = evidence.met_at_end & ~evidence.met_at_start
        self._met[rows] += (achieved - self._met[rows]) / _REMEMBERED_EPISODES

    @property
    def belief(self) -> Array:
        counts, products, variances = self._sums
        effects = np.abs(products) / np.sqrt(np.maximum(counts * variances, 1e-300))
        pull = self._effect * counts * np.minimum(effects, _LARGEST_EFFECT)
        logs = np.logaddexp(pull, -pull) - np.log(2) - counts * self._effect**2 / 2
        factors, changed = np.exp(logs.clip(-50, 50)), counts > 0
        beliefs = np.ones(len(self._masks))
        for task, mask in enumerate(self._masks):
            if mask.any():
                own = factors[mask][changed[mask]]
                odds = PRIOR / (1 - PRIOR) * (own.mean() if own.size else 1)
                beliefs[task] = odds / (1 + odds)
        by_success = ((self._met[1] - self._met[0] - 0.2) / 0.2).clip(0, 1)
        return np.asarray(np.maximum(beliefs, by_success))

    def state_dict(self) -> StateDict:
        return {"sums": self._sums, "met": self._met}

    def load_state_dict(self, state: StateDict) -> None:
        self._sums, self._met = state["sums"].copy(), state["met"].copy()
