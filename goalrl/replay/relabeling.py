"""Where hindsight goals come from."""

from typing import Self

import numpy as np
from pydantic import model_validator

from goalrl.core.data import Array
from goalrl.core.protocols import GoalSpec
from goalrl.core.settings import Settings, Share
from goalrl.replay.priorities import Priorities
from goalrl.replay.store import EpisodeStore


class RelabelConfig(Settings):
    """The share of sampled steps that takes its goal from each source. The rest keep theirs."""

    future: Share = 0.8
    final: Share = 0.0
    episode: Share = 0.0
    past_desired: Share = 0.0
    past_achieved: Share = 0.0
    next: Share = 0.0

    @model_validator(mode="after")
    def _check_total(self) -> Self:
        shares = {name: share for name, share in self if share}
        if sum(shares.values()) > 1 + 1e-9:
            raise ValueError(f"the shares {shares} add up to more than 1. Lower one.")
        return self


class Relabeler:
    """Draws steps and goals for one task at a time, by arithmetic on step numbers."""

    def __init__(
        self,
        config: RelabelConfig,
        store: EpisodeStore,
        spec: GoalSpec,
        random: np.random.Generator,
        priorities: Priorities | None,
        imitated: bool,
    ) -> None:
        # An action that is to be imitated has to suit its goal.
        self._stand_in = "final" if imitated else "past_desired"
        self._priorities = priorities
        self._sources = [(name, share) for name, share in config if share]
        self._store = store
        self._spec = spec
        self._random = random

    def draw(self, task: int, count: int) -> tuple[Array, Array]:
        steps = self.draw_steps(task, count)
        return steps, self.draw_goals(task, steps)

    def draw_steps(self, task: int, count: int) -> Array:
        if self._priorities is None:
            return self._any_steps(task, count)
        return self._priorities.draw(task, self._random.random(count))

    def draw_goals(self, task: int, steps: Array) -> Array:
        """Each source serves a stretch of the steps, so they must be in random order."""
        shares = [share for _, share in self._sources]
        counts = self._random.multinomial(len(steps), [*shares, max(0, 1 - sum(shares))])
        sources = [*(source for source, _ in self._sources), "own"]
        groups = zip(sources, np.split(steps, np.cumsum(counts[:-1])), strict=True)
        goals = [self._goals_from(source, task, group) for source, group in groups if len(group)]
        return np.concatenate(goals)

    def _goals_from(self, source: str, task: int, steps: Array) -> Array:
        if source == "own":
            goals = self._task_goals(task, steps)
            # What another task asked for may be impossible, or mean nothing, for this one.
            foreign = self._store.read("task", steps) != task
            if not self._spec.follows_a_part[task] and foreign.any():
                goals[foreign] = self._goals_from(self._stand_in, task, steps[foreign])
            return goals
        if source == "past_desired":
            follows = self._spec.follows_a_part[task]
            asked = (self._store.useful_steps if follows else self._store.asked_steps)(task)
            if not len(asked):
                return self._goals_from("final", task, steps)
            return self._task_goals(task, self._some_of(asked, len(steps)))
        if source == "past_achieved":
            return self._store.read("achieved", self._any_steps(task, len(steps)) + 1)
        if source == "next":
            return self._store.read("achieved", steps + 1)
        first = last = steps + self._store.read("steps_left", steps)
        if source == "future":
            first = steps + 1
        elif source == "episode":
            first = np.maximum(steps - self._store.read("steps_before", steps), self._store.oldest)
        return self._store.read("achieved", self._random.integers(first, last, endpoint=True))

    def _any_steps(self, task: int, count: int) -> Array:
        return self._some_of(self._store.useful_steps(task), count)

    def _some_of(self, steps: Array, count: int) -> Array:
        return steps.take(self._random.integers(len(steps), size=count))

    def _task_goals(self, task: int, steps: Array) -> Array:
        achieved, desired = (self._store.read(name, steps) for name in ("achieved", "desired"))
        return self._spec.task_goals(achieved, desired, np.full(len(steps), task))
