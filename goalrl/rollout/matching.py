"""Making sure that an environment is one that a policy can drive."""

from typing import Any

import gymnasium

from goalrl.core.errors import InputError
from goalrl.environments.config import EnvConfig
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.environments.making import make_gymnasium
from goalrl.rollout.policy import Policy


def stock_environment(policy: Policy, config: EnvConfig) -> GoalEnvironment:
    """Seen through the policy's tasks."""
    stock, learned = make_gymnasium(config, training=False), policy.interface.tasks
    check_same_spaces(policy, stock, config.id)
    tasks = dict(zip(learned.names, learned.configs, strict=True))
    environment = GoalEnvironment(stock, learned.parts, tasks)
    _check_same(config.id, "tasks", environment.interface.tasks.names, learned.names)
    return environment


def check_same_spaces(policy: Policy, environment: gymnasium.Env[Any, Any], name: str) -> None:
    learned = policy.interface
    _check_same(name, "observations", environment.observation_space, learned.observation_space)
    _check_same(name, "actions", environment.action_space, learned.actions.space)


def _check_same(name: str, kind: str, found: object, learned: object) -> None:
    if found != learned:
        raise InputError(
            f"{name} has other {kind} than the policy learned on: {found} instead of {learned}."
        )
