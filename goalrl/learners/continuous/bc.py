"""Behavioral cloning (BC), which fits an actor to demonstrations and has no critic.

See Pomerleau 1988, "ALVINN: An Autonomous Land Vehicle in a Neural Network".
"""

from typing import Any, ClassVar

from torch import Tensor

from goalrl.learners.base import Learner, LearnerConfig, Networks
from goalrl.learners.imitation import squared_distances
from goalrl.learners.needs import Needs
from goalrl.nn.batch import Batch, ImitationBatch
from goalrl.nn.policies.actors import Actor, TanhActor


class BCConfig(LearnerConfig):
    """Behavior cloning adds no hyperparameters."""

    name: str = "bc"


class BC(Learner[BCConfig]):
    """This learner only clones. `demos.cloning_only` does that too, but leaves a critic idle."""

    config_type = BCConfig
    needs = Needs(
        takes_demonstrations=True,
        shares_encoder=True,
        required_settings={"demos.cloning_only": True},
    )
    defaults: ClassVar[dict[str, Any]] = {"demos": {"cloning_only": True}}

    @classmethod
    def make_actor(cls, config: BCConfig, networks: Networks) -> Actor:
        return TanhActor(networks.make(networks.feature_size, networks.action_size))

    def build(self, networks: Networks) -> None:
        """Build nothing, since every learner that takes demonstrations has a cloning optimizer."""

    def update(self, batch: Batch) -> dict[str, Tensor]:
        return self.clone(batch)

    def imitation_loss(self, imitated: ImitationBatch) -> Tensor:
        return squared_distances(self.actor(imitated.features), imitated.actions).mean()
