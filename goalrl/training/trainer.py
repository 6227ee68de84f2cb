"""Collect, store, sample, update: the cycle that every learner shares."""

import math
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

import numpy as np
from torch import Tensor

from goalrl.core.data import Episode
from goalrl.core.errors import TrainingError
from goalrl.core.protocols import Communicator
from goalrl.learners.base import Batch
from goalrl.nn.kernels import flushed_denormals
from goalrl.training.batches import BatchSource
from goalrl.training.building import Components
from goalrl.training.config import Config
from goalrl.training.report import Score

# Sampling pays its Python overhead once per call; beyond this many rows it only spills the cache.
_MOST_ROWS_AT_ONCE = 16_384


class Trainer:
    """Ranks take equally many steps, whatever their episodes' lengths, so they stay in time."""

    def __init__(self, config: Config, components: Components, communicator: Communicator) -> None:
        self.components = components
        self.env_steps = 0
        self.updates = 0
        self.episodes = 0
        self.batches = BatchSource(config, components, communicator)
        self._config = config
        self._communicator = communicator
        self._tasks = components.policy.interface.tasks
        self._rounds = 0
        self._updates_owed = 0.0
        self._unshared: list[tuple[int, Score, bool | None]] = []
        self._logged: defaultdict[str, list[float]] = defaultdict(list)

    def step(self) -> None:
        """One step in every environment and, at the end of a cycle, the updates that it earned."""
        train, components = self._config.train, self.components
        for episode, self_evaluation in components.collector.step(self._warming_up):
            components.spec.calibrate(episode)
            components.replay.add(episode)
            components.imitation.add_own(episode)
            score = Score.of(episode)
            verdict = self._verdict(episode, score) if self_evaluation else None
            self._unshared.append((episode.task, score, verdict))
        self.env_steps += train.environments * self._communicator.size
        self._rounds += 1
        if components.tutor is not None:
            own_steps = self._rounds * train.environments
            for episode in components.tutor.visit(own_steps, components.curriculum.competence):
                components.imitation.add_demonstration(episode)
        if self._rounds % train.cycle_length == 0:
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
        self._update(count, self.batches.mixed, learner.update)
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
        metrics.update({name: fmean(values) for name, values in self._logged.items()})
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

    def _update(
        self,
        count: int,
        sample: Callable[[int], list[Batch]],
        update: Callable[[Batch], dict[str, Tensor]],
    ) -> None:
        at_once = max(_MOST_ROWS_AT_ONCE // self._config.learner.batch_size, 1)
        for done in range(0, count, at_once):
            batches = sample(min(at_once, count - done))
            with flushed_denormals():
                for batch in batches:
                    losses = update(batch)
            self.updates += len(batches)
            for name, loss in losses.items():
                if not math.isfinite(value := loss.item()):
                    raise TrainingError(f"{name} became {value} at step {self.env_steps}.")
                self._logged[f"train/{name}"].append(value)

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
        shares = self._communicator.gather((self._unshared, stocked))
        self._unshared = []
        for results, _ in shares:
            for task, score, verdict in results:
                self.episodes += 1
                self._logged["train/mean_return"].append(score.total_reward)
                if score.success is not None:
                    self._logged["train/success_rate"].append(score.success)
                if verdict is not None:
                    self.components.curriculum.record(task, verdict)
        return all(stocked for _, stocked in shares)
