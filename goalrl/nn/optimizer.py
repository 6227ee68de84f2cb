"""This module has the AdamW optimizer, which averages gradients over all MPI ranks.

See Kingma and Ba (2015), "Adam: A Method for Stochastic Optimization", and Loshchilov and Hutter
(2019), "Decoupled Weight Decay Regularization".
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from goalrl.core.errors import InputError
from goalrl.core.protocols import Communicator
from goalrl.core.settings import Settings
from goalrl.nn.native.adam import adam_step


class OptimizerConfig(Settings):
    """These are the hyperparameters of a learner's Adam optimizers.

    Attributes:
        learning_rate: The learning rate of Adam.
        schedule: The learning rate schedule. With `"linear"` or `"cosine"`, the rate decays to
            `learner.schedule_end` times its initial value and then stays there.
        schedule_updates: The number of steps of each optimizer over which the learning rate decays.
            With 0, it decays over the run's whole budget. PPO takes one such step for each
            minibatch.
        schedule_end: The final learning rate of a schedule, as a fraction of the initial one.
        schedule_warmup: The number of optimizer steps in which the learning rate rises from zero,
            before the schedule begins.
        gradient_clip: The largest norm of an optimizer's gradient. Gradients are clipped after they
            have been averaged over the MPI ranks.
        weight_decay: The decoupled weight decay, as in AdamW.
    """

    learning_rate: PositiveFloat = 1e-3
    gradient_clip: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    schedule_updates: NonNegativeInt = 100_000
    schedule_end: Annotated[float, Field(ge=0, le=1)] = 0.1
    schedule_warmup: NonNegativeInt = 0

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        if self.schedule == "constant":
            yield "with a constant schedule", ("schedule_updates", "schedule_end")

    def learning_rate_after(self, steps: int, progress: float = 0.0) -> float:
        """Return the learning rate after `steps` optimizer steps.

        If `schedule_updates` is 0, the schedule follows `progress`, the fraction of the run's
        budget that is spent.
        """
        if steps < self.schedule_warmup:
            return self.learning_rate * (steps + 1) / self.schedule_warmup
        if self.schedule == "constant":
            return self.learning_rate
        length = self.schedule_updates
        done = min((steps - self.schedule_warmup) / length if length else progress, 1)
        left = 1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
        return self.learning_rate * (self.schedule_end + (1 - self.schedule_end) * left)


class Optimizer(nn.Module):
    """This is AdamW with gradient clipping, on gradients that are averaged over all ranks.

    Every learned value is changed by `apply_gradients`, which keeps the ranks identical. The class
    is a module only so that its learner's `state_dict` includes the `count` of steps, and Adam's
    first and second moments, `means` and `squares`.

    On one rank a step reads nothing from the parameters' device, so it never waits for a GPU.
    """

    means: Tensor
    squares: Tensor

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        config: OptimizerConfig,
        communicator: Communicator,
    ) -> None:
        super().__init__()
        self._learned = [
            parameter for parameter in dict.fromkeys(parameters) if parameter.requires_grad
        ]
        if any(parameter.is_complex() for parameter in self._learned):
            raise InputError("the optimizer takes no complex parameters. Use pairs of real ones.")
        self._config = config
        self.progress = 0.0
        self._communicator = communicator
        self._dtype = reduce(
            torch.promote_types, [parameter.dtype for parameter in self._learned], torch.float32
        )
        size = sum(parameter.numel() for parameter in self._learned)
        self._joined = torch.empty(size, dtype=self._dtype, device=self._learned[0].device)
        self._joined_parts = self._unflatten(self._joined)
        for name in ("means", "squares"):
            self.register_buffer(name, torch.zeros_like(self._joined))
        # A buffer would move to the parameters' device, and reading it there would wait for that.
        self._count = np.zeros((), np.int64)
        self._means, self._squares = self._unflatten(self.means), self._unflatten(self.squares)
        # Weight decay does not apply to a scalar parameter, such as an entropy temperature.
        self._decays = [config.weight_decay * bool(value.ndim) for value in self._learned]

    @property
    def count(self) -> int:
        """Return the number of steps taken so far."""
        return int(self._count)

    @property
    def rate(self) -> float:
        """Return the learning rate of the next step."""
        return self._config.learning_rate_after(self.count, self.progress)

    def gradients(self, loss: Tensor) -> Sequence[Tensor]:
        """Return this rank's gradient of the loss for each parameter, or zeros if it is unused."""
        return torch.autograd.grad(loss, self._learned, materialize_grads=True)

    def averaged(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return the gradients averaged over all ranks in a single all-reduce, and then clipped.

        They are valid until the next call.
        """
        gradients = list(map(self._contiguous, gradients))
        limit, shared = self._config.gradient_clip, self._communicator.size > 1
        if limit is None and not shared:
            return gradients
        if len(gradients) == 1:
            flat = gradients[0].view(-1)
        else:
            flat = torch.cat([gradient.view(-1) for gradient in gradients], out=self._joined)
            gradients = self._joined_parts
        if shared:
            # MPI reads the host's memory.
            self._communicator.average((on_host := flat.cpu()).numpy())
            if on_host is not flat:
                flat.copy_(on_host)
        if limit is not None:
            flat.mul_(flat.dot(flat).rsqrt_().mul_(limit).clamp_max_(1))
        return gradients

    def step(self, loss: Tensor) -> None:
        """Take one optimizer step that reduces `loss`."""
        self.apply_gradients(self.gradients(loss))

    def apply_gradients(self, local_gradients: Sequence[Tensor]) -> None:
        """Take one optimizer step, given this rank's gradients, which it may overwrite."""
        gradients, rate, count = self.averaged(local_gradients), self.rate, self.count + 1
        self._count.fill(count)
        state = zip(self._learned, self._decays, gradients, self._means, self._squares, strict=True)
        for parameter, decay, gradient, mean, square in state:
            value = self._contiguous(parameter)
            adam_step(value, gradient, mean, square, count=count, rate=rate, decay=decay)
            if value is not parameter:
                parameter.detach().copy_(value)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Add the moments and the count of steps to a state dict."""
        super()._save_to_state_dict(state, prefix, keep_vars)
        state[f"{prefix}count"] = torch.tensor(self.count)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        """Restore the moments and the count of steps from this module's copy of a state dict."""
        if (key := f"{prefix}count") in state:
            self._count.fill(int(state.pop(key)))
        else:
            _, _, missing_keys, *_ = others
            missing_keys.append(key)
        super()._load_from_state_dict(state, prefix, *others)

    def _contiguous(self, tensor: Tensor) -> Tensor:
        """Return the tensor as contiguous memory of the optimizer's dtype, copying only if needed.

        The Adam kernel reads raw memory, and ignores strides and types.
        """
        fits = tensor.dtype == self._dtype and tensor.is_contiguous()
        return tensor if fits else tensor.detach().to(self._dtype).contiguous()

    def _unflatten(self, flat: Tensor) -> list[Tensor]:
        """Split a flat vector into views that have the shapes of the parameters."""
        pieces = flat.split_with_sizes([value.numel() for value in self._learned])
        return [piece.view(value.shape) for piece, value in zip(pieces, self._learned, strict=True)]
