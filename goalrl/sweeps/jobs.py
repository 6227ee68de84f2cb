"""A sweep trains a run for each seed and grid point, each in a separate process.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from goalrl.core.errors import InputError, Stopped
from goalrl.core.signals import StopRequest, stop_requests
from goalrl.parallel.gpus import ANY_GPU
from goalrl.runs.folder import check_links
from goalrl.runs.formats.metrics import read_metrics
from goalrl.runs.stored_run import SWEEP_LOG
from goalrl.storage.files import writing_into
from goalrl.storage.links import require_inside
from goalrl.storage.lock import HeartbeatWatch, is_in_use, locked
from goalrl.storage.outputs import FilePath
from goalrl.storage.paths import user_path
from goalrl.sweeps.nodes import Nodes, lead_from_rank_0
from goalrl.sweeps.plan import Sweep, SweepRun, check_same_code, plan
from goalrl.sweeps.slots import Job, LocalSlot, RemoteSlot, Slot
from goalrl.sweeps.variants import Variants, read_variants

POLL_SECONDS = 0.25
_INPUT_ERROR_EXIT_CODE = 2


def sweep(
    target: FilePath,
    out: FilePath,
    *,
    seeds: Iterable[int] = range(5),
    grid: Mapping[str, Sequence[Any]] | None = None,
    variants: Variants | None = None,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    workers: int = 1,
    accept_changed_code: bool = False,
    on_progress: Callable[[list[SweepRun]], None] | None = None,
) -> list[SweepRun]:
    """Train every seed of every variant at every grid point, skipping runs that are finished.

    A run that fails gets the state "failed" and raises nothing, and the others continue. Call the
    function again with the same arguments to resume the sweep.

    Under mpirun, every rank must call this function. Each then trains one run at a time.

    Args:
        target: What to train, as for `train`, but not a factory, since each run is a process.
        out: The folder that holds the runs.
        seeds: The seeds to train at each point.
        grid: The values to try for each dotted config key. Every combination is trained.
        variants: Named methods to compare, as a TOML file or a mapping from names to overrides.
        overrides: Values for dotted config keys, which apply to all runs.
        jobs: How many runs train at once. The default is as many as the cores and memory allow,
            or under mpirun one for each rank.
        workers: The number of MPI workers of each run. Under mpirun it must be 1.
        accept_changed_code: Whether to continue, with a warning, if your code has changed since
            some of the runs were trained.
        on_progress: A function that rank 0 calls with the list of runs several times a second.

    Returns:
        A `SweepRun` for each run.

    Raises:
        InputError: An argument or the config at any point is invalid, or `out` is in use or holds
            runs from other code or data. This is checked before any run starts.
        Stopped: A signal stopped the sweep. The running jobs have saved their checkpoints.
    """
    out, settings = user_path(out), (grid or {}, read_variants(variants), overrides or {})
    arguments = Sweep(target, out, seeds, *settings, workers, jobs, accept_changed_code)
    return lead_from_rank_0(partial(_lead_sweep, arguments, on_progress))


def _lead_sweep(
    sweep: Sweep, on_progress: Callable[[list[SweepRun]], None] | None, nodes: Nodes
) -> list[SweepRun]:
    """Plan the sweep's runs, train them on the nodes, and return them."""
    runs, jobs = plan(sweep)
    with open_job_pool(sweep.out, sweep.workers, nodes) as pool:
        pool.run_all(runs, jobs, on_progress)
    if any(run.state in ("waiting", "running") for run in runs):
        raise Stopped(sweep.out, sum(run.env_steps for run in runs))
    if not sweep.accept_changed_code:
        # Code that was edited during the sweep has affected the later jobs, so warn of that.
        check_same_code(runs, accepted=True)
    return runs


@contextmanager
def open_job_pool(out: Path, workers: int, nodes: Nodes) -> Iterator["JobPool"]:
    """Lock the sweep's folder and yield a job pool, whose jobs are stopped when the block ends."""
    with ExitStack() as stack:
        try:
            out.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(out))
        except OSError as error:
            raise InputError(f"cannot start a sweep in {out}: {error.strerror}.") from error
        stop = stack.enter_context(stop_requests())
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pool = JobPool(out, scratch, workers, nodes, stop)
        stack.callback(pool.cancel)
        yield pool


