"""A student is the actor that `goalrl distill` makes, which sees images in place of a state."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from goalrl.core.data import Array
from goalrl.nn.encoders.normalizer import CLIP
from goalrl.nn.networks.keypoints import Keypoints, StateEstimator
from goalrl.nn.policies.actors import Actor


class Columns(NamedTuple):
    """These are indices into the features that follow the pixels."""

    readings: list[int]
    """These are what the robot measures of itself."""
    goals: list[int]
    """These are the desired goal, unless that is a picture, and the one-hot task."""
    hidden: list[int]
    """These are privileged, so the student estimates them."""


class StudentActor(Actor):
    """This gives a teacher's frozen network estimates in place of the privileged features.

    Args:
        network: The teacher's network, for the features that follow the pixels.
        estimator: The estimator of the hidden ones among those.
        columns: Where the features are. The network gets zeros for any that are not listed.
        images: The number of images, and of pixels in each.
        masks: For each task, a mask of the features that it uses, up to the one-hot task.
    """

    teacher_share: Tensor
    """In training, the teacher takes this share of the actions."""
    hidden: Tensor
    _readings: Tensor
    _goals: Tensor
    _places: Tensor
    _masks: Tensor

    def __init__(
        self,
        network: nn.Module,
        estimator: StateEstimator,
        columns: Columns,
        images: tuple[int, int],
        masks: Array,
    ) -> None:
        super().__init__(network.requires_grad_(False))
        self.estimator, self._images = estimator, images
        self.register_buffer("teacher_share", torch.ones(()))
        listed = [index for indices in columns for index in indices]
        constants = {
            "_readings": torch.tensor(columns.readings, dtype=torch.long),
            "_goals": torch.tensor(columns.goals),
            "hidden": torch.tensor(columns.hidden),
            "_places": torch.eye(sum(masks.shape))[listed],
            "_masks": torch.from_numpy(masks[:, columns.hidden]).float(),
        }
        for name, values in constants.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Return the teacher's action for the estimated state."""
        return self.act_on(self.estimate(features)[0])

    def sample(self, features: Tensor, generator: torch.Generator) -> Tensor:
        """Return the student's actions, with the teacher's in its share of the rows."""
        taught = torch.rand(len(features), 1, generator=generator) < self.teacher_share
        true = self.true_features(features)
        return self.act_on(true if taught.all() else true.where(taught, self.estimate(features)[0]))

    def act_on(self, teacher_features: Tensor) -> Tensor:
        """Return the teacher's action for true or estimated features."""
        return torch.tanh(self.network(teacher_features))

    def estimate(self, features: Tensor) -> tuple[Tensor, Keypoints]:
        """Return the teacher's features and the keypoints, without reading a privileged feature."""
        pixels, vector = self._split(features)
        readings, goals = vector[:, self._readings], vector[:, self._goals]
        hidden, keypoints = self.estimator(pixels, readings, goals)
        # The gradient passes the limits, or an estimate that is beyond them would stay there.
        hidden = hidden + (hidden.clamp(-CLIP, CLIP) - hidden).detach()
        hidden = hidden * (vector[:, -len(self._masks) :] @ self._masks)
        return torch.cat([readings, goals, hidden], dim=1) @ self._places, keypoints

    def true_features(self, features: Tensor) -> Tensor:
        """Return the teacher's features, with the privileged ones as the simulator has them."""
        return self._split(features)[1] * self._places.sum(dim=0)

    def _split(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pixels by image, and the other features."""
        pixels = self._images[0] * self._images[1]
        return features[:, :pixels].unflatten(1, self._images), features[:, pixels:]
