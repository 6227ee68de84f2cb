"""The `goalrl doctor` command checks what this installation can do.

Any check that might crash or hang runs in a subprocess.
"""

import json
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from goalrl.environments.checks.finding import Finding
from goalrl.environments.versions import installed_version
from goalrl.parallel.cores import available_cores
from goalrl.parallel.launcher import INSTALL_HINT, find_launcher
from goalrl.parallel.memory import memory_limit

_PACKAGES = ("goalrl", "torch", "numpy", "gymnasium", "gymnasium-robotics", "mujoco", "mpi4py")
_TIMEOUT_SECONDS = 120
_CPU_SCRIPT = """
import json, torch
from goalrl.nn.native.kernels import choose_kernels, obstacles
kernels = choose_kernels("auto")
print(json.dumps([kernels and kernels.name, obstacles(), torch.cuda.device_count()]))
"""
_MPI_SCRIPT = """
from goalrl.parallel.communicator import connect
if connect().gather(1) == [1, 1] and connect().rank == 0:
    from mpi4py import MPI
    name, version = MPI.get_vendor()
    print(name, ".".join(map(str, version)))
"""
_RENDERING_SCRIPT = """
import os
from contextlib import closing
from goalrl.environments.config import EnvConfig
from goalrl.environments.make_env import make_gymnasium
from goalrl.environments.camera import Camera
config = EnvConfig(id="InvertedPendulum-v5", kwargs={"render_mode": "rgb_array"})
environment = make_gymnasium(config, training=False)
with closing(Camera(environment, None)) as camera, closing(environment):
    environment.reset()
    camera.frame()
print(os.environ.get("MUJOCO_GL", "the display"))
"""


def check_installation() -> Iterator[tuple[str, Finding]]:
    """Yield the name and the finding of each check of the installation."""
    versions = {name: installed_version(name) for name in _PACKAGES}
    listed = ", ".join(f"{name} {version or 'missing'}" for name, version in versions.items())
    yield "versions", Finding("ok", f"Python {platform.python_version()}, {listed}")
    cores, memory = available_cores(), memory_limit() / 1e9
    yield "machine", Finding("ok", f"{platform.machine()}, {cores} cores, {memory:.0f} GB")
    yield "combinations", check_versions(versions)
    yield "CPU path", _check_cpu_path()
    yield "MPI", _check_mpi()
    works, output = _try_command([sys.executable, "-P", "-c", _RENDERING_SCRIPT])
    message = f"through {output}" if works else f"{output} Training from states does not need it."
    yield "rendering", Finding("ok" if works else "warning", message)


def check_versions(versions: dict[str, str | None]) -> Finding:
    """Return whether the installed versions of the packages are known to conflict, as a finding."""

    def number(name: str) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", versions.get(name) or "")[:3]))

    if number("mujoco") < (3, 8):
        return Finding(
            "warning",
            f"Fetch starts from another pose on MuJoCo {versions['mujoco']} than on 3.8 and "
            "later, so results may differ from the benchmarks.",
        )
    return Finding("ok", "no known conflict")


def _check_cpu_path() -> Finding:
    """Return a finding on which native CPU kernels the networks will use."""
    works, output = _try_command([sys.executable, "-P", "-c", _CPU_SCRIPT])
    if not works:
        return Finding("fault", output)
    return judge_cpu_path(*json.loads(output))


def judge_cpu_path(path: str | None, obstacles: dict[str, str | None], gpus: int) -> Finding:
    """Return a finding on whether the CPU kernels in use are the fastest for this CPU.

    Args:
        path: The name of the kernels in use, or None for plain autograd.
        obstacles: This CPU's instruction sets, fastest first, each with the reason why its kernels
            cannot be used, or None if they can.
        gpus: The number of GPUs that torch sees.
    """
    (best, obstacle), *others = obstacles.items()
    if obstacle is None:
        fit = "the best kernels for this CPU" if others else "since no others fit this CPU"
        return Finding("ok", f"{path}, {fit}; torch sees {gpus} GPUs")
    return Finding(
        "warning",
        f"{path or 'plain autograd'}, which is right but slower than the {best} kernels: "
        f"{obstacle}. Install a recent gcc or clang, or name one in CC, and then goalrl again.",
    )


def _check_mpi() -> Finding:
    """Start two MPI ranks, and return a finding on whether they could communicate."""
    if (launcher := find_launcher()) is None:
        return Finding("warning", f"there is no mpiexec, so runs have one rank. {INSTALL_HINT}")
    works, output = _try_command([launcher, "-n", "2", sys.executable, "-P", "-c", _MPI_SCRIPT])
    if not works:
        return Finding("fault", f"two ranks under {launcher} failed: {output}")
    on_path = shutil.which("mpiexec")
    if on_path is not None and not Path(on_path).samefile(launcher):
        return Finding(
            "warning",
            f"{output} works under {launcher}, but your PATH has {on_path}, which may be of "
            "another MPI. Use --workers or the first, or run: pip uninstall mpich",
        )
    return Finding("ok", f"two ranks of {output} connected under {launcher}")


def _try_command(command: list[str]) -> tuple[bool, str]:
    """Run the command, and return whether it worked and the last line of its output or error."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False, f"no answer within {_TIMEOUT_SECONDS} s."
    works = done.returncode == 0 and bool(done.stdout.strip())
    # Open MPI frames its messages in lines of dashes.
    lines = re.findall(r".*\w.*", done.stdout if works else done.stderr)
    output = lines[-1].strip() if lines else f"exit code {done.returncode}."
    return works, output.rpartition("InputError: ")[2]
