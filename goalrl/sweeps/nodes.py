"""Under mpirun, rank 0 leads a sweep, and every rank trains one of its runs at a time.

The ranks exchange only orders and exit codes. Rank 0 reads each run's progress from its folder, so
that must be on a file system that all nodes share. `mpi4py.futures` would leave rank 0 without a
run, and cannot stop a running task, as pruning and signals must.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from goalrl.core.protocols import Link
from goalrl.core.signals import stop_requests
from goalrl.parallel.communicator import (
    SingleProcess,
    aborting_on_error,
    connect,
    links_with_rank_0,
)
from goalrl.parallel.cores import share_machine
from goalrl.runs.actor_ranks import forwarding_errors, raise_forwarded
from goalrl.sweeps.slots import LocalSlot, SlotCall

Outcome = TypeVar("Outcome")


class Nodes(NamedTuple):
    """A sweep's jobs can run in these places.

    Attributes:
        cores: The number of cores that the jobs of this process may use.
        links: The links to the other ranks, each of which has one slot.
    """

    cores: int
    links: list[Link]


class _Finished(NamedTuple):
    """This message ends the other ranks' work, and gives them rank 0's return value."""

    outcome: Any


def lead_from_rank_0(lead: Callable[[Nodes], Outcome]) -> Outcome:
    """Call `lead` on rank 0, while the other ranks run its jobs. All return or raise as it does."""
    world = connect()
    cores, links = share_machine(world)[0], links_with_rank_0(world)
    with aborting_on_error(world):
        if world.rank > 0:
            outcome: Outcome = _serve(links[0], world.local_rank, cores)
            return outcome
        with forwarding_errors(links, SingleProcess()):
            outcome = lead(Nodes(cores, links))
        for link in links:
            link.send(_Finished(outcome))
    return outcome


def _serve(leader: Link, number: int, cores: int) -> Any:
    """Run rank 0's jobs in the slot with this `number` on the machine, and return its outcome."""
    with stop_requests() as stop, tempfile.TemporaryDirectory() as scratch:
        slot = LocalSlot(Path(scratch), number, cores)
        try:
            while True:
                match leader.receive():
                    case SlotCall(method, arguments):
                        leader.send((getattr(slot, method)(*arguments), stop.is_set()))
                    case _Finished(outcome):
                        return outcome
                    case error:
                        raise_forwarded(error)
        finally:
            slot.terminate()
            slot.wait()
