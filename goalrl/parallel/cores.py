"""Each rank's share of its machine."""

import os
import socket
import warnings

from goalrl.core.protocols import Communicator


def share_machine(communicator: Communicator) -> tuple[int, int]:
    """This rank's share of the cores, and its machine's ranks. Warns if cores are too few."""
    host = socket.gethostname()
    own = available_cores()
    local = [cores for name, cores in communicator.gather((host, own)) if name == host]
    # A launcher may pin each rank to other cores, so they are counted together.
    total = len(set().union(*local))
    crowded = communicator.gather(len(local) > total)
    if any(crowded) and communicator.rank == crowded.index(True):
        warnings.warn(
            f"{len(local)} ranks share {total} core(s) on {host}; fewer ranks would be faster.",
            stacklevel=2,
        )
    return max(1, min(len(own), total // len(local))), len(local)


def available_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))
