"""The environment's own goal, judged for batches by its `compute_reward`."""

import warnings
from typing import Any

import gymnasium
import numpy as np

from goalrl.core.data import Array, Info
from goalrl.core.errors import InputError, TrainingError
from goalrl.core.state import StateDict
from goalrl.goals.interface import Interface

_PROBE_STEPS = 7
_REWARD_PRECISION = 1e-6


class _WatchedInfo(dict[str, Any]):
    """An `info` that notes which of its entries are read."""

    def __init__(self, info: dict[str, Any], read: set[str]) -> None:
        super().__init__(info)
        self._read = read

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        self._read.add(key)
        return value

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)


class OwnGoal:
    """Probes the environment with a few steps, so give it one that is not mid-episode.

    `compute_reward` does not tell success. A step counts as one if its reward falls short of the
    reward at the goal itself by no more than on steps that the environment called a success.
    """

    def __init__(self, environment: gymnasium.Env[Any, Any], interface: Interface) -> None:
        assert interface.goal_space is not None
        self._space = interface.goal_space
        self._size = interface.environment_goal_size
        self._compute_reward = environment.get_wrapper_attr("compute_reward")
        self._largest_met_gap = 0.0
        self._smallest_unmet_gap = np.inf
        achieved, desired, infos = self._probe(environment, interface)
        read: set[str] = set()
        expected = self._row_by_row(achieved, desired, [_WatchedInfo(info, read) for info in infos])
        self.info_keys = sorted(read)
        gaps = self._row_by_row(desired, desired, infos) - expected
        self.dense = len(np.unique(gaps.round(6))) > 2
        for key in self.info_keys:
            if not all(np.asarray(info.get(key)).dtype.kind in "biuf" for info in infos):
                raise InputError(
                    f"compute_reward reads info[{key!r}], so every step must put numbers there."
                )
        self.batched = self._batches_agree(achieved, desired, infos, expected)
        if not self.batched:
            warnings.warn(
                "compute_reward does not take batches, so goalrl calls it row by row, slowly.",
                stacklevel=2,
            )

    def evaluate(self, achieved: Array, desired: Array, info: Info) -> tuple[Array, Array]:
        """Rewards and successes."""
        rewards, gaps = self._rewards_and_gaps(achieved, desired, info)
        # Where success and reward disagree, only the reward is safe to relabel with.
        consistent = self._largest_met_gap < self._smallest_unmet_gap
        success = gaps <= (self._largest_met_gap if consistent else 0) + _REWARD_PRECISION
        return rewards, success

    def calibrate(self, achieved: Array, desired: Array, info: Info, successes: Array) -> None:
        _, gaps = self._rewards_and_gaps(achieved, desired, info)
        self._largest_met_gap = gaps.max(where=successes == 1, initial=self._largest_met_gap)
        self._smallest_unmet_gap = gaps.min(where=successes == 0, initial=self._smallest_unmet_gap)

    def state_dict(self) -> StateDict:
        return {
            "largest_met_gap": self._largest_met_gap,
            "smallest_unmet_gap": self._smallest_unmet_gap,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._largest_met_gap = state["largest_met_gap"]
        self._smallest_unmet_gap = state["smallest_unmet_gap"]

    def _rewards_and_gaps(self, achieved: Array, desired: Array, info: Info) -> tuple[Array, Array]:
        achieved, desired = self._native(achieved), self._native(desired)
        infos = np.empty(len(achieved), object)
        infos.fill({})
        if self.info_keys:
            infos[:] = [
                {key: info[key][row] for key in self.info_keys} for row in range(len(infos))
            ]
        compute = self._compute_reward if self.batched else self._row_by_row
        rewards = np.asarray(compute(achieved, desired, infos), np.float64)
        gaps = compute(desired, desired, infos) - rewards
        if not (finite := np.isfinite(gaps)).all():
            row = finite.argmin()
            reached = desired if np.isfinite(rewards[row]) else achieved
            raise TrainingError(
                f"compute_reward gave NaN or infinity for the achieved goal {reached[row]} and the "
                f"desired goal {desired[row]}. Hindsight asks it about any two goals."
            )
        return rewards, gaps

    def _native(self, goals: Array) -> Array:
        own = goals[:, : self._size].astype(self._space.dtype, copy=False)
        return own.reshape(len(goals), *(self._space.shape or ()))

    def _row_by_row(self, achieved: Array, desired: Array, infos: Any) -> Array:
        rows = zip(achieved, desired, infos, strict=True)
        return np.array([np.asarray(self._compute_reward(*row)).item() for row in rows], np.float64)

    def _probe(
        self, environment: gymnasium.Env[Any, Any], interface: Interface
    ) -> tuple[Array, Array, list[dict[str, Any]]]:
        environment.reset(seed=0)
        states, infos = [], []
        for action in interface.actions.uniform(np.random.default_rng(0), _PROBE_STEPS):
            observation, _, *ended, info = environment.step(
                interface.actions.to_environment(action)
            )
            states.append(interface.read(observation))
            infos.append(dict(info))
            if any(ended):
                environment.reset()
        achieved = self._native(np.stack([state.achieved for state in states]))
        desired = self._native(np.stack([state.desired for state in states]))
        # Met and unmet rows side by side expose one answer given for a whole batch.
        desired[::2] = achieved[::2]
        return achieved, desired, infos

    def _batches_agree(self, achieved: Array, desired: Array, infos: Any, expected: Array) -> bool:
        try:
            rewards = self._compute_reward(achieved, desired, np.array(infos))
        except Exception:  # Code written for one row can fail on a batch in any way.
            return False
        return np.shape(rewards) == expected.shape and np.allclose(rewards, expected)
