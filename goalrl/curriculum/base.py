"""The base class of curricula, which tracks each task's competence and learning progress.

A practiced task is one that gets training episodes.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeFloat

from goalrl.core.data import Array
from goalrl.core.errors import TrainingError
from goalrl.core.settings import Keywords, Settings, Share
from goalrl.core.state import StateDict
from goalrl.core.user_code.saved_attributes import SavedAttributes, restore_saved, saved_state
from goalrl.curriculum.influence import PRIOR

_ESTIMATED_ATTRIBUTES = ("competence", "progress")


class CurriculumConfig(Settings):
    """The `curriculum` table says how a run with several tasks chooses among them.

    Attributes:
        name: A built-in curriculum, or `module:Class` for a subclass of `Curriculum`.
        kwargs: The keyword arguments of the curriculum's `build`.
        uniform_share: The probability of choosing a task uniformly. With 1, there is no curriculum.
        significance: The number of standard errors of competence progress that are put down to
            chance.
        window: The number of recent episodes over which competence is measured.
        self_evaluation_share: The share of training episodes that measure competence without
            exploration noise.
        stone_share: The share of an unmastered task's episodes that begin with another task, as a
            stepping stone.
    """

    name: str = "competence-progress"
    kwargs: Keywords = Field(default_factory=dict)
    uniform_share: Share = 0.1
    significance: NonNegativeFloat = 0.0
    window: Annotated[int, Field(gt=0, le=100_000)] = 20
    self_evaluation_share: Share = 0.1
    stone_share: Share = 0.8


class Curriculum(SavedAttributes, ABC):
    """The base class of curricula, which choose the tasks to practice and to replay.

    A subclass implements `weights`, and may take options in `build`. Each rank has a copy, and all
    copies get the same results in the same order.

    Args:
        config: The `curriculum` table of the run's config.
        tasks: The names of the tasks.

    Attributes:
        tasks: The names of the tasks, in the order of the arrays below.
        competence: Each task's success rate over its latest window of episodes.
        progress: Each task's learning progress: its competence minus that of the window before.
        belief: The probability, for each task, that the agent can influence its achieved goal.
        saved: The names of a subclass's attributes that change during a run, and so belong in
            checkpoints.
    """

    def __init__(self, config: CurriculumConfig, tasks: Sequence[str]) -> None:
        self.tasks = list(tasks)
        self.competence = np.zeros(len(tasks))
        self.progress = np.zeros(len(tasks))
        self.belief = np.full(len(tasks), PRIOR)
        self._config = config
        self._evaluation_outcomes: list[list[bool]] = [[] for _ in tasks]
        self._practice_outcomes: list[list[bool]] = [[] for _ in tasks]
        self._windows = np.ones(len(tasks))
        self.build(**config.kwargs)

    def build(self, **keywords: Any) -> None:
        """Set up a subclass. This is called once, at the end of construction.

        Args:
            **keywords: The entries of `curriculum.kwargs`.

        Raises:
            TypeError: If there are any, unless a subclass overrides this method to accept them.
        """
        if keywords:
            raise TypeError("it takes none")

    @abstractmethod
    def weights(self) -> ArrayLike:
        """Return how much each task should be practiced now.

        Returns:
            One finite number, at least 0, for each task. They need not sum to 1. If all are 0,
            tasks are chosen uniformly.
        """

    def record(self, task: int, success: bool) -> None:
        """Record the outcome of an episode without exploration noise.

        An override must call `super().record`.

        Args:
            task: The index of the episode's task.
            success: Whether the episode succeeded.
        """
        self._append_outcome(self._evaluation_outcomes[task], success)
        self._update_estimates(task)

    def record_practice(self, task: int, success: bool) -> None:
        """Record the outcome of an episode that pursued a task with exploration noise."""
        self._append_outcome(self._practice_outcomes[task], success)
        self._update_estimates(task)

    def probabilities(self, available: Array) -> Array:
        """Return the probability of practicing each task, which is 0 where not `available`."""
        weights = np.asarray(self.weights(), np.float64)
        if weights.shape != available.shape or not ((weights >= 0) & (weights < np.inf)).all():
            raise TrainingError(
                f"{self._config.name} gave the weights {weights}. It must give one finite "
                f"number, at least 0, for each of {self.tasks}."
            )
        return self._mix_with_uniform(weights, available)

    def replay_probabilities(self, available: Array) -> Array:
        """Return the probability of replaying each task, which is 0 where not `available`."""
        return self.probabilities(available)

    def _mix_with_uniform(self, weights: Array, available: Array) -> Array:
        """Normalize the available tasks' weights, and mix in the uniform distribution."""
        uniform: Array = available / available.sum()
        if not (weights := weights * available).any():
            return uniform
        share = self._config.uniform_share
        mixed: Array = share * uniform + (1 - share) * (weights / weights.sum())
        return mixed

    def metrics(self) -> dict[str, Array]:
        """Return the metrics to log, each an array with one entry per task."""
        return {"competence": self.competence, "progress": self.progress, "belief": self.belief}

    def state_dict(self) -> StateDict:
        """Return the outcomes, the estimates and the `saved` attributes, for a checkpoint."""
        return {
            "histories": self._evaluation_outcomes,
            "practice": self._practice_outcomes,
            "competence": self.competence,
            "progress": self.progress,
            "own": saved_state(self, _ESTIMATED_ATTRIBUTES),
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the outcomes, the estimates and the `saved` attributes from a checkpoint."""
        self._evaluation_outcomes, self._practice_outcomes = deepcopy(
            (state["histories"], state["practice"])
        )
        for task in range(len(self.tasks)):
            self._update_estimates(task)
        self.competence, self.progress = state["competence"].copy(), state["progress"].copy()
        restore_saved(self, state["own"], self._config.name, _ESTIMATED_ATTRIBUTES)

    def _append_outcome(self, history: list[bool], success: bool) -> None:
        """Append an outcome to a history in place, and keep only its last two windows."""
        history[:] = [*history, success][-2 * self._config.window :]

    def _update_estimates(self, task: int) -> None:
        """Update a task's competence and progress from the history with the higher competence.

        Both underestimate it: exploring episodes are noisy, and noise-free ones are few and old.
        """
        estimates = [
            _windowed_estimate(record[task])
            for record in (self._practice_outcomes, self._evaluation_outcomes)
            if record[task]
        ]
        if estimates:
            best = max(estimates, key=lambda estimate: estimate[0])
            self.competence[task], self.progress[task], self._windows[task] = best


def _windowed_estimate(history: list[bool]) -> tuple[float, float, int]:
    """Return a history's competence, its progress, and the window size, which is half of it."""
    window = max(len(history) // 2, 1)
    recent, before = history[-window:], history[-2 * window : -window]
    competence = sum(recent) / window
    return competence, competence - sum(before) / window if before else 0, window
