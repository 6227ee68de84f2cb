"""The collector, which rolls out a behavior in this rank's batch of environments.

When a run resumes with another number of ranks (MPI processes), `share` is the slice of the saved
episodes that this rank takes. A behavior is an object that chooses actions for a batch of episodes,
with or without exploration. Unstable means that the physics simulation diverged, which ends the
episode.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from goalrl.core.data import (
    Array,
    Columns,
    Episode,
    EpisodeResult,
    EpisodeScore,
    Experience,
    PolicyInput,
    PolicyOutput,
    row_of,
)
from goalrl.core.protocols import Behavior, EpisodeHooks
from goalrl.core.random_streams import Stream, episode_seed
from goalrl.core.state import StateDict
from goalrl.curriculum.base import Curriculum
from goalrl.environments.vector.batch import EnvironmentBatch
from goalrl.environments.vector.slot_batch import SlotBatch
from goalrl.environments.wrappers.stability import InstabilityCounter
from goalrl.rollout.episode import OngoingEpisode, step_episodes
from goalrl.rollout.episode_archive import EpisodeArchive
from goalrl.rollout.episode_context import EpisodeContext, act_on_contexts
from goalrl.rollout.episode_resumption import replay_episodes
from goalrl.rollout.evidence import evidence_of

# The rewards of a long episode are audited as it goes, in pieces of so many steps.
_AUDITED_AT_ONCE = 100
# An episode that follows a route from the archive explores for at least so many steps after it.
_STEPS_AFTER_A_ROUTE = 10
_NO_ROUTE = np.zeros(0)


class EndedEpisode(NamedTuple):
    """An episode that has ended, and has not been handed to the trainer yet."""

    ongoing: OngoingEpisode
    episode: Episode | None
    """This is None if the simulator went unstable."""
    evaluating: bool
    """This is true for a self-evaluation episode."""
    returned: bool = False
    """This is true if the episode began with a route from the archive."""


class Round(NamedTuple):
    """The experience that one step in every environment has completed."""

    pieces: list[Episode]
    """These pieces of long episodes are only for the audit of their rewards."""
    ended: list[EndedEpisode]
    interrupted: list[Episode]
    """These are the steps of episodes from which an evaluation took their environment."""


class CollectorParts(NamedTuple):
    """Every kind of collector is made of these parts."""

    environments: EnvironmentBatch
    """This is the batch to step."""
    exploring: Behavior
    """This behavior acts in ordinary training episodes."""
    noise_free: Behavior
    """This behavior acts in self-evaluation episodes, whose task is drawn uniformly."""
    curriculum: Curriculum
    """The curriculum chooses the task of each exploring episode."""
    self_evaluation_share: float
    """This is the probability that an episode is a self-evaluation."""
    most_exploring_steps: int | None
    """Exploring episodes are truncated at this length, if there is one."""
    random: np.random.Generator
    """This is the source of each episode's kind, seed and task."""
    hooks: EpisodeHooks | None = None
    """These are the run's callbacks."""
    archive: EpisodeArchive | None = None
    """Some exploring episodes begin with a route from this archive."""


