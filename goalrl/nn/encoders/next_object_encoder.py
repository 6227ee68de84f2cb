"""The encoder for tasks with several objects, which shows the goal of the one to move next."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from goalrl.core.data import Array, State
from goalrl.core.moved_objects import MovedObjects
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.encoders.normalizer import CLIP


class NextObjectEncoder(Encoder):
    """Replaces the objects' goals by two ways: to the next object, and from there to its goal.

    From a sparse reward, a network is very slow to learn which object to attend to. With these
    features, what it learns of one object holds for all. They take the places of the end effector's
    goal and of its distance from that goal, which such a task does not use.
    """

    def __init__(self, objects: Mapping[int, MovedObjects], *arguments: Any) -> None:
        """Take each task's objects, followed by the arguments of `Encoder`."""
        super().__init__(*arguments)
        self._objects = objects

    def forward(self, state: State, tasks: Array) -> Tensor:
        features, sensed = super().forward(state, tasks), self.as_sensed(state)
        achieved, desired = (torch.as_tensor(goal) for goal in (sensed.achieved, sensed.desired))
        goals, gaps = self.observation_size, self.observation_size + len(self.goal_origin)
        for task, objects in self._objects.items():
            is_task = (torch.as_tensor(tasks) == task)[:, None]
            hidden = self._places(np.add.outer([goals, gaps], objects.positions).ravel())
            features = features * (1 - is_task * hidden.amax(0))
            chosen = torch.eye(len(objects.positions))[objects.next(achieved, desired)] * is_task
            effector = objects.effectors[0]
            for vectors, start in (
                (objects.gaps(achieved, desired), goals),
                (objects.offsets(achieved), gaps),
            ):
                way = (chosen[..., None] * vectors.float()).sum(1)
                # The guides give this scale, since their gap is the way to an object too.
                scaled = (way * self.normalizer.scale[gaps + effector]).clamp(-CLIP, CLIP)
                features = features + scaled @ self._places(start + effector)
        return features

    def _places(self, columns: Array) -> Tensor:
        """Return a one-hot row among the features for each of these vector inputs."""
        indices = torch.as_tensor(self.image_features + columns)
        return (torch.arange(self.size) == indices[:, None]).float()
