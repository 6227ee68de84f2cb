"""A run under way: train, evaluate, record, save."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from goalrl.core.errors import Stopped
from goalrl.core.protocols import Communicator
from goalrl.core.seeding import Stream
from goalrl.core.signals import StopRequest
from goalrl.rollout.policy import Policy
from goalrl.runs.formats.checkpoint import save_checkpoint
from goalrl.config.schema import Config
from goalrl.evaluation.evaluator import Evaluator, evaluation_seeds
from goalrl.evaluation.report import Report
from goalrl.runs.folder import RunFolder
from goalrl.runs.history import Standing
from goalrl.evaluation.thresholds import good_enough
from goalrl.training.trainer import Trainer


@dataclass(frozen=True)
class Progress:
    """Where a run stands. `report` is set only just after an evaluation."""

    env_steps: int
    total_steps: int
    train_seconds: float
    policy: Policy
    report: Report | None


@dataclass
class Run:
    """Every decision here rests on figures that all ranks share, so all act together."""

    config: Config
    path: Path
    trainer: Trainer
    standing: Standing
    evaluator: Evaluator
    communicator: Communicator
    folder: RunFolder | None
    """Rank 0's."""

    def finish(self, stop: StopRequest, on_progress: Callable[[Progress], None] | None) -> None:
        trainer, interval = self.trainer, self.config.train.checkpoint_interval
        while not self._finished:
            steps_before, was_cloning, report = trainer.env_steps, trainer.cloning, None
            if not self._evaluation_due:
                start = time.perf_counter()
                trainer.step()
                self.standing.train_seconds += time.perf_counter() - start
            if self._evaluation_due:
                report = self._evaluate(stop)
            if on_progress is not None and self.communicator.rank == 0:
                seconds, policy = self.standing.train_seconds, trainer.components.policy
                on_progress(Progress(trainer.env_steps, self._budget, seconds, policy, report))
            # Ranks ask each other only where they wait anyway: after updates or an evaluation.
            together = trainer.between_cycles or report is not None or self._evaluation_due
            stopping = together and any(self.communicator.gather(stop.is_set()))
            crossed = trainer.env_steps // interval > steps_before // interval
            if stopping or crossed or was_cloning != trainer.cloning or self._finished:
                self.save()
            if stopping and not self._finished:
                raise Stopped(self.path, trainer.env_steps)

    def save(self) -> None:
        trainer, policy = self.trainer, self.trainer.components.policy
        shared = {
            "config": self.config.to_table(),
            "interface": policy.interface.describe(),
            "trainer": trainer.shared_state(),
            "standing": self.standing.state_dict(),
        }
        save_checkpoint(
            self.path, trainer.env_steps, shared, trainer.state_dict(), self.communicator
        )
        if self.folder is not None and trainer.updates:
            self.folder.save_policy(trainer.env_steps, policy.weights.state_dict(), best=False)

    @property
    def _budget(self) -> int:
        demos, train = self.config.demos, self.config.train
        return 0 if demos.cloning_only else train.budget(self.communicator.size)

    @property
    def _finished(self) -> bool:
        last, steps = self.standing.last, self.trainer.env_steps
        if last is None or last.env_steps < steps:
            return False
        return steps >= self._budget or good_enough(last.report, self.config.train)

    @property
    def _evaluation_due(self) -> bool:
        steps, evaluated_at = self.trainer.env_steps, self.standing.evaluated_at
        if self.trainer.cloning or steps == evaluated_at:
            return False
        interval = self.config.eval.interval
        head_start = steps == 0 and (self.trainer.updates > 0 or self.config.init.run is not None)
        crossed = steps // interval > max(evaluated_at, 0) // interval
        return crossed or head_start or steps >= self._budget

    def _evaluate(self, stop: StopRequest) -> Report | None:
        """None if a signal cut it short, and then it is still due on resuming."""
        config, policy = self.config, self.trainer.components.policy
        seeds = evaluation_seeds(config.train.seed, Stream.SELECTION_EPISODES, config.eval.episodes)
        tasks = config.eval.tasks or policy.tasks
        report = self.evaluator.run_unless(stop.is_set, tasks, seeds, self.communicator)
        if report is not None:
            self.standing.record(self.trainer.env_steps, report, policy, config.train)
            metrics = self.trainer.take_metrics()
            if self.folder is not None:
                self.folder.record(self.standing, metrics)
        return report
