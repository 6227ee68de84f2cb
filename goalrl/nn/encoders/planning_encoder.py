"""The encoder for planning, which keeps state and goal apart so that a model serves every goal.

A task's goal mask marks the entries of the goal vector that the task uses.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from goalrl.core.data import Array, Image, State
from goalrl.core.protocols import Communicator
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.rows import joined, relative


class FeatureLayout(NamedTuple):
    """The order of a planning encoder's features.

    They are the pixels of the `images`, those of any desired goal image, the observation, the
    achieved goal, the desired goal and the one-hot task.
    """

    images: Sequence[Image]
    goal_image: Image | None
    observation_size: int
    masks: Array
    """Each task's row marks the entries of the goal that count for it."""

    @property
    def state_size(self) -> int:
        """Return the number of features that describe the state."""
        return self._sizes[0] + self.observation_size + self._sizes[3]

    def split_state(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return all features of the state, and those of the achieved goal alone."""
        pixels, _, observation, achieved, _, _ = features.split(self._sizes, dim=1)
        return torch.cat([pixels, observation, achieved], dim=1), achieved

    def split_goal(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the desired goal's pixels, the desired goal's vector, and the one-hot task."""
        _, pixels, _, _, desired, tasks = features.split(self._sizes, dim=1)
        return pixels, desired, tasks

    @property
    def _sizes(self) -> list[int]:
        """Return the width of each group of features, in their order."""
        tasks, goal = self.masks.shape
        pixels = sum(image.size for image in self.images)
        pictured = 0 if self.goal_image is None else self.goal_image.size
        return [pixels, pictured, self.observation_size, goal, goal, tasks]


class PlanningEncoder(Encoder):
    """Encodes the achieved and the desired goal in the same units, and unmasked by the task."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        size, goal = self.observation_size, len(self.goal_origin)
        masks = self.input_masks[:, size : size + goal].copy()
        counted = masks.any(axis=0)
        self.input_masks[:, size:] = np.concatenate([counted * self.sees_achieved, counted])
        self._mask_table = torch.from_numpy(self.input_masks).float()
        goal_image = self.images[-1] if self.goal_is_image else None
        self.layout = FeatureLayout(
            self.images[: len(self.images) - bool(goal_image)], goal_image, size, masks
        )

    def _update_statistics(self, state: State, tasks: Array, communicator: Communicator) -> None:
        """Give both goals the same statistics, from achieved and desired values in turn."""
        if self._goal_is_vector:
            turns = self.layout.masks[tasks] * (np.arange(len(tasks))[:, None] % 2)
            goals = np.where(turns, state.desired, state.achieved)
            state = state._replace(achieved=goals, desired=goals)
        super()._update_statistics(state, tasks, communicator)

    def _vector_inputs(self, state: State) -> Any:
        """Return the observation, the achieved goal and the desired goal, before normalizing."""
        observation = relative(state.observation, self.observation_origin)
        if not self._goal_is_vector:
            return observation
        goals = (relative(goal, self.goal_origin) for goal in (state.achieved, state.desired))
        return joined([observation, *goals])

    def _image_features(self, state: State) -> Tensor:
        """Return the pixels of the observed images, then those of any achieved and desired goal."""
        images = self._frames(state) + [state.achieved, state.desired] * self.goal_is_image
        return torch.as_tensor(joined(images)).div_(255)
