"""What all curricula share: each task's competence, and the mix with uniform choice."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeFloat

from goalrl.core.data import Array
from goalrl.core.errors import TrainingError
from goalrl.core.settings import Keywords, Settings, Share
from goalrl.core.state import Stateful


class CurriculumConfig(Settings):
    name: str = "competence-progress"
    kwargs: Keywords = Field(default_factory=dict)
    uniform_share: Share = 0.4
    significance: NonNegativeFloat = 0.0
    window: Annotated[int, Field(gt=0, le=100_000)] = 20
    self_evaluation_share: Share = 0.1


class Curriculum(Stateful, ABC):
    """Chooses tasks. Every rank's copy is told the same results in the same order."""

    saved = ("_histories", "competence", "progress")

    def __init__(self, config: CurriculumConfig, tasks: Sequence[str]) -> None:
        self.tasks = list(tasks)
        self.competence = np.zeros(len(tasks))
        self.progress = np.zeros(len(tasks))
        self._config = config
        self._histories: list[list[bool]] = [[] for _ in tasks]
        self.build(**config.kwargs)

    def build(self, **keywords: Any) -> None:
        """Takes `curriculum.kwargs`."""
        if keywords:
            raise TypeError("it takes none")

    @abstractmethod
    def weights(self) -> ArrayLike:
        """How much each task deserves practice now. If none does, all get the same."""

    def record(self, task: int, success: bool) -> None:
        """Take note of one noise-free episode."""
        history = [*self._histories[task], success][-2 * self._config.window :]
        self._histories[task] = history
        # Until two full windows exist they shrink, so that progress is known early.
        window = max(len(history) // 2, 1)
        recent, before = history[-window:], history[-2 * window : -window]
        self.competence[task] = np.mean(recent)
        self.progress[task] = np.mean(recent) - np.mean(before) if before else 0

    def probabilities(self, available: Array) -> Array:
        """A distribution over all tasks that is zero outside the boolean mask `available`."""
        weights = np.asarray(self.weights(), np.float64)
        if weights.shape != available.shape or not ((weights >= 0) & (weights < np.inf)).all():
            raise TrainingError(
                f"{self._config.name} gave the weights {weights}. It must give one finite "
                f"number, at least 0, for each of {self.tasks}."
            )
        uniform: Array = available / available.sum()
        if not (weights := weights * available).any():
            return uniform
        share = self._config.uniform_share
        mixed: Array = share * uniform + (1 - share) * (weights / weights.sum())
        return mixed

    def metrics(self) -> dict[str, Array]:
        """Figures to log, each with one entry per task."""
        return {"competence": self.competence, "progress": self.progress}
