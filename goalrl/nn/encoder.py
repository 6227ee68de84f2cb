"""From states and tasks to the networks' input."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from goalrl.core.data import Array, Image, State
from goalrl.core.protocols import Communicator
from goalrl.nn.normalizer import Normalizer
from goalrl.nn.rows import difference, joined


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
        numbers, rows = self._numbers(state), torch.as_tensor(tasks)
        values = self.normalizer(numbers) if self._normalizing else numbers
        values *= self._mask_table.index_select(0, rows)
        pictured = [self._pixels(state).div_(255)] if self.images else []
        return torch.cat([*pictured, values, self._task_codes.index_select(0, rows)], dim=1)

    def update(self, state: State, tasks: Array, communicator: Communicator) -> None:
        self.normalizer.update(self._numbers(state).numpy(), self._masks[tasks], communicator)

    def _numbers(self, state: State) -> Tensor:
        return joined([state.observation, *([] if self._pictured_goal else _goals(state))])

    def _pixels(self, state: State) -> Tensor:
        seen = [] if state.images is None else [state.images]
        return joined([*seen, *(_goals(state) if self._pictured_goal else [])])


def _goals(state: State) -> list[Array]:
    return [state.desired, difference(state.desired, state.achieved)]
