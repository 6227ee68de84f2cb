"""The episodes to imitate: demonstrations, and the agent's own successes."""

import warnings
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from goalrl.core.data import Episode, Transitions
from goalrl.core.settings import Settings, Share
from goalrl.core.state import StateDict, Stateful
from goalrl.curriculum.base import Curriculum
from goalrl.datasets.conversion import achieved_tasks
from goalrl.goals.spec import TaskSpec
from goalrl.goals.tasks import TaskSet
from goalrl.replay.relabeling import RelabelConfig
from goalrl.replay.replay import Replay, ReplayConfig
from goalrl.replay.returns import Returns

BatchShare = Annotated[float, Field(ge=0, lt=1)]


class DemosRelabelConfig(RelabelConfig):
    future: Share = 0.5


class DemosConfig(Settings):
    dataset: str | None = None
    share: BatchShare = 0.25
    filter: bool = False
    relabel: DemosRelabelConfig = DemosRelabelConfig()
    cloning_updates: NonNegativeInt = 5000
    cloning_only: bool = False


class SelfImitationConfig(Settings):
    share: BatchShare = 0.0
    capacity: PositiveInt = 50_000


class Draw(NamedTuple):
    """Rows to imitate, for many minibatches."""

    transitions: Transitions
    filtered: bool


def rows_for(share: float, batch_size: int) -> int:
    return int(np.ceil(share * batch_size))


class ImitationStores(Stateful):
    """An episode counts for each practiced task that it happens to achieve."""

    saved = ("demonstrations", "successes", "imitated", "_from_dataset")

    def __init__(
        self,
        demos: DemosConfig,
        own: SelfImitationConfig,
        replay: ReplayConfig,
        spec: TaskSpec,
        tasks: TaskSet,
        returns: Returns,
        random: np.random.Generator,
    ) -> None:
        self._demos = demos
        self._own = own
        self._spec = spec
        self._practiced = tasks.practiced
        self._one_task = sum(task.toward is None for task in tasks.configs) <= 1
        replay = replay.model_copy(update={"prioritized": False})
        growing = replay.model_copy(update={"relabel": demos.relabel, "capacity": 1})
        self.demonstrations = Replay(growing, spec, returns, random)
        ring = replay.model_copy(update={"capacity": own.capacity})
        self.successes = Replay(ring, spec, returns, random)
        self.imitated = np.zeros(len(tasks), int)
        """How many rows of demonstrations each task has had."""
        self._from_dataset = 0

    def add_dataset(self, episodes: list[Episode]) -> None:
        """Before any other demonstration, and the same on every rank."""
        for episode in episodes:
            self.add_demonstration(episode)
        self._from_dataset = len(self.demonstrations.store.spans())

    def inherit(self, states: list[StateDict], share: slice) -> None:
        self._from_dataset = common = states[0]["from_dataset"]
        self.demonstrations.inherit([state["demonstrations"] for state in states], share, common)
        self.successes.inherit([state["successes"] for state in states], share)

    def add_demonstration(self, episode: Episode) -> None:
        tasks = self._practiced
        # With one task the intention is plain, and failures teach too. So do they without a goal.
        if not self._one_task:
            tasks = tasks & (achieved_tasks(episode, self._spec) | ~self._spec.masks.any(axis=1))
        if tasks.any():
            self.demonstrations.store.make_room(len(episode) + 1, doubling=True)
            self.demonstrations.add(episode, tasks)

    def add_own(self, episode: Episode) -> None:
        if self._own.share:
            if not self._spec.masks.any() and np.isnan(episode.successes).all():
                warnings.warn(
                    "self-imitation needs goals or a success key, and finds neither.", stacklevel=1
                )
            tasks = achieved_tasks(episode, self._spec)
            tasks[episode.task] |= episode.successes[-1] > 0
            if (tasks := tasks & self._practiced).any():
                self.successes.add(episode, tasks)

    def draw(self, count: int, size: int, curriculum: Curriculum, with_returns: bool) -> list[Draw]:
        """Each store's share of `count` minibatches of `size` rows. An empty store gives none."""
        draws = []
        for store, share, filtered in (
            (self.demonstrations, self._demos.share, self._demos.filter),
            (self.successes, self._own.share, True),
        ):
            if share and (stocked := store.stocked).any():
                rows, chosen = count * rows_for(share, size), curriculum.probabilities(stocked)
                transitions = store.sample(rows, chosen, with_returns=with_returns and filtered)
                draws.append(Draw(transitions, filtered))
                if store is self.demonstrations:
                    self.imitated += np.bincount(transitions.tasks, minlength=len(stocked))
        return draws
