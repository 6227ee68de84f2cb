"""What the rewards seen so far imply for returns."""

import numpy as np

from goalrl.core.data import Array, Ending, Outcome


class Returns:
    """Folds endings into rewards and discounts, and knows the range that values can take."""

    def __init__(self, discount: float, absorbing: bool) -> None:
        self.discount = discount
        self._absorbing = absorbing
        # Zero is always in range: it is what every step after a termination earns.
        self._worst = self._best = 0.0
        self._lingering_pays = False

    @property
    def value_range(self) -> tuple[float, float]:
        return self._worst / (1 - self.discount), self._best / (1 - self.discount)

    def observe(self, rewards: Array) -> None:
        self._worst = float(rewards.min(initial=self._worst))
        self._best = float(rewards.max(initial=self._best))

    def settle(self, outcome: Outcome, extra_rewards: Array, endings: Array) -> tuple[Array, Array]:
        """Rewards and discounts under which neither crashing nor dawdling pays."""
        rewards = outcome.reward + extra_rewards
        self.observe(rewards)
        self._lingering_pays |= bool(np.any(rewards > 0, where=~outcome.success))
        if self._absorbing:
            low, high = self.value_range
            failed = endings == Ending.FAILURE
            rewards[failed] += self.discount * low
            if self._lingering_pays:
                rewards[outcome.terminated & ~failed] += self.discount * high
        ended = outcome.terminated | (endings != Ending.OPEN)
        discounts = np.where(ended, 0, self.discount)
        return rewards.astype(np.float32), discounts.astype(np.float32)
