"""Each rank's share of its machine."""

import os
import socket
import warnings
from pathlib import Path

from goalrl.core.protocols import Communicator
from goalrl.parallel.control_groups import group_settings


def share_machine(communicator: Communicator) -> tuple[int, int]:
    """This rank's share of the cores, and its machine's ranks. Warns if cores are too few."""
    host = socket.gethostname()
    own = _allowed_cores()
    local = [cores for name, cores in communicator.gather((host, own)) if name == host]
    # A launcher may pin each rank to other cores, so they are counted together.
    total = _within_quota(len(set().union(*local)), Path("/"))
    crowded = communicator.gather(len(local) > total)
    if any(crowded) and communicator.rank == crowded.index(True):
        warnings.warn(
            f"{len(local)} ranks share {total} core(s) on {host}; fewer ranks would be faster.",
            stacklevel=2,
        )
    return max(1, min(len(own), total // len(local))), len(local)


def available_cores(root: Path = Path("/")) -> int:
    return _within_quota(len(_allowed_cores()), root)


def _within_quota(cores: int, root: Path) -> int:
    """A container sees all of its host's cores, and gets only so many cores' worth of time."""
    settings = (
        *group_settings(root, "", "cpu.max"),
        *group_settings(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    )
    quotas = [int(time) // int(period) for time, period in settings if time.isdigit()]
    return max(min([cores, *quotas]), 1)


def _allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))
