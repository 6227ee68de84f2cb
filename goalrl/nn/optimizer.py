"""Adam over all ranks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from goalrl.core.protocols import Communicator
from goalrl.core.settings import Settings


class OptimizerConfig(Settings):
    learning_rate: PositiveFloat = 1e-3
    gradient_clip: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    schedule_updates: PositiveInt = 100_000
    schedule_end: Annotated[float, Field(ge=0, le=1)] = 0.1
    schedule_warmup: NonNegativeInt = 0

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        if self.schedule == "constant":
            yield "with a constant schedule", ("schedule_updates", "schedule_end")

    def rate_after(self, steps: int) -> float:
        """The learning rate of an optimizer that has made so many steps."""
        if steps < self.schedule_warmup:
            return self.learning_rate * (steps + 1) / self.schedule_warmup
        if self.schedule == "constant":
            return self.learning_rate
        done = min((steps - self.schedule_warmup) / self.schedule_updates, 1)
        left = 1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
        return self.learning_rate * (self.schedule_end + (1 - self.schedule_end) * left)


class Optimizer(nn.Module):
    """Every learned value goes through `apply_gradients`, which is what keeps the ranks identical.

    It is a module only so that its learner's `state_dict` has its moments.
    """

    means: Tensor
    squares: Tensor
    count: Tensor

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        config: OptimizerConfig,
        communicator: Communicator,
    ) -> None:
        super().__init__()
        self._learned = [parameter for parameter in parameters if parameter.requires_grad]
        self._values = [parameter.detach() for parameter in self._learned]
        self._config = config
        self._scheduled = config.schedule != "constant" or config.schedule_warmup > 0
        # A lone number, such as a temperature, is no weight.
        self._decaying = [value for value in self._values if value.ndim and config.weight_decay]
        self._communicator = communicator
        size = sum(value.numel() for value in self._values)
        for name, shape in (("means", (size,)), ("squares", (size,)), ("count", ())):
            self.register_buffer(name, self._values[0].new_zeros(shape))
        self._means, self._squares = self._pieces(self.means), self._pieces(self.squares)
        self._counts = [self.count] * len(self._values)

    def gradients(self, loss: Tensor) -> Sequence[Tensor]:
        return torch.autograd.grad(loss, self._learned, materialize_grads=True)

    def averaged(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """Over all ranks, in one message."""
        if self._communicator.size == 1:
            return [gradient.contiguous() for gradient in gradients]
        vectors = [gradient.ravel() for gradient in gradients]
        flat = (vectors[0] if len(vectors) == 1 else torch.cat(vectors)).cpu()
        self._communicator.average(flat.numpy())
        return self._pieces(flat.to(gradients[0].device))

    def step(self, loss: Tensor) -> None:
        self.apply_gradients(self.gradients(loss))

    def apply_gradients(self, own: Sequence[Tensor]) -> None:
        """One step, from this rank's gradient for each parameter."""
        config, gradients = self._config, self.averaged(own)
        if config.gradient_clip is not None:
            shrinkage = (config.gradient_clip / nn.utils.get_total_norm(gradients)).clamp_max(1)
            gradients = [gradient * shrinkage for gradient in gradients]
        rate = config.rate_after(int(self.count)) if self._scheduled else config.learning_rate
        for value in self._decaying:
            value.mul_(1 - rate * config.weight_decay)
        self._counts[0] += 1
        # The kernel behind torch.optim.Adam(fused=True), without that class's cost per call.
        torch._fused_adam_(
            self._values,
            gradients,
            self._means,
            self._squares,
            [],
            self._counts,
            lr=rate,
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
