"""A run has three replay buffers: for its experience, demonstrations and self-imitation.

Learning from demonstrations follows Nair et al., 2018, "Overcoming Exploration in Reinforcement
Learning with Demonstrations". Imitating the agent's successes is after Oh et al., 2018,
"Self-Imitation Learning".

When a run resumes with another number of ranks (MPI processes), `share` is the slice of the saved
episodes that this rank takes. A practiced task is one that gets training episodes.
"""

import warnings
from collections.abc import Callable, Iterable
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from goalrl.core.data import Array, Episode, Experience, Transitions
from goalrl.core.observation_layout import ObservationLayout
from goalrl.core.protocols import GoalSpec
from goalrl.core.random_streams import Stream, Streams
from goalrl.core.settings import Settings, Share
from goalrl.core.state import CheckpointedAttributes, StateDict
from goalrl.replay.bonus import WeightedBonus
from goalrl.replay.her_buffer import HerReplayBuffer, ReplayConfig
from goalrl.replay.relabeler import RelabelConfig, WeightedStrategy
from goalrl.replay.reward_processor import RewardProcessor
from goalrl.replay.useful_steps import achieved_tasks, tasks_of_its_environment

BatchShare = Annotated[float, Field(ge=0, lt=1)]
_ImageSide = Annotated[int, Field(ge=8, le=1024)]


class DemosRelabelConfig(RelabelConfig):
    """These are the shares of the goal selection strategies for demonstrations."""

    future: Share = 0.5


