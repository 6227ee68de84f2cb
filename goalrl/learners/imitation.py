"""Imitation terms that learners add to their losses."""

from collections.abc import Callable

import torch
from torch import Tensor

from goalrl.nn.batch import Imitated
from goalrl.nn.heads import Heads


def squared_distances(actions: Tensor, shown: Tensor) -> Tensor:
    return (actions - shown).square().sum(dim=1)


def cloning_loss(
    imitated: Imitated, actions: Tensor, critic: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """The squared distance to the policy's `actions`, with the Q-filter of Nair et al. 2018."""
    losses = squared_distances(actions, imitated.actions)
    if imitated.filtered is None:
        return losses.mean()
    with torch.no_grad():
        both = critic(imitated.features.repeat(2, 1), torch.cat([imitated.actions, actions]))
        shown, own = both.amin(dim=0).chunk(2)
    return (losses * (~imitated.filtered | (shown > own))).mean()


def margin_loss(imitated: Imitated, values: Tensor, heads: Heads, margin: float) -> Tensor:
    """How far the shown action is from leading all `values` by `margin`, with CLIC's filter."""
    margins = torch.full_like(values, margin).scatter_(1, heads.columns(imitated.actions), 0)
    losses = heads.highest(values + margins) - heads.chosen(values, imitated.actions)
    return advantage_filtered(losses, imitated, lambda: heads.highest(values))


def advantage_filtered(losses: Tensor, imitated: Imitated, best: Callable[[], Tensor]) -> Tensor:
    """The mean, with a filtered row counting only if its return exceeds the `best` value."""
    if imitated.filtered is None:
        return losses.mean()
    assert imitated.returns is not None
    return (losses * (~imitated.filtered | (imitated.returns > best()))).mean()
