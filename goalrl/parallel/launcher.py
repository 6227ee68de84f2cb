"""These functions detect an MPI launcher, start one and abort its job, without importing MPI."""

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

# Each row names a launcher's environment variables for the number of ranks, this rank, and the
# number of ranks on this machine. An inner launcher inherits an outer one's variables, so it comes
# first. Some launchers leave the number of ranks for MPI to report.
_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", ""),
    ("", "PMI_ID", "MPI_LOCALNRANKS"),  # MPICH's mpiexec -pmi-port
    ("PMI_SIZE", "PMI_RANK", ""),
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK", ""),
    ("", "PALS_RANKID", "PALS_LOCAL_SIZE"),  # Cray
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", ""),
    ("", "PMIX_RANK", ""),
)
# A process without these counts as the only rank.
_TELLING_VARIABLES = frozenset(size or rank for size, rank, _ in _VARIABLES)
_POLL_SECONDS = 0.1

INSTALL_HINT = "Run pip install \".[mpich]\" in goalrl's folder, or load your cluster's MPI."


class Launch(NamedTuple):
    """This record holds what the launcher's environment variables say about this process."""

    rank: int
    size: int | None
    """This is the number of ranks, or None if only MPI can tell."""
    min_size: int
    """The launcher's variables imply at least this many ranks."""

    @property
    def alone(self) -> bool:
        """Return whether this process is known to be the only rank."""
        return self.size == 1


def launched_as() -> Launch:
    """Return this process's rank and the job's size, from the launcher's environment variables."""
    if not _in_slurm_shell():
        for names in _VARIABLES:
            if (names[0] or names[1]) in os.environ:
                size, rank, local = (int(os.environ.get(name, 0)) for name in names)
                return Launch(rank, size or None, max(size, rank + 1, local))
    return Launch(0, 1, 1)


def forget_launcher() -> None:
    """Make this process run as a single rank, as when each task of an `srun` trains one seed."""
    for name in _TELLING_VARIABLES:
        os.environ.pop(name, None)


def variables_without_launcher() -> dict[str, str]:
    """Return the environment variables for a child process that is not one of the ranks."""
    return {name: value for name, value in os.environ.items() if name not in _TELLING_VARIABLES}


def _in_slurm_shell() -> bool:
    """Return whether this process runs in an interactive shell such as `srun -n 8 --pty bash`.

    Ranks that are launched from such a shell inherit its variables, but not its terminal.
    """
    mpi_variables = ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS")
    if "SLURM_PTY_PORT" not in os.environ or any(name in os.environ for name in mpi_variables):
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


def end_job(error: BaseException) -> None:
    """Report this rank's failure and abort the other ranks, which would wait for it forever."""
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
    """Make an uncaught exception abort the whole job, if there are several ranks."""

    def report(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        # An error at an interactive prompt is probably a typo, and should not end the job.
        sys.__excepthook__(kind, error, trace) if hasattr(sys, "ps1") else end_job(error)

    if not launched_as().alone:
        sys.excepthook = report


def find_launcher() -> str | None:
    """Return the path of `mpiexec`, or None if there is none."""
    # A launcher installed beside this Python belongs to the library that mpi4py will load.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    return shutil.which("mpiexec", path=path)


def launch(workers: int, command: list[str]) -> NoReturn:
    """Run the command on `workers` ranks under `mpiexec`, passing on signals and the exit code."""
    if workers * PROCESS_BYTES > (limit := memory_limit()):
        raise InputError(
            f"--workers {workers} needs over {workers * PROCESS_BYTES / 1e9:,.1f} GB, and this "
            f"machine offers {limit / 1e9:,.1f} GB. Lower it, or use mpirun for several machines."
        )
    if (launcher := find_launcher()) is None:
        raise InputError(f"--workers needs mpiexec, and there is none. {INSTALL_HINT}")
    if _in_slurm_shell():
        # The launcher calls srun, which would wait for the cores that this shell holds.
        os.environ.setdefault("SLURM_OVERLAP", "1")
    arguments = [launcher, "-n", str(workers), *command]
    version = subprocess.run([launcher, "--version"], capture_output=True, check=False).stdout
    if b"OpenRTE" in version or b"Open MPI" in version:
        sys.exit(_supervise_open_mpi(arguments))
    os.execv(launcher, arguments)


def _supervise_open_mpi(arguments: list[str]) -> int:
    """Run Open MPI's launcher as a child process, and return its exit code.

    Open MPI kills its ranks a second after SIGTERM or Ctrl-C, too soon to save a checkpoint. So a
    request to stop is forwarded as SIGUSR1 instead.
    """
    try:
        with stop_requests() as stop:
            # As MPICH does by default, allow more ranks than cores, and pin no rank to a core.
            lenient = [arguments[0], "--oversubscribe", "--bind-to", "none", *arguments[1:]]
            process = subprocess.Popen(lenient, stdin=subprocess.DEVNULL, start_new_session=True)
            while process.poll() is None and not stop.is_set():
                time.sleep(_POLL_SECONDS)
            process.send_signal(signal.SIGUSR1)
            return process.wait()
    finally:
        process.terminate()
