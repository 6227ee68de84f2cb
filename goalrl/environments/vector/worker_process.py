"""Starts the processes of workers, when they are needed or ahead of that.

A worker is a subprocess that holds some copies of an environment, and steps them on request.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple

# A child that took itself for a rank would try to join the job.
_LAUNCHER_PREFIXES = ("PMI_", "PMIX_", "OMPI_", "MV2_", "PALS_", "SLURM_STEP_NUM_TASKS")


class WorkerProcess(NamedTuple):
    """A process that waits to be told, over the connection, which environments to make."""

    process: subprocess.Popen[bytes]
    connection: Connection


_STANDING_BY: list[WorkerProcess] = []


def start_process(simulates: bool) -> WorkerProcess:
    """Start a worker's process. One that `simulates` loads MuJoCo at once, and prints to stderr."""
    connection, far_end = Pipe()
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(_LAUNCHER_PREFIXES)
    }
    # MPI forbids a fork, and multiprocessing's spawn would rerun the user's script.
    lines = [
        "import sys; sys.path[:] = sys.argv[2:]",
        *["import goalrl_envs.scene.environment"] * simulates,
        "from goalrl.environments.vector.worker import serve; serve()",
    ]
    with far_end:
        process = subprocess.Popen(
            [sys.executable, "-c", "\n".join(lines), str(far_end.fileno()), *sys.path],
            pass_fds=[far_end.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=2 if simulates else None,
            env=variables,
            start_new_session=True,
        )
    return WorkerProcess(process, connection)


def simulating_process() -> WorkerProcess:
    """Return a process for self-contained simulators: one that stands by, or else a new one."""
    return _STANDING_BY.pop() if _STANDING_BY else start_process(simulates=True)


@contextmanager
def standing_by(count: int) -> Iterator[None]:
    """Start processes that load their libraries while this one does, and end any left unused."""
    try:
        _STANDING_BY.extend(start_process(simulates=True) for _ in range(count))
        yield
    finally:
        while _STANDING_BY:
            process, connection = _STANDING_BY.pop()
            process.kill()
            process.wait()
            connection.close()
