"""Experience from this rank's own environments, which step together on one call of a behavior."""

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
from goalrl.rollout.continuing import continued
from goalrl.rollout.episode import OngoingEpisode, with_extras
from goalrl.rollout.evidence import evidence_of

# A long episode is audited as it goes.
_AUDITED_AT_ONCE = 100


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
                    if len(ongoing) % _AUDITED_AT_ONCE == 0:
                        self._spec.audit(ongoing.finish(_AUDITED_AT_ONCE))
                    continue
            except UnstableError:
                episode = None
            self._stability.record(unstable=episode is None)
            ended.append((ongoing, episode, evaluating))
            self._episodes[index] = self._begin(index)
        for ongoing, episode, evaluating in ended:
            if episode is None:
                yield Experience(
                    result=EpisodeResult(ongoing.task, None, False if evaluating else None)
                )
                continue
            self._spec.calibrate(episode)
            unaudited = (len(episode) - 1) % _AUDITED_AT_ONCE + 1
            self._spec.audit(episode if unaudited == len(episode) else ongoing.finish(unaudited))
            score, succeeded = Score.of(episode), None
            if evaluating:
                succeeded = ongoing.goal_met if score.success is None else score.success
            memory = {} if evaluating else ongoing.context.memory
            evidence = evidence_of(episode, memory, ongoing.environment.interface, self._spec)
            yield Experience(
                episode, result=EpisodeResult(episode.task, score, succeeded, evidence)
            )

    def state_dict(self) -> StateDict:
        return {
            "evaluating": self._evaluating,
            "stability": self._stability.state_dict(),
            "unfinished": [episode.state_dict() for episode in self._episodes],
        }

    def resume(self, states: list[StateDict], share: slice | None) -> list[Episode]:
        """After the random streams, from which an episode that cannot go on draws its successor."""
        if share is not None:
            # The first of the ranks that share them takes all.
            stored = [one for state in states for one in state["unfinished"]] * (share.start == 0)
            begun = [self._so_far(one) for one in stored if len(one["actions"])]
            self._episodes[0] = self._begin(0)
            return [episode for episode in begun if episode is not None]
        (state,), cut_short = states, []
        self._evaluating = state["evaluating"].copy()
        self._stability.load_state_dict(state["stability"])
        for index, one in enumerate(state["unfinished"]):
            episode = continued(self._environments[index], self._spec, self._noise_free, one)
            if episode is None and one["so_far"] is not None:
                cut_short.append(Episode.from_state(one["so_far"]))
            self._episodes[index] = self._begin(index) if episode is None else episode
        return cut_short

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

    def _so_far(self, stored: StateDict) -> Episode | None:
        if stored["so_far"] is not None:
            return Episode.from_state(stored["so_far"])
        # Older checkpoints have only its actions.
        episode = continued(self._environments[0], self._spec, self._noise_free, stored)
        return None if episode is None else episode.finish()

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
