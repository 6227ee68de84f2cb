"""Task choice by competence progress, after CURIOUS and CLIC."""

from collections import deque

import numpy as np
from pydantic import PositiveInt

from goalrl.core.data import Array
from goalrl.core.settings import Settings, Share

# A smaller fall in competence is taken for noise rather than forgetting.
_IGNORED_DROP = 0.1


class CurriculumConfig(Settings):
    uniform_share: Share = 0.4
    window: PositiveInt = 20
    self_evaluation_share: Share = 0.1


class CompetenceProgress:
    def __init__(self, config: CurriculumConfig, task_count: int) -> None:
        self._uniform_share = config.uniform_share
        self._histories = [deque[bool](maxlen=2 * config.window) for _ in range(task_count)]
        self.competence = np.zeros(task_count)
        self.progress = np.zeros(task_count)

    def record(self, task: int, success: bool) -> None:
        self._histories[task].append(success)
        history = list(self._histories[task])
        # Until two full windows exist they shrink, so that progress is known early.
        window = max(len(history) // 2, 1)
        recent, before = history[-window:], history[-2 * window : -window]
        self.competence[task] = np.mean(recent)
        self.progress[task] = np.mean(recent) - np.mean(before) if before else 0

    def probabilities(self, available: Array) -> Array:
        uniform: Array = available / available.sum()
        margin = _IGNORED_DROP / 2
        # Rounded, or float error in a drop of exactly 0.1 could claim the whole share.
        interest = np.maximum(np.abs(self.progress + margin) - margin, 0).round(9) * available
        if not interest.any():
            return uniform
        focused: Array = interest / interest.sum()
        return self._uniform_share * uniform + (1 - self._uniform_share) * focused

    def metrics(self) -> dict[str, Array]:
        return {"competence": self.competence, "progress": self.progress}
