"""Dataset aggregation (DAgger) teaches a policy that acts on states to act on images.

See Ross et al. 2011, "A Reduction of Imitation Learning and Structured Prediction to No-Regret
Online Learning". The student is the teacher's own network, behind an estimator of the features that
a robot cannot measure. The student drives, and the simulator labels the states that it gets into.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn import functional

from goalrl.learners.base import Learner, LearnerConfig, Networks, Sizes
from goalrl.learners.needs import Needs
from goalrl.nn.batch import Batch
from goalrl.nn.policies.student import StudentActor

IMAGE_POINTS = "image_points"
"""This key of a scene's observation says where the tool and the objects are in each image."""
# Errors below this many standard deviations count by their square, and larger ones by their size.
_SMALL_ERROR = 0.1
_STATE_WEIGHT, _ACTION_WEIGHT = 3.0, 3.0


class DAggerConfig(LearnerConfig):
    """These hyperparameters name the teacher, whose sizes `hidden_sizes` and `layer_norm` have.

    Attributes:
        teacher: The run folder or policy file of a scene's policy that acts on states.
        estimator_sizes: The widths of the hidden layers between the keypoints and the state.
        handover_updates: The number of updates over which the teacher's share of the actions in
            training falls from all to none.
    """

    name: str = "dagger"
    teacher: str | None = None
    estimator_sizes: Sizes = (256, 256)
    handover_updates: NonNegativeInt = 3000
    image_channels: Sizes = (16, 32, 32, 32)
    batch_size: Annotated[int, Field(gt=0, le=2**20)] = 32
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.05


@dataclass(frozen=True)
class StudentNetworks(Networks):
    """The sizes of a student follow from its scene, so its family knows how to make it."""

    make_student: Callable[[], StudentActor] | None = None


class DAgger(Learner[DAggerConfig]):
    """This learner fits the student to the true keypoints and state, and the teacher's actions."""

    config_type = DAggerConfig
    family = "distillation"
    needs = Needs(required_settings={"replay.image_shift": 0, "replay.mirror_steps": 0})
    defaults: ClassVar[dict[str, Any]] = {
        "learner": {
            "schedule": "cosine",
            "schedule_updates": 0,
            "schedule_end": 0.02,
            "schedule_warmup": 50,
        },
        "exploration": {"noise": 0.1, "random_actions": 0.0},
        "replay": {"keep_met": 0.5, "relabel": {"future": 0.0}},
        "train": {
            "base_steps": 60_000,
            "warmup_steps": 0,
            "environments": 8,
            "updates_per_step": 0.3,
            "policy_averaging": 100,
            "checkpoint_interval": 20_000,
        },
        "eval": {"interval": 20_000},
    }
    actor: StudentActor

    @classmethod
    def make_actor(cls, config: DAggerConfig, networks: Networks) -> StudentActor:
        assert isinstance(networks, StudentNetworks)
        assert networks.make_student is not None
        return networks.make_student()

    def build(self, networks: Networks) -> None:
        self.optimizer = self.make_optimizer(self.actor.estimator.parameters())

    def update(self, batch: Batch) -> dict[str, Tensor]:
        student = self.actor
        estimated, keypoints = student.estimate(batch.features)
        true = student.true_features(batch.features)
        with torch.no_grad():
            taught = student.act_on(true)
        points = batch.entry(IMAGE_POINTS).float().view(keypoints.points.shape)
        errors = functional.smooth_l1_loss(estimated, true, reduction="sum", beta=_SMALL_ERROR)
        losses = {
            "keypoint_loss": student.estimator.detector.loss(keypoints, points),
            "state_loss": _STATE_WEIGHT * errors / (len(true) * len(student.hidden)),
            "action_loss": _ACTION_WEIGHT * functional.mse_loss(student.act_on(estimated), taught),
        }
        self.optimizer.step(torch.stack(list(losses.values())).sum())
        handed_over = self.optimizer.count / max(self.config.handover_updates, 1)
        student.teacher_share.fill_(max(1 - handed_over, 0))
        return losses
