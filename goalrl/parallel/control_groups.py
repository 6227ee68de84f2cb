"""The limits that a scheduler or a container has set."""

from collections.abc import Iterator
from pathlib import Path


def group_settings(root: Path, controller: str, *names: str) -> Iterator[list[str]]:
    """The words in the files `names`, for this process's group and each above it that has them.

    Version 2 of control groups names no `controller`.
    """
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                paths = [root / "sys/fs/cgroup" / controllers / folder / name for name in names]
                if all(path.exists() for path in paths):
                    yield [word for path in paths for word in path.read_text().split()]
