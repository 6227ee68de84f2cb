"""A run under way: train, evaluate, record, save."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from goalrl.config.schema import Config
from goalrl.core.errors import Stopped
from goalrl.core.protocols import Communicator, Trainer
from goalrl.core.seeding import Stream
from goalrl.core.signals import StopRequest
from goalrl.core.state import StateDict
from goalrl.evaluation.evaluator import Evaluator, evaluation_seeds
from goalrl.evaluation.report import Report
from goalrl.evaluation.thresholds import SUCCESS, meets
from goalrl.parallel.communicator import SharedInputError
from goalrl.rollout.policy import Policy
from goalrl.runs.folder import mark_stopped
from goalrl.runs.formats.checkpoint import Checkpoint, reading, save_checkpoint
from goalrl.runs.history import EvaluationHistory
from goalrl.runs.restoring import loading_weights

# Only a policy that comes this near its threshold on so many episodes is given all of them.
_SCREENING_EPISODES = 10
_SCREENING_SLACK = 0.3


def say(line: str) -> None:
    """At this level, Python shows it on stderr unless the program has set up logging."""
    logging.getLogger("goalrl").warning(line)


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
    trainer: Trainer[Policy]
    history: EvaluationHistory
    evaluator: Evaluator
    communicator: Communicator
    train_seconds: float = 0.0

    def finish(self, stop: StopRequest, on_progress: Callable[[Progress], None] | None) -> None:
        trainer, interval = self.trainer, self.config.train.checkpoint_interval
        while not self._finished:
            time_before, was_pretraining, report = trainer.time, trainer.pretraining, None
            if not self._evaluation_due:
                start = time.perf_counter()
                trainer.step()
                self.train_seconds += time.perf_counter() - start
            if trainer.fault is not None:
                self.save()
                raise SharedInputError(
                    f"{trainer.fault} The run is saved at step {trainer.time:,}."
                )
            if self._evaluation_due:
                report = self._evaluate(stop)
            if on_progress is not None and self.communicator.rank == 0:
                budget, seconds = self.history.rule.budget, self.train_seconds
                on_progress(Progress(trainer.time, budget, seconds, trainer.policy, report))
            # Ranks ask each other only where they wait anyway: after updates or an evaluation.
            together = trainer.between_cycles or report is not None or self._evaluation_due
            stopping = together and any(self.communicator.gather(stop.is_set()))
            crossed = trainer.time // interval > time_before // interval
            if stopping or crossed or was_pretraining != trainer.pretraining or self._finished:
                self.save()
            if stopping and not self._finished:
                if self.communicator.rank == 0:
                    mark_stopped(self.path)
                raise Stopped(self.path, trainer.time)

    def save(self) -> None:
        trainer = self.trainer
        shared = {
            "config": self.config.to_table(),
            "interface": trainer.policy.interface.describe(),
            "train_seconds": self.train_seconds,
            "evaluations": self.history.state_dict(),
            "trainer": trainer.shared_state(),
        }
        save_checkpoint(self.path, trainer.time, shared, trainer.state_dict(), self.communicator)
        if trainer.updates:
            self.history.save_latest_policy(trainer.time)

    def restore(self, checkpoint: Checkpoint, state: StateDict, share: slice | None) -> None:
        """`share` is this rank's, of the experience of another number of ranks."""
        with loading_weights(checkpoint):
            self.train_seconds = state["train_seconds"]
            self.history.load_state_dict(state["evaluations"])
            self.trainer.load_shared_state(state["trainer"])
        with reading(checkpoint.folder):
            self.trainer.resume(state["ranks"], share)

    @property
    def _finished(self) -> bool:
        return self.history.finished_at(self.trainer.time)

    @property
    def _evaluation_due(self) -> bool:
        now, evaluated_at = self.trainer.time, self.history.evaluated_at
        if self.trainer.pretraining or now == evaluated_at:
            return False
        interval, share = self.config.eval.interval, self.config.eval.most_share
        head_start = now == 0 and (self.trainer.updates > 0 or self.config.init.run is not None)
        crossed = now // interval > max(evaluated_at, 0) // interval
        affordable = share is None or self.history.steps_spent <= share * (now - now % interval)
        return (crossed and affordable) or head_start or now >= self.history.rule.budget

    def _evaluate(self, stop: StopRequest) -> Report | None:
        """None if a signal cut it short, and then it is still due on resuming."""
        config, trainer = self.config, self.trainer
        seeds = evaluation_seeds(config.train.seed, Stream.SELECTION_EPISODES, config.eval.episodes)
        tasks = config.eval.tasks or trainer.policy.tasks
        least, last = config.train.until_success, trainer.time >= self.history.rule.budget
        screens = least is not None and config.eval.most_share is not None and not last
        first = seeds[:_SCREENING_EPISODES] if screens else seeds
        report = self.evaluator.run_unless(stop.is_set, tasks, first, self.communicator)
        spent = sum(attempt.steps for attempt in self.evaluator.attempts)
        if (
            report
            and least is not None
            and len(first) < len(seeds)
            and meets(report.to_metrics(), SUCCESS, least - _SCREENING_SLACK)
        ):
            report = self.evaluator.run_unless(stop.is_set, tasks, seeds, self.communicator)
        if report is None:
            return None
        self.history.steps_spent += spent
        self.history.record(trainer.time, self.train_seconds, report, trainer.take_metrics())
        successes = {name: task.success_rate for name, task in report.tasks.items()}
        if (advice := trainer.diagnose(successes, self._finished)) and self.communicator.rank == 0:
            say(advice)
        return report
