"""The trainer runs the cycle that every learner shares: collect, store, sample and update.

When a run resumes with another number of ranks (MPI processes), `share` is the slice of the saved
episodes that this rank takes. A practiced task is one that gets training episodes.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch

from goalrl.config.schema import Config
from goalrl.core.data import Experience
from goalrl.core.errors import TrainingError
from goalrl.core.protocols import Communicator, Sampler
from goalrl.core.state import StateDict
from goalrl.learners.families.base import Update
from goalrl.nn.batch import Batch
from goalrl.nn.native.kernels import flushed_denormals
from goalrl.replay.samplers.mirrored import MirroringSampler
from goalrl.training.components import Components
from goalrl.training.overlap import Updates
from goalrl.training.statistics import TrainingStatistics

# Policy averaging spans at most this fraction of the updates so far.
_MAX_WINDOW_FRACTION = 0.05


class Pretraining(NamedTuple):
    """Pretraining makes a number of updates on stored data alone, before the first step."""

    sampler: Sampler[Any]
    update: Update
    updates: int


class AgentTrainer:
    """This trainer alternates between collecting experience and updating the learner.

    It serves both on-policy and off-policy learners.

    A round is one step in each of a rank's environments, and a cycle is `train.cycle_length`
    rounds. Ranks take equally many steps, whatever their episodes' lengths, so they reach the end
    of each cycle together. The updates that are then due may be spread over the next cycle's
    rounds, as `Overlap` describes.
    """

    def __init__(
        self,
        config: Config,
        components: Components,
        communicator: Communicator,
        pretraining: Pretraining | None,
        environment_description: str | None,
    ) -> None:
        """Prepare to train with these components.

        Training stops if the rewards of the environment's `step` cannot be recomputed for HER.
        The error quotes `environment_description`, which names the environment and its wrappers.
        If that is None, as with `env.check = false`, training continues despite such rewards.
        """
        self.fault: str | None = None
        self._environment_description = environment_description
        self.components = components
        self.policy = components.policy
        self._clock = components.clock
        self._overlap = components.overlap
        self._train = config.train
        self._communicator = communicator
        self._pretraining = pretraining
        self._pretraining_updates = pretraining.updates if pretraining else 0
        held = config.init.run is not None and components.learner.learns_beside_actor
        self._held_until = self._pretraining_updates + config.init.hold_updates if held else -1
        self._learner_update = components.update
        self._budget = config.budget
        self._statistics = TrainingStatistics()
        self._last_batch: Any = None

    @property
    def time(self) -> int:
        """Return the number of environment steps that all ranks have taken together."""
        return self._clock.env_steps

    @property
    def updates(self) -> int:
        """Return the number of updates so far, including any that `catch_up` has yet to make."""
        return self._clock.updates

    @property
    def pretraining(self) -> bool:
        """Return whether updates on stored data are still due before the first step."""
        return self.updates < self._pretraining_updates

    @property
    def between_cycles(self) -> bool:
        """Return whether a cycle has just ended, so that all ranks are at the same point."""
        return self._clock.rounds % self._train.cycle_length == 0

    @property
    def at_rest(self) -> bool:
        """Return whether evaluating now would disturb no training episode."""
        return self.components.source.at_rest

    def catch_up(self) -> None:
        """Make the updates that were left for the coming rounds."""
        self._overlap.finish()

    def pause(self) -> None:
        """Catch up, and store the experience that the source still holds, before an early end."""
        self.catch_up()
        self.take(*self.components.source.pause())

    def step(self) -> None:
        """Collect one round and, at the end of a cycle, begin the updates that are due."""
        components, clock = self.components, self._clock
        if self._pretraining is not None and self.pretraining:
            sampler, update, total = self._pretraining
            batches = self._sample(sampler, total - clock.updates)
            for _ in self._update(sampler, update, batches):
                clock.updates += 1
            self.policy.move_toward(components.learner.acting, 1)
            return
        self._overlap.refresh(only_first=True)
        self.take(components.source.collect(), rounds=1)
        if self.between_cycles:
            self.catch_up()
            self._overlap.refresh()
            if self.fault is None:
                self._end_cycle()

    def take(self, experiences: Iterable[Experience], rounds: int) -> None:
        """Store the experiences, and advance the clock by the rounds that they took."""
        components, clock = self.components, self._clock
        for experience in experiences:
            if components.stores.replay.priorities is not None:
                # New steps get the highest priority so far, which the updates may raise.
                self.catch_up()
            components.stores.add(experience, components.guidance.influenced)
            if (steps := experience.steps) is not None:
                self.policy.masks.note(None if steps.allowed is None else steps.allowed[:-1])
            components.plugins.note(experience)
            self._statistics.add(experience)
        clock.rounds += rounds
        clock.local_steps += rounds * components.source.round_steps
        clock.env_steps += rounds * components.source.round_steps * self._communicator.size

    def learn(self, count: int) -> None:
        """Make `count` updates, and then move the policy's weights toward the learner's."""
        self._begin_updates(count)
        self.catch_up()

    def pop_metrics(self) -> dict[str, float]:
        """Return the counts so far and the means since the last call, and reset the means."""
        metrics = {"updates": self.updates, **self._statistics.pop_metrics()}
        guidance, tasks = self.components.guidance, self.policy.env_spec.tasks
        curriculum = guidance.curriculum
        for task in guidance.relay.guides:
            metrics[f"guided/{tasks.names[task]}"] = guidance.relay.guided_share(task)
        if isinstance(sampler := self.components.sampler, MirroringSampler):
            metrics["mirrors"] = len(sampler.mirrors)
        if len(names := tasks.practiced_names) > 1:
            by_task = {
                **curriculum.metrics(),
                "probability": curriculum.probabilities(tasks.practiced),
                "replayed": curriculum.replay_probabilities(tasks.practiced),
                **self.components.stores.pop_metrics(),
            }
            for kind, values in by_task.items():
                metrics |= {f"{kind}/{name}": float(values[tasks.index(name)]) for name in names}
        return metrics

    def diagnose(self, successes: Mapping[str, float | None], last: bool) -> str | None:
        """Return why the run is not learning, given an evaluation's success by task, or None.

        `last` says that this is the run's final evaluation, so that even a short run is judged.
        """
        diagnosis, batch, shares = self.components.diagnosis, self._last_batch, None
        if not diagnosis.is_due(last):
            return None
        if isinstance(batch, Batch) and (span := batch.value_range)[0] < span[1]:
            with torch.no_grad():
                learner = self.components.learner
                values = learner.encoding_images(learner.estimate_values)(batch)
            if values is not None:
                shares = (values.cpu().numpy() - span[0]) / (span[1] - span[0])
        return diagnosis.explain(successes, shares)

    def state_dict(self) -> StateDict:
        """Return the state that differs between ranks."""
        return self.components.state_dict() | {"unshared": self._statistics.unshared}

    def shared_state(self) -> StateDict:
        """Return the state that all ranks have in common."""
        self._check_weights(self.components.learner)
        return self.components.shared_state() | {"statistics": self._statistics.state_dict()}

    def load_shared_state(self, state: StateDict) -> None:
        """Restore the state that `shared_state` returned."""
        self.components.load_shared_state(state)
        self._statistics.load_state_dict(state["statistics"])

    def resume(self, states: list[StateDict], share: slice | None) -> None:
        """Restore this rank's state or, with a `share`, a part of the states of other ranks."""
        self.components.resume(states, share)
        if share is None or share.start == 0:
            self._statistics.load_unshared([state["unshared"] for state in states])

    def close(self) -> None:
        """Close the source of experience, and with it the environments."""
        self.components.source.close()

    def _end_cycle(self) -> None:
        """Share results and reward statistics among the ranks, and begin the updates due."""
        components = self.components
        local = (
            self._statistics.pop_unshared(),
            components.measurements(),
            components.sampler.has_samples,
            components.plugins.pop_unshared(),
        )
        gathered = self._communicator.gather(local)
        results, measurements, have_samples, episodes = zip(*gathered, strict=True)
        components.plugins.observe(chain.from_iterable(episodes))
        components.guidance.add(chain.from_iterable(results))
        for result in chain.from_iterable(results):
            self._statistics.count(result)
            components.diagnosis.add(result)
        if (
            fault := components.sync_across_ranks(list(measurements))
        ) and self._environment_description is not None:
            self.fault = f"{fault}. Look at {self._environment_description}."
        elif (
            self._plugins_are_sound()
            and all(have_samples)
            and (count := components.sampler.updates_due())
        ):
            self._begin_updates(count)

    def _begin_updates(self, count: int) -> None:
        """Hand `count` updates to the overlap, and count them now, whenever they are made."""
        self._clock.updates += count
        self._overlap.begin(self._updates(count))

    def _updates(self, count: int) -> Updates:
        """Make `count` updates and then move the policy, with a pause after each piece of work."""
        learner, sampler, left = self.components.learner, self.components.sampler, count
        learner.set_progress(self.time / self._budget)
        while left:
            if not (batches := self._sample(sampler, left)):
                self._clock.updates -= left
                return
            # No pause may come before the last sample, since the next round changes the buffer.
            if is_last := len(batches) == left:
                yield left
            for _ in self._update(sampler, self._learner_update, batches):
                left -= 1
                if is_last and left:
                    yield left
        self._follow_learner(count)

    def _follow_learner(self, count: int) -> None:
        """Move the policy's weights toward the learner's, after `count` updates."""
        learner = self.components.learner
        if self.updates <= self._held_until:
            # Undo the actor's updates: critics that are new to it and its data would mislead it.
            learner.acting.load_state_dict(self.policy.acting.state_dict())
            return
        # A running mean of the actor's weights is steadier than any one of them.
        # Early on it changes too fast for a long one.
        window = min(self._train.policy_averaging, max(_MAX_WINDOW_FRACTION * self.updates, 1))
        kept = (1 - 1 / window) ** count
        self.policy.move_toward(learner.acting, 1 - kept)

    def _plugins_are_sound(self) -> bool:
        """Return whether no plug-in has failed on any rank, and keep any error message in `fault`.

        A plug-in is a class that the config names, for HER goal selection, an exploration bonus or
        the choice of exploration goals.
        """
        if plugins := self.components.plugins:
            self.fault = next(filter(None, self._communicator.gather(plugins.fault)), None)
        return self.fault is None

    def _sample(self, sampler: Sampler[Any], most: int) -> Sequence[Any]:
        """Return at most `most` batches, or none if a plug-in has failed."""
        batches = sampler.batches(most)
        if not self._plugins_are_sound():
            return []
        if (bonuses := self.components.plugins.bonuses) is not None:
            self._statistics.log("bonus", bonuses.last_mean)
        return batches

    def _update(
        self, sampler: Sampler[Any], update: Update, batches: Sequence[Any]
    ) -> Iterator[None]:
        """Update on each of a sampler's batches and yield, and at the end record the results."""
        if not batches:
            return
        losses: dict[str, Any] = {}
        errors = []
        for batch in batches:
            with flushed_denormals():
                losses.update(update(batch))
            if (row_errors := losses.pop("errors", None)) is not None:
                errors.append(row_errors.detach())
            yield
        self._last_batch = batches[-1]
        self._log_losses(losses)
        sampler.report_errors(errors)
        # A loss is computed before its step, so the last step may have done the harm.
        self._check_weights(self.components.learner.acting)

    def _check_weights(self, networks: torch.nn.Module) -> None:
        """Raise TrainingError unless the networks' weights are finite, in one read of the device.

        The actor is checked before the policy takes its weights, and the whole learner only before
        it is saved. Until then, a critic that has diverged shows in its next loss.
        """
        if not math.isfinite(sum(weights.detach().sum() for weights in networks.parameters())):
            for name, weights in self.components.learner.named_parameters():
                self._finite(f"the weights {name}", weights.detach().sum().item())

    def _log_losses(self, losses: dict[str, Any]) -> None:
        """Add the scalars that an update returned to the statistics."""
        for name, loss in losses.items():
            self._statistics.log(name, self._finite(name, torch.as_tensor(loss).item()))

    def _finite(self, source: str, value: float) -> float:
        """Return the value, or raise TrainingError naming its `source` if it is not finite."""
        if not math.isfinite(value):
            raise TrainingError(
                f"{source} became {value} at step {self.time:,}. The last checkpoint is from "
                "before that. A lower learner.learning_rate, or smaller rewards, may prevent it."
            )
        return value
