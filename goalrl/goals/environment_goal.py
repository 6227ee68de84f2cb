"""Batched rewards and successes for an environment's goal, from its `compute_reward`."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from goalrl.core.data import Array, Info
from goalrl.core.errors import InputError, TrainingError
from goalrl.core.state import StateDict
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl_envs.task_suite import TASK_INDEX

# These are fractions of the reward's scale, so that its unit does not matter.
_PRECISION = 1e-6
_BATCH_PRECISION = 1e-4
_NEAR_MISSES = 61
_AUDITED_ROWS = 6
_CALLS_BETWEEN_AUDITS = 4


class RewardSample(NamedTuple):
    """The goals and `info` of one real step, in the form that the environment gave them."""

    achieved: Any
    desired: Any
    info: dict[str, Any]


class _ReadTrackingInfo(dict[str, Any]):
    """An `info` dictionary that adds each key that is read to a set."""

    def __init__(self, info: dict[str, Any], read: set[str]) -> None:
        super().__init__(info)
        self._read = read

    def __getitem__(self, key: str) -> Any:
        """Return a key's value, and record that the key was read."""
        value = super().__getitem__(key)
        self._read.add(key)
        return value

    def get(self, key: str, default: Any = None) -> Any:
        """Return a key's value or `default`, and record the key if it is present."""
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)