class JobPool:
    """A job pool starts, polls and stops the processes that train a sweep's runs.

    Attributes:
        stop: The request that a signal sets.
        at_once: The number of jobs among which a job that starts now must share the cores.
    """

    def __init__(
        self, out: Path, scratch: Path, workers: int, nodes: Nodes, stop: StopRequest
    ) -> None:
        self._out = out
        self._scratch = scratch
        self._workers = workers
        self._nodes = nodes
        self.stop = stop
        self.at_once = 1
        self._slots: list[Slot] = [
            LocalSlot(scratch, 0, nodes.cores),
            *map(RemoteSlot, nodes.links),
        ]
        self._running: dict[Slot, SweepRun] = {}
        self._heartbeats = HeartbeatWatch()

    def __len__(self) -> int:
        return len(self._running)

    def store_models(self, runs: list[SweepRun]) -> None:
        """Store the runs' scene models in the sweep's folder, so that the originals may change."""
        with writing_into(self._out):
            for run in runs:
                run.config.env.store_model(self._out)
                run.config = run.config.with_model_in(self._out)

    def run_all(
        self, runs: list[SweepRun], jobs: int, on_progress: Callable[[list[SweepRun]], None] | None
    ) -> None:
        """Train the runs, `jobs` at a time, until all have ended or a stop is requested."""
        self.store_models(runs)
        while not self.stop.is_set():
            self.collect()
            self.at_once = min(jobs, sum(run.state in ("waiting", "running") for run in runs))
            for run in runs:
                if len(self) < jobs:
                    self.start(run)
            if on_progress is not None:
                on_progress(runs)
            if all(run.state in ("finished", "failed") for run in runs):
                return
            time.sleep(POLL_SECONDS)

    def cancel(self, runs: list[SweepRun] | None = None) -> None:
        """Stop the jobs of these runs, or all jobs, and wait while they save their checkpoints."""
        chosen = [slot for slot, run in self._running.items() if runs is None or run in runs]
        for slot in chosen:
            slot.terminate()
        for slot in chosen:
            run = self._running.pop(slot)
            run.state = "waiting" if slot.wait() else "finished"
            _update_steps(run)

    def start(self, run: SweepRun) -> None:
        """Start a waiting run's job, unless a job left over from a killed sweep still trains it."""
        if run.state != "waiting" or self._heartbeats.is_in_use(run.folder):
            return
        slot = self._free_slot()
        try:
            require_inside(self._out, run.folder).mkdir(parents=True, exist_ok=True)
            check_links(run.folder)
            run.error = slot.start(self._job_of(run))
        except (InputError, OSError) as error:
            run.error = str(error)
        run.state = "running" if run.error is None else "failed"
        if run.error is None:
            self._running[slot] = run

    def collect(self) -> None:
        """Update the steps of running jobs, and record the outcome of those that have exited."""
        for slot, run in list(self._running.items()):
            code = slot.poll()
            _update_steps(run)
            if code is None:
                continue
            del self._running[slot]
            # A job left over from a killed sweep took the lock just after this one was started.
            was_locked_out = code == _INPUT_ERROR_EXIT_CODE and is_in_use(run.folder)
            # A terminal or a scheduler signals the jobs too.
            if was_locked_out or (code and self.stop.is_set()):
                run.state = "waiting"
            else:
                run.state = "failed" if code else "finished"
                run.error = _failure_message(run, code) if code else None

    def _free_slot(self) -> Slot:
        """Return the first slot without a job, which is a new one on this machine if need be."""
        if len(self._running) == len(self._slots):
            self._slots.append(LocalSlot(self._scratch, len(self._slots), self._nodes.cores))
        return next(slot for slot in self._slots if slot not in self._running)

    def _job_of(self, run: SweepRun) -> Job:
        """Return the description of the process that trains the run."""
        train, scene = run.config.train, run.config.scene
        # Under mpirun, each slot has the cores of its rank to itself.
        sharers = 1 if self._nodes.links else self.at_once
        return Job(
            folder=run.folder,
            config=run.config.to_toml(),
            models={scene.stored_name: run.config.env.keywords["file"]} if scene else {},
            ranks=train.all_ranks(self._workers),
            sharers=None if train.cores else sharers,
            chooses_gpu=train.device == ANY_GPU,
        )


def _update_steps(run: SweepRun) -> None:
    """Set the run's step count from the last row of its metrics."""
    # The run's job reports a damaged file.
    with suppress(InputError):
        rows = read_metrics(run.folder)
        run.env_steps = rows[-1]["env_steps"] if rows else 0


def _failure_message(run: SweepRun, code: int) -> str:
    """Return why the run's job failed, from its exit code or the last line of its log."""
    if code < 0:
        return f"killed by signal {-code}"
    log = (run.folder / SWEEP_LOG).read_text(errors="replace")
    # MPI prints further lines after a rank's error message.
    lines = [line for line in log.splitlines() if line.strip() and "MPI_Abort" not in line]
    return lines[-1].removeprefix("error: ") if lines else f"exit code {code}"
