"""Relay exploration: a guide task acts until it has brought the robot to where the task begins."""

import numpy as np
from pydantic import PositiveInt

from goalrl.core.data import Array, Clock, Columns, Decision, Situation, State
from goalrl.core.protocols import Behavior
from goalrl.core.settings import Settings, Share
from goalrl.goals.tasks import TaskSet, rows_by_task
from goalrl.rollout.acting import BehaviorWrapper


class RelayConfig(Settings):
    enabled: bool = True
    guide_probability: Share = 0.6
    replay_share: Share = 0.2
    fade_steps: PositiveInt | None = None


class Relay:
    def __init__(self, config: RelayConfig, tasks: TaskSet, random: np.random.Generator) -> None:
        self._config = config
        self._tasks = tasks
        self._random = random
        self._strength = 1.0
        self._guides = {
            task: guide
            for task, guide in enumerate(tasks.guides)
            if config.enabled and guide is not None
        }

    def fade(self, own_steps: int) -> None:
        """A task that has been learned needs practice at the part that its guide did for it."""
        if self._config.fade_steps is not None:
            self._strength = max(1 - own_steps / self._config.fade_steps, 0)

    def acting_tasks(self, states: State, tasks: Array) -> Array:
        """For each environment, the task whose action to take: its own, or a guide's."""
        if not self._guides:
            return tasks
        acting = tasks.copy()
        guided = self._random.random(len(tasks)) < self._config.guide_probability * self._strength
        for task, rows in rows_by_task(tasks):
            achieved, desired, needy = states.achieved[rows], states.desired[rows], guided[rows]
            # A guide may have a guide. The last one whose work is still undone acts.
            for guide in self._chain(task):
                goals = self._tasks.task_goals(achieved, desired, np.full(len(achieved), guide))
                hand_over = self._tasks.configs[guide].hand_over
                needy = needy & ~self._tasks.within(guide, achieved, goals, hand_over)
                acting[rows] = np.where(needy, guide, acting[rows])
        return acting

    def replay_probabilities(self, probabilities: Array, has_samples: Array) -> Array:
        """Pass a share of each task's replay on to its guide."""
        shared = probabilities.copy()
        for task in self._guides:
            giver, amount = task, probabilities[task]
            for guide in self._chain(task):
                amount *= self._config.replay_share * self._strength * has_samples[guide]
                shared[giver] -= amount
                shared[guide] += amount
                giver = guide
        return shared

    def _chain(self, task: int) -> list[int]:
        return (
            [self._guides[task], *self._chain(self._guides[task])] if task in self._guides else []
        )


class GuidedBehavior(BehaviorWrapper):
    """Pursues a guide's task wherever the relay says so."""

    def __init__(self, inner: Behavior, relay: Relay, clock: Clock) -> None:
        super().__init__(inner)
        self._relay = relay
        self._clock = clock

    def act(self, situation: Situation, memory: Columns) -> Decision:
        # Counted over all ranks, the guide would be gone before many ranks had learned much.
        self._relay.fade(self._clock.own_steps)
        tasks = self._relay.acting_tasks(situation.state, situation.tasks)
        return self.inner.act(Situation(situation.state, tasks, situation.info), memory)
