"""The communicator over MPI."""

import math
import os
import pickle
import socket
import time

import numpy as np
from mpi4py import MPI

from goalrl.core.data import Array
from goalrl.core.errors import InputError, TrainingError
from goalrl.core.protocols import Item
from goalrl.parallel.launcher import Launch, end_job_on_uncaught_errors

_SHORT_WAIT_SECONDS = 0.05
_ROLL_CALL_SECONDS = 2


class MPIWorld:
    def __init__(self, launch: Launch) -> None:
        # MPICH would abort at its start, with a message that names neither cause nor cure.
        if "OMPI_COMM_WORLD_SIZE" in os.environ and MPI.get_vendor()[0] == "MPICH":
            raise _mismatch()
        if not MPI.Is_initialized():
            MPI.Init_thread()
        self._world = MPI.COMM_WORLD
        self.rank = self._world.Get_rank()
        self.size = self._world.Get_size()
        if self.size < launch.fewest or launch.size not in (None, self.size):
            raise _mismatch()
        self.patience = math.inf
        self._roll = self._world.Dup()
        self._hosts = self.gather(socket.gethostname())
        # Again, since a script may have put in a hook of its own after importing goalrl.
        end_job_on_uncaught_errors()

    def average(self, values: Array) -> None:
        self._wait(self._world.Iallreduce(MPI.IN_PLACE, values, MPI.SUM))
        values /= self.size

    def gather(self, item: Item) -> list[Item]:
        message = np.frombuffer(pickle.dumps(item), np.uint8)
        size, sizes = np.array([len(message)]), np.empty(self.size, np.int64)
        self._wait(self._world.Iallgather(size, sizes))
        messages = np.empty(sizes.sum(), np.uint8)
        self._wait(self._world.Iallgatherv(message, (messages, sizes.tolist())))
        return [pickle.loads(part.data) for part in np.split(messages, sizes.cumsum()[:-1])]

    def _wait(self, request: MPI.Request) -> None:
        # MPI's own wait spins, which starves the very rank it waits for when they share a core.
        start = time.monotonic()
        while not request.Test():
            if (waited := time.monotonic() - start) < _SHORT_WAIT_SECONDS:
                os.sched_yield()
                continue
            time.sleep(_SHORT_WAIT_SECONDS / 100)
            if waited > self.patience or self._roll.Iprobe():
                raise self._stalled()

    def _stalled(self) -> TrainingError:
        """Every waiting rank reports to all others, so those that stay silent are the stalled."""
        present, nothing = {self.rank}, np.zeros(0, np.uint8)
        sent = [self._roll.Isend(nothing, rank) for rank in range(self.size) if rank != self.rank]
        deadline, status = time.monotonic() + _ROLL_CALL_SECONDS, MPI.Status()
        while time.monotonic() < deadline:
            MPI.Request.Testall(sent)
            while self._roll.Iprobe(status=status):
                self._roll.Recv(nothing, status.Get_source())
                present.add(status.Get_source())
            time.sleep(_SHORT_WAIT_SECONDS)
        if self.rank > min(present):
            # One report is enough, and it ends the job.
            time.sleep(_ROLL_CALL_SECONDS)
        silent = [
            f"rank {rank} on {host}" for rank, host in enumerate(self._hosts) if rank not in present
        ]
        return TrainingError(
            f"{', '.join(silent) or 'a rank'} kept the others waiting over {self.patience:g} s. "
            "Resume from the last checkpoint. If it is only slow, raise train.stall_seconds."
        )


def _mismatch() -> InputError:
    return InputError(
        f"the launcher and the library that mpi4py loads ({MPI.get_vendor()[0]}) come from "
        "different MPI installations, so the ranks would not find each other. Use that library's "
        "own mpirun, or srun with a fitting --mpi option. To use a cluster's MPI, run: "
        "pip uninstall mpich. To run alone in spite of the launcher, give --workers 1."
    )
