"""From states and tasks to the networks' input."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from goalrl.core.data import Array, Image, State
from goalrl.core.protocols import Communicator
from goalrl.nn.normalizer import Normalizer


class Encoder(nn.Module):
    """Features are the observation, the masked goal, the masked goal - achieved, and the task.

    Pixels come before them all, over 255: the `images`, and the last two if the goal is an image.
    """

    def __init__(
        self,
        observation_size: int,
        masks: Array,
        images: Sequence[Image] = (),
        goal_image: Image | None = None,
        normalizing: bool = True,
    ) -> None:
        super().__init__()
        self.observation_size = observation_size
        self.images = [*images, *([] if goal_image is None else [goal_image] * 2)]
        self._pictured_goal = goal_image is not None
        self._normalizing = normalizing
        masks = masks[:, :0] if self._pictured_goal else masks
        self._masks = np.hstack([np.ones((len(masks), observation_size)), masks, masks])
        self._mask_table = torch.from_numpy(self._masks).float()
        self._task_codes = torch.eye(len(masks))
        self.normalizer = Normalizer(self._masks.shape[1])
        self.size = sum(image.size for image in self.images) + self._masks.shape[1] + len(masks)

    def forward(self, state: State, tasks: Array) -> Tensor:
        rows = torch.from_numpy(tasks.astype(np.int64, copy=False))
        pixels = torch.from_numpy(self._pixels(state)) if self.images else None
        return self.features(torch.from_numpy(self._numbers(state)), pixels, rows)

    def features(self, numbers: Tensor, pixels: Tensor | None, tasks: Tensor) -> Tensor:
        """From float32 rows, which it may change."""
        values = self.normalizer(numbers) if self._normalizing else numbers
        values *= self._mask_table.index_select(0, tasks)
        pictured = [] if pixels is None else [pixels.div_(255)]
        return torch.cat([*pictured, values, self._task_codes.index_select(0, tasks)], dim=1)

    def update(self, state: State, tasks: Array, communicator: Communicator) -> None:
        self.normalizer.update(self._numbers(state), self._masks[tasks], communicator)

    def _numbers(self, state: State) -> Array:
        goals = [] if self._pictured_goal else _goals(state)
        return np.concatenate([state.observation, *goals], axis=1, dtype=np.float32)

    def _pixels(self, state: State) -> Array:
        seen = [] if state.images is None else [state.images]
        goals = _goals(state) if self._pictured_goal else []
        return np.concatenate([*seen, *goals], axis=1, dtype=np.float32)


def _goals(state: State) -> list[Array]:
    return [state.desired, np.subtract(state.desired, state.achieved, dtype=np.float32)]
