"""One agent's parts, and their state."""

from dataclasses import dataclass
from typing import Any

from goalrl.core.data import Clock
from goalrl.core.protocols import ExperienceSource, Sampler
from goalrl.core.seeding import Streams
from goalrl.core.state import StateDict, Stateful
from goalrl.curriculum.base import Curriculum
from goalrl.goals.spec import TaskSpec
from goalrl.learners.base import Learner
from goalrl.nn.generator import SavedGenerator
from goalrl.replay.stores import Stores
from goalrl.rollout.policy import Policy


@dataclass(frozen=True)
class Components:
    """`state_dict` is what is this rank's own, and `shared_state` what all ranks have in common."""

    clock: Clock
    streams: Streams
    learner_noise: SavedGenerator
    actor_noise: SavedGenerator
    spec: TaskSpec
    source: ExperienceSource
    stores: Stores
    sampler: Sampler[Any]
    learner: Learner[Any]
    policy: Policy
    curriculum: Curriculum

    def state_dict(self) -> StateDict:
        return {key: part.state_dict() for key, part in self._own_parts.items()}

    def load_state_dict(self, state: StateDict) -> None:
        for key, part in self._own_parts.items():
            part.load_state_dict(state[key])

    def shared_state(self) -> StateDict:
        return {key: part.state_dict() for key, part in self._shared_parts.items()}

    def load_shared_state(self, state: StateDict) -> None:
        for key, part in self._shared_parts.items():
            part.load_state_dict(state[key])

    def redistribute(self, states: list[StateDict], share: slice) -> None:
        """The random streams are new ones."""
        self.spec.load_state_dict(states[0]["spec"])
        self.sampler.load_state_dict(states[0]["sampler"])
        begun = self.source.redistribute([state["source"] for state in states], share)
        self.stores.redistribute([state["stores"] for state in states], share, begun)

    @property
    def _own_parts(self) -> dict[str, Stateful]:
        """In the order of loading: the source plays episodes again, with the streams and spec."""
        return {
            "streams": self.streams,
            "learner_noise": self.learner_noise,
            "actor_noise": self.actor_noise,
            "spec": self.spec,
            "stores": self.stores,
            "sampler": self.sampler,
            "source": self.source,
        }

    @property
    def _shared_parts(self) -> dict[str, Any]:
        return {
            "clock": self.clock,
            "learner": self.learner,
            "policy": self.policy.weights,
            "curriculum": self.curriculum,
        }
