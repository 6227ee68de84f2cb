"""Making sure that an environment is one that a policy can drive."""

from collections.abc import Mapping
from typing import Any, TypeVar

import gymnasium

from goalrl.core.errors import InputError
from goalrl.environments.config import EnvConfig
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.environments.making import make_gymnasium
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.rollout.policy import Policy
from goalrl.spaces.nesting import leaves

Declaration = TypeVar("Declaration", PartConfig, TaskConfig)


def stock_environment(policy: Policy, config: EnvConfig) -> GoalEnvironment:
    """Seen through the policy's tasks."""
    stock, learned = make_gymnasium(config, training=False), policy.interface.tasks
    check_same_spaces(policy, stock, config.id)
    tasks = dict(zip(learned.names, learned.configs, strict=True))
    own_parts, own_tasks = policy.declared
    parts = _with_published_tolerances(stock, "goal_parts", learned.parts, own_parts)
    tasks = _with_published_tolerances(stock, "goal_tasks", tasks, own_tasks)
    environment = GoalEnvironment(stock, parts, tasks)
    _check_same(config.id, "tasks", environment.interface.tasks.names, learned.names)
    return environment


def _with_published_tolerances(
    environment: gymnasium.Env[Any, Any],
    attribute: str,
    learned: Mapping[str, Declaration],
    declared: Mapping[str, Declaration],
) -> dict[str, Declaration]:
    """An environment that is set up to be stricter is scored so, unless the run set its own."""
    published = environment.has_wrapper_attr(attribute) and environment.get_wrapper_attr(attribute)
    changed = {
        name: learned[name].model_copy(update={"tolerance": table["tolerance"]})
        for name, table in (published or {}).items()
        if name in learned
        and "tolerance" in table
        and not (name in declared and "tolerance" in declared[name].model_fields_set)
    }
    return {**learned, **changed}


def check_same_spaces(policy: Policy, environment: gymnasium.Env[Any, Any], name: str) -> None:
    learned = policy.interface
    exact = policy.env_config.exists
    team = environment.has_wrapper_attr("goalrl_team") and environment.get_wrapper_attr(
        "goalrl_team"
    )
    _check_same(name, "agents", *(one.agents if one else "one" for one in (team, learned.team)))
    pair = environment.observation_space, learned.observation_space
    _check_same(name, "observations", *(observation_layout(space, exact) for space in pair))
    if not exact and environment.action_space != learned.actions.space:
        raise InputError(
            f"{name} takes {environment.action_space}, and the policy's dataset gave it "
            f"{learned.actions.space}. Train it with env.action_low and env.action_high "
            "to match."
        )
    _check_same(name, "actions", environment.action_space, learned.actions.space)


def observation_layout(space: gymnasium.Space[Any], exact: bool) -> object:
    """A dataset tells the shapes of observations, but not their bounds or number types."""
    return space if exact else {path: leaf.shape for path, leaf in leaves(space)}


def _check_same(name: str, kind: str, found: object, learned: object) -> None:
    if found != learned:
        raise InputError(
            f"{name} has other {kind} than the policy learned on: {found} instead of {learned}."
        )
