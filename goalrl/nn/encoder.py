"""From states and tasks to the networks' input."""

import numpy as np
import torch
from torch import Tensor, nn

from goalrl.core.data import Array, State
from goalrl.core.protocols import Communicator
from goalrl.nn.normalizer import Normalizer


class Encoder(nn.Module):
    """Features are the observation, the masked goal, the masked goal - achieved, and the task."""

    def __init__(self, observation_size: int, masks: Array) -> None:
        super().__init__()
        self._masks = np.hstack([np.ones((len(masks), observation_size)), masks, masks])
        self._mask_table = torch.from_numpy(self._masks).float()
        self._task_codes = torch.eye(len(masks))
        self.normalizer = Normalizer(self._masks.shape[1])
        self.size = self._masks.shape[1] + len(masks)

    def forward(self, state: State, tasks: Array) -> Tensor:
        rows = torch.from_numpy(tasks.astype(np.int64, copy=False))
        values = self.normalizer(torch.from_numpy(_columns(state)))
        values *= self._mask_table.index_select(0, rows)
        return torch.cat([values, self._task_codes.index_select(0, rows)], dim=1)

    def update(self, state: State, tasks: Array, communicator: Communicator) -> None:
        self.normalizer.update(_columns(state), self._masks[tasks], communicator)


def _columns(state: State) -> Array:
    difference = np.subtract(state.desired, state.achieved, dtype=np.float32)
    return np.concatenate([state.observation, state.desired, difference], axis=1, dtype=np.float32)
