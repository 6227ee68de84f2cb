"""Task choice by competence progress, after CURIOUS and CLIC."""

import numpy as np

from goalrl.core.data import Array
from goalrl.curriculum.base import Curriculum

# A smaller fall in competence is taken for noise rather than forgetting.
_IGNORED_DROP = 0.1


class CompetenceProgress(Curriculum):
    def weights(self) -> Array:
        margin = _IGNORED_DROP / 2
        # Rounded, or float error in a drop of exactly 0.1 could claim the whole share.
        return np.maximum(np.abs(self.progress + margin) - margin, 0).round(9)
