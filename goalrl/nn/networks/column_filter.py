"""This module has a network that never sees some of its inputs, such as privileged features."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


class ColumnFilter(nn.Module):
    """This leaves the `hidden` columns out of a row of `inputs`, and gives a network the others.

    `make` builds that network from its number of inputs.
    """

    def __init__(
        self, inputs: int, hidden: Sequence[int], make: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        kept = torch.ones(inputs + 2, dtype=torch.int)
        kept[[0, -1, *(column + 1 for column in hidden)]] = 0
        # Slices copy thousands of pixels much faster than indices do.
        self._spans = kept.diff().nonzero().view(-1, 2).tolist()
        self.network = make(inputs - len(hidden))

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the network's outputs for the columns that it may see."""
        seen = [inputs[:, start:stop] for start, stop in self._spans]
        outputs: Tensor = self.network(torch.cat(seen, dim=1))
        return outputs
