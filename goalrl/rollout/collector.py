"""Experience from this rank's own environments, which step together on one call of a behavior."""

import warnings
from collections.abc import Iterator

import numpy as np

from goalrl.core.data import (
    Array,
    Columns,
    Decision,
    Episode,
    EpisodeResult,
    Experience,
    Score,
    Situation,
)
from goalrl.core.protocols import Behavior
from goalrl.core.seeding import Stream, episode_seed
from goalrl.core.state import StateDict
from goalrl.curriculum.base import Curriculum
from goalrl.environments.pool import Pool
from goalrl.environments.stability import Stability, UnstableError
from goalrl.rollout.acting import Context, decide
from goalrl.rollout.episode import OngoingEpisode, with_extras


class Collector:
    """A `self_evaluation_share` of the episodes is `noise_free`, and on a task drawn uniformly."""

    def __init__(
        self,
        pool: Pool,
        exploring: Behavior,
        noise_free: Behavior,
        curriculum: Curriculum,
        self_evaluation_share: float,
        most_exploring_steps: int | None,
        random: np.random.Generator,
    ) -> None:
        self._pool = pool
        self._environments = pool.members
        self._spec = pool.spec
        self._exploring = exploring
        self._noise_free = noise_free
        self._curriculum = curriculum
        self._self_evaluation_share = self_evaluation_share
        self._most_exploring_steps = most_exploring_steps
        self._random = random
        self._stability = Stability()
        self.round_steps = len(self._environments)
        self.stepped: list[OngoingEpisode] = []
        """The episodes that took the last step."""
        self._evaluating = np.zeros(self.round_steps, bool)
        self._episodes = [self._begin(index) for index in range(self.round_steps)]

    def collect(self) -> Iterator[Experience]:
        """Take one step in every environment."""
        actions, _, extras = decide(self._act, [episode.context for episode in self._episodes])
        self._pool.begin_steps(self._environments, actions)
        self.stepped, ended = [], []
        for index, (action, noted) in enumerate(with_extras(actions, extras)):
            ongoing, evaluating = self._episodes[index], self._evaluating[index]
            limit = None if evaluating else self._most_exploring_steps
            try:
                episode = ongoing.step(action, noted, limit)
                self.stepped.append(ongoing)
                if episode is None:
                    continue
            except UnstableError:
                episode = None
            self._stability.record(unstable=episode is None)
            ended.append((ongoing, episode, evaluating))
            self._episodes[index] = self._begin(index)
        for ongoing, episode, evaluating in ended:
            if episode is None:
                yield Experience(dropped=True)
                continue
            self._spec.calibrate(episode)
            score, succeeded = Score.of(episode), None
            if evaluating:
                succeeded = ongoing.goal_met if score.success is None else score.success
            yield Experience(episode, result=EpisodeResult(episode.task, score, succeeded))

    def state_dict(self) -> StateDict:
        return {
            "evaluating": self._evaluating,
            "stability": self._stability.state_dict(),
            "unfinished": [episode.state_dict() for episode in self._episodes],
        }

    def load_state_dict(self, state: StateDict) -> None:
        """After the random streams, from which an episode that is lost draws its successor."""
        self._evaluating = state["evaluating"].copy()
        self._stability.load_state_dict(state["stability"])
        for index, unfinished in enumerate(state["unfinished"]):
            self._episodes[index] = self._rebuilt(index, unfinished) or self._begin(index)

    def redistribute(self, states: list[StateDict], share: slice) -> list[Episode]:
        """The first of the ranks that share them takes all, as far as they got."""
        if share.start:
            return []
        begun = [one for state in states for one in state["unfinished"] if len(one["actions"])]
        rebuilt = (self._rebuilt(0, unfinished) for unfinished in begun)
        episodes = [episode.finish() for episode in rebuilt if episode is not None]
        self._episodes[0] = self._begin(0)
        return episodes

    def close(self) -> None:
        self._pool.close()

    def _act(self, situation: Situation, memory: Columns) -> Decision:
        decision = self._exploring.act(situation, memory)
        if not self._evaluating.any():
            return decision
        exact = self._noise_free.act(situation, memory)
        return Decision(
            self._where_evaluating(exact.actions, decision.actions),
            *(
                own | {name: self._where_evaluating(other[name], own[name]) for name in other}
                for own, other in ((decision.memory, exact.memory), (decision.extras, exact.extras))
            ),
        )

    def _where_evaluating(self, values: Array, others: Array) -> Array:
        merged = others.copy()
        merged[self._evaluating] = values[self._evaluating]
        return merged

    def _rebuilt(self, index: int, unfinished: StateDict) -> OngoingEpisode | None:
        environment = self._environments[index]
        rebuilt = OngoingEpisode.rebuilt(environment, self._spec, self._exploring, unfinished)
        if rebuilt is None:
            warnings.warn(
                "the environment does not repeat an episode from its seed and actions, so the "
                "unfinished episodes are dropped.",
                stacklevel=1,
            )
        return rebuilt

    def _begin(self, index: int) -> OngoingEpisode:
        environment, memory = self._environments[index], self._exploring.initial_memory()
        self._evaluating[index] = self._random.random() < self._self_evaluation_share
        seed = episode_seed(self._random, Stream.TRAINING_EPISODES)
        available = environment.interface.tasks.practiced.copy()
        # A task's goal is known only after the reset, so a task that starts met is chosen again.
        while True:
            if self._evaluating[index]:
                probabilities = available / available.sum()
            else:
                probabilities = self._curriculum.probabilities(available)
            task = int(self._random.choice(len(available), p=probabilities))
            context = Context(self._exploring, memory)
            episode = OngoingEpisode(environment, self._spec, task, seed, context)
            available[task] = False
            if not available.any() or not episode.goal_met:
                return episode
