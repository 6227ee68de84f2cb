"""Starting a run, or going on with one."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from goalrl.config.limits import check_memory
from goalrl.config.schema import Config
from goalrl.core.errors import InputError
from goalrl.core.protocols import Communicator
from goalrl.core.signals import stop_requests
from goalrl.environments.config import Factory
from goalrl.evaluation.evaluator import Evaluator
from goalrl.evaluation.report import Report
from goalrl.parallel.communicator import aborting_on_error, connect, sharing_input_errors
from goalrl.parallel.cores import share_machine
from goalrl.rollout.policy import Policy
from goalrl.runs.fine_tuning import start_from_policy, start_learner
from goalrl.runs.folder import claim, default_folder, describe_job, stored_config
from goalrl.runs.formats.checkpoint import POINTER, Checkpoint
from goalrl.runs.formats.description import read_description
from goalrl.runs.formats.migrations import FORMAT_VERSION
from goalrl.runs.history import EvaluationHistory
from goalrl.runs.restoring import resumed_config, share_of_ranks
from goalrl.runs.run import Progress, Run
from goalrl.training.building import build_trainer


@dataclass(frozen=True)
class Result:
    """A finished run. `report` is its last evaluation, and `reached` is true of that one."""

    folder: Path
    env_steps: int
    train_seconds: float
    policy: Policy
    report: Report
    best: Report
    reached: bool


def train(
    config: Config,
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Result:
    """Train into the folder `out`: a new one or, with `resume`, one that may hold this run.

    Under mpirun, every rank must call this. `on_progress` runs on rank 0 after each round of
    steps, off the training clock. A signal saves the run and raises `Stopped`.
    """
    if not isinstance(config, Config):
        raise InputError(f"train takes a config: goalrl.train(goalrl.load_config({config!r})).")
    if resume and out is None:
        raise InputError("--resume needs --out, so that the next job finds the same folder.")
    communicator = connect()
    communicator.patience = config.train.stall_seconds
    with aborting_on_error(communicator), ExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        path = communicator.gather(default_folder(config) if out is None else Path(out))[0]
        run = _prepare(config, path, resume, communicator, stack)
        run.finish(stop, on_progress)
    trainer, last, best = run.trainer, run.history.last, run.history.best
    cloning_updates = config.demos.cloning_updates * (config.demos.dataset is not None)
    if trainer.updates == cloning_updates and trainer.time and communicator.rank == 0:
        warnings.warn(
            "the run made no update: it ended within train.warmup_steps or its first episodes.",
            stacklevel=2,
        )
    assert last is not None
    assert best is not None
    reached, seconds = run.history.rule.reached(last.report.to_metrics()), run.train_seconds
    return Result(path, trainer.time, seconds, trainer.policy, last.report, best.report, reached)


def resume(
    run: str | os.PathLike[str],
    *,
    steps: int | None = None,
    env: str | Factory | None = None,
    device: str | None = None,
    trust_code: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Result:
    """Go on from a run's checkpoint, to its budget or to `steps` in all.

    `env` is the run's `module:Id` or factory, given again.
    """
    with sharing_input_errors(connect()):
        changes = {"steps": steps, "device": device}
        config = stored_config(Path(run), changes, env, trust_code)
    return train(config, run, resume=True, on_progress=on_progress)


def _prepare(
    config: Config, path: Path, resume: bool, communicator: Communicator, stack: ExitStack
) -> Run:
    """Changes nothing in the folder until every rank has accepted all of its input."""
    leading = communicator.rank == 0
    with sharing_input_errors(communicator):
        if leading:
            stack.enter_context(claim(path, resume))
    checkpoint, state, share = None, {}, None
    # Rank 0's view, in case another machine's is stale.
    if communicator.gather((path / POINTER).exists())[0]:
        with sharing_input_errors(communicator):
            read_description(path)
            checkpoint = Checkpoint(path)
            old_ranks, share = share_of_ranks(checkpoint.ranks, communicator)
            state = checkpoint.read(old_ranks)
            config = resumed_config(config, checkpoint, state["config"])
    config = config.with_train(steps=config.train.budget(communicator.size))
    cores, local_ranks = share_machine(communicator)
    stack.enter_context(_torch_threads(min(config.train.threads, cores)))
    with sharing_input_errors(communicator):
        since = None if checkpoint is None else checkpoint.env_steps
        trainer = stack.enter_context(closing(build_trainer(config, communicator, since)))
        check_memory(config, trainer.policy.interface, local_ranks)
        evaluator = stack.enter_context(closing(Evaluator(trainer.policy, config.env)))
        history = stack.enter_context(closing(EvaluationHistory(path, config, trainer.policy)))
        run = Run(config, path, trainer, history, evaluator, communicator)
        if checkpoint is not None:
            run.restore(checkpoint, state, share)
        elif config.init.run is not None:
            start_from_policy(config, trainer.policy)
            start_learner(config, trainer.policy, trainer.components.learner)
    if checkpoint is not None and checkpoint.version < FORMAT_VERSION:
        # Until the migrated state is safely stored, the older goalrl can still open the folder.
        run.save()
    with sharing_input_errors(communicator):
        if leading:
            if checkpoint is not None:
                Checkpoint(path).remove_others()
            describe_job(path, config, communicator.size, since)
            history.open()
    if checkpoint is None:
        run.save()
    elif trainer.updates or history.last:
        history.save_latest_policy(trainer.time)
    return run


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
