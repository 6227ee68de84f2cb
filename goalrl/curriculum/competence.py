"""Task choice by what the agent can influence and has yet to learn, after CURIOUS and CLIC."""

import numpy as np

from goalrl.core.data import Array
from goalrl.curriculum.base import Curriculum

# A mastered task keeps a little interest.
_FULL_COMPETENCE = 1.05


class CompetenceProgress(Curriculum):
    def weights(self) -> Array:
        """Each task's interest."""
        progress = np.abs(self.progress) - self._config.significance * self._standard_errors()
        interest: Array = self.belief * (_FULL_COMPETENCE - self.competence + progress.clip(0))
        return interest

    def probabilities(self, available: Array) -> Array:
        """Interest is absolute, so what no task claims is spread evenly."""
        interest = self.weights() * available
        unclaimed = max(1 - interest.sum(), 0) / available.sum()
        return self._mixed(interest + unclaimed, available)

    def replay_probabilities(self, available: Array) -> Array:
        """Flatter, since a mastered task that others build on must not be forgotten."""
        return self._mixed(self.belief + self.weights(), available)

    def _standard_errors(self) -> Array:
        """Of the progress, if both windows had one chance of success."""
        chance = self.competence - self.progress / 2
        errors: Array = np.sqrt(2 * chance * (1 - chance) / self._windows)
        return errors
