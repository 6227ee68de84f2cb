"""Goal selection for exploration: the plug-in interface, and the built-in frontier rule.

The frontier rule follows MEGA: Pitis et al. (2020), "Maximum entropy gain exploration for long
horizon multi-goal reinforcement learning".

A behavior is an object that chooses actions for a batch of episodes, with or without exploration. A
task's goal mask marks the entries of the goal vector that the task uses.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from goalrl.core.data import NO_TASK, Array, Columns, PolicyInput, PolicyOutput
from goalrl.core.protocols import Behavior
from goalrl.core.settings import Share
from goalrl.core.user_code.episode import Episode
from goalrl.core.user_code.plugins import (
    GuardedPlugin,
    Plugin,
    PluginConfig,
    PluginError,
    numbers,
    positive,
)
from goalrl.rollout.episode_context import BehaviorWrapper

# Each choice holds the distance of every candidate from every kept goal.
_MOST_PAIRS = 10_000_000


class GoalChoiceConfig(PluginConfig):
    """The `goal_choice` table of a config, which names a plug-in and its options.

    Attributes:
        name: The plug-in that chooses exploration goals: `"none"`, `"frontier"`, or `module:Class`
            for your own subclass of `goalrl.GoalChoice`.
        kwargs: The keyword arguments for the plug-in's `build` method.
        share: The fraction of the exploring episodes in which the plug-in chooses the goal.
    """

    share: Share = 1.0


class Start(NamedTuple):
    """The first state of an episode, in the environment's units.

    Attributes:
        task: The index of the episode's task.
        observation: The flat observation, without images.
        achieved_goal: The whole goal vector that is achieved after the reset.
        desired_goal: The whole goal vector that the episode was given.
    """

    task: int
    observation: Array
    achieved_goal: Array
    desired_goal: Array


class GoalChoice(Plugin, ABC):
    """The base class of plug-ins that choose the goal which an exploring episode heads for.

    Only the policy sees the chosen goal. The episode is stored and scored under its original goal.
    """

    @abstractmethod
    def choose(self, start: Start, random: np.random.Generator) -> ArrayLike | None:
        """Return the goal that an episode should explore toward.

        Args:
            start: The episode's first state.
            random: This rank's random generator.

        Returns:
            A whole goal vector, or None to keep the episode's goal.
        """


class Frontier(GoalChoice):
    """Chooses, among some goals achieved before, the one with the lowest estimated density."""

    saved = ("_kept", "_seen")

    def build(self, candidates: int = 100, kept: int = 2000, bandwidth: float = 0.1) -> None:
        """Check the options, and make room for the goals.

        Args:
            candidates: The number of goals that each choice compares.
            kept: The number of achieved goals from which the density is estimated.
            bandwidth: The Gaussian kernel's width, in standard deviations of the kept goals.
        """
        positive(candidates=candidates, kept=kept, bandwidth=bandwidth)
        if candidates % 1 or kept % 1 or candidates * kept > _MOST_PAIRS:
            raise PluginError(
                f"needs whole numbers for candidates and kept, whose product is at most "
                f"{_MOST_PAIRS:,}, not {candidates} and {kept}."
            )
        self._candidates, self._bandwidth = int(candidates), bandwidth
        self._kept = np.zeros((int(kept), self.goal_masks.shape[1]))
        self._seen = 0

    def observe(self, episodes: list[Episode]) -> None:
        """Keep a uniform sample of all achieved goals, by reservoir sampling."""
        goals = np.concatenate([episode.achieved_goals[1:] for episode in episodes])
        arrivals, room = self._seen + np.arange(len(goals)), len(self._kept)
        places = np.where(arrivals < room, arrivals, self.random.integers(arrivals + 1))
        self._kept[places[places < room]] = goals[places < room]
        self._seen += len(goals)

    def choose(self, start: Start, random: np.random.Generator) -> ArrayLike | None:
        mask, known = self.goal_masks[start.task], self._kept[: self._seen]
        if not len(known):
            return None
        places = known[:, mask] - known[:, mask].mean(axis=0)
        # All entries share a scale, or jitter in an idle one would count as much as real motion.
        places /= self._bandwidth * places.std(axis=0).max() + 1e-12
        rows, squares = random.integers(len(known), size=self._candidates), (places**2).sum(axis=1)
        apart = squares[rows, None] + squares - 2 * places[rows] @ places.T
        rarest = rows[np.exp(-apart / 2).sum(axis=1).argmin()]
        return np.where(mask, known[rarest], start.desired_goal)


GOAL_CHOICES: dict[str, type[GoalChoice]] = {"frontier": Frontier}


class GoalChoiceBehavior(BehaviorWrapper):
    """Asks a plug-in for a goal at an episode's first step, and pursues that goal throughout."""

    def __init__(
        self,
        inner: Behavior,
        choice: GuardedPlugin[GoalChoice],
        share: float,
        random: np.random.Generator,
    ) -> None:
        super().__init__(inner)
        self._choice = choice
        self._share = share
        self._random = random
        self._size = choice.plugin.goal_masks.shape[1]

    def initial_memory(self) -> Columns:
        """Add to the inner behavior's memory that no goal has been chosen yet."""
        return self.inner.initial_memory() | self._unasked()

    def act(self, policy_input: PolicyInput, memory: Columns) -> PolicyOutput:
        """Return the inner behavior's output for the chosen goals."""
        state, tasks, info = policy_input
        choices = {name: memory[name].copy() for name in self._unasked()}
        for row in np.flatnonzero(~choices["asked"]):
            choices["asked"][row] = True
            start = Start(int(tasks[row]), *(part[row].copy() for part in state[:3]))
            if self._random.random() < self._share and (goal := self._ask(start)) is not None:
                choices["redirected"][row], choices["chosen_goal"][row] = True, goal
        goals, redirected = state.desired.copy(), choices["redirected"]
        goals[redirected] = choices["chosen_goal"][redirected]
        shown = PolicyInput(state._replace(desired=goals), tasks, info)
        actions, carried, extras = self.inner.act(shown, memory)
        if "searched_for" in extras:
            # Such a search says nothing about the goal that the step is stored under.
            extras = extras | {
                "searched_for": np.where(redirected, NO_TASK, extras["searched_for"])
            }
        return PolicyOutput(actions, carried | choices, extras)

    def _unasked(self) -> Columns:
        """Return this wrapper's memory for an episode in which the plug-in was not asked yet."""
        flags = dict.fromkeys(("asked", "redirected"), np.array(False))
        return flags | {"chosen_goal": np.zeros(self._size)}

    def _ask(self, start: Start) -> Array | None:
        """Return the plug-in's checked goal, or None if it chose none or failed."""

        def ask(choice: GoalChoice) -> Array | None:
            goal = choice.choose(start, self._random)
            return None if goal is None else numbers(goal, (self._size,), "one goal, or None")

        return self._choice.ask(ask)
