"""A slot runs one job of a sweep at a time, on this machine or on that of another MPI rank.

A job is `goalrl train --resume` on a copy of one run's config, which later edits cannot affect.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from goalrl.core.protocols import Link
from goalrl.core.signals import PARENT_VARIABLE, request_stop
from goalrl.parallel.cores import available_cores
from goalrl.parallel.gpus import variables_for_gpus_from
from goalrl.parallel.launcher import variables_without_launcher
from goalrl.runs.stored_run import SWEEP_LOG


class Job(NamedTuple):
    """This describes the process that trains one run.

    Attributes:
        folder: The run's folder, which exists.
        config: The text of the run's config.
        models: The files that the config names as its neighbors, each with the file to link to.
        ranks: The number of the run's MPI ranks.
        sharers: The number of jobs that share the slot's cores, or None if the config sets
            `train.cores` itself.
        chooses_gpu: Whether the config leaves the choice of a GPU open.
    """

    folder: Path
    config: str
    models: dict[str, str]
    ranks: int
    sharers: int | None
    chooses_gpu: bool


class Slot(Protocol):
    """A slot starts, polls and stops one job at a time."""

    def start(self, job: Job) -> str | None:
        """Start the job, and return None or else why it could not be started."""

    def poll(self) -> int | None:
        """Return the last job's exit code, or None while it runs."""

    def terminate(self) -> None:
        """Ask a running job to save its checkpoint and exit."""

    def wait(self) -> int:
        """Wait for the last job to exit, and return its exit code."""


class LocalSlot:
    """This slot runs its jobs as child processes."""

    def __init__(self, scratch: Path, number: int, cores: int) -> None:
        """Prepare the slot with this `number` on its machine, which may use so many cores."""
        self._config = scratch / f"{number}.toml"
        self._number, self._cores = number, cores
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, job: Job) -> str | None:
        flags = ["--resume", f"--out={job.folder}", f"--workers={job.ranks}"]
        # Left to itself, a job would take all the cores that it sees.
        if job.sharers and (share := self._cores // job.sharers) < available_cores():
            flags.append(f"--set=train.cores={max(share // job.ranks, 1)}")
        # A launcher that is killed may take its ranks with it, and leave their children running.
        variables = variables_without_launcher() | {PARENT_VARIABLE: str(os.getpid())}
        if job.chooses_gpu:
            variables |= variables_for_gpus_from(self._number * job.ranks)
        try:
            self._config.write_text(job.config, encoding="utf-8")
            for name, model in job.models.items():
                if not (link := self._config.with_name(name)).exists():
                    link.symlink_to(model)
            with (job.folder / SWEEP_LOG).open("ab") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "goalrl", "train", self._config, *flags],
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
        except OSError as error:
            return str(error)
        return None

    def poll(self) -> int | None:
        return 0 if self._process is None else self._process.poll()

    def terminate(self) -> None:
        if self._process is not None:
            self._process.terminate()

    def wait(self) -> int:
        return 0 if self._process is None else self._process.wait()


class SlotCall(NamedTuple):
    """This message asks another rank to call a method of its slot.

    The rank answers with the result, and with whether it has received a signal to stop.
    """

    method: str
    arguments: tuple[Any, ...]


class RemoteSlot:
    """This slot stands for the local slot of another rank."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def start(self, job: Job) -> str | None:
        failure: str | None = self._call("start", job)
        return failure

    def poll(self) -> int | None:
        code: int | None = self._call("poll")
        return code

    def terminate(self) -> None:
        self._call("terminate")

    def wait(self) -> int:
        return int(self._call("wait"))

    def _call(self, method: str, *arguments: Any) -> Any:
        """Return the result of the other rank's method, and stop if that rank was signalled."""
        self._link.send(SlotCall(method, arguments))
        result, signalled = self._link.receive()
        if signalled:
            request_stop()
        return result
