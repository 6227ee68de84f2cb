"""This module implements one AdamW step, in a compiled kernel or else in torch."""

import torch
from torch import Tensor

from goalrl.nn.native.kernels import acting_kernels, library

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


def adam_step(
    value: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    *,
    count: int,
    rate: float,
    decay: float,
) -> None:
    """Update `value` and its moments, `mean` and `square`, in place by one AdamW step.

    The tensors must be contiguous, and have the same dtype and size. `count` is the number of this
    step, starting at 1. `rate` is the learning rate, and `decay` the weight decay.
    """
    decay_factor, step_size = 1 - rate * decay, rate / (1 - _BETA1**count)
    correction = 1 / (1 - _BETA2**count)
    if value.is_cpu and value.dtype == torch.float32 and (kernels := acting_kernels()):
        assert gradient.is_cpu
        assert gradient.nbytes == value.nbytes
        addresses = value.data_ptr(), gradient.data_ptr(), mean.data_ptr(), square.data_ptr()
        library(kernels.instructions).adam(
            value.numel(), *addresses, decay_factor, step_size, correction
        )
        return
    mean.lerp_(gradient, 1 - _BETA1)
    square.mul_(_BETA2).addcmul_(gradient, gradient, value=1 - _BETA2)
    value.detach().mul_(decay_factor).addcdiv_(
        mean, (square * correction).sqrt_().add_(_EPSILON), value=-step_size
    )
