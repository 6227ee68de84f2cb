"""Practice: several environments stepped together, with one call of the policy."""

from typing import NamedTuple

import numpy as np
import torch

from goalrl.core.data import Episode
from goalrl.core.protocols import Curriculum
from goalrl.core.seeding import Stream, draw_seed, episode_seed
from goalrl.goals.environment import GoalEnvironment
from goalrl.goals.spec import TaskSpec
from goalrl.rollout.exploration import Exploration
from goalrl.rollout.policy import Policy, stack_states
from goalrl.rollout.recording import Recording
from goalrl.rollout.relay import Relay


class Finished(NamedTuple):
    episode: Episode
    self_evaluation: bool


class Collector:
    def __init__(
        self,
        environments: list[GoalEnvironment],
        spec: TaskSpec,
        policy: Policy,
        curriculum: Curriculum,
        exploration: Exploration,
        relay: Relay,
        self_evaluation_share: float,
        random: np.random.Generator,
    ) -> None:
        self._environments = environments
        self._spec = spec
        self._policy = policy
        self._curriculum = curriculum
        self._exploration = exploration
        self._relay = relay
        self._random = random
        self._generator = torch.Generator().manual_seed(draw_seed(random))
        self._practiced = policy.interface.tasks.practiced
        self._self_evaluation_share = self_evaluation_share
        self._evaluating = np.zeros(len(environments), bool)
        self._recordings = [self._begin(index) for index in range(len(environments))]

    def step(self, warming_up: bool) -> list[Finished]:
        """Take one step in every environment."""
        states = stack_states([recording.state for recording in self._recordings])
        tasks = np.array([recording.task for recording in self._recordings])
        acting = self._relay.acting_tasks(states, tasks)
        actions = self._policy.act(states, acting, self._generator)
        actions = self._exploration.perturb(actions, warming_up)
        if self._evaluating.any():
            actions[self._evaluating] = self._policy.act(states, tasks)[self._evaluating]
        finished = []
        for index, action in enumerate(actions):
            if (episode := self._recordings[index].step(action)) is not None:
                finished.append(Finished(episode, bool(self._evaluating[index])))
                self._recordings[index] = self._begin(index)
        return finished

    def _begin(self, index: int) -> Recording:
        self._exploration.restart(index)
        self._evaluating[index] = self._random.random() < self._self_evaluation_share
        seed = episode_seed(self._random, Stream.TRAINING_EPISODES)
        available = self._practiced.copy()
        # A task's goal is known only after the reset, so a task that starts met is chosen again.
        while True:
            if self._evaluating[index]:
                probabilities = available / available.sum()
            else:
                probabilities = self._curriculum.probabilities(available)
            task = int(self._random.choice(len(available), p=probabilities))
            recording = Recording(self._environments[index], self._spec, task, seed)
            available[task] = False
            if not available.any() or not recording.starts_met:
                return recording
