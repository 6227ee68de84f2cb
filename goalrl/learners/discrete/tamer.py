"""Learning from a tutor's + and -, after TAMER (Knox and Stone 2009)."""

from typing import Annotated, Any, ClassVar

from pydantic import Field
from torch import Tensor

from goalrl.learners.base import Learner, LearnerConfig, Networks
from goalrl.learners.discrete.dqn import chosen
from goalrl.learners.values import ValuesConfig
from goalrl.nn.actors import Actor, ValueActor
from goalrl.nn.batch import Batch


class TamerConfig(ValuesConfig, LearnerConfig):
    name: str = "tamer"
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.0


class Tamer(Learner[TamerConfig]):
    """Its replay holds only labelled steps, and their rewards are the labels."""

    config_type = TamerConfig
    discrete = True
    gives_errors = True
    takes_feedback = True
    defaults: ClassVar[dict[str, Any]] = {
        "learner": {"discount": 0.0},
        "replay": {"relabel": {"future": 0.0}, "keep_met": 1.0, "absorbing_endings": False},
        "exploration": {"random_actions": 0.2},
    }

    @classmethod
    def make_actor(cls, config: TamerConfig, networks: Networks) -> Actor:
        return ValueActor(networks.make(networks.feature_size, networks.action_size), temperature=0)

    def build(self, networks: Networks) -> None:
        self.values = self.config.make_values()
        self.optimizer = self.make_optimizer(self.actor.parameters())

    def update(self, batch: Batch) -> dict[str, Tensor]:
        predicted = chosen(self.actor.network(batch.features).unsqueeze(2), batch.actions)
        fit = self.values.fit(batch, predicted, batch.rewards)
        self.optimizer.step(fit.loss)
        return fit.logged()
