"""The matrix products behind the tuned networks, and the choice among them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor

Precision = Literal["auto", "float32", "bfloat16"]


class Products:
    """torch's default products, in one number type."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.name = str(dtype).removeprefix("torch.")

    def hidden_layer(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.addmm(bias, inputs, weight).relu_()

    def multiply(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.mm(left, right)

    def multiply_into(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        if out.dtype == self.dtype:
            torch.mm(left, right, out=out)
        else:
            out.copy_(torch.mm(left, right))


class OneDNNProducts(Products):
    """float32 through oneDNN, which uses the widest instructions whoever made the CPU."""

    def __init__(self) -> None:
        super().__init__(torch.float32)
        self.name = "float32 (oneDNN)"

    def hidden_layer(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return _onednn_linear(inputs, weight, bias, "relu")

    def multiply(self, left: Tensor, right: Tensor) -> Tensor:
        return _onednn_linear(left, right, None, "none")

    def multiply_into(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        out.copy_(self.multiply(left, right))


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight.T, bias, activation, [], "")
    return outputs


def choose_products(precision: Precision, device: torch.device) -> Products:
    """Decided by what the CPU is, not by timing it, so that a seed repeats on one machine."""
    cpu = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    # Without these instructions bfloat16 is emulated, several times slower than float32.
    native_bfloat16 = cpu.get("avx512_bf16") or cpu.get("amx_bf16")
    if precision == "bfloat16" or (precision == "auto" and native_bfloat16):
        return Products(torch.bfloat16)
    # MKL, torch's default, keeps its AVX-512 kernels for Intel's processors.
    if cpu.get("avx512_f") and "AMD" in cpu["cpu_name"] and torch.backends.mkldnn.is_available():
        return OneDNNProducts()
    return Products(torch.float32)


@contextmanager
def flushed_denormals() -> Iterator[None]:
    """Adam's moments decay into denormals, which are slow. Simulators keep exact arithmetic."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
