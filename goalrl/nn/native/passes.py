"""This module calls an MLP's compiled forward and backward passes, with or without autograd."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.nn.native.kernels import Kernels, library


class Passes:
    """These are the compiled passes for one network shape and one batch size.

    The kernels do not check their arguments, so callers must.
    """

    def __init__(
        self, sizes: tuple[int, ...], layer_norm: bool, kernels: Kernels, rows: int
    ) -> None:
        self.sizes, self.rows = sizes, rows
        self._library = library(kernels.instructions)
        fields = (len(sizes) - 1, kernels.bfloat16, layer_norm, max(sizes), *sizes)
        self._shape = (ctypes.c_long * len(fields))(*fields)
        self.hidden_size = int(self._library.hidden_size(self._shape, rows))
        size = int(self._library.scratch_size(self._shape, rows))
        self._scratch = _scratch(size.bit_length()).data_ptr()

    def bind(self, name: str, *tensors: Tensor | None) -> Callable[[], None]:
        """Return a call of the kernel `name` on the tensors' memory, with null for each None."""
        addresses = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        function = getattr(self._library, name)
        return partial(function, self._shape, self.rows, *addresses, self._scratch)

    def call_each(self, name: str, flat: Tensor, *others: Tensor | None) -> None:
        """Call a kernel once for each network, if `flat` and the `others` have a row for each."""
        if flat.ndim == 1:
            return self.bind(name, flat, *others)()
        function = getattr(self._library, name)
        places = [
            None if tensor is None else (tensor.data_ptr(), tensor.nbytes // len(flat))
            for tensor in (flat, *others)
        ]
        for member in range(len(flat)):
            addresses = [place and place[0] + member * place[1] for place in places]
            function(self._shape, self.rows, *addresses, self._scratch)
        return None

    def forward(self, flat: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs, and the hidden activations that the backward pass needs."""
        members = flat.shape[:-1]
        hidden = flat.new_empty(*members, self.hidden_size)
        outputs = flat.new_empty(*members, self.rows, self.sizes[-1])
        self.call_each("forward", flat, inputs, hidden, outputs)
        return outputs, hidden


passes_for = cache(Passes)


class CompiledPass(torch.autograd.Function):
    """This autograd function runs a whole MLP as one node, through the compiled passes."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, flat: Tensor, passes: Passes) -> Tensor:
        """Return the network's outputs, and save the activations for the backward pass."""
        outputs, hidden = passes.forward(flat, inputs)
        context.passes = passes
        context.save_for_backward(flat, inputs, hidden)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        """Return the gradients of the inputs and of the parameters, where they are needed."""
        if torch.is_grad_enabled():
            raise InputError("the kernels give no second derivatives. Set learner.tuned = false.")
        flat, inputs, hidden = context.saved_tensors
        wants_inputs, wants_parameters, _ = context.needs_input_grad
        flat_gradient = torch.empty_like(flat) if wants_parameters else None
        input_gradient = torch.empty_like(inputs) if wants_inputs else None
        context.passes.call_each(
            "backward", flat, inputs, hidden, gradient.contiguous(), flat_gradient, input_gradient
        )
        return input_gradient, flat_gradient, None


class DirectPass:
    """This runs an MLP's passes on arrays, without autograd and in preallocated memory.

    A result is valid until the same method is called again. A backward pass differentiates the last
    forward pass of any instance that shares its `hidden` memory.

    Attributes:
        inputs: The rows that the passes read. Several instances may share them.
        hidden: The hidden layers' activations.
    """

    def __init__(
        self,
        flat: Tensor,
        passes: Passes,
        hidden: Tensor | None = None,
        inputs: Array | None = None,
    ) -> None:
        self.hidden = hidden = torch.empty(passes.hidden_size) if hidden is None else hidden
        input_gradient = torch.empty(passes.rows, passes.sizes[0])
        rows = torch.empty_like(input_gradient) if inputs is None else torch.from_numpy(inputs)
        assert len(hidden) >= passes.hidden_size
        assert rows.shape == input_gradient.shape
        outputs, gradient = torch.empty(2, passes.rows, passes.sizes[-1])
        self._flat_gradient = torch.empty_like(flat)
        # The bound calls hold only addresses, so this keeps the parameters' memory alive.
        self._flat = flat.detach()
        read = self._flat, rows, hidden
        self._forward = passes.bind("forward", *read, outputs)
        self._to_parameters = passes.bind("backward", *read, gradient, self._flat_gradient, None)
        self._to_inputs = passes.bind("backward", *read, gradient, None, input_gradient)
        self.inputs: Array = rows.numpy()
        self._gradient = gradient.numpy()
        self._outputs: Array = outputs.numpy()
        self._input_gradient: Array = input_gradient.numpy()

    def __call__(self, *columns: Array) -> Array:
        """Return the outputs for `inputs`, after filling those with any given blocks of columns."""
        if columns:
            np.concatenate(columns, axis=1, out=self.inputs)
        self._forward()
        return self._outputs

    def parameter_gradient(self, gradient: Array) -> Tensor:
        """Return the gradient of the flat parameters, given that of the outputs."""
        self._gradient[:] = gradient
        self._to_parameters()
        return self._flat_gradient

    def input_gradient(self, gradient: Array | float) -> Array:
        """Return the gradient of the inputs, given that of the outputs."""
        self._gradient[:] = gradient
        self._to_inputs()
        return self._input_gradient


@cache
def _scratch(exponent: int) -> Tensor:
    """Return 2**exponent floats of scratch memory, which networks share so that it stays cached."""
    return torch.empty(2**exponent, dtype=torch.float32)
