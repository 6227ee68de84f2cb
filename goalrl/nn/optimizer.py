"""Adam over all ranks."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from goalrl.core.protocols import Communicator


class Optimizer(nn.Module):
    """Every learned value goes through `step`, which is what keeps the ranks identical.

    It is a module only so that its learner's `state_dict` has its moments.
    """

    means: Tensor
    squares: Tensor
    count: Tensor

    def __init__(
        self, parameters: Iterable[nn.Parameter], learning_rate: float, communicator: Communicator
    ) -> None:
        super().__init__()
        self._learned = [parameter for parameter in parameters if parameter.requires_grad]
        self._values = [parameter.detach() for parameter in self._learned]
        self._learning_rate = learning_rate
        self._communicator = communicator
        size = sum(value.numel() for value in self._values)
        for name, shape in (("means", (size,)), ("squares", (size,)), ("count", ())):
            self.register_buffer(name, self._values[0].new_zeros(shape))
        self._means, self._squares = self._pieces(self.means), self._pieces(self.squares)
        self._counts = [self.count] * len(self._values)

    def gradients(self, loss: Tensor) -> list[Tensor]:
        """The loss's gradient for each parameter, averaged over ranks in one message."""
        gradients = torch.autograd.grad(loss, self._learned)
        if self._communicator.size == 1:
            return [gradient.contiguous() for gradient in gradients]
        vectors = [gradient.ravel() for gradient in gradients]
        flat = (vectors[0] if len(vectors) == 1 else torch.cat(vectors)).cpu()
        self._communicator.average(flat.numpy())
        return self._pieces(flat.to(loss.device))

    def step(self, loss: Tensor) -> None:
        gradients = self.gradients(loss)
        self._counts[0] += 1
        # The kernel behind torch.optim.Adam(fused=True), without that class's cost per call.
        torch._fused_adam_(
            self._values,
            gradients,
            self._means,
            self._squares,
            [],
            self._counts,
            lr=self._learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def _pieces(self, flat: Tensor) -> list[Tensor]:
        pieces = flat.split_with_sizes([value.numel() for value in self._values])
        return [piece.view_as(value) for piece, value in zip(pieces, self._values, strict=True)]
