"""This module has the multilayer perceptron (MLP), whose parameters are one flat vector."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from goalrl.core.data import Array
from goalrl.nn.native.kernels import Kernels, acting_kernels
from goalrl.nn.native.passes import CompiledPass, DirectPass, passes_for


class MLP(nn.Module):
    """This is a multilayer perceptron with ReLU activations and optional layer normalization.

    The parameter `flat` holds each layer's weight, as [inputs, outputs], and then its bias.

    With `kernels`, the whole network is one autograd node with compiled forward and backward
    passes, for float32 batches on the CPU. Without them it uses plain autograd, except in inference
    mode, where it still uses the float32 kernels.
    """

    def __init__(
        self, sizes: Sequence[int], kernels: Kernels | None = None, layer_norm: bool = False
    ) -> None:
        super().__init__()
        self.layer_norm = layer_norm
        self.sizes = tuple(sizes)
        self.kernels = kernels
        self._shapes = list(pairwise(sizes))
        self._piece_sizes = [
            size for rows, columns in self._shapes for size in (rows * columns, columns)
        ]
        self.flat = nn.Parameter(torch.empty(sum(self._piece_sizes)))
        self._flat_shape = self.flat.shape
        for weight, bias in self.layers(self.flat.detach()):
            bound = len(weight) ** -0.5
            weight.uniform_(-bound, bound)
            bias.uniform_(-bound, bound)

    def layers(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return each layer's (weight, bias) as views of a vector laid out like the parameters."""
        pieces = flat.split_with_sizes(self._piece_sizes)
        return [
            (weight.view(shape), bias)
            for weight, bias, shape in zip(pieces[::2], pieces[1::2], self._shapes, strict=True)
        ]

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the outputs for a batch of inputs."""
        return self.run(inputs, self.flat)

    def run(self, inputs: Tensor, flat: Tensor) -> Tensor:
        """Return the outputs for a batch of inputs, with `flat` as the parameters."""
        kernels = self.kernels
        if kernels is None and torch.is_inference_mode_enabled():
            kernels = acting_kernels() if inputs.ndim == 2 else None
        # The kernels would read out of bounds if `flat` had any other shape.
        if kernels is None or flat.shape != self._flat_shape or not inputs.is_cpu:
            *hidden, (last_weight, last_bias) = self.layers(flat)
            for weight, bias in hidden:
                sums = torch.addmm(bias, inputs, weight)
                inputs = (torch.layer_norm(sums, bias.shape) if self.layer_norm else sums).relu()
            return torch.addmm(last_bias, inputs, last_weight)
        shape, types = tuple(inputs.shape), {inputs.dtype, flat.dtype}
        if shape[1:] != self.sizes[:1] or not shape[0] or types != {torch.float32}:
            raise ValueError(f"expected float32 rows of {self.sizes[0]}, not {types} of {shape}")
        passes, flat = passes_for(self.sizes, self.layer_norm, kernels, shape[0]), flat.contiguous()
        if torch.is_grad_enabled():
            outputs: Tensor = CompiledPass.apply(inputs.contiguous(), flat, passes)  # type: ignore[no-untyped-call]
            return outputs
        return passes.forward(flat, inputs.contiguous())[0]

    def direct(
        self, rows: int, hidden: Tensor | None = None, inputs: Array | None = None
    ) -> DirectPass:
        """Return compiled passes for batches of `rows`, to be called without autograd."""
        kernels = self.kernels or acting_kernels()
        assert kernels is not None
        passes = passes_for(self.sizes, self.layer_norm, kernels, rows)
        return DirectPass(self.flat, passes, hidden, inputs)