class Collector:
    """Steps a batch of environments with one call of a behavior, and yields finished episodes."""

    def __init__(self, parts: CollectorParts, takes_turns: bool = False) -> None:
        """Set up the collector, and start the first episodes unless they have to wait.

        Args:
            parts: The environments, and what acts and chooses tasks in them.
            takes_turns: Whether evaluation uses the same single environment. If so, the
                collector resets it only when it is about to step.
        """
        self._parts = parts
        self._environments = parts.environments
        self._shared = parts.environments if isinstance(parts.environments, SlotBatch) else None
        self._spec = parts.environments.spec
        self._stability = InstabilityCounter()
        self.round_steps = len(parts.environments)
        self.stepped: list[OngoingEpisode] = []
        """These episodes took a step in the last round."""
        self._evaluating = np.zeros(self.round_steps, bool)
        self._takes_turns = takes_turns
        self._round = Round([], [], [])
        self._episodes: list[OngoingEpisode | None] = [None] * self.round_steps
        hooks = parts.hooks
        self._preparing = hooks if hooks is not None and hooks.prepare_episodes else None
        self._prepared: list[StateDict | None] = [None] * self.round_steps
        # A callback may prepare the same seed in another way, and the route would then miss.
        self._archive = parts.archive if self._preparing is None else None
        self._routes = [_NO_ROUTE] * self.round_steps
        """These are the actions with which each environment's episode begins."""
        # Callbacks are not ready until their run is.
        if not takes_turns and self._preparing is None:
            self._start_missing_episodes()

    @property
    def at_rest(self) -> bool:
        """Return whether evaluating now would disturb no episode."""
        return not self._takes_turns or self._episodes[0] is None

    def collect(self) -> Iterator[Experience]:
        """Take one step in every environment, and return the experience that this completed."""
        return self._experience_of(self._step())

    def pause(self) -> tuple[list[Experience], int]:
        """Return the episodes that ended in a round which an environment's failure cut short."""
        cut_short, self._round = self._round, Round([], [], [])
        return list(self._experience_of(cut_short)), 0

    def state_dict(self) -> StateDict:
        """Return the state to checkpoint, which includes the unfinished episodes."""
        return {
            "evaluating": self._evaluating,
            "stability": self._stability.state_dict(),
            "unfinished": [
                None
                if episode is None
                else episode.state_dict() | ({"prepared": prepared} if prepared else {})
                for episode, prepared in zip(self._to_store(), self._prepared, strict=True)
            ],
        } | (
            {"archive": self._archive.state_dict(), "routes": list(self._routes)}
            if self._archive
            else {}
        )

    def resume(self, states: list[StateDict], share: slice | None) -> list[Episode]:
        """Replay the unfinished episodes, and return the steps of those that cannot go on.

        Restore the random streams first, since the successors of those episodes draw from them.
        """
        if share is not None:
            # Of the ranks that share these states, the first takes all unfinished episodes.
            lost = [episode for state in states for episode in state["unfinished"]]
            lost *= share.start == 0
            self._episodes[0] = None
            if not self._takes_turns:
                self._episodes[0] = self._start_episode(0)
        else:
            (state,) = states
            lost = self._restore(state)
        return [
            Episode.from_state(stored["so_far"]) for stored in lost if stored and stored["so_far"]
        ]

    def close(self) -> None:
        """Close the environments."""
        self._environments.close()

    def _restore(self, state: StateDict) -> list[StateDict]:
        """Load this rank's state, and return the stored episodes that could not be replayed."""
        self._evaluating = state["evaluating"].copy()
        self._stability.load_state_dict(state["stability"])
        if self._archive is not None and "archive" in state:
            self._archive.load_state_dict(state["archive"])
            self._routes = list(state["routes"])
        stored = {index: episode for index, episode in enumerate(state["unfinished"]) if episode}
        self._prepared = [episode and episode.get("prepared") for episode in state["unfinished"]]

        def prepare(index: int) -> None:
            if (prepared := self._prepared[index]) and self._preparing is not None:
                environment = self._environments.gymnasium_environment(index)
                self._preparing.repeat_start(environment, stored[index]["seed"], prepared)

        replayed = replay_episodes(self._environments, self._parts.noise_free, stored, prepare)
        self._episodes = [replayed.get(index) for index in range(self.round_steps)]
        for index, episode in replayed.items():
            episode.step_limit = self._step_limit(index)
        if not self._takes_turns:
            self._start_missing_episodes()
        return [episode for index, episode in stored.items() if index not in replayed]

    def _to_store(self) -> list[OngoingEpisode | None]:
        """Return each environment's episode for a checkpoint, or None if it has none to resume."""
        return self._episodes

    def _start_missing_episodes(self) -> list[OngoingEpisode]:
        """Start an episode in each environment that has none, and return the episodes of all."""
        episodes = []
        for index, episode in enumerate(self._episodes):
            episodes.append(self._start_episode(index) if episode is None else episode)
            self._episodes[index] = episodes[-1]
        return episodes

    def _step(self) -> Round:
        """Act and step once in all environments, then reset those whose episode has ended."""
        if self._shared is not None and self._shared.was_interrupted:
            pieces = (self._steps_so_far(ongoing) for ongoing in self._episodes if ongoing)
            self._round.interrupted.extend(filter(None, pieces))
            self._episodes = [None] * self.round_steps
        episodes = self._start_missing_episodes()
        actions, _, extras = act_on_contexts(self._act, [episode.context for episode in episodes])
        for index, (ongoing, route) in enumerate(zip(episodes, self._routes, strict=True)):
            if len(ongoing) < len(route):
                actions[index] = route[len(ongoing)]
        rows = [row_of(extras, row) for row in range(len(episodes))] if extras else None
        self.stepped = []
        # The round is kept in an attribute, so that `pause` finds it if a step or a reset fails.
        for ongoing in step_episodes(self._environments, episodes, actions, rows):
            if not ongoing.unstable:
                self.stepped.append(ongoing)
            if ongoing.ended or ongoing.unstable:
                self._stability.record(ongoing.unstable)
                episode = None if ongoing.unstable else ongoing.finish()
                evaluating = self._evaluating[ongoing.index]
                returned = len(self._routes[ongoing.index]) > 0
                if self._archive is not None and episode is not None and not evaluating:
                    self._archive.add(episode, ongoing.seed, ongoing.start_digest, returned)
                self._round.ended.append(EndedEpisode(ongoing, episode, evaluating, returned))
                self._episodes[ongoing.index] = None
            elif len(ongoing) % _AUDITED_AT_ONCE == 0:
                self._round.pieces.append(ongoing.finish(_AUDITED_AT_ONCE))
        if self._round.ended and not self._takes_turns:
            self._start_missing_episodes()
        finished, self._round = self._round, Round([], [], [])
        return finished

    def _experience_of(self, finished: Round) -> Iterator[Experience]:
        """Audit a round's rewards, and yield each ended episode with its score."""
        for piece in finished.pieces:
            self._spec.audit(piece)
        yield from map(Experience, finished.interrupted)
        for ended in finished.ended:
            ongoing, episode, evaluating, returned = ended
            if episode is None:
                yield Experience(
                    result=EpisodeResult(ongoing.task, None, False if evaluating else None)
                )
                continue
            if self._parts.hooks is not None:
                self._parts.hooks.end_episode(episode)
            self._spec.calibrate(episode)
            unaudited = (len(episode) - 1) % _AUDITED_AT_ONCE + 1
            self._spec.audit(episode if unaudited == len(episode) else ongoing.finish(unaudited))
            score, succeeded = EpisodeScore.of(episode), None
            if evaluating:
                succeeded = ongoing.goal_met if score.success is None else score.success
            memory = {} if evaluating else ongoing.context.memory
            evidence = evidence_of(episode, memory, self._environments.env_spec, self._spec)
            evidence = evidence._replace(head_start=evidence.head_start or returned)
            yield Experience(
                self._steps_of(ended),
                result=EpisodeResult(episode.task, score, succeeded, evidence),
            )

    def _steps_of(self, ended: EndedEpisode) -> Episode | None:
        """Return the steps of an ended episode that are to be stored, which here are all."""
        return ended.episode

    def _steps_so_far(self, ongoing: OngoingEpisode) -> Episode | None:
        """Return the steps to store of an episode that was interrupted after the last round."""
        return ongoing.finish()

    def _act(self, policy_input: PolicyInput, memory: Columns) -> PolicyOutput:
        """Return the exploring behavior's output, with noise-free rows for self-evaluations."""
        noisy = self._parts.exploring.act(policy_input, memory)
        if not self._evaluating.any():
            return noisy
        exact = self._parts.noise_free.act(policy_input, memory)
        return PolicyOutput(
            self._where_evaluating(exact.actions, noisy.actions),
            *(
                base | {name: self._where_evaluating(other[name], base[name]) for name in other}
                for base, other in ((noisy.memory, exact.memory), (noisy.extras, exact.extras))
            ),
        )

    def _where_evaluating(self, values: Array, others: Array) -> Array:
        """Return the rows of `values` for self-evaluations, and of `others` for the rest."""
        merged = others.copy()
        merged[self._evaluating] = values[self._evaluating]
        return merged

    def _step_limit(self, index: int) -> int | None:
        """Return the length at which an environment's episode is truncated, if it explores."""
        limit, route = self._parts.most_exploring_steps, self._routes[index]
        if self._evaluating[index] or limit is None:
            return None
        return max(limit, len(route) + _STEPS_AFTER_A_ROUTE) if len(route) else limit

    def _start_episode(self, index: int) -> OngoingEpisode:
        """Draw the kind, seed and task of an environment's next episode, and reset it."""
        memory = self._parts.exploring.initial_memory()
        self._evaluating[index] = self._parts.random.random() < self._parts.self_evaluation_share
        seed = episode_seed(self._parts.random, Stream.TRAINING_EPISODES)
        if self._preparing is not None:
            environment = self._environments.gymnasium_environment(index)
            self._prepared[index] = self._preparing.start_episode(environment, seed)
        available = self._environments.env_spec.tasks.practiced.copy()
        # A task's goal is known only after the reset, so a task that starts met is chosen again.
        while True:
            if self._evaluating[index]:
                probabilities = available / available.sum()
            else:
                probabilities = self._parts.curriculum.probabilities(available)
            task = int(self._parts.random.choice(len(available), p=probabilities))
            context = EpisodeContext(self._parts.exploring, memory)
            route = None
            if self._archive is not None and not self._evaluating[index]:
                route = self._archive.draw(task, self._parts.random)
            started = self._environments, index, task, route.seed if route else seed, context
            episode = OngoingEpisode(*started)
            # Not every environment starts alike from the same seed.
            repeats = route is not None and route.start == episode.start_digest
            self._routes[index] = route.actions if route and repeats else _NO_ROUTE
            episode.step_limit = self._step_limit(index)
            available[task] = False
            if not available.any() or not episode.goal_met:
                return episode
