"""Step 6 of a start: record the job in the run's folder, run to the end, and return the result."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager

from goalrl.config.schema import Config
from goalrl.core.errors import Stopped
from goalrl.core.signals import StopRequestedError
from goalrl.evaluation.thresholds import UPDATES
from goalrl.learners.families.registry import find_family
from goalrl.parallel.communicator import sharing_input_errors
from goalrl.runs.formats.checkpoint import Checkpoint, reading_checkpoint
from goalrl.runs.history import EvaluationHistory
from goalrl.runs.job_record import record_first_job, record_resumed_job
from goalrl.runs.result import Result
from goalrl.runs.run import Run
from goalrl.runs.start.job import LearnerJob
from goalrl.runs.start.restoration import SavedRun
from goalrl.runs.user_code import Code
from goalrl.training.discovery import Discovery
from goalrl.training.factories.policy_factory import build_policy


def record_start(
    run: Run, given: Config, code: Code, discovery: Discovery | None, saved: SavedRun | None
) -> None:
    """Write the job's records, and leave the folder with a checkpoint of the present format.

    `given` is the config from before discovery. An environment's failure during discovery is
    raised here, once the run can be saved.
    """
    if saved is not None and saved.checkpoint.has_earlier_format:
        # Until the migrated state is safely stored, the goalrl that wrote the folder can open it.
        run.save()
    with sharing_input_errors(run.communicator):
        if run.communicator.rank == 0:
            if saved is None:
                record_first_job(run.folder, run.config, run.communicator.size, code, given)
            else:
                _record_resumption(run.config, saved, run.communicator.size, code)
            run.history.open()
    if discovery is not None and discovery.failure is not None:
        run.fail(discovery.failure)
    if saved is None:
        run.save()
    else:
        # The state may hold a whole replay buffer, of which the trainer now has a copy.
        saved.state.clear()
        if run.trainer.updates or run.history.last:
            run.history.save_latest_policy(run.trainer.time)


def run_to_end(run: Run, job: LearnerJob) -> Result:
    """Train until the run has finished or a callback ends it, and return the result."""
    job.shared_environment.in_use = True
    job.resources.callback(setattr, job.shared_environment, "in_use", False)
    with closing(job.callbacks):
        run.run(job.stop)
    _warn_if_untrained(run)
    return _result(run.history, run.trainer.time, run.train_seconds)


def result_if_finished(config: Config, saved: SavedRun, job: LearnerJob) -> Result | None:
    """Return the result of a saved run that has nothing left to do, and otherwise None.

    No environment is made, since even a reset moves a robot.
    """
    checkpoint = saved.checkpoint
    with sharing_input_errors(job.learners):
        with reading_checkpoint(checkpoint.folder):
            history = EvaluationHistory(job.folder, config, build_policy(config, saved.env_spec))
            history.load_state_dict(saved.state["evaluations"])
        if finished := history.finished_at(checkpoint.env_steps):
            saved.restore_policy(history.policy)
        if finished and job.learners.rank == 0 and not checkpoint.has_earlier_format:
            # A later job may have written metrics and policies without reaching a checkpoint.
            with closing(history):
                _record_resumption(config, saved, job.learners.size, code=None)
                history.open()
                history.save_latest_policy(checkpoint.env_steps)
    if not finished:
        return None
    return _result(history, checkpoint.env_steps, saved.state["train_seconds"])


@contextmanager
def stopping_on_signal(saved: SavedRun | None, job: LearnerJob) -> Iterator[None]:
    """Raise `Stopped` if a signal interrupts the environment's trial, with nothing to save yet."""
    try:
        yield
    except StopRequestedError:
        raise Stopped(job.folder, saved.checkpoint.env_steps if saved else 0) from None


def _record_resumption(config: Config, saved: SavedRun, ranks: int, code: Code | None) -> None:
    """Remove what killed jobs left of other checkpoints, and add this job to the run's records."""
    folder = saved.checkpoint.run
    # The pointer is read anew, since a migration has just written another checkpoint.
    Checkpoint(folder).remove_others()
    record_resumed_job(folder, config, ranks, code, saved.checkpoint.env_steps)


def _warn_if_untrained(run: Run) -> None:
    """Warn if the run used its whole budget before its first reinforcement learning update."""
    config, trainer = run.config, run.trainer
    cloning_updates = config.demos.cloning_updates * (config.demos.dataset is not None)
    untrained = trainer.updates <= cloning_updates and trainer.time and not config.offline
    if untrained and run.history.finished_at(trainer.time) and run.communicator.rank == 0:
        phase = find_family(config.learner.name).phase_before_updates
        if config.discovers:
            phase = (
                "the random steps that look for an end effector. Raise --steps, or skip them with "
                "relay.discovery_steps = 0"
            )
        # The level is that of the caller of `train`.
        warnings.warn(f"the run made no update: it ended within {phase}.", stacklevel=5)


def _result(history: EvaluationHistory, time: int, train_seconds: float) -> Result:
    """Return a run's result. It has no reports if a callback ended it before any evaluation."""
    last, best = history.last, history.best
    return Result(
        folder=history.folder,
        env_steps=0 if history.rule.clock == UPDATES else time,
        train_seconds=train_seconds,
        policy=history.policy,
        report=None if last is None else last.report,
        best=None if best is None else best.report,
        reached=last is not None and history.rule.reached(last.metrics),
    )
