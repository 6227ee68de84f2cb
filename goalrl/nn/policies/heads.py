"""This module handles multi-dimensional discrete actions, with an output head for each dimension.

An action's Q-value is the mean of its dimensions' values, as in Seyde et al. (2023), "Solving
Continuous Control via Q-learning". So the best action is found head by head, and the cost grows
with the sum of the dimensions' choices and not with their product.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_NEAREST_SHARE = 0.1
_WEIGHT_PER_DIFFERENCE = 0.2


class Heads:
    """This describes how a network's outputs divide into a head for each action dimension.

    A *table* has Q-values or logits, in the shape [rows, choices of all heads, ...]. Actions have
    the shape [rows, heads], or [rows] if there is only one head.
    """

    def __init__(self, counts: Sequence[int]) -> None:
        self.count = len(counts)
        self.max_entropy = sum(map(math.log, counts)) / self.count
        """This is the entropy of a uniform policy, averaged over the heads."""
        self.counts = list(counts)
        sizes, choices = torch.tensor(counts), torch.arange(max(counts))
        self._starts = sizes.cumsum(0) - sizes
        self._padding = choices >= sizes[:, None]
        self._columns = (self._starts[:, None] + choices).masked_fill(self._padding, 0)

    def apart(self, table: Tensor) -> Tensor:
        """Return a table as [rows, heads, choices], with shorter heads padded by minus infinity."""
        if len(set(self.counts)) == 1:
            return table.reshape(table.shape[0], self.count, self.counts[0])
        columns, padding = self._columns.to(table.device), self._padding.to(table.device)
        return table[:, columns].masked_fill(padding, -math.inf)

    def best(self, table: Tensor) -> Tensor:
        """Return the greedy action for each row of a table."""
        return table.argmax(dim=1) if self.count == 1 else self.apart(table).argmax(dim=2)

    def highest(self, table: Tensor) -> Tensor:
        """Return the value of the greedy action for each row of a table."""
        return self.mean(self.apart(table).amax(dim=2))

    def max_entropy_among(self, allowed: Tensor | None) -> Tensor | float:
        """Return the entropy of a uniform choice among allowed actions, as a mean of all heads."""
        if allowed is None:
            return self.max_entropy
        return (self.apart(allowed.float()) > 0).sum(dim=2).log().mean()

    def columns(self, actions: Tensor) -> Tensor:
        """Return the table's column of each choice in the actions, as [rows, heads]."""
        if self.count == 1:
            return actions.unsqueeze(1)
        return actions + self._starts.to(actions.device)

    def picked(self, table: Tensor, actions: Tensor) -> Tensor:
        """Return each head's entry for the row's action, as [rows, heads, ...]."""
        index = self.columns(actions).view(-1, self.count, *[1] * (table.ndim - 2))
        return table.gather(1, index.expand(-1, -1, *table.shape[2:]))

    def chosen(self, table: Tensor, actions: Tensor) -> Tensor:
        """Return the value of each row's action, which is the mean of its heads' entries."""
        return self.mean(self.picked(table, actions))

    def mean(self, by_head: Tensor) -> Tensor:
        """Average values of shape [rows, heads, ...] over the heads."""
        return by_head.squeeze(1) if self.count == 1 else by_head.mean(dim=1)

    def relevance(self, table: Tensor, actions: Tensor) -> Tensor:
        """Return loss weights that fall as a row's action differs from the greedy one in `table`.

        A mean of heads cannot fit all actions where dimensions interact, as two opposed buttons do.
        It can fit those that differ from the greedy action in one dimension, which is all that each
        head needs.
        """
        differing = (self.best(table) != actions).sum(dim=1).float()
        # With many heads few rows differ in only one, so the nearest tenth gets full weight.
        near = differing.kthvalue(math.ceil(_NEAREST_SHARE * len(differing))).values.clamp_min(1)
        weights: Tensor = _WEIGHT_PER_DIFFERENCE ** (differing - near).relu()
        return weights / weights.mean()

    def centered(self, table: Tensor, around: Tensor) -> Tensor:
        """Return the table with each head's mean shifted to `around`, as in a dueling network."""
        heads = table.split(self.counts, dim=1)
        return torch.cat([around + head - head.mean(dim=1, keepdim=True) for head in heads], dim=1)

    def log_softmax(self, logits: Tensor) -> Tensor:
        """Return log-probabilities in the layout of `logits`, normalized within each head."""
        if self.count == 1:
            return logits.log_softmax(dim=1)
        return self.apart(logits).log_softmax(dim=2)[:, ~self._padding.to(logits.device)]

    def sample(self, logits: Tensor, generator: torch.Generator) -> Tensor:
        """Sample an action from the softmax of each head's logits."""
        probabilities = self.apart(logits).softmax(dim=2).flatten(0, 1)
        return (
            torch.multinomial(probabilities, 1, generator=generator).view(-1, self.count).squeeze(1)
        )
