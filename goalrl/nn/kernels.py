"""The compiled passes behind the tuned networks, and the choice among them."""

import ctypes
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from goalrl.core.errors import InputError

Precision = Literal["auto", "float32", "bfloat16"]

_FOLDER = Path(__file__).parent / "native"
# Best first, under torch's names for them.
_INSTRUCTION_SETS = ("avx512_bf16", "avx512_f", "avx2")


class Kernels(NamedTuple):
    instructions: str
    bfloat16: bool

    @property
    def name(self) -> str:
        return f"{'bfloat16' if self.bfloat16 else 'float32'} ({self.instructions})"


@cache
def library(instructions: str) -> ctypes.PyDLL:
    # PyDLL keeps the interpreter's lock, so that threads can share the scratch memory.
    loaded = ctypes.PyDLL(str(_FOLDER / f"{instructions}.so"))
    for function, pointers in (("scratch_size", 0), ("forward", 5), ("backward", 7)):
        arguments = [ctypes.c_void_p, ctypes.c_long, *[ctypes.c_void_p] * pointers]
        getattr(loaded, function).argtypes = arguments
    for function in ("descend", "back_up"):
        getattr(loaded, function).argtypes = [ctypes.c_void_p, ctypes.c_long]
    loaded.scratch_size.restype = ctypes.c_long
    return loaded


def _known_and_built() -> tuple[list[str], list[str]]:
    cpu = torch.cpu.get_capabilities()
    known = [name for name in _INSTRUCTION_SETS if cpu.get(name) and sys.platform == "linux"]
    return known, [name for name in known if (_FOLDER / f"{name}.so").exists()]


@cache
def acting_kernels() -> Kernels | None:
    """Between a simulator's steps all code is cold, and one call costs less than torch's many."""
    return next((Kernels(name, bfloat16=False) for name in _known_and_built()[1]), None)


def usable_instructions() -> list[str]:
    """Those that this CPU has and that were compiled, best first."""
    known, built = _known_and_built()
    if known and not built:
        warnings.warn(
            "goalrl was installed without its kernels, so updates are slower. "
            "Install a C compiler, such as gcc, and then goalrl again.",
            stacklevel=1,
        )
    return built


def choose_kernels(precision: Precision, suitable: bool = True) -> Kernels | None:
    """Decided by what the CPU is, not by timing it, so that a seed repeats on one machine."""
    best = next(iter(usable_instructions()), None) if suitable else None
    if best is not None:
        # Without its own instructions bfloat16 is emulated, and slower than float32.
        pays = precision == "auto" and best == "avx512_bf16"
        return Kernels(best, pays or precision == "bfloat16")
    if precision == "bfloat16":
        raise InputError(
            "learner.precision = 'bfloat16' needs the tuned path: one thread of an x86-64 CPU, "
            "under Linux, and no learner.network or learner.layer_norm. Set it to 'auto'."
        )
    return None


@contextmanager
def flushed_denormals() -> Iterator[None]:
    """Adam's moments decay into denormals, which are slow. Simulators keep exact arithmetic."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
