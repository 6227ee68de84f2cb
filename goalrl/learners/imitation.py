"""Imitation terms that learners add to their losses."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from goalrl.nn.batch import Imitated


def cloning_loss(
    imitated: Imitated, actions: Tensor, critic: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """The squared distance to the policy's `actions`, with the Q-filter of Nair et al. 2018."""
    losses = (actions - imitated.actions).square().sum(dim=1)
    if imitated.filtered is None:
        return losses.mean()
    with torch.no_grad():
        both = critic(imitated.features.repeat(2, 1), torch.cat([imitated.actions, actions]))
        shown, own = both.amin(dim=0).chunk(2)
    return (losses * (~imitated.filtered | (shown > own))).mean()


def margin_loss(imitated: Imitated, values: Tensor, margin: float) -> Tensor:
    """How far the shown action is from leading all `values` by `margin`, with CLIC's filter."""
    shown = functional.one_hot(imitated.actions, values.shape[1])
    losses = (values + margin * (1 - shown)).amax(dim=1) - (values * shown).sum(dim=1)
    return advantage_filtered(losses, imitated, lambda: values)


def advantage_filtered(losses: Tensor, imitated: Imitated, values: Callable[[], Tensor]) -> Tensor:
    """The mean, with a filtered row counting only if its return exceeds every action's value."""
    if imitated.filtered is None:
        return losses.mean()
    assert imitated.returns is not None
    return (losses * (~imitated.filtered | (imitated.returns > values().amax(dim=1)))).mean()