class DemosConfig(Settings):
    """The config's `demos` table says which demonstrations to load, and how to learn from them.

    Attributes:
        dataset: The dataset of demonstrations, as a path or a Minari id. `--demos` sets it. A
            relative path starts at the working folder.
        share: The fraction of each minibatch that is demonstrations, from a dataset or a tutor.
        filter: Whether to imitate only the demonstrated actions that look better than the policy's.
            This is the Q-filter for continuous actions, and an advantage filter for discrete ones.
            Turn it on for a poor demonstrator.
        relabel: The fraction of the demonstrated samples that each HER goal selection strategy
            relabels, as in `replay.relabel`. Their actions are cloned under the new goal.
        cloning_updates: The number of behavior cloning updates before the first environment step.
        cloning_only: Whether the run does nothing but behavior cloning, which makes it an offline
            run.
        allow_mismatch: Whether to accept a dataset that seems to come from another environment, or
            whose state jumps within episodes.
        fields: Which of the dataset's columns make up each field of the observation, or `actions`,
            `rewards`, `terminations` or `truncations`. A value is a column's name, a slice such as
            `object[0:3]`, or a list of those, which are concatenated. A camera is a field of its
            own.
        image_size: The size in pixels to which a dataset's cameras are cropped and scaled, in an
            offline run without an environment. It is one number, or the height and the width.
        tolerance: The distance within which a goal counts as reached, in an offline run without an
            environment. With 0, only the step that a goal was taken from reaches it.
        held_out: The fraction of the episodes that is held out from training for validation, up to
            50,000 steps.
    """

    dataset: str | None = None
    share: BatchShare = 0.25
    filter: bool = False
    relabel: DemosRelabelConfig = DemosRelabelConfig()
    cloning_updates: NonNegativeInt = 5000
    cloning_only: bool = False
    allow_mismatch: bool = False
    fields: dict[str, str | Annotated[tuple[str, ...], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    image_size: _ImageSide | tuple[_ImageSide, _ImageSide] = 64
    tolerance: NonNegativeFloat = 0.0
    held_out: BatchShare = 0.0

    @property
    def image_sides(self) -> tuple[int, int]:
        """Return the height and the width that `image_size` stands for."""
        size = self.image_size
        return (size, size) if isinstance(size, int) else size


class SelfImitationConfig(Settings):
    """The config's `self_imitation` table makes the agent imitate its successful episodes.

    Attributes:
        share: The fraction of each minibatch that comes from the agent's own successful episodes.
            With 0, self-imitation is off.
        capacity: The number of rows of successful episodes that are kept, over all MPI ranks. The
            oldest are dropped first.
    """

    share: BatchShare = 0.0
    capacity: PositiveInt = 50_000


class ImitationRows(NamedTuple):
    """These are transitions to imitate, for many minibatches.

    If `filtered`, the learner clones only the actions that pass its Q-filter or advantage filter.
    """

    transitions: Transitions
    filtered: bool


def rows_for_share(share: float, batch_size: int) -> int:
    """Return the number of rows that make up a share of a minibatch, rounded up."""
    return int(np.ceil(share * batch_size))


class ReplayBuffers(CheckpointedAttributes):
    """This holds a run's replay buffers, and routes each episode to the right ones.

    An episode to imitate counts for each practiced task that it happens to achieve.

    Attributes:
        replay: The buffer of the agent's experience.
        demonstrations: The buffer of demonstrations, which grows and never overwrites.
        successes: The buffer of the agent's successful episodes, for self-imitation.
        returns: The processing of rewards, which all three share.
        practiced: A mask of the tasks that the agent trains on.
    """

    checkpointed: ClassVar = {
        "replay": "replay",
        "demonstrations": "demonstrations",
        "successes": "successes",
        "returns": "returns",
        "imitated": "_imitated",
        "from_dataset": "_from_dataset",
    }
    """A checkpoint holds all three buffers and the reward statistics."""

    def __init__(
        self,
        replay: ReplayConfig,
        demos: DemosConfig,
        self_imitation: SelfImitationConfig,
        discount: float,
        spec: GoalSpec,
        practiced: Array,
        keeps_failures: bool,
        streams: Streams,
        horizon: int,
        rule: WeightedStrategy | None = None,
        bonuses: WeightedBonus | None = None,
        layout: ObservationLayout | None = None,
    ) -> None:
        self._demos = demos
        self._self_imitation = self_imitation
        self._spec = spec
        self.practiced = practiced
        self._keeps_failures = keeps_failures
        self.returns = returns = RewardProcessor(
            discount, replay.absorbing_endings, replay.reward_clip, horizon, bonuses
        )
        self.replay = HerReplayBuffer(
            replay, spec, returns, streams[Stream.REPLAY], rule=rule, layout=layout
        )
        random = streams[Stream.DEMONSTRATIONS]
        uniform = replay.model_copy(update={"prioritized": False})
        growing = uniform.model_copy(update={"relabel": demos.relabel, "capacity": 1})
        self.demonstrations = HerReplayBuffer(
            growing, spec, returns, random, imitated=True, rule=rule, layout=layout
        )
        ring = uniform.model_copy(update={"capacity": self_imitation.capacity})
        self.successes = HerReplayBuffer(
            ring, spec, returns, random, imitated=True, rule=rule, layout=layout
        )
        self._imitated = np.zeros(len(practiced), int)
        self._from_dataset = 0

    def add(self, experience: Experience, influenced: Array | None = None) -> None:
        """Store experience. `influenced` marks the tasks whose goals the agent may affect."""
        if (steps := experience.steps) is None:
            return
        if experience.demonstrated:
            self._add_demonstration(steps, experience.tasks)
            return
        self.replay.add(steps, experience.tasks, influenced)
        if self._self_imitation.share:
            self._add_if_successful(steps)

    def add_dataset(self, episodes: Iterable[Experience], rows: int = 0) -> None:
        """Store a dataset's episodes, before any other demonstration and alike on every rank.

        Room for `rows` rows is reserved first, so that no row is held twice while the buffer grows.
        """
        self.demonstrations.store.make_room(rows)
        for episode in episodes:
            self.add(episode)
        self._from_dataset = len(self.demonstrations.store.spans())

    def rows_to_imitate(
        self, count: int, size: int, task_shares: Callable[[Array], Array], with_returns: bool
    ) -> list[ImitationRows]:
        """Sample each imitation buffer's share of `count` minibatches of `size` rows.

        An empty buffer contributes nothing.
        """
        drawn = []
        for buffer, share, filtered in (
            (self.demonstrations, self._demos.share, self._demos.filter),
            (self.successes, self._self_imitation.share, True),
        ):
            if share and (available := buffer.has_samples).any():
                rows, chosen = count * rows_for_share(share, size), task_shares(available)
                transitions = buffer.sample(rows, chosen, with_returns=with_returns and filtered)
                drawn.append(ImitationRows(transitions, filtered))
                if buffer is self.demonstrations:
                    self._imitated += np.bincount(transitions.tasks, minlength=len(available))
        return drawn

    def pop_metrics(self) -> dict[str, Array]:
        """Return each task's share of the demonstration rows sampled since the last call."""
        counts, self._imitated = self._imitated, np.zeros_like(self._imitated)
        return {"imitated": counts / counts.sum()} if counts.any() else {}

    def resume(self, states: list[StateDict], share: slice | None, begun: list[Episode]) -> None:
        """Restore the buffers from a checkpoint, which any number of ranks may have written.

        Args:
            states: This rank's state, or with a `share` the states to redistribute.
            share: Which of each state's episodes this rank takes, if the ranks have changed.
            begun: Unfinished episodes that cannot be continued. They are stored as they are.
        """
        if share is None:
            self.load_state_dict(*states)
        else:
            self._redistribute(states, share, sum(len(episode) + 1 for episode in begun))
        for episode in begun:
            self.replay.add(episode)

    def _redistribute(self, states: list[StateDict], share: slice, spare: int) -> None:
        """Fill the buffers with a share of other ranks' episodes, and the whole dataset."""
        self.returns.load_state_dict(states[0]["returns"])
        self._from_dataset = common = states[0]["from_dataset"]
        self.demonstrations.redistribute(
            [state["demonstrations"] for state in states], share, common
        )
        self.successes.redistribute([state["successes"] for state in states], share)
        self.replay.redistribute([state["replay"] for state in states], share, spare=spare)

    def _add_demonstration(self, episode: Episode, allowed: Array | None) -> None:
        """Store a demonstration for those of the `allowed` tasks that it can teach."""
        tasks = self.practiced if allowed is None else self.practiced & allowed
        tasks = tasks & tasks_of_its_environment(episode, self._spec)
        # Failures also teach a run's only task, whose intent is clear, and a task without a goal.
        if not self._keeps_failures:
            tasks = tasks & (achieved_tasks(episode, self._spec) | ~self._spec.masks.any(axis=1))
        if tasks.any():
            self.demonstrations.store.make_room(len(episode) + 1, doubling=True)
            self.demonstrations.add(episode, tasks)

    def _add_if_successful(self, episode: Episode) -> None:
        """Store an episode for self-imitation, if it achieved any practiced task."""
        if not self._spec.masks.any() and np.isnan(episode.successes).all():
            warnings.warn(
                "self-imitation needs goals or a success key, and finds neither.", stacklevel=1
            )
        tasks = achieved_tasks(episode, self._spec)
        tasks[episode.task] |= episode.successes[-1] > 0
        if (tasks := tasks & self.practiced).any():
            self.successes.add(episode, tasks)
