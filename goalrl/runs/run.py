"""The outer loop of a run, which alternates training with evaluations and checkpoints."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NoReturn

from goalrl.config.schema import Config, EvaluationSchedule
from goalrl.core.errors import InputError, LostConnectionError, Stopped, TrainingError
from goalrl.core.log import log_info
from goalrl.core.protocols import Communicator, Trainer
from goalrl.core.random_streams import Stream
from goalrl.core.signals import StopRequest, StopRequestedError
from goalrl.core.user_code.error_origin import is_environment_failure
from goalrl.evaluation.evaluator import Evaluator
from goalrl.evaluation.report import Report
from goalrl.evaluation.thresholds import SUCCESS, meets_threshold
from goalrl.parallel.communicator import SharedInputError
from goalrl.rollout.policy import Policy
from goalrl.runs.callback_list import CallbackList
from goalrl.runs.callbacks import Progress
from goalrl.runs.formats.checkpoint import save_checkpoint
from goalrl.runs.history import EvaluationHistory
from goalrl.runs.job_record import record_early_end

# With a success threshold, an evaluation plays this many episodes first. It plays the others only
# if the success rate is within the slack of the threshold.
_SCREENING_EPISODES = 10
_SCREENING_SLACK = 0.3


@dataclass
class Run:
    """A run in progress on one learner rank.

    Every decision here rests on figures that all ranks share, so all of them act together.

    Attributes:
        config: The run's config, with all that discovery found.
        folder: The run's folder.
        trainer: The inner loop, which collects experience and updates the learner.
        history: The evaluations so far.
        evaluator: What plays the evaluation episodes, or None if evaluation is off.
        communicator: The communicator of the learner ranks.
        pace_metrics: A function that returns how well a real-time environment has kept its rate.
        callbacks: This rank's callbacks.
        train_seconds: The time spent training in all jobs, without evaluations and checkpoints.
    """

    config: Config
    folder: Path
    trainer: Trainer[Policy]
    history: EvaluationHistory
    evaluator: Evaluator | None
    communicator: Communicator
    pace_metrics: Callable[[], dict[str, float]]
    callbacks: CallbackList
    train_seconds: float = 0.0

    def run(self, stop: StopRequest) -> None:
        """Train to the end, and save the run after a signal or a lone rank's environment error."""
        try:
            self._train(stop)
        except StopRequestedError:
            self._stop()
        except Exception as error:
            # With several ranks, the others would have to save too, and do not know of the error.
            if self.communicator.size == 1 and is_environment_failure(error):
                self.fail(error)
            raise

    def fail(self, error: Exception) -> NoReturn:
        """Save a checkpoint, and raise an environment's `error` with a note that says so."""
        self.trainer.pause()
        self.save()
        saved = f"The run is saved at step {self.trainer.time:,}, and can be resumed."
        if self.config.discovers:
            saved = "The run is saved. It was still in discovery, so it will resume from step 0."
        if isinstance(error, LostConnectionError):
            record_early_end(self.folder, "stopped")
        if isinstance(error, InputError | TrainingError):
            raise type(error)(f"{error} {saved}") from error.__cause__
        error.add_note(saved)
        raise error

    def _train(self, stop: StopRequest) -> None:
        """Train, evaluate and save until the run has finished, or is stopped early."""
        trainer, callbacks = self.trainer, self.callbacks
        interval, alone = self.config.train.checkpoint_interval, self.communicator.size == 1
        callbacks.start()
        if self._ends_early(signalled=False):
            return
        while not self._finished:
            time_before, was_pretraining, report = trainer.time, trainer.pretraining, None
            if not self._evaluation_due:
                self._timed(trainer.step)
            interval_passed = trainer.time // interval > time_before // interval
            if interval_passed or self._evaluation_due:
                self._timed(trainer.catch_up)
            self._raise_shared_fault(trainer.fault)
            # A robot exists on one rank only, and must not be evaluated once it is to stop.
            if self._evaluation_due and not (alone and callbacks.stopping):
                report = self._evaluate(stop)
            callbacks.progressed(self._progress(report))
            # Ranks communicate only where they wait anyway: after updates or an evaluation.
            synchronized = trainer.between_cycles or report is not None or self._evaluation_due
            if (synchronized or alone) and self._ends_early(synchronized and stop.is_set()):
                return
            if interval_passed or was_pretraining != trainer.pretraining or self._finished:
                self.save()

    def _timed(self, work: Callable[[], None]) -> None:
        """Do a piece of the trainer's work, and count its time as training time."""
        start = time.perf_counter()
        work()
        self.train_seconds += time.perf_counter() - start

    def _ends_early(self, signalled: bool) -> bool:
        """Return whether a callback on any rank has ended the run, and save it if so.

        If any rank was `signalled` or has a callback's fault, this saves the run and raises.
        """
        local = signalled, self.callbacks.stopping, self.callbacks.fault
        signals, stops, faults = zip(*self.communicator.gather(local), strict=True)
        self._raise_shared_fault(next(filter(None, faults), None))
        if self._finished:
            return False
        if any(stops):
            self._save_early("ended")
        elif any(signals):
            self._stop()
        return any(stops)

    def _raise_shared_fault(self, fault: str | None) -> None:
        """Save a checkpoint and raise, if there is a fault, which all ranks must know of."""
        if fault is not None:
            self.trainer.pause()
            self.save()
            raise SharedInputError(f"{fault} The run is saved at step {self.trainer.time:,}.")

    def _progress(self, report: Report | None) -> Progress:
        """Return where the run stands, in steps or, for an offline run, in updates."""
        trainer, budget = self.trainer, self.history.rule.budget
        other_fields = self.train_seconds, trainer.policy, report, trainer.updates
        return (
            Progress(0, 0, *other_fields, budget)
            if self.config.offline
            else Progress(trainer.time, budget, *other_fields)
        )

    def _stop(self) -> NoReturn:
        """Save the run after a signal, and raise `Stopped`."""
        self._save_early("stopped")
        raise Stopped(self.folder, self.trainer.time) from None

    def _save_early(self, how: Literal["stopped", "ended"]) -> None:
        """Save an unfinished run, and record that a signal stopped it or a callback ended it."""
        self.trainer.pause()
        self.save()
        if self.communicator.rank == 0:
            record_early_end(self.folder, how)

    def save(self) -> None:
        """Write a checkpoint, together with all other learner ranks, and then the latest policy."""
        trainer = self.trainer
        shared = {
            "config": self.config.to_table(),
            "interface": trainer.policy.env_spec.describe(),
            "train_seconds": self.train_seconds,
            "evaluations": self.history.state_dict(),
            "trainer": trainer.shared_state(),
        }
        # The trainer's state comes first, since taking it fetches the actors' logged values.
        local = trainer.state_dict() | {"callbacks": self.callbacks.state_dict()}
        save_checkpoint(self.folder, trainer.time, shared, local, self.communicator)
        if trainer.updates:
            self.history.save_latest_policy(trainer.time)

    @cached_property
    def _schedule(self) -> EvaluationSchedule:
        """Return when to evaluate. It is needed after every round, so it is worked out once."""
        return self.config.evaluation_schedule

    @property
    def _finished(self) -> bool:
        """Return whether an evaluation at this step has met the budget or the thresholds."""
        return self.history.finished_at(self.trainer.time)

    @property
    def _evaluation_due(self) -> bool:
        """Return whether to evaluate now: on schedule, at the end, or at a pretrained start."""
        now, evaluated_at = self.trainer.time, self.history.evaluated_at
        if self.trainer.pretraining or now == evaluated_at or not self.trainer.at_rest:
            return False
        interval, share = self._schedule
        # Updates tell when behavior cloning ends, since discovery may have taken steps before it.
        cloned = (
            self.config.demos.dataset
            and self.trainer.updates == self.config.demos.cloning_updates > 0
        )
        starts_trained = evaluated_at < 0 and bool(cloned or (now == 0 and self.config.init.run))
        interval_passed = now // interval > max(evaluated_at, 0) // interval
        affordable = share is None or self.history.steps_spent <= share * (now - now % interval)
        return (interval_passed and affordable) or starts_trained or now >= self.history.rule.budget

    def _evaluate(self, stop: StopRequest) -> Report | None:
        """Evaluate the policy, record a row of metrics, and return the report.

        Return None if evaluation is off, or if a signal cut it short. Then it is due on resuming.
        """
        trainer, report = self.trainer, None
        if (
            self.evaluator is not None
            and (report := self._run_evaluation(self.evaluator, stop)) is None
        ):
            return None
        metrics = trainer.pop_metrics() | self.pace_metrics()
        if report is not None:
            self.callbacks.evaluated(report)
        metrics |= self.callbacks.pop_metrics(self.communicator, metrics)
        self.history.record(trainer.time, self.train_seconds, report, metrics)
        losses = [
            f"{name.partition('/')[2]} {value:.4g}"
            for name, value in metrics.items()
            if name.startswith("held_out/")
        ]
        if losses and self.communicator.rank == 0:
            log_info(f"held-out episodes after {trainer.updates:,} updates: {', '.join(losses)}")
        if report is not None:
            successes = {name: task.success_rate for name, task in report.tasks.items()}
            advice = trainer.diagnose(successes, self._finished)
            if advice and self.communicator.rank == 0:
                log_info(advice)
        return report

    def _run_evaluation(self, evaluator: Evaluator, stop: StopRequest) -> Report | None:
        """Play the evaluation episodes and return their report, or None after a signal."""
        config, trainer = self.config, self.trainer
        seeds = evaluator.seeds(config.train.seed, Stream.SELECTION_EPISODES, config.eval.episodes)
        tasks = config.eval.tasks or trainer.policy.tasks
        threshold, is_final = config.train.until_success, trainer.time >= self.history.rule.budget
        screens = threshold is not None and self._schedule.most_share and not is_final
        first_seeds = seeds[:_SCREENING_EPISODES] if screens else seeds
        report = evaluator.run_unless(stop.is_set, tasks, first_seeds, self.communicator)
        attempts = evaluator.attempts
        if (
            report
            and threshold is not None
            and (other_seeds := seeds[len(first_seeds) :])
            and meets_threshold(report.to_metrics(), SUCCESS, threshold - _SCREENING_SLACK)
        ):
            report = evaluator.run_unless(
                stop.is_set, tasks, other_seeds, self.communicator, attempts
            )
        if report is not None:
            self.history.steps_spent += sum(attempt.steps for attempt in attempts)
        return report
