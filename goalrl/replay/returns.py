"""What the rewards seen so far imply for returns."""

import numpy as np

from goalrl.core.data import Array, Ending, Outcome
from goalrl.core.state import StateDict


class Returns:
    """Folds endings into rewards and discounts, and knows the range that values can take."""

    def __init__(self, discount: float, absorbing: bool, clip: float | None = None) -> None:
        self._clip = clip
        self.discount = discount
        self._absorbing = absorbing
        # Zero is always in range: it is what every step after a termination earns.
        self._worst = self._best = 0.0
        self._lingering_pays = self._success_counts = False

    @property
    def value_range(self) -> tuple[float, float]:
        worst, best = self._worst - self._baseline, self._best - self._baseline
        return worst / (1 - self.discount), best / (1 - self.discount)

    @property
    def _baseline(self) -> float:
        """What is taken off every step where steps short of a goal earn positive rewards.

        A success that ends an episode is then worth the best reward for ever. Paying that out at
        the last step would be equivalent, but so large a jump drives the actor into saturation.
        """
        return self._best * (self._absorbing and self._lingering_pays and self._success_counts)

    def observe(self, rewards: Array) -> Array:
        """Returns them as the learner sees them."""
        if self._clip is not None:
            rewards = rewards.clip(-self._clip, self._clip)
        self._worst = float(rewards.min(initial=self._worst))
        self._best = float(rewards.max(initial=self._best))
        return rewards

    def apply_endings(
        self, outcome: Outcome, extra_rewards: Array, endings: Array
    ) -> tuple[Array, Array]:
        """Rewards and discounts under which neither crashing nor dawdling pays."""
        rewards = self.observe(outcome.reward + extra_rewards)
        self._lingering_pays |= bool(np.any(rewards > 0, where=~outcome.success))
        self._success_counts |= bool(np.any(outcome.terminated | (outcome.success & (rewards > 0))))
        rewards -= self._baseline
        if self._absorbing:
            rewards[endings == Ending.FAILURE] += self.discount * self.value_range[0]
            rewards[endings == Ending.NEUTRAL] -= (
                self.discount * self._baseline / (1 - self.discount)
            )
        ended = outcome.terminated | (endings != Ending.OPEN)
        discounts = np.where(ended, 0, self.discount)
        return rewards.astype(np.float32), discounts.astype(np.float32)

    def state_dict(self) -> StateDict:
        return {
            "worst": self._worst,
            "best": self._best,
            "lingering_pays": self._lingering_pays,
            "success_counts": self._success_counts,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._worst, self._best = state["worst"], state["best"]
        self._lingering_pays = state["lingering_pays"]
        self._success_counts = state["success_counts"]
