"""Reward bonuses, such as intrinsic rewards, are added to steps when they are replayed."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from goalrl.core.data import Array
from goalrl.core.state import CheckpointedAttributes
from goalrl.core.user_code.plugins import GuardedPlugin, Plugin, PluginConfig, numbers
from goalrl.replay.steps import Steps


class BonusConfig(PluginConfig):
    """The config's `bonus` table names a reward bonus, and the `weight` that multiplies it.

    Attributes:
        name: The exploration bonus that is added to rewards: `"none"`, `"rnd"`, `"nearness"`, or
            `module:Class` for your own subclass of `goalrl.Bonus`.
        kwargs: The keyword arguments for the bonus's `build` method.
        weight: The factor by which the bonus is multiplied. A negative weight makes it a penalty.
    """

    weight: float = 1.0


class Bonus(Plugin, ABC):
    """This is the base class of reward bonuses, such as intrinsic rewards or reward shaping.

    Override `rewards`, and name the subclass in the config's `bonus` table. Only the learner sees
    the bonus: stored rewards, evaluations and logged returns are without it.
    """

    @abstractmethod
    def rewards(self, steps: Steps) -> ArrayLike:
        """Compute the bonus of sampled steps. It is computed anew each time a step is replayed.

        Args:
            steps: The sampled steps, with their goals already relabeled.

        Returns:
            One finite number for each step, in the units of the environment's reward.
        """


class WeightedBonus(CheckpointedAttributes):
    """This applies the weight to a bonus, and tracks its range and its latest mean."""

    checkpointed: ClassVar = {"least": "least", "most": "most"}
    """A checkpoint holds the lowest and the highest bonus so far."""

    def __init__(self, guarded: GuardedPlugin[Bonus], weight: float) -> None:
        self._guarded = guarded
        self._weight = weight
        self.least = self.most = 0.0
        self.last_mean = 0.0

    def of(self, steps: Steps) -> Array:
        """Return the weighted bonus of each step, or zeros after an error in the plug-in."""
        wanted = "one number for each step"
        given = self._guarded.ask(
            lambda bonus: numbers(bonus.rewards(steps), (len(steps),), wanted)
        )
        if given is None:
            return np.zeros(len(steps))
        bonuses = self._weight * given.astype(np.float64)
        self.least = float(bonuses.min(initial=self.least))
        self.most = float(bonuses.max(initial=self.most))
        self.last_mean = float(bonuses.mean())
        return bonuses