class EnvironmentGoal:
    """A wrapper of `compute_reward` that gives rewards and successes for batches of steps.

    Calling `compute_reward` on one row at a time defines the reward. It is called on whole batches
    for as long as spot checks agree with that.

    `compute_reward` does not report success, so that is inferred from a step's *gap*: the reward at
    the goal itself minus the step's reward. A step is a success if its gap is no larger than those
    of real steps that the environment called successes.
    """

    def __init__(
        self,
        compute_reward: Callable[..., Any],
        env_spec: EnvironmentSpec,
        samples: list[RewardSample],
    ) -> None:
        assert env_spec.goal_layout is not None
        self._layout = env_spec.goal_layout
        self._size = env_spec.environment_goal_size
        self._compute_reward = compute_reward
        self._largest_met_gap = 0.0
        self._smallest_unmet_gap = np.inf
        self._calls = 0
        self.batched = True
        """This is whether `compute_reward` is still trusted with whole batches."""
        achieved, desired, infos = self._make_test_rows(samples)
        read: set[str] = set()
        # Synthetic goals may lie outside the reward's domain.
        with np.errstate(all="ignore"):
            rewards = self._row_by_row(
                achieved, desired, [_ReadTrackingInfo(info, read) for info in infos]
            )
            at_goal = self._row_by_row(desired, desired, infos)
        self.info_keys = sorted(read)
        """`compute_reward` reads these keys of `info`, so they are stored with each step."""
        for key in self.info_keys:
            if not all(np.asarray(info.get(key)).dtype.kind in "biuf" for info in infos):
                raise InputError(
                    f"compute_reward reads info[{key!r}], so every step must put numbers there."
                )
        gaps = at_goal - rewards
        self.reward_size = float(np.abs(gaps[: len(samples)]).max()) or 1.0
        """This is the largest gap of the sampled steps, and so the scale of the reward."""
        self.dense = _is_dense(gaps / self.reward_size, infos)
        self.met_reward = None if self.dense or np.ptp(at_goal) else float(at_goal[0])
        """This is the reward at the goal, if it is sparse and the same for all goals."""
        usable = np.flatnonzero(np.isfinite(gaps))
        for rows in (usable, usable[::-1], usable[:1], usable[-2:], usable[-self._size :]):
            self._rewards(achieved[rows], desired[rows], infos[rows], np.arange(len(rows)))

    def evaluate(self, achieved: Array, desired: Array, info: Info) -> tuple[Array, Array]:
        """Return the reward of each step, and whether it is a success."""
        rewards, gaps = self._rewards_and_gaps(achieved, desired, info)
        largest, smallest = self._largest_met_gap, self._smallest_unmet_gap
        if smallest <= largest:
            # The gaps of successes and failures overlap. A little of that is sensor noise. With
            # more, only the full reward is a safe sign of success.
            largest = (largest + smallest) / 2 if self.dense and largest < 3 * smallest else 0
        return rewards, gaps <= largest + _PRECISION * self.reward_size

    def unbatched_rewards(self, achieved: Array, desired: Array, info: Info) -> Array:
        """Return the reward of each step, from a separate call of `compute_reward` for each."""
        infos = self._split_info(info, len(achieved))
        return self._row_by_row(
            self._environment_entries(achieved), self._environment_entries(desired), infos
        )

    def calibrate(self, achieved: Array, desired: Array, info: Info, successes: Array) -> None:
        """Refine the threshold of success from real steps and the environment's success flags."""
        _, gaps = self._rewards_and_gaps(achieved, desired, info)
        self._largest_met_gap = gaps.max(where=successes == 1, initial=self._largest_met_gap)
        self._smallest_unmet_gap = gaps.min(where=successes == 0, initial=self._smallest_unmet_gap)

    def state_dict(self) -> StateDict:
        """Return the calibration, for a checkpoint or for the other ranks."""
        return {
            "largest_met_gap": self._largest_met_gap,
            "smallest_unmet_gap": self._smallest_unmet_gap,
            "reward_size": self.reward_size,
            "batched": self.batched,
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the calibration from a checkpoint."""
        self.sync_across_ranks([state])

    def sync_across_ranks(self, states: list[StateDict]) -> None:
        """Replace the calibration with the pooled calibration of all ranks."""
        self._largest_met_gap = max(state["largest_met_gap"] for state in states)
        self._smallest_unmet_gap = min(state["smallest_unmet_gap"] for state in states)
        self.reward_size = states[0]["reward_size"]
        self.batched &= all(state["batched"] for state in states)

    def _rewards_and_gaps(self, achieved: Array, desired: Array, info: Info) -> tuple[Array, Array]:
        """Return each step's reward and gap, and raise `TrainingError` if any is not finite."""
        achieved, desired = self._environment_entries(achieved), self._environment_entries(desired)
        infos = self._split_info(info, len(achieved))
        self._calls += 1
        audited: Any = ()
        if self._calls % _CALLS_BETWEEN_AUDITS == 0:
            audited = np.random.default_rng(self._calls).integers(len(infos), size=_AUDITED_ROWS)
        rewards = self._rewards(achieved, desired, infos, audited)
        gaps = self._rewards(desired, desired, infos, ()) - rewards
        if not (finite := np.isfinite(gaps)).all():
            row = finite.argmin()
            reached = desired if np.isfinite(rewards[row]) else achieved
            raise TrainingError(
                f"compute_reward gave NaN or infinity for the achieved goal {reached[row]} and the "
                f"desired goal {desired[row]}. Hindsight relabeling can pair any two goals."
            )
        return rewards, gaps

    def _rewards(self, achieved: Array, desired: Array, infos: Array, audited: Any) -> Array:
        """Return the rewards from one batched call if possible, and otherwise row by row.

        Batching stops for good if the call fails, or if the rows with the indices `audited` get
        other rewards when they are computed alone.
        """
        if self.batched:
            try:
                rewards = np.asarray(
                    self._call_compute_reward(achieved, desired, infos), np.float64
                )
            except Exception:  # Code written for one row can fail on a batch in any way.
                rewards = np.zeros(())
            self.batched = rewards.shape == infos.shape
            if self.batched and len(audited):
                row_rewards = self._row_by_row(achieved[audited], desired[audited], infos[audited])
                tolerance = _BATCH_PRECISION * (np.abs(row_rewards) + self.reward_size)
                self.batched = bool((np.abs(rewards[audited] - row_rewards) <= tolerance).all())
            if self.batched:
                return rewards
            warnings.warn(
                "compute_reward does not give a batch the same rewards as its single rows, so "
                "goalrl calls it row by row, slowly.",
                stacklevel=1,
            )
        return self._row_by_row(achieved, desired, infos)

    def _environment_entries(self, goals: Array) -> Array:
        """Return the entries of goal vectors that form the environment's goal, in its dtype."""
        return goals[:, : self._size].astype(self._layout.dtype, copy=False)

    def _call_compute_reward(self, achieved: Array, desired: Array, info: Any) -> Any:
        """Call `compute_reward` with flat goals converted to the environment's structure."""
        as_given = self._layout.as_given
        return self._compute_reward(as_given(achieved), as_given(desired), info)

    def _split_info(self, info: Info, count: int) -> Array:
        """Return an array of one `info` dictionary per step, from columns of values."""
        infos = np.empty(count, object)
        infos.fill({})
        if self.info_keys:
            infos[:] = [{key: info[key][row] for key in self.info_keys} for row in range(count)]
        return infos

    def _row_by_row(self, achieved: Array, desired: Array, infos: Any) -> Array:
        """Return the rewards from one call of `compute_reward` for each row."""
        rows = zip(achieved, desired, infos, strict=True)
        return np.array(
            [np.asarray(self._call_compute_reward(*row)).item() for row in rows], np.float64
        )

    def _make_test_rows(self, samples: list[RewardSample]) -> tuple[Array, Array, Array]:
        """Return achieved goals, desired goals and infos with which to test `compute_reward`.

        The real samples come first. Synthetic goals follow, which are met exactly, or missed
        narrowly or in only a few entries.
        """
        random, count = np.random.default_rng(0), len(samples)
        achieved, desired = (
            np.array(list(map(self._layout.flat, goals)))
            for goals in (
                [sample.achieved for sample in samples],
                [sample.desired for sample in samples],
            )
        )
        rows = random.integers(count, size=_NEAR_MISSES)
        starts = achieved[rows]
        ends = np.vstack([achieved, desired])[random.integers(2 * count, size=_NEAR_MISSES)]
        if starts.dtype.kind == "f":
            ends = starts + 2 ** random.uniform(-8, 0, (_NEAR_MISSES, 1)) * (ends - starts)
        changed = random.random(starts.shape) < random.choice([0, 0.3, 1], (_NEAR_MISSES, 1))
        near = np.where(changed, ends, starts)
        infos = np.array([samples[row].info for row in (*range(count), *rows)], object)
        return (
            self._environment_entries(np.vstack([achieved, starts])),
            self._environment_entries(np.vstack([desired, near])),
            infos,
        )


def _is_dense(gaps: Array, infos: Array) -> bool:
    """Return whether rewards with these gaps take more than two values in one environment.

    Raises:
        InputError: If the environments of `env.tasks` differ in that.
    """
    names = np.array([info["task"] if TASK_INDEX in info else "" for info in infos])
    kinds = {
        len(np.unique(gaps[np.isfinite(gaps) & (names == name)].round(6))) > 2: name
        for name in dict.fromkeys(names.tolist())
    }
    if len(kinds) > 1:
        raise InputError(
            f"env.tasks: {kinds[False]!r} has a sparse reward and {kinds[True]!r} a dense one. "
            "They need the same kind."
        )
    return True in kinds
