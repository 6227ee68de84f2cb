"""This module has the goal selection strategies of hindsight experience replay (HER).

`future`, `final` and `episode` are from Andrychowicz et al., 2017, "Hindsight Experience Replay",
and `past_achieved` is that paper's `random`. `energy` is from Zhao and Tresp, 2018, "Energy-Based
Hindsight Experience Prioritization".

A task's goal mask marks the entries of the goal vector that the task uses.
"""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from goalrl.core.settings import Share
from goalrl.core.user_code.episode import Episode
from goalrl.core.user_code.plugins import Plugin, PluginConfig, PluginError, positive
from goalrl.replay.steps import Steps

_GRAVITY = 9.81


class RelabelingConfig(PluginConfig):
    """The config's `relabeling` table names a strategy that takes the place of `future`.

    Attributes:
        name: The HER goal selection strategy that takes the place of `future`: another strategy of
            `replay.relabel`, `"energy"`, or `module:Class` for your own subclass of
            `goalrl.Relabeling`.
        kwargs: The keyword arguments for the strategy's `build` method.
        share: The fraction of the samples of `replay.relabel.future` that this strategy relabels.
            The rest stay with `future`.
    """

    name: str = "future"
    share: Share = 1.0


class Relabeling(Plugin, ABC):
    """This is the base class of goal selection strategies for hindsight experience replay (HER).

    Override `relabel`, and name the subclass in the config's `relabeling` table. goalrl recomputes
    rewards and terminations for the goals that it selects.
    """

    @abstractmethod
    def relabel(self, steps: Steps, random: np.random.Generator) -> ArrayLike:
        """Select a new goal for each sampled step.

        Args:
            steps: The steps to relabel, which are all sampled for the same task.
            random: This rank's generator, which differs from that of other ranks.

        Returns:
            A goal for each step, with the shape [steps, goal size]. Or, with the shape [steps], the
            index of the state in each step's episode whose achieved goal is to be used.
        """

    def priority(self, episode: Episode) -> float:
        """Return the weight with which the replay buffer samples an episode.

        The default is uniform over steps. No importance weights correct for an override.

        Args:
            episode: An episode that is about to be stored. Each is passed once.

        Returns:
            A finite number, at least 0. Episodes are sampled in proportion to it.
        """
        return len(episode)


class Future(Relabeling):
    """The `future` strategy selects a goal that was achieved later in the same episode."""

    def relabel(self, steps: Steps, random: np.random.Generator) -> ArrayLike:
        return random.integers(steps.indices + 1, steps.lengths, endpoint=True)


class Final(Relabeling):
    """The `final` strategy selects the goal that was achieved at the end of the episode."""

    def relabel(self, steps: Steps, random: np.random.Generator) -> ArrayLike:
        return steps.lengths


class SameEpisode(Relabeling):
    """The `episode` strategy selects a goal that was achieved at any time in the same episode."""

    def relabel(self, steps: Steps, random: np.random.Generator) -> ArrayLike:
        return random.integers(steps.first_indices, steps.lengths, endpoint=True)


class Next(Relabeling):
    """The `next` strategy selects the goal that the step itself achieved."""

    def relabel(self, steps: Steps, random: np.random.Generator) -> ArrayLike:
        return steps.indices + 1


class PastDesired(Relabeling):
    """The `past_desired` strategy selects the desired goal of any stored step of the task.

    While no episode has pursued the task, it selects the final achieved goal.
    """

    def relabel(self, steps: Steps, random: np.random.Generator) -> ArrayLike:
        others = steps.sample(len(steps), random, pursued=True)
        return others.desired_goals if len(others) else steps.lengths


class PastAchieved(Relabeling):
    """The `past_achieved` strategy selects a goal that any stored step of the task achieved."""

    def relabel(self, steps: Steps, random: np.random.Generator) -> ArrayLike:
        return steps.sample(len(steps), random).next_achieved_goals


class Energy(Future):
    """The `energy` strategy is `future`, with priority for episodes that did work on the object."""

    def build(self, seconds: float = 0.04, height: int = 2, clip: float = 0.5) -> None:
        """Check and keep the hyperparameters.

        Args:
            seconds: The duration of a step.
            height: The index of the entry of a task's goal that points up.
            clip: The largest gain in energy that counts for one step.
        """
        positive(seconds=seconds, clip=clip)
        if not (isinstance(height, int) and height >= 0):
            raise PluginError(f"needs the index of a goal's entry as its height, not {height!r}.")
        self._seconds, self._height, self._clip = seconds, height, clip

    def priority(self, episode: Episode) -> float:
        """Return the summed gains in energy of a unit mass that follows the achieved goal.

        The mass starts at rest, and has potential and kinetic energy.
        """
        positions = episode.achieved_goals[:, self.goal_masks[episode.task]]
        velocities = np.diff(positions, axis=0, prepend=positions[:1]) / self._seconds
        energies = np.square(velocities).sum(axis=1) / 2
        if self._height < positions.shape[1]:
            energies += _GRAVITY * positions[:, self._height]
        return float(np.diff(energies).clip(0, self._clip).sum())


GOAL_SELECTION_STRATEGIES: dict[str, type[Relabeling]] = {
    "future": Future,
    "final": Final,
    "episode": SameEpisode,
    "past_desired": PastDesired,
    "past_achieved": PastAchieved,
    "next": Next,
    "energy": Energy,
}
