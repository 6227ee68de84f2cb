"""One step of Adam, by torch's fused kernel where that is there and right."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor

_FIRST, _SECOND, _EPSILON = 0.9, 0.999, 1e-8
Step = Callable[[list[Tensor], list[Tensor], list[Tensor], list[Tensor], Tensor, float], None]
"""From values, gradients, both moments, the count as a float32, and the rate."""


def plain_step(
    values: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    count: Tensor,
    rate: float,
) -> None:
    first, second = (1 - decay ** float(count) for decay in (_FIRST, _SECOND))
    for value, gradient, mean, square in zip(values, gradients, means, squares, strict=True):
        mean.lerp_(gradient, 1 - _FIRST)
        square.mul_(_SECOND).addcmul_(gradient, gradient, value=1 - _SECOND)
        value.addcdiv_(mean, (square / second).sqrt_().add_(_EPSILON), value=-rate / first)


def fused_step(
    values: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    count: Tensor,
    rate: float,
) -> None:
    """The kernel behind torch.optim.Adam(fused=True), without that class's cost per call."""
    torch._fused_adam_(
        values,
        gradients,
        means,
        squares,
        [],
        [count] * len(values),
        lr=rate,
        beta1=_FIRST,
        beta2=_SECOND,
        weight_decay=0.0,
        eps=_EPSILON,
        amsgrad=False,
        maximize=False,
    )


@cache
def fastest_step() -> Step:
    """The fused one is private, so another version of torch may lack it or mean something else."""

    def result_of(step: Step) -> Tensor:
        state = torch.linspace(0.1, 2, 12, device="cpu").view(4, 3)
        values, gradients, means, squares = ([row] for row in state)
        step(values, gradients, means, squares, torch.tensor(3.0, device="cpu"), 0.1)
        return state

    with suppress(AttributeError, TypeError, RuntimeError):
        if torch.allclose(result_of(fused_step), result_of(plain_step), rtol=1e-4):
            return fused_step
    return plain_step
