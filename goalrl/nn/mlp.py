"""A ReLU network whose parameters are one flat vector."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from goalrl.nn.products import Products

Layers = list[tuple[Tensor, Tensor]]


class MLP(nn.Module):
    """`flat` holds each layer's weight, as [inputs, outputs], and then its bias.

    With `products`, the whole network is one autograd node with a written-out backward pass, and
    hidden layers run in the products' number type. Without, it is plain float32 autograd.
    """

    def __init__(self, sizes: Sequence[int], products: Products | None = None) -> None:
        super().__init__()
        self.shapes = list(pairwise(sizes))
        self.products = products
        self._piece_sizes = [
            size for rows, columns in self.shapes for size in (rows * columns, columns)
        ]
        self.flat = nn.Parameter(torch.empty(sum(self._piece_sizes)))
        for weight, bias in self.layers(self.flat.detach()):
            bound = len(weight) ** -0.5
            weight.uniform_(-bound, bound)
            bias.uniform_(-bound, bound)
        self._cached_address = 0

    def layers(self, flat: Tensor) -> Layers:
        """Views of a vector that is laid out like the parameters."""
        pieces = flat.split_with_sizes(self._piece_sizes)
        return [
            (weight.view(shape), bias)
            for weight, bias, shape in zip(pieces[::2], pieces[1::2], self.shapes, strict=True)
        ]

    def forward(self, inputs: Tensor) -> Tensor:
        if self.products is None:
            *hidden, (last_weight, last_bias) = self.layers(self.flat)
            for weight, bias in hidden:
                inputs = torch.addmm(bias, inputs, weight).relu()
            return torch.addmm(last_bias, inputs, last_weight)
        if torch.is_grad_enabled():
            outputs: Tensor = _TunedPass.apply(inputs, self.flat, self)  # type: ignore[no-untyped-call]
            return outputs
        return _forward(inputs, self.working_layers(self.products.dtype), self.products)[0]

    def working_layers(self, dtype: torch.dtype) -> Layers:
        """Hidden layers in `dtype`. The last stays float32, since values need its precision."""
        flat = self.flat.detach()
        # Copying the module or moving it to a device leaves old views behind.
        if self._cached_address != flat.data_ptr():
            self._cached_address = flat.data_ptr()
            self._working = flat.to(dtype)
            self._working_layers = [*self.layers(self._working)[:-1], self.layers(flat)[-1]]
        elif dtype != flat.dtype:
            self._working.copy_(flat)
        return self._working_layers


def _forward(inputs: Tensor, layers: Layers, products: Products) -> tuple[Tensor, list[Tensor]]:
    """The outputs, and the input of each layer."""
    activations = [inputs.to(products.dtype)]
    for weight, bias in layers[:-1]:
        activations.append(products.hidden_layer(activations[-1], weight, bias))
    weight, bias = layers[-1]
    return torch.addmm(bias, activations[-1].float(), weight), activations


class _TunedPass(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, flat: Tensor, network: MLP) -> Tensor:
        assert network.products is not None
        context.network = network
        context.layers = network.working_layers(network.products.dtype)
        outputs, context.activations = _forward(inputs, context.layers, network.products)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        network, layers, activations = context.network, context.layers, context.activations
        products = network.products
        wants_inputs, wants_parameters, _ = context.needs_input_grad
        flat_gradient = torch.empty_like(network.flat) if wants_parameters else None
        targets = network.layers(flat_gradient) if wants_parameters else None

        if targets:
            torch.mm(activations[-1].float().T, gradient, out=targets[-1][0])
            torch.sum(gradient, 0, out=targets[-1][1])
        gradient = torch.mm(gradient, layers[-1][0].T).to(products.dtype)
        for index in reversed(range(len(layers) - 1)):
            _relu_backward(gradient, activations[index + 1], 0, grad_input=gradient)
            if targets:
                products.multiply_into(activations[index].T, gradient, targets[index][0])
                torch.sum(gradient, 0, dtype=torch.float32, out=targets[index][1])
            if index > 0 or wants_inputs:
                gradient = products.multiply(gradient, layers[index][0].T)
        return gradient.float() if wants_inputs else None, flat_gradient, None


_relu_backward = torch.ops.aten.threshold_backward.grad_input
