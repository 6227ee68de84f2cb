"""Compiles the networks' kernels, once for each instruction set, when goalrl is built."""

import os
import platform
import shlex
import subprocess
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FLAGS = {
    "avx2": ["-mavx2", "-mfma"],
    "avx512_f": ["-mavx512f"],
    "avx512_bf16": ["-mavx512f", "-mavx512bf16"],
}


class KernelHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            return
        folder = Path(self.root, "goalrl", "nn", "native")
        compiler = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-shared", "-fPIC"]
        sources = sorted(folder.glob("*.c"))
        for name, flags in FLAGS.items():
            library = folder / f"{name}.so"
            library.unlink(missing_ok=True)
            try:
                subprocess.run([*compiler, *flags, *sources, "-lm", "-o", library], check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                # Training warns of it, and goes on in plain autograd.
                self.app.display_warning(f"the {name} kernels were not built: {error}")
                continue
            build_data["artifacts"].append(library.relative_to(self.root).as_posix())
            build_data["pure_python"] = False
            build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
