"""Several networks called as one: [members, ..., inputs] to [members, ..., outputs]."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn

from goalrl.nn.kernels import acting_kernels
from goalrl.nn.mlp import MLP
from goalrl.nn.passes import TunedPass, passes_for


class Stack(nn.Module, ABC):
    def forward(self, inputs: Tensor) -> Tensor:
        return self.run(inputs.flatten(1, -2)).view(*inputs.shape[:-1], -1)

    @abstractmethod
    def run(self, inputs: Tensor) -> Tensor:
        """For [members, rows, inputs]."""

    @abstractmethod
    def only(self, member: int) -> "Stack":
        """A copy with that one member."""


def make_stack(make: Callable[[int], nn.Module], inputs: int, members: int, shared: bool) -> Stack:
    """`make` gives one network, from its number of inputs."""
    if shared and members > 1:
        network = make(inputs + members)
        return Shared(network, torch.eye(members, device=next(network.parameters()).device))
    networks = [make(inputs) for _ in range(members)]
    dense = [network for network in networks if type(network) is MLP]
    return Dense(dense) if dense else Separate(networks)


class Dense(Stack):
    """Each row of `flat` is laid out as an MLP's. All members are one node of autograd."""

    def __init__(self, networks: Sequence[MLP]) -> None:
        super().__init__()
        first = networks[0]
        self._sizes, self._kernels, self._layer_norm = first.sizes, first.kernels, first.layer_norm
        self.flat = nn.Parameter(torch.stack([network.flat.detach() for network in networks]))

    def run(self, inputs: Tensor) -> Tensor:
        kernels = self._kernels
        if kernels is None and torch.is_inference_mode_enabled() and not self._layer_norm:
            kernels = acting_kernels()
        if kernels is None or not inputs.is_cpu:
            return self._in_autograd(inputs)
        # The kernels trust their arguments.
        assert (len(inputs), inputs.shape[2]) == (len(self.flat), self._sizes[0])
        assert inputs.dtype == self.flat.dtype == torch.float32
        passes = passes_for(self._sizes, kernels, inputs.shape[1])
        if not torch.is_grad_enabled():
            return passes.forward(self.flat, inputs.contiguous())[0]
        outputs: Tensor = TunedPass.apply(inputs.contiguous(), self.flat, passes)  # type: ignore[no-untyped-call]
        return outputs

    def only(self, member: int) -> "Dense":
        copy = deepcopy(self)
        copy.flat = nn.Parameter(self.flat[member : member + 1].detach().clone())
        return copy

    def _in_autograd(self, values: Tensor) -> Tensor:
        shapes = list(pairwise(self._sizes))
        sizes = [size for rows, columns in shapes for size in (rows * columns, columns)]
        pieces = self.flat.split_with_sizes(sizes, dim=1)
        for layer, (shape, weight, bias) in enumerate(
            zip(shapes, pieces[::2], pieces[1::2], strict=True)
        ):
            if layer:
                values = (
                    torch.layer_norm(values, shape[:1]) if self._layer_norm else values
                ).relu()
            values = torch.baddbmm(bias.unsqueeze(1), values, weight.unflatten(1, shape))
        return values


class Separate(Stack):
    """Networks of any kind, one after the other."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(networks)

    def run(self, inputs: Tensor) -> Tensor:
        return torch.stack([network(inputs[index]) for index, network in enumerate(self.members)])

    def only(self, member: int) -> "Separate":
        return Separate([deepcopy(self.members[member])])


class Shared(Stack):
    """One network for all, whose inputs end in a code that says which member asks."""

    codes: Tensor

    def __init__(self, network: nn.Module, codes: Tensor) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("codes", codes, persistent=False)

    def run(self, inputs: Tensor) -> Tensor:
        codes = self.codes.unsqueeze(1).expand(-1, inputs.shape[1], -1)
        outputs: Tensor = self.network(torch.cat([inputs, codes], dim=2).flatten(0, 1))
        return outputs.reshape(*inputs.shape[:2], -1)

    def only(self, member: int) -> "Shared":
        return Shared(deepcopy(self.network), self.codes[member : member + 1].clone())


def side_by_side(*parts: Tensor) -> Tensor:
    """Along the last axis, with the others broadcast."""
    shape = [max(sizes) for sizes in zip(*(part.shape[:-1] for part in parts), strict=True)]
    return torch.cat([part.expand(*shape, -1) for part in parts], dim=-1)
