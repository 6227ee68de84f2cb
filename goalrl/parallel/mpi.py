"""The communicator over MPI."""

import math
import os
import pickle
import socket
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from goalrl.core.data import Array
from goalrl.core.errors import InputError, TrainingError
from goalrl.core.protocols import Item
from goalrl.parallel.launcher import Launch, end_job_on_uncaught_errors

_SHORT_WAIT_SECONDS = 0.05
_ROLL_CALL_SECONDS = 2
_LONGEST_NAP_SECONDS = 0.002


def start_world(launch: Launch) -> "Ranks":
    # MPICH would abort at its start, with a message that names neither cause nor cure.
    if "OMPI_COMM_WORLD_SIZE" in os.environ and MPI.get_vendor()[0] == "MPICH":
        raise _mismatch()
    if not MPI.Is_initialized():
        MPI.Init_thread()
    if (size := MPI.COMM_WORLD.Get_size()) < launch.fewest or launch.size not in (None, size):
        raise _mismatch()
    world = Ranks(MPI.COMM_WORLD)
    # Again, since a script may have put in a hook of its own after importing goalrl.
    end_job_on_uncaught_errors()
    return world


class Ranks:
    def __init__(self, world: MPI.Comm) -> None:
        self._world = world
        self.rank = world.Get_rank()
        self.size = world.Get_size()
        self.patience = math.inf
        self._roll = world.Dup()
        self._hosts = self.gather(socket.gethostname())

    def split(self, first: int) -> "Ranks":
        """The `first` so many ranks, or else the others: whichever this one is among."""
        group = Ranks(self._world.Split(int(self.rank >= first), self.rank))
        group.patience = self.patience
        return group

    def link(self, rank: int, patience: float) -> "RankLink":
        return RankLink(self._world, rank, f"rank {rank} on {self._hosts[rank]}", patience)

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
        return _kept_waiting(", ".join(silent) or "a rank", self.patience)


class RankLink:
    """It sleeps while it waits, since actors are often more than cores."""

    def __init__(self, world: MPI.Comm, rank: int, name: str, patience: float) -> None:
        self._world, self._rank = world, rank
        self._name = name
        self._patience = patience

    def send(self, item: Any) -> None:
        message = np.frombuffer(pickle.dumps(item), np.uint8)
        self._until(self._world.Isend(message, self._rank).Test)

    def receive(self) -> Any:
        status = MPI.Status()
        self._until(lambda: self._world.Iprobe(self._rank, status=status))
        message = np.empty(status.Get_count(), np.uint8)
        self._until(self._world.Irecv(message, self._rank).Test)
        return pickle.loads(message.data)

    def _until(self, done: Callable[[], bool]) -> None:
        start = time.monotonic()
        while not done():
            if (waited := time.monotonic() - start) > self._patience:
                raise _kept_waiting(self._name, self._patience)
            time.sleep(min(waited / 20, _LONGEST_NAP_SECONDS))


def _kept_waiting(who: str, seconds: float) -> TrainingError:
    return TrainingError(
        f"{who} kept the others waiting over {seconds:g} s. "
        "Resume from the last checkpoint. If it is only slow, raise train.stall_seconds."
    )


def _mismatch() -> InputError:
    return InputError(
        f"the launcher and the library that mpi4py loads ({MPI.get_vendor()[0]}) come from "
        "different MPI installations, so the ranks would not find each other. Use that library's "
        "own mpirun, or srun with a fitting --mpi option. To use a cluster's MPI, run: "
        "pip uninstall mpich. To run alone in spite of the launcher, give --workers 1."
    )
