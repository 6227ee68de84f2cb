"""What the launcher says about this process, and starting one. Imports no MPI."""

import os
import shutil
import signal
import sys
import sysconfig
import time
import traceback
from typing import NoReturn

from goalrl.core.errors import InputError, TrainingError
from goalrl.parallel.memory import memory_limit

# (size, rank) as set by Open MPI, by MPICH and its relatives, and by Slurm's srun.
_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)

# Python with torch and a simulator, before any experience.
_PROCESS_BYTES = 300e6

INSTALL_HINT = "Run pip install \".[mpich]\" in goalrl's folder, or load your cluster's MPI."


def launched_as() -> tuple[int, int]:
    """This process's rank and the number of ranks; (0, 1) without a launcher."""
    for size, rank in _VARIABLES:
        if size in os.environ:
            return int(os.environ.get(rank, 0)), int(os.environ[size])
    return 0, 1


def forget_launcher() -> None:
    """Run alone, as when each task of an `srun` trains a seed of its own."""
    for size, _ in _VARIABLES:
        os.environ.pop(size, None)


def end_job(error: BaseException) -> None:
    """Report this rank's failure, and end the others, which would wait for it forever."""
    deliberate = isinstance(error, InputError | TrainingError)
    report = f"error: {error}" if deliberate else "".join(traceback.format_exception(error))
    print(f"rank {launched_as()[0]} failed:\n{report}", file=sys.stderr, flush=True)
    # Launchers drop output that they have not yet forwarded when a job is torn down.
    time.sleep(0.5)
    if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.Is_initialized():
        mpi.COMM_WORLD.Abort(1)
    # MPICH's launcher ignores the exit code of a rank that has not started MPI. It heeds a signal.
    signal.raise_signal(signal.SIGKILL)


def end_job_on_uncaught_errors() -> None:
    if launched_as()[1] > 1:
        sys.excepthook = lambda _type, error, _traceback: end_job(error)


def find_launcher() -> str | None:
    # A launcher installed beside this Python belongs to the library that mpi4py will load.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    return shutil.which("mpiexec", path=path)


def launch(workers: int, command: list[str]) -> NoReturn:
    """Become `mpiexec`, so that signals and the exit code pass straight through."""
    if workers * _PROCESS_BYTES > (limit := memory_limit()):
        raise InputError(
            f"--workers {workers} needs over {workers * _PROCESS_BYTES / 1e9:,.1f} GB, and this "
            f"machine offers {limit / 1e9:,.1f} GB. Lower it, or use mpirun for several machines."
        )
    if (launcher := find_launcher()) is None:
        raise InputError(f"--workers needs mpiexec, and there is none. {INSTALL_HINT}")
    os.execv(launcher, [launcher, "-n", str(workers), *command])
