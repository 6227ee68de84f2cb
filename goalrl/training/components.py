"""The components of a trainer, and how their state is saved and restored.

When a run resumes with another number of ranks (MPI processes), `share` is the slice of the saved
episodes that this rank takes.
"""

from dataclasses import dataclass
from typing import Any

from goalrl.core.data import Clock
from goalrl.core.protocols import ExperienceSource, Sampler
from goalrl.core.random_streams import Streams
from goalrl.core.state import StateDict
from goalrl.goals.task_spec import TaskSpec
from goalrl.learners.base import AnyLearner
from goalrl.learners.families.base import Update
from goalrl.nn.generator import SavedGenerator
from goalrl.replay.buffers import ReplayBuffers
from goalrl.rollout.policy import Policy
from goalrl.training.diagnosis import Diagnosis
from goalrl.training.guidance import Guidance
from goalrl.training.overlap import Overlap
from goalrl.training.plugins import Plugins


@dataclass(frozen=True)
class Components:
    """A trainer is made of these components, which `build_trainer` wires together."""

    clock: Clock
    streams: Streams
    learner_noise: SavedGenerator
    actor_noise: SavedGenerator
    spec: TaskSpec
    source: ExperienceSource
    stores: ReplayBuffers
    sampler: Sampler[Any]
    learner: AnyLearner
    update: Update
    policy: Policy
    overlap: Overlap
    guidance: Guidance
    diagnosis: Diagnosis
    plugins: Plugins

    def sync_across_ranks(self, measurements: list[StateDict]) -> str | None:
        """Merge all ranks' `measurements`, and return any fault that they show in the rewards."""
        surplus = self.spec.surplus
        fault = self.spec.sync_across_ranks([rank["spec"] for rank in measurements])
        seen = [rank["returns"] for rank in measurements]
        self.stores.returns.sync_across_ranks(seen, self.spec.reward_unit, self.spec.step_cost)
        if self.spec.surplus[1] != surplus[1]:
            self.stores.returns.reset_lingering_estimate()
        if self.spec.goal_moves:
            self.policy.goal_moves.fill_(True)
        for measured in measurements:
            self.policy.masks.merge(measured["masks"])
        return fault

    def measurements(self) -> StateDict:
        """Return what this rank has measured of rewards, returns and action masks."""
        return {
            "spec": self.spec.measurements(),
            "returns": self.stores.returns.measurements(),
            "masks": self.policy.masks.measurements(),
        }

    def state_dict(self) -> StateDict:
        """Return the state that differs between ranks."""
        return {
            "streams": self.streams.state_dict(),
            "learner_noise": self.learner_noise.state_dict(),
            "actor_noise": self.actor_noise.state_dict(),
            "spec": self.spec.state_dict(),
            "sampler": self.sampler.state_dict(),
            "source": self.source.state_dict(),
            "stores": self.stores.state_dict(),
            "plugins": self.plugins.state_dict(),
        }

    def resume(self, states: list[StateDict], share: slice | None) -> None:
        """Restore this rank's state or, with a `share`, a part of the states of other ranks.

        With a share the number of ranks has changed, so the random streams start anew.
        """
        if share is None:
            self.streams.load_state_dict(states[0]["streams"])
            self.learner_noise.load_state_dict(states[0]["learner_noise"])
            self.actor_noise.load_state_dict(states[0]["actor_noise"])
        self.spec.load_state_dict(states[0]["spec"])
        self.sampler.load_state_dict(states[0]["sampler"])
        self.plugins.resume([state["plugins"] for state in states], share)
        begun = self.source.resume([state["source"] for state in states], share)
        self.stores.resume([state["stores"] for state in states], share, begun)

    def shared_state(self) -> StateDict:
        """Return the state that all ranks have in common."""
        return {key: part.state_dict() for key, part in self._shared_parts.items()}

    def load_shared_state(self, state: StateDict) -> None:
        """Restore the state that `shared_state` returned."""
        for key, part in self._shared_parts.items():
            part.load_state_dict(state[key])

    @property
    def _shared_parts(self) -> dict[str, Any]:
        """Return the components whose state is the same on all ranks, by checkpoint key."""
        return {
            "clock": self.clock,
            "learner": self.learner,
            "policy": self.policy.weights,
            "overlap": self.overlap,
            "curriculum": self.guidance.curriculum,
            "guidance": self.guidance,
            "diagnosis": self.diagnosis,
        }
