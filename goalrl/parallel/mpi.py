"""This module implements the communicator, and point-to-point links, over MPI."""

import math
import os
import pickle
import socket
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from mpi4py import MPI

from goalrl.core.data import Array
from goalrl.core.errors import InputError, TrainingError
from goalrl.core.protocols import Item
from goalrl.parallel.launcher import Launch, end_job_on_uncaught_errors
from goalrl.parallel.shared_memory import SharedMean

_SHORT_WAIT_SECONDS = 0.05
_ROLL_CALL_SECONDS = 2
_MAX_SLEEP_SECONDS = 0.002
# For fewer bytes, one all-reduce is faster than the two barriers of shared memory.
_LEAST_SHARED_BYTES = 2**15


def start_world(launch: Launch) -> "MpiCommunicator":
    """Initialize MPI, check that it matches the launcher, and return the world communicator."""
    # MPICH would abort at its start, with a message that names neither cause nor cure.
    if "OMPI_COMM_WORLD_SIZE" in os.environ and MPI.get_vendor()[0] == "MPICH":
        raise _mismatch_error()
    if not MPI.Is_initialized():
        MPI.Init_thread()
    if (size := MPI.COMM_WORLD.Get_size()) < launch.min_size or launch.size not in (None, size):
        raise _mismatch_error()
    world = MpiCommunicator(MPI.COMM_WORLD)
    # Install the hook again, since a script may have replaced it after importing goalrl.
    end_job_on_uncaught_errors()
    return world


class MpiCommunicator:
    """This communicator runs collective operations over MPI, and names the ranks that stall."""

    def __init__(self, world: MPI.Comm) -> None:
        self._world = world
        self.rank = world.Get_rank()
        self.size = world.Get_size()
        self.patience = math.inf
        self._roll_call = world.Dup()
        self._hosts = self.gather(host := socket.gethostname())
        self.local_rank = self._hosts[: self.rank].count(host)
        self.local_size = self._hosts.count(host)
        self._shares_memory = world.Split_type(MPI.COMM_TYPE_SHARED).Get_size() == self.size

    def split(self, first: int) -> "MpiCommunicator":
        """Split off the `first` lowest ranks, and return the group that this rank belongs to."""
        group = MpiCommunicator(self._world.Split(int(self.rank >= first), self.rank))
        group.patience = self.patience
        return group

    def link(self, rank: int, patience: float) -> "RankLink":
        """Return a link to another rank, which times out after `patience` seconds."""
        return RankLink(self._world, rank, f"rank {rank} on {self._hosts[rank]}", patience)

    def average(self, values: Array) -> None:
        """Replace the values, in place, with their mean over all ranks."""
        if self._shares_memory and values.nbytes >= _LEAST_SHARED_BYTES:
            self._shared_mean.average(values)
        else:
            self._wait(self._world.Iallreduce(MPI.IN_PLACE, values, MPI.SUM))
            values /= self.size

    def gather(self, item: Item) -> list[Item]:
        """Return the items of all ranks, in the order of the ranks."""
        message = np.frombuffer(pickle.dumps(item), np.uint8)
        size, sizes = np.array([len(message)]), np.empty(self.size, np.int64)
        self._wait(self._world.Iallgather(size, sizes))
        messages = np.empty(sizes.sum(), np.uint8)
        self._wait(self._world.Iallgatherv(message, (messages, sizes.tolist())))
        return [pickle.loads(part.data) for part in np.split(messages, sizes.cumsum()[:-1])]

    @cached_property
    def _shared_mean(self) -> SharedMean:
        """Return the means of averaging in shared memory, which all ranks first need together."""
        return SharedMean(self._world, lambda: self._wait(self._world.Ibarrier()))

    def _wait(self, request: MPI.Request) -> None:
        """Wait for a collective operation, or raise TrainingError if a rank has stalled."""
        # MPI's blocking wait spins, which starves the awaited rank when the two share a core.
        start = time.monotonic()
        while not request.Test():
            if (waited := time.monotonic() - start) < _SHORT_WAIT_SECONDS:
                os.sched_yield()
                continue
            time.sleep(_SHORT_WAIT_SECONDS / 100)
            if waited > self.patience or self._roll_call.Iprobe():
                raise self._stall_error()

    def _stall_error(self) -> TrainingError:
        """Hold a roll call, and return an error that names the stalled ranks.

        Every waiting rank reports to all the others, so the ranks that stay silent have stalled.
        """
        present, nothing = {self.rank}, np.zeros(0, np.uint8)
        sent = [
            self._roll_call.Isend(nothing, rank) for rank in range(self.size) if rank != self.rank
        ]
        deadline, status = time.monotonic() + _ROLL_CALL_SECONDS, MPI.Status()
        while time.monotonic() < deadline:
            MPI.Request.Testall(sent)
            while self._roll_call.Iprobe(status=status):
                self._roll_call.Recv(nothing, status.Get_source())
                present.add(status.Get_source())
            time.sleep(_SHORT_WAIT_SECONDS)
        if self.rank > min(present):
            # Let the lowest waiting rank report first, which ends the job.
            time.sleep(_ROLL_CALL_SECONDS)
        silent = [
            f"rank {rank} on {host}" for rank, host in enumerate(self._hosts) if rank not in present
        ]
        return _timeout_error(", ".join(silent) or "a rank", self.patience)


class RankLink:
    """This link exchanges Python objects with one other rank.

    It sleeps while it waits, since there are often more actors than cores.
    """

    def __init__(self, world: MPI.Comm, rank: int, name: str, patience: float) -> None:
        self._world, self._rank = world, rank
        self._name = name
        self._patience = patience

    def send(self, item: Any) -> None:
        """Send the item to the other rank."""
        message = np.frombuffer(pickle.dumps(item), np.uint8)
        self._wait_until(self._world.Isend(message, self._rank).Test)

    def receive(self) -> Any:
        """Wait for the other rank's next item, and return it."""
        status = MPI.Status()
        self._wait_until(lambda: self._world.Iprobe(self._rank, status=status))
        message = np.empty(status.Get_count(), np.uint8)
        self._wait_until(self._world.Irecv(message, self._rank).Test)
        return pickle.loads(message.data)

    def _wait_until(self, done: Callable[[], bool]) -> None:
        """Poll until `done` returns true, or raise TrainingError when the timeout has passed."""
        start = time.monotonic()
        while not done():
            if (waited := time.monotonic() - start) > self._patience:
                raise _timeout_error(self._name, self._patience)
            time.sleep(min(waited / 20, _MAX_SLEEP_SECONDS))


def _timeout_error(who: str, seconds: float) -> TrainingError:
    """Return the error for a rank that has not answered in time."""
    return TrainingError(
        f"{who} kept the others waiting over {seconds:g} s. "
        "Resume from the last checkpoint. If it is only slow, raise train.stall_seconds."
    )


def _mismatch_error() -> InputError:
    """Return the error for a launcher and an MPI library from different installations."""
    return InputError(
        f"the launcher and the library that mpi4py loads ({MPI.get_vendor()[0]}) come from "
        "different MPI installations, so the ranks would not find each other. Use that library's "
        "own mpirun, or srun with a fitting --mpi option. To use a cluster's MPI, run: "
        "pip uninstall mpich. To run alone in spite of the launcher, give --workers 1."
    )
