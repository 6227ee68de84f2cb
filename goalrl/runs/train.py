"""`train` and `resume`, which take a run through the steps of `goalrl.runs.start`."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium

from goalrl.config.schema import Config
from goalrl.environments.config import Source
from goalrl.parallel.communicator import connect, sharing_input_errors
from goalrl.runs.actor_ranks import ActorJob, forwarding_errors, run_actor, send_result
from goalrl.runs.callbacks import Callback, Progress
from goalrl.runs.result import Result
from goalrl.runs.start.assembly import build_run
from goalrl.runs.start.discovery import discover_settings, ended_within_discovery
from goalrl.runs.start.execution import (
    record_start,
    result_if_finished,
    run_to_end,
    stopping_on_signal,
)
from goalrl.runs.start.job import LearnerJob, checked_job
from goalrl.runs.start.resolution import resolve_config, resolve_stored_config
from goalrl.runs.start.resources import claim_cores, open_environment, open_folder, read_user_code
from goalrl.storage.paths import user_path


def train(
    config: Config | gymnasium.Env[Any, Any] | gymnasium.vector.VectorEnv[Any, Any, Any],
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    callbacks: Iterable[Callback] = (),
    on_progress: Callable[[Progress], None] | None = None,
) -> Result:
    """Train a policy, and write its metrics, policy files and checkpoints into a folder.

    Under mpirun, every rank must call this function.

    Args:
        config: The run's settings, from `load_config`. An environment, which may be a vector
            environment, stands for `load_config` of that environment.
        out: The run's folder. It may hold other files, but no other run. The default is a new
            folder below `runs/`.
        resume: Whether to continue from the checkpoint in `out`, if there is one. The config must
            describe the same run, apart from keys such as the budget and the device.
        callbacks: Callbacks to call after those that the config names.
        on_progress: A function that rank 0 calls after each round of environment steps. Its time
            does not count as training time.

    Returns:
        The trained policy and its evaluations. A run that had already finished returns its result
        without making an environment.

    Raises:
        InputError: The arguments, the config, the environment or the folder cannot be used.
        TrainingError: Training cannot continue, for example because the disk is full.
        Stopped: A signal such as Ctrl-C stopped the run, which is saved and can be resumed.
    """
    config = resolve_config(config)
    with checked_job(config, out, resume, callbacks, on_progress) as job:
        if isinstance(job, ActorJob):
            return run_actor(config, job)
        with forwarding_errors(job.actors, job.learners), job.resources:
            config, result = _run_learner(config, job)
        send_result(job.actors, config, result)
    return result


def _run_learner(config: Config, job: LearnerJob) -> tuple[Config, Result]:
    """Set up a run on a learner rank, train to its end, and return the final config and result.

    A resumed run restores its checkpoint. A new one may first take random steps, to measure the
    settings that its config leaves open. `job` has this rank's folder, communicators and callbacks.
    """
    config, saved = open_folder(config, job)
    code = read_user_code(config, saved, job)
    if saved is not None and (result := result_if_finished(config, saved, job)) is not None:
        return config, result
    if saved is not None and ended_within_discovery(config, saved):
        # Nothing had been learned, and the same seed takes the same steps again.
        saved = None
    with stopping_on_signal(saved, job):
        cores, local_ranks = claim_cores(config, job)
        problem = open_environment(config, saved, job, local_ranks)
        discovery = discover_settings(config, problem, job) if saved is None else None
        run = build_run(config, problem, discovery, saved, job, cores)
        record_start(run, config, code, discovery, saved)
    return run.config, run_to_end(run, job)


def resume(
    run: str | os.PathLike[str],
    *,
    steps: int | None = None,
    updates: int | None = None,
    env: Source | None = None,
    device: str | None = None,
    trust_code: bool = False,
    callbacks: Iterable[Callback] = (),
    on_progress: Callable[[Progress], None] | None = None,
) -> Result:
    """Continue a run from its last checkpoint, with the config that is stored in its folder.

    Under mpirun, every rank must call this function.

    Args:
        run: The folder that `train` wrote.
        steps: A new total of environment steps, which includes those taken so far. By default the
            run keeps its budget.
        updates: A new total of gradient updates, for an offline run.
        env: The run's environment, as `module:Id`, a factory or an object. A run cannot store a
            factory or an object, so one that began with either needs it again.
        device: The torch device to continue on. By default the run keeps its device.
        trust_code: Whether to import the modules that the stored config names, and to accept
            environment arguments that can reach outside the folder.
        callbacks: The callback objects that the run had. Each gets its `saved` attributes back.
        on_progress: A function that rank 0 calls after each round of environment steps.

    Returns:
        The trained policy and its evaluations, as `train` returns them.

    Raises:
        InputError: The folder holds no run, or is damaged or in use, or the run needs
            `trust_code`, or the arguments do not fit it.
        TrainingError: Training cannot continue, for example because the disk is full.
        Stopped: A signal such as Ctrl-C stopped the run, which is saved and can be resumed.
    """
    with sharing_input_errors(connect()):
        changes = {"steps": steps, "updates": updates, "device": device}
        config = resolve_stored_config(user_path(run), changes, env, trust_code)
    return train(config, run, resume=True, callbacks=callbacks, on_progress=on_progress)
