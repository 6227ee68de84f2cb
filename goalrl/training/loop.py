"""A run from start to finish: train, evaluate, record."""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from goalrl.core.errors import InputError
from goalrl.core.protocols import Communicator
from goalrl.core.seeding import Stream
from goalrl.parallel.communicator import connect, ending_together, sharing_input_errors
from goalrl.parallel.cores import cores_per_rank
from goalrl.rollout.policy import Policy
from goalrl.training.building import build
from goalrl.training.config import Config
from goalrl.training.evaluation import Evaluator, evaluation_seeds
from goalrl.training.report import Report
from goalrl.training.run_folder import RunFolder, default_folder
from goalrl.training.thresholds import good_enough, merit
from goalrl.training.trainer import Trainer


@dataclass(frozen=True)
class Progress:
    """Where a run stands. `report` is set only just after an evaluation."""

    env_steps: int
    total_steps: int
    train_seconds: float
    policy: Policy
    report: Report | None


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
    on_progress: Callable[[Progress], None] | None = None,
) -> Result:
    """Train into the new folder `out`. Under mpirun, every rank must call this.

    `on_progress` runs on rank 0 after each round of steps, off the training clock.
    """
    if not isinstance(config, Config):
        raise InputError(f"train takes a config: goalrl.train(goalrl.load_config({config!r})).")
    communicator = connect()
    config = config.with_budget(communicator.size)
    path = communicator.gather(default_folder(config) if out is None else Path(out))[0]
    with ending_together(communicator), ExitStack() as stack:
        stack.enter_context(_torch_threads(min(config.train.threads, cores_per_rank(communicator))))
        with sharing_input_errors(communicator):
            components = stack.enter_context(closing(build(config, communicator)))
            evaluator = stack.enter_context(closing(Evaluator(components.policy, config.env)))
        folder = None
        with sharing_input_errors(communicator):
            if communicator.rank == 0:
                folder = stack.enter_context(closing(RunFolder(path, config, communicator.size)))
        trainer = Trainer(config, components, communicator)
        best = None
        for progress in _run(config, trainer, evaluator, communicator):
            if progress.report is not None:
                # Of equals, max takes the first, so the later evaluation wins.
                best = max(
                    progress.report, best or progress.report, key=partial(merit, train=config.train)
                )
                metrics = trainer.take_metrics()
                if folder is not None:
                    folder.record(
                        progress.env_steps,
                        progress.train_seconds,
                        progress.report,
                        metrics,
                        progress.policy,
                        best is progress.report,
                    )
            if on_progress is not None and communicator.rank == 0:
                on_progress(progress)
    if trainer.updates == _cloning_updates(config) and trainer.env_steps and communicator.rank == 0:
        warnings.warn(
            "the run made no update: it ended within train.warmup_steps or its first episodes.",
            stacklevel=2,
        )
    report = progress.report
    assert report is not None
    assert best is not None
    reached = good_enough(report, config.train)
    return Result(
        path, progress.env_steps, progress.train_seconds, progress.policy, report, best, reached
    )


def _run(
    config: Config, trainer: Trainer, evaluator: Evaluator, communicator: Communicator
) -> Iterator[Progress]:
    """Every decision here rests on figures that all ranks share, so all stop together."""
    policy, interval = trainer.components.policy, config.eval.interval
    budget = 0 if config.demos.cloning_only else config.train.budget(communicator.size)
    seeds = evaluation_seeds(config.train.seed, Stream.SELECTION_EPISODES, config.eval.episodes)
    cloning = _cloning_updates(config)
    seconds, finished = 0.0, False
    while not finished:
        steps_before, start = trainer.env_steps, time.perf_counter()
        if cloning:
            trainer.clone(cloning)
        else:
            trainer.step()
        seconds += time.perf_counter() - start
        finished, report = trainer.env_steps >= budget, None
        if finished or cloning or trainer.env_steps // interval > steps_before // interval:
            report = evaluator.run(config.eval.tasks or policy.tasks, seeds, communicator)
            finished |= good_enough(report, config.train)
        cloning = 0
        yield Progress(trainer.env_steps, budget, seconds, policy, report)
        if report is not None:
            # Wait here for rank 0's writing, not on the training clock.
            communicator.gather(None)


def _cloning_updates(config: Config) -> int:
    return 0 if config.demos.dataset is None else config.demos.cloning_updates


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
