"""The built-in learners, by the name that `learner.name` gives."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from goalrl.core.errors import InputError, suggest
from goalrl.core.user_code.imports import import_named
from goalrl.learners.base import AnyLearner, Learner, LearnerConfig
from goalrl.learners.continuous.bc import BC
from goalrl.learners.continuous.dagger import DAgger
from goalrl.learners.continuous.ddpg import D4PG, DDPG, TD3
from goalrl.learners.continuous.iql import IQL
from goalrl.learners.continuous.mpo import MPO
from goalrl.learners.continuous.sac import SAC
from goalrl.learners.discrete.discrete_sac import ActorCriticDQN, DiscreteSAC
from goalrl.learners.discrete.dqn import DQN
from goalrl.learners.discrete.tabular import Tabular
from goalrl.learners.discrete.tamer import Tamer
from goalrl.learners.muzero.learner import MuZero
from goalrl.learners.on_policy.acer import ACER
from goalrl.learners.on_policy.ppo import A2C, PPO
from goalrl.learners.teams.maddpg import MADDPG, IndependentDDPG
from goalrl.learners.teams.pr2 import PR2
from goalrl.learners.teams.soft import ROMMEO, PR2Soft

LEARNERS: dict[str, type[AnyLearner]] = {
    "ddpg": DDPG,
    "td3": TD3,
    "d4pg": D4PG,
    "sac": SAC,
    "mpo": MPO,
    "iql": IQL,
    "bc": BC,
    "dagger": DAgger,
    "dqn": DQN,
    "discrete-sac": DiscreteSAC,
    "actor-critic-dqn": ActorCriticDQN,
    "tabular": Tabular,
    "tamer": Tamer,
    "a2c": A2C,
    "ppo": PPO,
    "acer": ACER,
    "muzero": MuZero,
    "maddpg": MADDPG,
    "independent-ddpg": IndependentDDPG,
    "pr2": PR2,
    "pr2-soft": PR2Soft,
    "rommeo": ROMMEO,
}
TEAM_LEARNERS = [name for name, learner in LEARNERS.items() if learner.family == "team"]
FEEDBACK_LEARNERS = [name for name, learner in LEARNERS.items() if learner.family == "feedback"]


def find_learner(name: object) -> type[AnyLearner]:
    """Return the built-in learner of that name, or import a user's `module:Class`."""
    if isinstance(name, str) and ":" in name:
        learner: type[AnyLearner] = import_named("learner.name", name, Learner)
        if missing := sorted(learner.__abstractmethods__):
            raise InputError(f"learner.name: {name} lacks the methods {', '.join(missing)}.")
        return learner
    if not isinstance(name, str) or name not in LEARNERS:
        raise InputError(
            f"learner.name: unknown learner {name!r}. {suggest(str(name).lower(), LEARNERS)}"
        )
    return LEARNERS[name]


def only_clones(learner: type[AnyLearner]) -> bool:
    """Return whether the learner does nothing but behavioral cloning."""
    return bool(learner.needs.required_settings.get("demos.cloning_only"))


def _validate_learner_table(table: Any) -> Any:
    """Return a `learner` table validated by the config class of the learner that it names."""
    if not isinstance(table, dict):
        return table
    return find_learner(table.get("name")).config_type.model_validate(table)


def _check_team_learner(table: Any) -> Any:
    """Refuse an agent's table that names no team learner, before anything is imported."""
    if isinstance(table, dict) and table.get("name") not in TEAM_LEARNERS:
        raise ValueError(f"an agent's name is its learner, one of: {', '.join(TEAM_LEARNERS)}.")
    return table


AnyLearnerConfig = Annotated[
    SerializeAsAny[LearnerConfig], BeforeValidator(_validate_learner_table)
]
AgentConfig = Annotated[AnyLearnerConfig, BeforeValidator(_check_team_learner)]
