"""A ReLU network whose parameters are one flat vector."""

import ctypes
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from goalrl.core.errors import InputError
from goalrl.nn.kernels import Kernels, library


class MLP(nn.Module):
    """`flat` holds each layer's weight, as [inputs, outputs], and then its bias.

    With `kernels`, the whole network is one autograd node with compiled passes, for float32
    batches on the CPU. Without, it is plain autograd.
    """

    def __init__(
        self, sizes: Sequence[int], kernels: Kernels | None = None, layer_norm: bool = False
    ) -> None:
        super().__init__()
        assert kernels is None or not layer_norm
        self._layer_norm = layer_norm
        self.sizes = tuple(sizes)
        self.kernels = kernels
        self._shapes = list(pairwise(sizes))
        self._piece_sizes = [
            size for rows, columns in self._shapes for size in (rows * columns, columns)
        ]
        self.flat = nn.Parameter(torch.empty(sum(self._piece_sizes)))
        for weight, bias in self.layers(self.flat.detach()):
            bound = len(weight) ** -0.5
            weight.uniform_(-bound, bound)
            bias.uniform_(-bound, bound)

    def layers(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Views of a vector that is laid out like the parameters."""
        pieces = flat.split_with_sizes(self._piece_sizes)
        return [
            (weight.view(shape), bias)
            for weight, bias, shape in zip(pieces[::2], pieces[1::2], self._shapes, strict=True)
        ]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.run(inputs, self.flat)

    def run(self, inputs: Tensor, flat: Tensor) -> Tensor:
        if self.kernels is None:
            *hidden, (last_weight, last_bias) = self.layers(flat)
            for weight, bias in hidden:
                sums = torch.addmm(bias, inputs, weight)
                inputs = (torch.layer_norm(sums, bias.shape) if self._layer_norm else sums).relu()
            return torch.addmm(last_bias, inputs, last_weight)
        passes = _passes(self.sizes, self.kernels, inputs.shape, inputs.dtype, flat.dtype)
        if torch.is_grad_enabled():
            outputs: Tensor = _TunedPass.apply(inputs.contiguous(), flat, passes)  # type: ignore[no-untyped-call]
            return outputs
        return passes.forward(flat, inputs.contiguous())[0]


class _Passes:
    """The compiled passes for one network shape and one batch shape."""

    def __init__(
        self, sizes: tuple[int, ...], kernels: Kernels, batch: torch.Size, *types: torch.dtype
    ) -> None:
        # The kernels trust their arguments.
        if batch[1:] != sizes[:1] or not batch[0] or set(types) != {torch.float32}:
            raise ValueError(f"expected float32 rows of {sizes[0]}, not {types} of {tuple(batch)}")
        self._library = library(kernels.instructions)
        self._rows = rows = batch[0]
        fields = (len(sizes) - 1, kernels.bfloat16, max(sizes), *sizes)
        self._shape = (ctypes.c_long * len(fields))(*fields)
        self._hidden_size, self._output_size = rows * sum(sizes[1:-1]), sizes[-1]
        self._scratch = _scratch(int(self._library.scratch_size(self._shape, rows)).bit_length())

    def forward(self, flat: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, and what the backward pass needs."""
        hidden = flat.new_empty(self._hidden_size)
        outputs = flat.new_empty(self._rows, self._output_size)
        self._call(self._library.forward, flat, inputs, hidden, outputs)
        return outputs, hidden

    def backward(self, *tensors: Tensor | None) -> None:
        self._call(self._library.backward, *tensors)

    def _call(self, function: Any, *tensors: Tensor | None) -> None:
        addresses = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        function(self._shape, self._rows, *addresses, self._scratch.data_ptr())


_passes = cache(_Passes)


@cache
def _scratch(exponent: int) -> Tensor:
    """Networks of like size share it, so that it stays in the CPU's cache."""
    return torch.empty(2**exponent, dtype=torch.float32)


class _TunedPass(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, flat: Tensor, passes: _Passes) -> Tensor:
        outputs, hidden = passes.forward(flat, inputs)
        context.passes = passes
        context.save_for_backward(flat, inputs, hidden)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        if torch.is_grad_enabled():
            raise InputError("the kernels give no second derivatives. Set learner.tuned = false.")
        flat, inputs, hidden = context.saved_tensors
        wants_inputs, wants_parameters, _ = context.needs_input_grad
        flat_gradient = torch.empty_like(flat) if wants_parameters else None
        input_gradient = torch.empty_like(inputs) if wants_inputs else None
        context.passes.backward(
            flat, inputs, hidden, gradient.contiguous(), flat_gradient, input_gradient
        )
        return input_gradient, flat_gradient, None
