"""The family of DAgger, whose student learns to see what its teacher was told.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from goalrl.core.data import Transitions
from goalrl.core.errors import InputError
from goalrl.core.protocols import Problem, Sampler
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.learners.base import Networks
from goalrl.learners.continuous.dagger import IMAGE_POINTS, DAggerConfig, StudentNetworks
from goalrl.learners.families.base import Family
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.native.kernels import Kernels
from goalrl.nn.networks.keypoints import KeypointDetector, StateEstimator
from goalrl.nn.networks.mlp import MLP
from goalrl.nn.policies.student import Columns, StudentActor
from goalrl.replay.samplers.transitions import SamplerSetup, TransitionSampler


class StudentSampler(TransitionSampler):
    """This sampler leaves the normalizer as it is, since the teacher's network depends on it."""

    def _update_normalizer(self, sampled: Transitions) -> None:
        """Keep the teacher's statistics."""


class DistillationFamily(Family):
    """A student learns from all the states that it has been in, and never from a reward."""

    presets = frozenset()

    def make_networks(self, encoder: Encoder, kernels: Kernels | None, device: str) -> Networks:
        networks = super().make_networks(encoder, kernels, device)
        make_student = partial(self._make_student, encoder, kernels, device)
        return StudentNetworks(**vars(networks), make_student=make_student)

    def make_sampler(self, setup: SamplerSetup) -> Sampler[Any]:
        return StudentSampler(setup)

    def check_config(self, problem: Problem[EnvironmentSpec]) -> None:
        """Raise InputError unless the run has a teacher, and a scene with something to see."""
        super().check_config(problem)
        learner, scene = self.config.learner, self.config.env.scene
        assert isinstance(learner, DAggerConfig)
        if learner.teacher is None or scene is None or scene.vision is None:
            raise InputError(
                "dagger needs a teacher and cameras. Start it with goalrl distill RUN."
            )
        if set(learner.privileged) != set(problem.published("privileged_keys")):
            raise InputError("dagger estimates what the scene hides. Leave out learner.privileged.")
        if list(learner.privileged) == [IMAGE_POINTS]:
            raise InputError(
                "the teacher observes no object, so it needs no camera. To give it its goal as a "
                "picture, add --goal-picture."
            )
        for key in ("network", "image_encoder"):
            if getattr(learner, key) is not None:
                raise InputError(
                    f"dagger finds keypoints with its own CNN. Leave out learner.{key}."
                )

    def find_plugin_obstacles(self) -> Iterator[tuple[str, str]]:
        yield from super().find_plugin_obstacles()
        yield "bonus", "for dagger, which learns from a teacher"

    def _make_student(self, encoder: Encoder, kernels: Kernels | None, device: str) -> StudentActor:
        """Return a student whose teacher's network is yet to be loaded."""
        config, image, count = self.config.learner, encoder.images[0], len(encoder.images)
        assert isinstance(config, DAggerConfig)
        points = self.env_spec.layout.entries[IMAGE_POINTS].shape[1]
        bfloat16 = kernels is not None and kernels.bfloat16
        detector = KeypointDetector(image, config.image_channels, points, bfloat16)
        columns = self._columns(encoder)
        estimator = StateEstimator(
            detector,
            count * points,
            (len(columns.readings), len(columns.goals), len(columns.hidden)),
            lambda inputs, outputs: MLP([inputs, *config.estimator_sizes, outputs], kernels),
        )
        sizes = encoder.size - encoder.image_features, self.env_spec.actions.size
        teacher = MLP([sizes[0], *config.hidden_sizes, sizes[1]], kernels, config.layer_norm)
        images = count, image.size
        return StudentActor(teacher, estimator, columns, images, encoder.input_masks).to(device)

    def _columns(self, encoder: Encoder) -> Columns:
        """Return which of the features after the pixels are read, and which are estimated."""
        layout, pixels = self.env_spec.layout, encoder.image_features
        indices = np.arange(encoder.size - pixels)
        privileged = encoder.privileged_features(layout, self.config.learner.privileged)
        is_hidden = np.isin(indices + pixels, privileged)
        is_observed = indices < encoder.observation_size
        # The teacher reads neither the keypoints nor any earlier observations of a history.
        points = layout.entries[IMAGE_POINTS]
        is_unread = is_observed & (indices >= self.env_spec.observation_size)
        is_unread[points.start : points.stop] = True
        masks = ~is_hidden & is_observed, ~is_hidden & ~is_observed, is_hidden & ~is_unread
        return Columns(*(indices[mask].tolist() for mask in masks))
