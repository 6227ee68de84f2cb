"""Practice: several environments stepped together, with one call of the policy."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from goalrl.core.data import Episode
from goalrl.core.seeding import Stream, draw_seed, episode_seed
from goalrl.core.state import StateDict, Stateful
from goalrl.curriculum.base import Curriculum
from goalrl.environments.pool import Pool
from goalrl.environments.stability import Stability, UnstableError
from goalrl.nn.generator import SavedGenerator
from goalrl.rollout.episode import Recording
from goalrl.rollout.exploration import Exploration
from goalrl.rollout.policy import Policy, stack_states
from goalrl.rollout.relay import Relay


class Finished(NamedTuple):
    episode: Episode
    self_evaluation: bool


class Collector(Stateful):
    saved = ("_evaluating", "_exploration", "_sampling", "_stability", "dropped")

    def __init__(
        self,
        pool: Pool,
        policy: Policy,
        curriculum: Curriculum,
        exploration: Exploration,
        relay: Relay,
        self_evaluation_share: float,
        random: np.random.Generator,
    ) -> None:
        self._pool = pool
        self._environments = environments = pool.members
        self._spec = pool.spec
        self._policy = policy
        self._curriculum = curriculum
        self._exploration = exploration
        self._relay = relay
        self._random = random
        self._sampling = SavedGenerator(torch.Generator().manual_seed(draw_seed(random)))
        self._stability = Stability()
        self.dropped = 0
        """Episodes in which the simulator went unstable, since this was last cleared."""
        self.stepped: list[Recording] = []
        """The episodes that took the last step."""
        self._practiced = policy.interface.tasks.practiced
        self._self_evaluation_share = self_evaluation_share
        self._evaluating = np.zeros(len(environments), bool)
        self._recordings = [self._begin(index) for index in range(len(environments))]

    def step(self, warming_up: bool) -> list[Finished]:
        """Take one step in every environment."""
        states = stack_states([one.seen(self._policy.history) for one in self._recordings])
        tasks = np.array([recording.task for recording in self._recordings])
        acting = self._relay.acting_tasks(states, tasks)
        actions = self._policy.act(states, acting, self._sampling.generator)
        actions = self._exploration.perturb(actions, warming_up)
        if self._evaluating.any():
            actions[self._evaluating] = self._policy.act(states, tasks)[self._evaluating]
        self._pool.begin_steps(self._environments, actions)
        finished, self.stepped = [], list(self._recordings)
        for index, action in enumerate(actions):
            limit = None if self._evaluating[index] else self._exploration.max_episode_steps
            try:
                if (episode := self._recordings[index].step(action, limit)) is None:
                    continue
                finished.append(Finished(episode, bool(self._evaluating[index])))
            except UnstableError:
                episode = None
                self.dropped += 1
            self._stability.record(unstable=episode is None)
            self._recordings[index] = self._begin(index)
        return finished

    def state_dict(self) -> StateDict:
        unfinished = [recording.state_dict() for recording in self._recordings]
        return super().state_dict() | {"unfinished": unfinished}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """After the random streams, from which an episode that is lost draws its successor."""
        super().load_state_dict(state)
        for index, unfinished in enumerate(state["unfinished"]):
            rebuilt = self._rebuilt(index, unfinished)
            self._recordings[index] = self._begin(index) if rebuilt is None else rebuilt

    def cut_short(self, states: list[StateDict]) -> list[Episode]:
        """Other ranks' unfinished episodes, as far as they got."""
        begun = [one for state in states for one in state["unfinished"] if len(one["actions"])]
        rebuilt = (self._rebuilt(0, unfinished) for unfinished in begun)
        episodes = [recording.finish() for recording in rebuilt if recording is not None]
        self._recordings[0] = self._begin(0)
        return episodes

    def _rebuilt(self, index: int, unfinished: StateDict) -> Recording | None:
        rebuilt = Recording.rebuilt(self._environments[index], self._spec, unfinished)
        if rebuilt is None:
            warnings.warn(
                "the environment does not repeat an episode from its seed and actions, so the "
                "unfinished episodes are dropped.",
                stacklevel=1,
            )
        return rebuilt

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
