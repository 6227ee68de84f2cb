"""How much memory this job may use."""

import os
from pathlib import Path


def memory_limit(root: Path = Path("/")) -> int:
    """In bytes: the machine's, or less where a scheduler or a container has set a limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, group = line.split(":", 2)
        # Version 2 of control groups names no controller. A parent's limit holds too.
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        for folder in (own := Path(group.lstrip("/")), *own.parents) if name else ():
            path = root / "sys/fs/cgroup" / controller / folder / str(name)
            if path.exists() and (text := path.read_text().strip()).isdigit():
                limits.append(int(text))
    return min(limits)
