"""Offline training, which learns from a dataset and collects nothing.

When a run resumes with another number of ranks (MPI processes), `share` is the slice of the saved
episodes that this rank takes.
"""

from collections.abc import Iterator, Mapping

import torch

from goalrl.config.schema import Config
from goalrl.core.data import Episode, Experience, State, Transitions
from goalrl.core.observation_layout import ObservationLayout
from goalrl.core.protocols import Communicator
from goalrl.core.state import StateDict
from goalrl.nn.batch import Batch
from goalrl.training.components import Components
from goalrl.training.trainer import AgentTrainer, Pretraining

# The run gets a chance to evaluate, save or stop after this many updates.
_UPDATES_AT_ONCE = 50


class OfflineSource:
    """This source of experience collects nothing, and keeps the held-out transitions."""

    round_steps, at_rest = 0, True

    def __init__(self, held_out: Transitions | None, layout: ObservationLayout) -> None:
        self._layout = layout
        self.held_out = held_out

    def collect(self) -> Iterator[Experience]:
        """Yield nothing, since there is no environment to step."""
        return iter(())

    def pause(self) -> tuple[list[Experience], int]:
        """Return no experience and no rounds."""
        return [], 0

    def state_dict(self) -> StateDict:
        """Return the held-out transitions, so that a resumed run reports losses on the same."""
        if (rows := self.held_out) is None:
            return {"held_out": None}
        states = {side: getattr(rows, side).state_dict() for side in ("state", "next_state")}
        return {"held_out": vars(rows) | states | {"value_range": list(rows.value_range)}}

    def resume(self, states: list[StateDict], share: slice | None) -> list[Episode]:
        """Restore the held-out transitions, and return no unfinished episodes."""
        if (rows := states[0]["held_out"]) is not None:
            sides = {
                side: State.from_state(rows[side], self._layout) for side in ("state", "next_state")
            }
            self.held_out = Transitions(**rows | sides)
        return []

    def close(self) -> None:
        """Do nothing, since there are no environments to close."""


class OfflineTrainer(AgentTrainer):
    """This trainer only updates, and measures its time in updates."""

    def __init__(
        self,
        config: Config,
        components: Components,
        communicator: Communicator,
        pretraining: Pretraining | None,
    ) -> None:
        super().__init__(
            config, components, communicator, pretraining, environment_description=None
        )
        self._interval = config.evaluation_schedule.interval
        self._cloning_only = config.demos.cloning_only
        if self._cloning_only:
            learner = components.learner
            self._learner_update, self._held_until = learner.encoding_images(learner.clone), -1

    @property
    def time(self) -> int:
        """Return the number of updates made so far."""
        return self.updates

    @property
    def between_cycles(self) -> bool:
        """Return True, since the ranks meet at every update."""
        return True

    def step(self) -> None:
        """Make the updates up to the next chance to evaluate, save or stop."""
        if self.pretraining:
            return super().step()
        stops = (period - self.updates % period for period in (_UPDATES_AT_ONCE, self._interval))
        return self.learn(min(self._budget - self.updates, *stops))

    def pop_metrics(self) -> dict[str, float]:
        return super().pop_metrics() | self._held_out_losses()

    def diagnose(self, successes: Mapping[str, float | None], last: bool) -> str | None:
        """Return None, since every diagnosis is about exploration."""
        return None

    def _held_out_losses(self) -> dict[str, float]:
        """Return the losses on the held-out transitions, without using up random numbers."""
        source, learner = self.components.source, self.components.learner
        if not isinstance(source, OfflineSource) or (rows := source.held_out) is None:
            return {}
        features, following = (
            self.policy.encoder(side, rows.tasks) for side in (rows.state, rows.next_state)
        )
        columns = (
            features,
            *map(torch.from_numpy, (rows.actions, rows.rewards, rows.discounts)),
            following,
        )
        span = self.components.stores.returns.value_range
        origin = rows, slice(None)
        batch = Batch._make(
            (*(column.to(self._train.device) for column in columns), span, None, None, origin)
        )
        noise = learner.generator.get_state()
        with torch.no_grad():
            losses = learner.encoding_images(learner.held_out_losses)(batch)
        learner.generator.set_state(noise)
        names = ["cloning_loss"] if self._cloning_only else losses
        return {f"held_out/{name}": losses[name].item() for name in names}
