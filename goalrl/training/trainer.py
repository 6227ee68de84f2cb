"""Collect, store, sample, update: the cycle that every learner shares."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from goalrl.config.schema import Config
from goalrl.core.data import Episode
from goalrl.core.errors import TrainingError
from goalrl.core.protocols import Communicator
from goalrl.core.state import StateDict, Stateful
from goalrl.evaluation.report import Score
from goalrl.imitation.feedback import Feedback
from goalrl.learners.continuous.direct import Update, fastest_update
from goalrl.nn.batch import Batch
from goalrl.nn.kernels import flushed_denormals
from goalrl.replay.sampler import BatchSource
from goalrl.training.building import Components

_SHARED_COUNTERS = (
    "env_steps",
    "updates",
    "episodes",
    "dropped_episodes",
    "_rounds",
    "_updates_owed",
    "_logged",
)


class Trainer(Stateful):
    """Ranks take equally many steps, whatever their episodes' lengths, so they stay in time.

    `state_dict` is what is this rank's own, and `shared_state` what all ranks have in common.
    """

    saved = ("components", "_unshared")

    def __init__(self, config: Config, components: Components, communicator: Communicator) -> None:
        self.components = components
        self.env_steps = 0
        self.updates = 0
        self.episodes = 0
        self.dropped_episodes = 0
        self.cloning_updates = 0 if config.demos.dataset is None else config.demos.cloning_updates
        held = config.init.run is not None and components.learner.learns_beside_actor
        self._held_until = self.cloning_updates + config.init.hold_updates if held else -1
        self.batches = BatchSource(config, components, communicator)
        self._learner_update = fastest_update(components.learner)
        self._config = config
        self._communicator = communicator
        self._tasks = components.policy.interface.tasks
        self._rounds = 0
        self._updates_owed = 0.0
        self._unshared: list[tuple[int, Score, bool | None]] = []
        self._logged: dict[str, list[float]] = {}
        """Each figure's sum and count."""

    @property
    def cloning(self) -> bool:
        """Whether the actor is still being fitted to the demonstrations, before the first step."""
        return self.updates < self.cloning_updates

    @property
    def between_cycles(self) -> bool:
        return self._rounds % self._config.train.cycle_length == 0

    def step(self) -> None:
        """One step in every environment and, at the end of a cycle, the updates that it earned.

        While `cloning`, a short piece of that instead.
        """
        train, components = self._config.train, self.components
        if self.cloning:
            self.clone(min(self.batches.most_at_once, self.cloning_updates - self.updates))
            return
        # Counted over all ranks, the guide would be gone before many ranks had learned much.
        components.relay.fade(self._rounds * train.environments)
        uniform = self._warming_up and self._config.init.run is None
        for episode, self_evaluation in components.collector.step(uniform):
            components.spec.calibrate(episode)
            if components.feedback is None:
                components.replay.add(episode)
            components.imitation.add_own(episode)
            score = Score.of(episode)
            verdict = self._verdict(episode, score) if self_evaluation else None
            self._unshared.append((episode.task, score, verdict))
        if components.feedback is not None:
            self._take_feedback(components.feedback)
        self.env_steps += train.environments * self._communicator.size
        self._rounds += 1
        if components.tutor is not None:
            own_steps = self._rounds * train.environments
            for episode in components.tutor.visit(own_steps, components.curriculum.competence):
                components.imitation.add_demonstration(episode)
        if self.between_cycles:
            all_stocked = self._share_results()
            if all_stocked and not self._warming_up:
                self._updates_owed += (
                    train.updates_per_step * train.environments * train.cycle_length
                )
                count = int(self._updates_owed)
                self._updates_owed -= count
                self.learn(count)

    def learn(self, count: int) -> None:
        learner = self.components.learner
        self._update(count, self.batches.mixed, self._learner_update)
        if self.updates <= self._held_until:
            # Critics that do not know this actor and these data yet would lead it astray.
            learner.actor.load_state_dict(self.components.policy.actor.state_dict())
            return
        # A running mean of the actor's weights is steadier than any one of them.
        kept = (1 - 1 / self._config.train.policy_averaging) ** count
        self.components.policy.follow(learner.actor, 1 - kept)

    def clone(self, count: int) -> None:
        """Fit the actor to the demonstrations alone."""
        learner = self.components.learner
        self._update(count, self.batches.demonstrated, learner.clone)
        self.components.policy.follow(learner.actor, 1)

    def take_metrics(self) -> dict[str, float]:
        """Counts, means since the last call, and the curriculum's present state."""
        metrics: dict[str, float] = {"updates": self.updates, "episodes": self.episodes}
        metrics["dropped_episodes"] = self.dropped_episodes
        metrics.update({name: total / count for name, (total, count) in self._logged.items()})
        self._logged.clear()
        if len(names := self._tasks.practiced_names) > 1:
            curriculum = self.components.curriculum
            probabilities = curriculum.probabilities(self._tasks.practiced)
            for kind, values in {**curriculum.metrics(), "probability": probabilities}.items():
                for name in names:
                    metrics[f"{kind}/{name}"] = float(values[self._tasks.index(name)])
            imitated = self.components.imitation.imitated
            for name in names if imitated.any() else ():
                metrics[f"imitated/{name}"] = imitated[self._tasks.index(name)] / imitated.sum()
            imitated[:] = 0
        return metrics

    def shared_state(self) -> StateDict:
        counters = {name.lstrip("_"): getattr(self, name) for name in _SHARED_COUNTERS}
        return counters | {name: part.state_dict() for name, part in self._shared_parts.items()}

    def load_shared_state(self, state: StateDict) -> None:
        for name in _SHARED_COUNTERS:
            setattr(self, name, state[name.lstrip("_")])
        for name, part in self._shared_parts.items():
            part.load_state_dict(state[name])

    def inherit(self, states: list[StateDict], share: slice) -> None:
        """In place of a state of its own, take a `share` of the experience of other ranks."""
        components, owns = self.components, [state["components"] for state in states]
        components.spec.load_state_dict(owns[0]["spec"])
        if components.tutor is not None:
            components.tutor.load_state_dict(owns[0]["tutor"])
        components.imitation.inherit([own["imitation"] for own in owns], share)
        components.replay.inherit([own["replay"] for own in owns], share)
        if share.start == 0:
            self._unshared = [result for state in states for result in state["unshared"]]
            begun = components.collector.cut_short([own["collector"] for own in owns])
            for episode in begun if components.feedback is None else ():
                components.replay.store.make_room(len(episode) + 1)
                components.replay.add(episode)

    @property
    def _shared_parts(self) -> dict[str, Any]:
        own = self.components
        return {"learner": own.learner, "policy": own.policy.weights, "curriculum": own.curriculum}

    def _take_feedback(self, feedback: Feedback) -> None:
        """Labelled steps take the place of whole episodes, and teach only their own task."""
        for recording in self.components.collector.stepped:
            if (steps := feedback.labelled(recording)) is not None:
                self.components.replay.add(steps, np.arange(len(self._tasks)) == steps.task)
                self._log("feedback", steps.rewards[0])

    def _log(self, name: str, value: float) -> None:
        total, count = self._logged.get(f"train/{name}", (0, 0))
        self._logged[f"train/{name}"] = [total + value, count + 1]

    def _update(
        self,
        count: int,
        sample: Callable[[int], list[Batch]],
        update: Update,
    ) -> None:
        at_once = self.batches.most_at_once
        for done in range(0, count, at_once):
            batches = sample(min(at_once, count - done))
            losses: dict[str, Any] = {}
            errors = []
            with flushed_denormals():
                for batch in batches:
                    losses.update(update(batch))
                    if (own := losses.pop("errors", None)) is not None:
                        errors.append(own.detach())
            self.updates += len(batches)
            for name, loss in losses.items():
                if not math.isfinite(value := torch.as_tensor(loss).item()):
                    raise self._diverged(name, value)
                self._log(name, value)
            self.batches.report(errors)
        # A loss is computed before its step, so the last step may have done the harm.
        for name, weights in self.components.learner.named_parameters():
            if not math.isfinite(value := weights.detach().sum().item()):
                raise self._diverged(f"the weights {name}", value)

    def _diverged(self, source: str, value: float) -> TrainingError:
        return TrainingError(
            f"{source} became {value} at step {self.env_steps:,}. The last checkpoint is from "
            "before that. A lower learner.learning_rate, or smaller rewards, may prevent it."
        )

    @property
    def _warming_up(self) -> bool:
        return self.env_steps < self._config.train.warmup_steps

    def _verdict(self, episode: Episode, score: Score) -> bool:
        """The environment's word on a self-evaluation or, where it has none, the goal spec's."""
        if score.success is not None:
            return score.success
        info = {key: values[-1:] for key, values in episode.info.items()}
        last = episode.achieved[-1:], episode.desired[-1:], np.array([episode.task])
        return bool(self.components.spec.evaluate(*last, info).success[0])

    def _share_results(self) -> bool:
        """Tell every rank of all finished episodes. Returns whether every rank has data."""
        stocked = bool((self.components.replay.stocked & self._tasks.practiced).any())
        collector = self.components.collector
        shares = self._communicator.gather((self._unshared, collector.dropped, stocked))
        self._unshared, collector.dropped = [], 0
        for results, dropped, _ in shares:
            self.dropped_episodes += dropped
            for task, (total_reward, success, _), verdict in results:
                self.episodes += 1
                self._log("mean_return", total_reward)
                if success is not None:
                    self._log("success_rate", success)
                if verdict is not None:
                    self.components.curriculum.record(task, verdict)
        return all(stocked for *_, stocked in shares)
