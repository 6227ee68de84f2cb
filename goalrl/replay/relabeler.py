"""The relabeler mixes the goal selection strategies of hindsight experience replay (HER).

A task's goal mask marks the entries of the goal vector that the task uses.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from goalrl.core.data import Array
from goalrl.core.protocols import GoalSpec
from goalrl.core.settings import Settings, Share
from goalrl.core.user_code.plugins import GuardedPlugin, PluginContext, as_array, numbers
from goalrl.replay.episode_store import EpisodeStore
from goalrl.replay.goal_selection import GOAL_SELECTION_STRATEGIES, Relabeling
from goalrl.replay.priorities import Priorities
from goalrl.replay.steps import Steps


class RelabelConfig(Settings):
    """Each field is the fraction of the samples that one goal selection strategy relabels.

    The remaining samples keep their original goal.

    Attributes:
        future: The fraction of the samples that get a goal that was achieved later in the same
            episode.
        final: The fraction of the samples that get the goal that was achieved at the end of their
            episode.
        episode: The fraction of the samples that get a goal that was achieved at any time in the
            same episode.
        past_desired: The fraction of the samples that get the desired goal of any stored episode.
        past_achieved: The fraction of the samples that get a goal that was achieved in any stored
            episode. The HER paper calls this strategy `random`.
        next: The fraction of the samples that get the goal that the step itself achieved.
    """

    future: Share = 0.8
    final: Share = 0.0
    episode: Share = 0.0
    past_desired: Share = 0.0
    past_achieved: Share = 0.0
    next: Share = 0.0

    @model_validator(mode="after")
    def _check_total(self) -> Self:
        """Refuse shares that add up to more than 1."""
        shares = {name: share for name, share in self if share}
        if sum(shares.values()) > 1 + 1e-9:
            raise ValueError(f"the shares {shares} add up to more than 1. Lower one.")
        return self


class WeightedStrategy(NamedTuple):
    """This pairs a goal selection strategy with the share of the steps that it relabels."""

    guarded: GuardedPlugin[Relabeling]
    share: float


class Relabeler:
    """The relabeler samples stored steps and selects their goals, for one task at a time."""

    def __init__(
        self,
        config: RelabelConfig,
        store: EpisodeStore,
        spec: GoalSpec,
        random: np.random.Generator,
        priorities: Priorities | None,
        imitated: bool,
        plugin_strategy: WeightedStrategy | None,
    ) -> None:
        """Set up the goal selection strategies, each with its share of the sampled steps.

        `imitated` says whether the learner imitates the stored actions, as with demonstrations.
        `plugin_strategy` is the strategy that the config's `relabeling` table names, if any. It
        relabels its share of the steps that `future` would otherwise get.
        """
        context = PluginContext((), spec.masks, 0, 0, random)
        strategies = {
            name: GuardedPlugin(GOAL_SELECTION_STRATEGIES[name](context, {}), name)
            for name, _ in config
        }
        # An action that is to be imitated has to suit its goal.
        self._substitute = strategies["final" if imitated else "past_desired"]
        self._future_strategies = [WeightedStrategy(strategies["future"], 1.0)]
        if plugin_strategy is not None:
            both = (
                plugin_strategy,
                WeightedStrategy(strategies["future"], 1 - plugin_strategy.share),
            )
            self._future_strategies = [strategy for strategy in both if strategy.share]
        listed = [
            WeightedStrategy(guarded, share * config.future)
            for guarded, share in self._future_strategies
        ]
        listed += [
            WeightedStrategy(strategies[name], share) for name, share in config if name != "future"
        ]
        self._strategies = [strategy for strategy in listed if strategy.share]
        self._priorities = priorities
        self._store = store
        self._spec = spec
        self._random = random

    def draw_steps(self, task: int, count: int) -> Array:
        """Sample step numbers for a task, by priority if there are priorities, or uniformly."""
        if self._priorities is not None:
            return self._priorities.draw(task, self._random.random(count))
        useful = self._store.useful_steps(task)
        return useful.take(self._random.integers(len(useful), size=count))

    def draw_goals(self, task: int, steps: Array) -> Array:
        """Return a goal for each step, relabeled or original in the configured shares.

        Each strategy gets a contiguous slice of the steps, so they must be in random order.
        """
        return self._mix_strategies(self._strategies, task, steps)

    def draw_future_goals(self, task: int, steps: Array) -> Array:
        """Relabel every step with `future`, or with the plug-in strategy for its share of them."""
        if len(self._future_strategies) == 1:
            return self._goals_from(self._future_strategies[0].guarded, task, steps)
        order = self._random.permutation(len(steps))
        return self._mix_strategies(self._future_strategies, task, steps[order]).take(
            order.argsort(), axis=0
        )

    def _mix_strategies(
        self, strategies: Sequence[WeightedStrategy], task: int, steps: Array
    ) -> Array:
        """Split the steps among the strategies, and return the goals. The rest keep their goal."""
        shares = [strategy.share for strategy in strategies]
        counts = self._random.multinomial(len(steps), [*shares, max(0, 1 - sum(shares))])
        *groups, rest = np.split(steps, np.cumsum(counts[:-1]))
        goals = [
            self._goals_from(strategy.guarded, task, group)
            for strategy, group in zip(strategies, groups, strict=True)
            if len(group)
        ]
        return np.concatenate([*goals, self._original_goals(task, rest)] if len(rest) else goals)

    def _original_goals(self, task: int, steps: Array) -> Array:
        """Return the desired goals of steps that are not chosen for relabeling.

        A step from another task's episode has no such goal for `task`, unless the state defines it.
        It gets one from `past_desired`, or from `final` if its action is to be imitated.
        """
        achieved, desired = (self._store.read(name, steps) for name in ("achieved", "desired"))
        goals = self._spec.task_goals(achieved, desired, np.full(len(steps), task))
        # Another task's desired goal may be impossible or meaningless for this task.
        other_task = self._store.read("task", steps) != task
        if not self._spec.follows_a_part[task] and other_task.any():
            goals[other_task] = self._goals_from(self._substitute, task, steps[other_task])
        return goals

    def _goals_from(self, guarded: GuardedPlugin[Relabeling], task: int, stored: Array) -> Array:
        """Return the goals that one strategy selects, after checking its answer.

        `guarded` wraps the strategy, and holds back its errors until all ranks can stop together.
        """
        steps = Steps(self._store, self._spec, stored, np.full(len(stored), task))
        shape = len(stored), self._spec.masks.shape[1]
        wanted = f"an index or a goal of {shape[1]} numbers for each of the {shape[0]} steps"

        def ask(strategy: Relabeling) -> Array:
            answer = as_array(strategy.relabel(steps, self._random), wanted)
            if answer.ndim == 1:
                return steps.at(answer).achieved_goals
            return numbers(answer, shape, wanted).astype(self._store.kind("achieved"), copy=False)

        goals = guarded.ask(ask)
        # After a plug-in's error no update is made, so any goals will do.
        goals = steps.achieved_goals if goals is None else goals
        lost = self._spec.is_lost(goals)
        return np.where(lost[:, None], steps.next_achieved_goals, goals) if lost.any() else goals
