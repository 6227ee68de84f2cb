"""Amortized Stein variational gradient descent (Liu and Wang 2016; Wang and Liu 2016)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_NARROWEST = 1e-3


def stein_loss(particles: Tensor, log_density: Callable[[Tensor], Tensor]) -> Tensor:
    """Its gradient moves the sampler that gave the `particles` toward the density.

    They are [members, particles, rows, entries]. The first half are held fixed, and show the
    others where the density rises and where it is crowded.
    """
    fixed, moved = particles.chunk(2, dim=1)
    fixed = fixed.detach().requires_grad_()
    (slopes,) = torch.autograd.grad(log_density(fixed).sum(), fixed)
    return -(moved * stein_directions(fixed.detach(), slopes, moved.detach())).sum(dim=-1)


def stein_directions(fixed: Tensor, slopes: Tensor, moved: Tensor) -> Tensor:
    """With a Gaussian kernel whose width follows each row's median distance."""
    gaps = moved.unsqueeze(1) - fixed.unsqueeze(2)
    squares = gaps.square().sum(dim=-1, keepdim=True)
    median = squares.flatten(1, 2).median(dim=1, keepdim=True).values.unsqueeze(1)
    width = (median / math.log(fixed.shape[1] + 1)).clamp_min(_NARROWEST)
    return ((-squares / width).exp() * (slopes.unsqueeze(2) + gaps * (2 / width))).mean(dim=1)
