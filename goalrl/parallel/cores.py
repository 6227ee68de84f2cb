"""Each rank's share of its machine."""

import os
import socket
import warnings

from goalrl.core.protocols import Communicator


def cores_per_rank(communicator: Communicator) -> int:
    """The cores open to this machine's ranks, divided among them. Warns if they are too few."""
    host = socket.gethostname()
    own = _available_cores()
    local = [cores for name, cores in communicator.gather((host, own)) if name == host]
    # A launcher may pin each rank to other cores, so they are counted together.
    total = len(set().union(*local))
    crowded = communicator.gather(len(local) > total)
    if any(crowded) and communicator.rank == crowded.index(True):
        warnings.warn(
            f"{len(local)} ranks share {total} core(s) on {host}; fewer ranks would be faster.",
            stacklevel=2,
        )
    return max(1, min(len(own), total // len(local)))


def _available_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))
