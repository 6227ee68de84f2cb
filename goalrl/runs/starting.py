"""Starting a run, or going on with one."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from goalrl.core.errors import InputError
from goalrl.core.protocols import Communicator
from goalrl.core.signals import stop_requests
from goalrl.environments.config import Factory
from goalrl.parallel.communicator import connect, ending_together, sharing_input_errors
from goalrl.parallel.cores import share_machine
from goalrl.rollout.policy import Policy
from goalrl.runs.formats.checkpoint import POINTER, Checkpoint, remove_other_checkpoints
from goalrl.training.building import build
from goalrl.config.schema import Config
from goalrl.evaluation.evaluator import Evaluator
from goalrl.runs.fine_tuning import start_from_policy, start_learner
from goalrl.evaluation.report import Report
from goalrl.runs.restoring import continuing, restore
from goalrl.runs.run import Progress, Run
from goalrl.runs.folder import RunFolder, claim, default_folder, stored_config
from goalrl.config.limits import check_memory
from goalrl.runs.history import Standing
from goalrl.evaluation.thresholds import good_enough
from goalrl.training.trainer import Trainer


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
    with ending_together(communicator), ExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        path = communicator.gather(default_folder(config) if out is None else Path(out))[0]
        run = _prepare(config, path, resume, communicator, stack)
        run.finish(stop, on_progress)
    trainer, standing = run.trainer, run.standing
    if trainer.updates == trainer.cloning_updates and trainer.env_steps and communicator.rank == 0:
        warnings.warn(
            "the run made no update: it ended within train.warmup_steps or its first episodes.",
            stacklevel=2,
        )
    assert standing.last is not None
    assert standing.best is not None
    last, best, policy = standing.last.report, standing.best.report, trainer.components.policy
    reached = good_enough(last, config.train)
    return Result(path, trainer.env_steps, standing.train_seconds, policy, last, best, reached)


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
    leading, standing = communicator.rank == 0, Standing()
    with sharing_input_errors(communicator):
        if leading:
            stack.enter_context(claim(path, resume))
    checkpoint, shared = None, {}
    # Rank 0's view, in case another machine's is stale.
    if communicator.gather((path / POINTER).exists())[0]:
        with sharing_input_errors(communicator):
            checkpoint = Checkpoint(path)
            config = continuing(config, checkpoint, shared := checkpoint.read("shared"))
    config = config.with_train(steps=config.train.budget(communicator.size))
    cores, local_ranks = share_machine(communicator)
    stack.enter_context(_torch_threads(min(config.train.threads, cores)))
    with sharing_input_errors(communicator):
        since = None if checkpoint is None else checkpoint.env_steps
        components = stack.enter_context(closing(build(config, communicator, since)))
        check_memory(config, components.policy.interface, local_ranks)
        evaluator = stack.enter_context(closing(Evaluator(components.policy, config.env)))
        trainer = Trainer(config, components, communicator)
        if checkpoint is not None:
            restore(trainer, checkpoint, shared, communicator)
            standing.load_state_dict(shared["standing"])
        elif config.init.run is not None:
            start_from_policy(config, components.policy)
            start_learner(config, components.policy, components.learner)
    folder = None
    with sharing_input_errors(communicator):
        if leading:
            folder = RunFolder(path, config, components.policy.interface)
            if checkpoint is not None:
                remove_other_checkpoints(checkpoint.folder)
            folder.begin(communicator.size, since, standing)
    run = Run(config, path, trainer, standing, evaluator, communicator, folder)
    if checkpoint is None:
        run.save()
    elif folder is not None and (trainer.updates or standing.last):
        folder.save_policy(trainer.env_steps, components.policy.weights.state_dict(), best=False)
    return run


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
