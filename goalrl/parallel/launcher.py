"""What the launcher says about this process, and starting one. Imports no MPI."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import traceback
from typing import Any, NamedTuple, NoReturn

from goalrl.core.errors import InputError, TrainingError
from goalrl.core.signals import stop_requests
from goalrl.parallel.memory import PROCESS_BYTES, memory_limit

# The variables with the number of ranks, the rank, and that machine's ranks. An inner launcher
# inherits an outer one's, so it comes first. Some leave the number for MPI to tell.
_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", ""),
    ("", "PMI_ID", "MPI_LOCALNRANKS"),  # MPICH's mpiexec -pmi-port
    ("PMI_SIZE", "PMI_RANK", ""),
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK", ""),
    ("", "PALS_RANKID", "PALS_LOCAL_SIZE"),  # Cray
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", ""),
    ("", "PMIX_RANK", ""),
)
_POLL_SECONDS = 0.1

INSTALL_HINT = "Run pip install \".[mpich]\" in goalrl's folder, or load your cluster's MPI."


class Launch(NamedTuple):
    rank: int
    size: int | None
    """None where only MPI knows."""
    fewest: int

    @property
    def alone(self) -> bool:
        return self.size == 1


def launched_as() -> Launch:
    if not _is_slurms_shell():
        for names in _VARIABLES:
            if (names[0] or names[1]) in os.environ:
                size, rank, local = (int(os.environ.get(name, 0)) for name in names)
                return Launch(rank, size or None, max(size, rank + 1, local))
    return Launch(0, 1, 1)


def forget_launcher() -> None:
    """Run alone, as when each task of an `srun` trains a seed of its own."""
    for size, rank, _ in _VARIABLES:
        os.environ.pop(size or rank, None)


def _is_slurms_shell() -> bool:
    """As in `srun -n 8 --pty bash`. Ranks started from there inherit all but its terminal."""
    own_launchers = ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS")
    if "SLURM_PTY_PORT" not in os.environ or any(name in os.environ for name in own_launchers):
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


def end_job(error: BaseException) -> None:
    """Report this rank's failure, and end the others, which would wait for it forever."""
    deliberate = isinstance(error, InputError | TrainingError)
    report = f"error: {error}" if deliberate else "".join(traceback.format_exception(error))
    print(f"rank {launched_as().rank} failed:\n{report}", file=sys.stderr, flush=True)
    # Launchers drop output that they have not yet forwarded when a job is torn down.
    time.sleep(0.5)
    if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.Is_initialized():
        mpi.COMM_WORLD.Abort(1)
    # MPICH's launcher ignores the exit code of a rank that has not started MPI. It heeds a signal.
    signal.raise_signal(signal.SIGKILL)


def end_job_on_uncaught_errors() -> None:
    def report(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        # At a prompt, it is only a typo.
        sys.__excepthook__(kind, error, trace) if hasattr(sys, "ps1") else end_job(error)

    if not launched_as().alone:
        sys.excepthook = report


def find_launcher() -> str | None:
    # A launcher installed beside this Python belongs to the library that mpi4py will load.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    return shutil.which("mpiexec", path=path)


def launch(workers: int, command: list[str]) -> NoReturn:
    """Run `mpiexec`, so that signals and the exit code pass through."""
    if workers * PROCESS_BYTES > (limit := memory_limit()):
        raise InputError(
            f"--workers {workers} needs over {workers * PROCESS_BYTES / 1e9:,.1f} GB, and this "
            f"machine offers {limit / 1e9:,.1f} GB. Lower it, or use mpirun for several machines."
        )
    if (launcher := find_launcher()) is None:
        raise InputError(f"--workers needs mpiexec, and there is none. {INSTALL_HINT}")
    if _is_slurms_shell():
        # The launcher calls srun, which would wait for the cores that this shell holds.
        os.environ.setdefault("SLURM_OVERLAP", "1")
    words = [launcher, "-n", str(workers), *command]
    version = subprocess.run([launcher, "--version"], capture_output=True, check=False).stdout
    if b"OpenRTE" in version or b"Open MPI" in version:
        sys.exit(_beside_open_mpi(words))
    os.execv(launcher, words)


def _beside_open_mpi(words: list[str]) -> int:
    """It kills its ranks a second after SIGTERM or Ctrl-C, so they get SIGUSR1 in their place."""
    try:
        with stop_requests() as stop:
            # Like MPICH, it is to start more ranks than cores, and leave them all cores.
            lenient = [words[0], "--oversubscribe", "--bind-to", "none", *words[1:]]
            process = subprocess.Popen(lenient, stdin=subprocess.DEVNULL, start_new_session=True)
            while process.poll() is None and not stop.is_set():
                time.sleep(_POLL_SECONDS)
            process.send_signal(signal.SIGUSR1)
            return process.wait()
    finally:
        process.terminate()
