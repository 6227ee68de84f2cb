"""The encoder for tasks with several objects, which points out the one to move next."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from goalrl.core.data import Array, State
from goalrl.core.moved_objects import MovedObjects
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.encoders.normalizer import CLIP


class NextObjectEncoder(Encoder):
    """Adds the way from the end effector to the next object, and from there to that one's goal.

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
        for task, objects in self._objects.items():
            goal_columns = self.observation_size + objects.effectors[0]
            gap_columns = goal_columns + len(self.goal_origin)
            chosen = torch.eye(len(objects.positions))[objects.next(achieved, desired)]
            chosen = (chosen * (torch.as_tensor(tasks) == task)[:, None])[..., None]
            for vectors, columns in (
                (objects.gaps(achieved, desired), goal_columns),
                (objects.offsets(achieved), gap_columns),
            ):
                # The guides give this scale, since their gap is the way to an object too.
                scaled = (chosen * vectors.float()).sum(1) * self.normalizer.scale[gap_columns]
                indices = torch.as_tensor(self.image_features + columns)
                places = (torch.arange(self.size) == indices[:, None]).float()
                features = features + scaled.clamp(-CLIP, CLIP) @ places
        return features
