"""This module computes n-step returns of stored steps, under relabeled goals.

Sutton and Barto, 2018, "Reinforcement Learning: An Introduction", chapter 7. There is no off-policy
correction.

A task's goal mask marks the entries of the goal vector that the task uses.
"""

import math
from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array, Ending, GoalOutcome
from goalrl.core.protocols import GoalSpec
from goalrl.replay.episode_store import EpisodeStore
from goalrl.replay.reward_processor import RewardProcessor
from goalrl.replay.steps import Steps
from goalrl.replay.subgoals import replayed_outcome

# A return-to-go follows its episode until the discount has fallen to this.
_NEGLIGIBLE_WEIGHT = 0.01


class Window(NamedTuple):
    """A window sums up consecutive steps of one episode, under one goal throughout.

    Attributes:
        rewards: The discounted sum of the steps' rewards.
        discounts: The factor for the value of the state after the window, to bootstrap from.
        last_steps: The number of the window's last step.
    """

    rewards: Array
    discounts: Array
    last_steps: Array


class NStepReturns:
    """This recomputes the rewards and discounts of stored steps, and sums n-step returns."""

    def __init__(self, store: EpisodeStore, spec: GoalSpec, returns: RewardProcessor) -> None:
        self._store = store
        self._spec = spec
        self._returns = returns
        self._has_goal = np.array([mask.any() for mask in spec.masks])

    def unroll(self, steps: Array, goals: Array, tasks: Array, length: int) -> Window:
        """Return the window from each step over `length` steps, or to the end of its episode."""
        if length == 1:
            return Window(*self._one_step(steps, goals, tasks), steps)
        lengths = np.minimum(self._store.read("steps_left", steps), length)
        inside = np.arange(lengths.max()) < lengths[:, None]
        rows, offsets = np.nonzero(inside)
        rewards, discounts = np.zeros(inside.shape, np.float32), np.ones(inside.shape, np.float32)
        rewards[inside], discounts[inside] = self._one_step(
            steps[rows] + offsets, goals.take(rows, axis=0), tasks[rows]
        )
        weights = discounts.cumprod(axis=1)
        total = rewards[:, 0] + (rewards[:, 1:] * weights[:, :-1]).sum(axis=1)
        return Window(total, weights[:, -1], steps + lengths - 1)

    def returns_to_go(self, steps: Array, goals: Array, tasks: Array) -> Array:
        """Return the discounted return from each step to the end of its episode.

        Where an episode was truncated, its last reward is taken to repeat forever.
        """
        discount = self._returns.discount
        horizon = math.ceil(math.log(_NEGLIGIBLE_WEIGHT, max(discount, _NEGLIGIBLE_WEIGHT)))
        window = self.unroll(steps, goals, tasks, horizon)
        last_rewards, _ = self._one_step(window.last_steps, goals, tasks)
        returns: Array = window.rewards + window.discounts * last_rewards / (1 - discount)
        return returns

    def _one_step(self, steps: Array, goals: Array, tasks: Array) -> tuple[Array, Array]:
        """Return the reward and the discount of each step, under the given goal and task."""
        read = self._store.read
        outcome = replayed_outcome(
            self._spec, read("achieved", steps + 1), goals, tasks, self._store.read_info(steps)
        )
        endings = read("ending", steps)
        if (limit := self._spec.time_limit) is not None:
            at_limit = read("steps_before", steps) == limit - 1
            endings[at_limit & self._has_goal[tasks]] = Ending.OPEN
        # An end that is neutral for the environment still cuts a declared goal's pursuit short.
        endings[(endings == Ending.NEUTRAL) & self._has_goal[tasks]] = Ending.FAILURE
        failed = np.flatnonzero(endings == Ending.FAILURE)
        failures = GoalOutcome._make(column[failed] for column in outcome)
        stuck = self._stuck_rewards(steps[failed], failures, tasks[failed])
        extra_rewards = self._extra_rewards(steps, outcome, tasks)
        rewards, discounts = self._returns.apply_endings(outcome, extra_rewards, endings, stuck)
        if (bonuses := self._returns.bonuses) is not None:
            given = bonuses.of(Steps(self._store, self._spec, steps, tasks, goals))
            rewards += self._returns.scale_bonuses(given, discounts, endings)
        return rewards, discounts

    def _stuck_rewards(self, steps: Array, outcome: GoalOutcome, tasks: Array) -> Array:
        """Return the reward per step for staying where these steps failed, short of the goal.

        The extra reward is read from the step before, which lacks the failure's penalty.
        """
        if not len(steps):
            return np.zeros(0)
        unmet = self._spec.unmet_rewards(outcome, tasks)
        follows = (self._store.read("steps_before", steps) > 0) & (steps > self._store.oldest)
        stuck = outcome._replace(reward=unmet, success=np.zeros(len(steps), bool))
        return unmet + self._extra_rewards(steps - follows, stuck, tasks)

    def _extra_rewards(self, steps: Array, outcome: GoalOutcome, tasks: Array) -> Array:
        """Return what the environment adds to the goal's reward, such as a control cost."""
        read = self._store.read
        rewards = read("extra_reward", steps)
        if (surplus := self._spec.surplus).any():
            # The part of step()'s reward that depends on the goal is relabeled with it.
            relabeled = surplus @ [outcome.reward, outcome.success] * self._spec.native[tasks]
            # NaN marks a step whose reward is to stay as it is.
            rewards += np.nan_to_num(relabeled - read("goal_terms", steps) @ surplus)
        if not self._has_goal.all():
            # The extra term is then the whole reward of the task without a goal.
            rewards[self._has_goal[tasks]] = 0
        return rewards
