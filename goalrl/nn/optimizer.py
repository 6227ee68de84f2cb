"""Adam over all ranks."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from goalrl.core.protocols import Communicator


class Optimizer:
    """Every learned value goes through `step`, which is what keeps the ranks identical."""

    def __init__(
        self, parameters: Iterable[nn.Parameter], learning_rate: float, communicator: Communicator
    ) -> None:
        self._parameters = list(parameters)
        self._values = [parameter.detach() for parameter in self._parameters]
        self._learning_rate = learning_rate
        self._communicator = communicator
        self._means = [torch.zeros_like(value) for value in self._values]
        self._squares = [torch.zeros_like(value) for value in self._values]
        self._count = torch.zeros((), device=self._values[0].device)

    def gradients(self, loss: Tensor) -> list[Tensor]:
        """The loss's gradient for each parameter, averaged over ranks in one message."""
        gradients = torch.autograd.grad(loss, self._parameters)
        if self._communicator.size == 1:
            return [gradient.contiguous() for gradient in gradients]
        vectors = [gradient.ravel() for gradient in gradients]
        flat = (vectors[0] if len(vectors) == 1 else torch.cat(vectors)).cpu()
        self._communicator.average(flat.numpy())
        pieces = flat.to(loss.device).split_with_sizes([value.numel() for value in self._values])
        return [piece.view_as(value) for piece, value in zip(pieces, self._values, strict=True)]

    def step(self, loss: Tensor) -> None:
        gradients = self.gradients(loss)
        self._count += 1
        # The kernel behind torch.optim.Adam(fused=True), without that class's cost per call.
        torch._fused_adam_(
            self._values,
            gradients,
            self._means,
            self._squares,
            [],
            [self._count] * len(gradients),
            lr=self._learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
