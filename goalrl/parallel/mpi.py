"""The communicator over MPI."""

import os
import pickle
import sys
import time

import numpy as np
from mpi4py import MPI

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.core.protocols import Item
from goalrl.parallel.launcher import report_failure

_SHORT_WAIT_SECONDS = 0.05


class MPIWorld:
    def __init__(self, launched_size: int) -> None:
        # MPICH would abort at its start, with a message that names neither cause nor cure.
        if "OMPI_COMM_WORLD_SIZE" in os.environ and MPI.get_vendor()[0] == "MPICH":
            raise _mismatch()
        if not MPI.Is_initialized():
            MPI.Init_thread()
        self._world = MPI.COMM_WORLD
        self.rank = self._world.Get_rank()
        self.size = self._world.Get_size()
        if self.size != launched_size:
            raise _mismatch()
        # Otherwise a script that fails on one rank waits in MPI's exit handler for the others.
        sys.excepthook = lambda _type, error, _traceback: abort(error)

    def average(self, values: Array) -> None:
        _wait(self._world.Iallreduce(MPI.IN_PLACE, values, MPI.SUM))
        values /= self.size

    def gather(self, item: Item) -> list[Item]:
        message = np.frombuffer(pickle.dumps(item), np.uint8)
        size, sizes = np.array([len(message)]), np.empty(self.size, np.int64)
        _wait(self._world.Iallgather(size, sizes))
        messages = np.empty(sizes.sum(), np.uint8)
        _wait(self._world.Iallgatherv(message, (messages, sizes.tolist())))
        return [pickle.loads(part.data) for part in np.split(messages, sizes.cumsum()[:-1])]


def _mismatch() -> InputError:
    return InputError(
        f"the launcher and the library that mpi4py loads ({MPI.get_vendor()[0]}) come from "
        "different MPI installations, so the ranks would not find each other. Use that library's "
        "own mpirun, or srun with a fitting --mpi option. To use a cluster's MPI, run: "
        "pip uninstall mpich"
    )


def _wait(request: MPI.Request) -> None:
    # MPI's own wait spins, which starves the very rank it waits for when they share a core.
    start = time.monotonic()
    while not request.Test():
        if time.monotonic() - start < _SHORT_WAIT_SECONDS:
            os.sched_yield()
        else:
            time.sleep(_SHORT_WAIT_SECONDS / 100)


def abort(error: BaseException) -> None:
    """Print the traceback, then end every rank."""
    report_failure(error)
    MPI.COMM_WORLD.Abort(1)
