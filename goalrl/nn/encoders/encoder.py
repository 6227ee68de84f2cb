"""The encoder, which joins the entries of a state and its task into the networks' input.

A task's goal mask marks the entries of the goal vector that the task uses.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from goalrl.core.data import Array, Image, State
from goalrl.core.observation_layout import ObservationLayout
from goalrl.core.protocols import Communicator
from goalrl.nn.encoders.normalizer import CLIP, Normalizer, find_glitches
from goalrl.nn.rows import difference, joined, relative, rows_of

# An entry that varies by less than this share of its size shows only float64's rounding.
_RESOLUTION = 1e-12
_VISIBLE_ROUNDING = 0.01


class Encoder(nn.Module):
    """Joins a batch of states and tasks into rows of normalized features.

    The features are the observation, the masked desired goal, the masked difference between desired
    and achieved goal, and the one-hot task. Any pixels come before them all, divided by 255: the
    observed images and, if the goal is an image, that goal and its difference from the achieved
    one.

    Vectors are measured from an origin near their values, since float32 has too few digits for
    inputs such as map coordinates.

    Where the achieved goal is privileged, the observation's entries at `sensed_goal` stand in for
    it, so that no feature depends on the true one.

    Each of the `positions` lists entries of the goal that are normalized by one common scale.

    Attributes:
        image_features: The number of features that come from images.
    """

    observation_origin: Tensor
    goal_origin: Tensor

    def __init__(
        self,
        observation_size: int,
        masks: Array,
        images: Sequence[Image] = (),
        goal_image: Image | None = None,
        normalizing: bool = True,
        sees_achieved: bool = True,
        sensed_goal: Sequence[int] = (),
        positions: Sequence[Sequence[int]] = (),
    ) -> None:
        super().__init__()
        self.observation_size = observation_size
        self.images = [*images, *([] if goal_image is None else [goal_image] * 2)]
        self.goal_is_image = goal_image is not None
        self.normalizing = normalizing
        self.sees_achieved = sees_achieved
        self.sensed_goal = list(sensed_goal)
        self.observed_images = list(images)
        masks = masks[:, :0] if self.goal_is_image else masks
        self.input_masks = np.hstack(
            [np.ones((len(masks), observation_size)), masks, masks * sees_achieved]
        )
        self._goal_is_vector = masks.shape[1] > 0
        self._mask_table = torch.from_numpy(self.input_masks).float()
        self._task_codes = torch.eye(len(masks))
        for name, size in (("observation", observation_size), ("goal", masks.shape[1])):
            self.register_buffer(f"{name}_origin", torch.zeros(size, dtype=torch.float64))
        starts = observation_size, observation_size + masks.shape[1]
        groups = [np.add(position, start) for position in positions for start in starts]
        self.normalizer = Normalizer(self.input_masks.shape[1], groups)
        self.image_features = sum(image.size for image in self.images)
        self.size = self.image_features + self.input_masks.shape[1] + len(masks)

    def forward(self, state: State, tasks: Array) -> Tensor:
        """Return a row of float32 features for each state. In an export, the arrays are tensors."""
        numbers = self._vector_inputs(self.as_sensed(state))
        values = self.normalizer.forward(numbers) if self.normalizing else numbers
        values *= rows_of(self._mask_table, tasks)
        features = torch.as_tensor(joined([values, rows_of(self._task_codes, tasks)]))
        if not self.image_features:
            return features
        return torch.cat([self._image_features(state), features], dim=1)

    def as_sensed(self, state: State) -> State:
        """Return the states with the sensors' reading in place of a privileged achieved goal."""
        if not self.sensed_goal:
            return state
        # The entries after the environment's goal are taken from the observation already.
        parts = [state.observation[:, self.sensed_goal], state.achieved[:, len(self.sensed_goal) :]]
        concatenate: Any = torch.cat if isinstance(state.achieved, Tensor) else np.concatenate
        return state._replace(achieved=concatenate(parts, 1))

    def normalized_goals(self, goals: Tensor) -> Tensor:
        """Return goals on the scale that the desired goal has among the features."""
        columns = slice(self.observation_size, self.observation_size + len(self.goal_origin))
        shift, scale = self.normalizer.shift[columns], self.normalizer.scale[columns]
        normalized: Tensor = (relative(goals.cpu(), self.goal_origin) - shift) * scale
        return normalized.clamp(-CLIP, CLIP).to(goals.device)

    def observed_features(self) -> Tensor:
        """Return the indices of the features that no goal or task changes."""
        seen = torch.arange(sum(image.size for image in self.observed_images))
        return torch.cat([seen, self.image_features + torch.arange(self.observation_size)])

    def privileged_features(self, layout: ObservationLayout, keys: Sequence[str]) -> list[int]:
        """Return the indices of the features that come from these keys of the observation.

        If there are any, the difference between the goals is among them.
        """
        if not keys:
            return []
        observed = np.zeros(self.observation_size, bool)
        for key in keys:
            if layout.entries[key].field == "observation":
                layout.view(key, observed)[...] = True
        goal_is_hidden = any(layout.entries[key].field == "desired" for key in keys)
        goals = np.repeat([goal_is_hidden, True], len(self.goal_origin))
        return (self.image_features + np.flatnonzero(np.append(observed, goals))).tolist()

    def apart(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Split features without images into those of the state and those of the desired goal.

        The state's are the observation and the achieved goal. Both parts end in the one-hot task.
        """
        sizes = [self.observation_size, *[len(self.goal_origin)] * 2]
        observed, goals, gaps, tasks = features.split([*sizes, len(self.input_masks)], dim=1)
        _, goal_scale, gap_scale = self.normalizer.scale.to(features).split(sizes)
        achieved = goals - gaps * torch.where(gap_scale > 0, goal_scale / gap_scale, 0)
        states = [observed, achieved * self.sees_achieved, tasks]
        return torch.cat(states, dim=1), torch.cat([goals, tasks], dim=1)

    def update(self, state: State, tasks: Array, communicator: Communicator) -> None:
        """Add every rank's rows to the statistics. The first rows also fix the origins."""
        self._update_statistics(self.as_sensed(state), tasks, communicator)

    def _update_statistics(self, state: State, tasks: Array, communicator: Communicator) -> None:
        """Do the work of `update`, on states as they are sensed."""
        if not self.normalizer.count.any():
            for origin, values in (
                (self.observation_origin, state.observation),
                (self.goal_origin, state.achieved[:, : len(self.goal_origin)]),
            ):
                middle = np.median(values, axis=0).astype(np.float64)
                origin.copy_(torch.from_numpy(communicator.gather(middle)[0]))
        numbers, weights = self._vector_inputs(state), self.input_masks.take(tasks, axis=0)
        if self.normalizer.surprised_by(numbers, weights):
            weights = weights * ~self._glitches(state)
        origins = torch.cat([self.observation_origin, self.goal_origin, self.goal_origin])
        self.normalizer.update(numbers, weights, communicator, _RESOLUTION * origins.abs().numpy())

    def take_columns(self, other: "Encoder", columns: Array) -> None:
        """Copy another encoder's origins and statistics, for the given columns of its inputs."""
        self.observation_origin.copy_(other.observation_origin[columns[: self.observation_size]])
        self.goal_origin.copy_(other.goal_origin[: len(self.goal_origin)])
        statistics = other.normalizer.state_dict()
        self.normalizer.load_state_dict(
            {name: values[columns] for name, values in statistics.items()}
        )

    def typical_inputs(self) -> tuple[Array, Array]:
        """Return the mean and standard deviation of the observation's entries, then the goal's."""
        origins = torch.cat([self.observation_origin, self.goal_origin]).numpy()
        shift, scale = (
            values.numpy()[: len(origins)]
            for values in (self.normalizer.shift, self.normalizer.scale)
        )
        return origins + shift, np.divide(1, scale, out=np.zeros(len(scale)), where=scale > 0)

    def needs_float64(self) -> Array:
        """Return a mask of the `typical_inputs` for which rounding to float32 would be visible."""
        means, deviations = self.typical_inputs()
        rounding = np.abs(means) * np.finfo(np.float32).eps
        return (rounding > _VISIBLE_ROUNDING * deviations) & (deviations > 0)

    def _glitches(self, state: State) -> Array:
        """Return a mask of the vector inputs that are outliers, such as a sensor's dropouts."""
        marks = [find_glitches(state.observation)]
        if not self.goal_is_image:
            desired = find_glitches(state.desired)
            marks += [desired, desired | find_glitches(state.achieved)]
        return np.hstack(marks)

    def _vector_inputs(self, state: State) -> Any:
        """Return the observation, the goal and its offset, before normalizing and masking."""
        observation = relative(state.observation, self.observation_origin)
        if not self._goal_is_vector:
            return observation
        desired, achieved = (
            relative(goal, self.goal_origin) for goal in (state.desired, state.achieved)
        )
        return joined([observation, desired, desired - achieved])

    def _frames(self, state: State) -> list[Any]:
        """Return each observed image as rows of pixels: all keys of the newest frame come first."""
        if not state.images:
            return []
        history = len(self.observed_images) // len(state.images)
        stacks = [
            values.reshape(-1, history, image.size)
            for values, image in zip(state.images.values(), self.observed_images, strict=False)
        ]
        return [stack[:, age] for age in range(history) for stack in stacks]

    def _image_features(self, state: State) -> Tensor:
        """Return the pixels of all images side by side, divided by 255."""
        seen = self._frames(state)
        if self.goal_is_image:
            seen += [state.desired, difference(state.desired, state.achieved)]
        return torch.as_tensor(joined(seen)).div_(255)
