"""How much memory this job may use."""

import math
import os
import resource
from pathlib import Path

from goalrl.parallel.control_groups import group_settings

PROCESS_BYTES = 300e6
"""Python with torch and a simulator, before any experience."""


def memory_limit(root: Path = Path("/")) -> int:
    """In bytes: the machine's, or less where a scheduler or a container has set a limit."""
    settings = (
        *group_settings(root, "", "memory.max"),
        *group_settings(root, "memory", "memory.limit_in_bytes"),
    )
    limits = [int(limit) for (limit,) in settings if limit.isdigit()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def room_in_process() -> float:
    """The bytes that `ulimit -v` and `ulimit -d` leave to this one process."""
    status = Path("/proc/self/statm")
    pages = list(map(int, status.read_text().split())) if status.exists() else [0] * 6
    room = math.inf
    for kind, used in ((resource.RLIMIT_AS, pages[0]), (resource.RLIMIT_DATA, pages[5])):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            room = min(room, limit - used * os.sysconf("SC_PAGE_SIZE"))
    return room
