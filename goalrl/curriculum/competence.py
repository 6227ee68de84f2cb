"""Task choice by competence progress, after CURIOUS and CLIC."""

import numpy as np

from goalrl.core.data import Array
from goalrl.curriculum.base import Curriculum

# A smaller fall in competence is taken for noise rather than forgetting.
_IGNORED_DROP = 0.1


class CompetenceProgress(Curriculum):
    def weights(self) -> Array:
        margin = _IGNORED_DROP / 2
        interest: Array = np.abs(self.progress + margin) - margin
        if self._config.significance:
            interest -= self._config.significance * self._standard_errors()
        # Rounded, or float error in a drop of exactly 0.1 could claim the whole share.
        return np.maximum(interest, 0).round(9)

    def _standard_errors(self) -> Array:
        """Of the progress, if both windows had one chance of success."""
        windows = np.array([max(len(history) // 2, 1) for history in self._histories])
        chance = self.competence - self.progress / 2
        errors: Array = np.sqrt(2 * chance * (1 - chance) / windows)
        return errors
