"""Seeds and grids of runs, each in a process of its own."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from goalrl.core.errors import InputError, Stopped
from goalrl.core.signals import StopRequest, stop_requests
from goalrl.runs.formats.metrics import read_metrics
from goalrl.runs.stored import SWEEP_LOG
from goalrl.storage.lock import locked
from goalrl.storage.outputs import FilePath
from goalrl.storage.paths import user_path
from goalrl.sweeps.plan import SweepRun, plan

_POLL_SECONDS = 0.25


def sweep(
    target: FilePath,
    out: FilePath,
    *,
    seeds: Iterable[int] = range(5),
    grid: Mapping[str, Sequence[Any]] | None = None,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    workers: int = 1,
    on_progress: Callable[[list[SweepRun]], None] | None = None,
) -> list[SweepRun]:
    """Train every seed at every point of `grid`, `jobs` at a time, and skip what is finished.

    A run that fails has the state "failed", and the others go on. A signal raises `Stopped`.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs must be at least 1, not {jobs}.")
    out = user_path(out)
    runs, jobs = plan(target, out, seeds, grid or {}, overrides or {}, workers, jobs)
    with ExitStack() as stack:
        try:
            out.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(out))
            for run in runs:
                run.config.env.store_model(out)
                run.config = run.config.with_model_in(out)
        except OSError as error:
            raise InputError(f"cannot start a sweep in {out}: {error.strerror}.") from error
        stop = stack.enter_context(stop_requests())
        pool = _Jobs(Path(stack.enter_context(tempfile.TemporaryDirectory())), workers)
        stack.callback(pool.stop)
        pool.work(runs, jobs, stop, on_progress)
    if any(run.state in ("waiting", "running") for run in runs):
        raise Stopped(out, sum(run.env_steps for run in runs))
    return runs


class _Jobs:
    """Each is `goalrl train --resume` on a copy of its config, which later edits cannot reach."""

    def __init__(self, scratch: Path, workers: int) -> None:
        self._scratch = scratch
        self._workers = workers
        self._running: dict[subprocess.Popen[bytes], SweepRun] = {}

    def work(
        self,
        runs: list[SweepRun],
        jobs: int,
        stop: StopRequest,
        on_progress: Callable[[list[SweepRun]], None] | None,
    ) -> None:
        waiting = [run for run in reversed(runs) if run.state == "waiting"]
        while not stop.is_set():
            self._collect()
            while waiting and len(self._running) < jobs:
                self._start(waiting.pop(), self._scratch / f"{len(waiting)}.toml")
            if on_progress is not None:
                on_progress(runs)
            if not self._running:
                return
            time.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        """They save on the way out."""
        for process in self._running:
            process.terminate()
        for process, run in self._running.items():
            run.state = "waiting" if process.wait() else "finished"
            _update_steps(run)

    def _start(self, run: SweepRun, config: Path) -> None:
        ranks = run.config.train.all_ranks(self._workers)
        flags = ["--resume", f"--out={run.folder}", f"--workers={ranks}"]
        try:
            config.write_text(run.config.to_toml(), encoding="utf-8")
            run.folder.mkdir(parents=True, exist_ok=True)
            if (scene := run.config.scene) and not (
                link := config.with_name(scene.stored_name)
            ).exists():
                link.symlink_to(run.config.env.keywords["file"])
            with (run.folder / SWEEP_LOG).open("ab") as log:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "goalrl", "train", config, *flags],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
        except OSError as error:
            run.state, run.error = "failed", str(error)
        else:
            run.state, self._running[process] = "running", run

    def _collect(self) -> None:
        for process, run in list(self._running.items()):
            code = process.poll()
            _update_steps(run)
            if code is not None:
                del self._running[process]
                run.state = "failed" if code else "finished"
                run.error = _last_words(run, code) if code else None


def _update_steps(run: SweepRun) -> None:
    # A damaged file is for its own job to report.
    with suppress(InputError):
        rows = read_metrics(run.folder)
        run.env_steps = rows[-1]["env_steps"] if rows else 0


def _last_words(run: SweepRun, code: int) -> str:
    if code < 0:
        return f"killed by signal {-code}"
    log = (run.folder / SWEEP_LOG).read_text(errors="replace")
    # MPI adds lines of its own after a rank's last words.
    lines = [line for line in log.splitlines() if line.strip() and "MPI_Abort" not in line]
    return lines[-1].removeprefix("error: ") if lines else f"exit code {code}"
