"""The learners by the name that `learner.name` gives."""

from typing import Annotated, Any

from pydantic import Field

from goalrl.core.errors import InputError, suggest
from goalrl.learners.base import Learner
from goalrl.learners.ddpg import DDPG, DDPGConfig
from goalrl.learners.dqn import DQN, DQNConfig
from goalrl.learners.sac import SAC, SACConfig

LEARNERS: dict[str, type[Learner[Any]]] = {"ddpg": DDPG, "sac": SAC, "dqn": DQN}
AnyLearnerConfig = Annotated[DDPGConfig | SACConfig | DQNConfig, Field(discriminator="name")]


def find_learner(name: object) -> type[Learner[Any]]:
    if not isinstance(name, str) or name not in LEARNERS:
        raise InputError(
            f"learner.name: unknown learner {name!r}. {suggest(str(name).lower(), LEARNERS)}"
        )
    return LEARNERS[name]
