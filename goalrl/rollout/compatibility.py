"""Checks that an environment has the spaces and tasks that a policy was trained on."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, TypeVar

import gymnasium
import numpy as np
from gymnasium import spaces

from goalrl.core.errors import InputError
from goalrl.environments.config import EnvConfig
from goalrl.environments.goal_environment import DEFAULT_TASK, GoalEnvironment, read_observation
from goalrl.environments.make_env import make_gymnasium
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.layout import GOAL_KEYS
from goalrl.goals.logged_fields import LoggedFields, without_prefix
from goalrl.rollout.policy import Policy
from goalrl.spaces.nested import leaves
from goalrl_envs.common import published

Declaration = TypeVar("Declaration", PartConfig, TaskConfig)
_ORDER_CHECK_RESETS = 4
_CURES = {
    "observations": " Train it with demos.fields naming the columns that this environment has.",
    "actions": " Train it with this environment named, or with its action bounds.",
    "orders of observed fields": " Train it with demos.fields.observation = [...] in this order.",
}


def evaluation_environment(policy: Policy, config: EnvConfig) -> GoalEnvironment:
    """Make the stock environment with the policy's tasks, and refuse one that does not fit."""
    stock, learned = make_gymnasium(config, training=False), policy.env_spec.tasks
    check_same_spaces(policy, stock, config.id)
    tasks = dict(zip(learned.names, learned.configs, strict=True))
    declared_parts, declared_tasks = policy.declared
    parts = _with_published_tolerances(stock, "goal_parts", learned.parts, declared_parts)
    tasks = _with_published_tolerances(stock, "goal_tasks", tasks, declared_tasks)
    environment = GoalEnvironment(stock, parts, tasks)
    _check_same(config.id, "tasks", environment.env_spec.tasks.names, learned.names)
    return environment


def with_sensed_goal(policy: Policy, env_spec: EnvironmentSpec) -> Policy:
    """Return a policy that learned with exact sensors as one that reads this environment's.

    It would otherwise be scored with the true achieved goal among its inputs.
    """
    encoder = policy.encoder
    if env_spec.sensed_goal is None or encoder.sensed_goal or not encoder.sees_achieved:
        return policy
    if not env_spec.sensed_goal:
        raise InputError(
            "the policy needs the achieved goal, which is privileged here, and the observation has "
            "no reading of it. Evaluate it without noise on its sensors."
        )
    policy = deepcopy(policy)
    policy.encoder.sensed_goal = env_spec.sensed_goal
    return policy


def _with_published_tolerances(
    environment: gymnasium.Env[Any, Any],
    attribute: str,
    learned: Mapping[str, Declaration],
    declared: Mapping[str, Declaration],
) -> dict[str, Declaration]:
    """Return the policy's parts or tasks with the tolerances that this environment publishes.

    So an environment that is set up to be stricter is scored more strictly. A tolerance that the
    run declared stays.
    """
    changed = {
        name: learned[name].model_copy(update={"tolerance": table["tolerance"]})
        for name, table in (published(environment, attribute) or {}).items()
        if name in learned
        and "tolerance" in table
        and not (name in declared and "tolerance" in declared[name].model_fields_set)
    }
    return {**learned, **changed}


def check_same_spaces(policy: Policy, environment: gymnasium.Env[Any, Any], name: str) -> None:
    """Raise InputError unless an environment has the policy's agents and spaces."""
    learned = policy.env_spec
    exact = policy.env_config.exists
    team = published(environment, "goalrl_team")
    _check_same(name, "agents", *(side.agents if side else "one" for side in (team, learned.team)))
    found = environment.observation_space, environment.action_space
    for kind, (was, now) in compared_spaces(learned, *found, exact).items():
        _check_same(name, kind, now, was, cure="" if exact else _CURES.get(kind, ""))
    if learned.logged_fields is not None:
        env_spec = EnvironmentSpec(*found, {}, {DEFAULT_TASK: TaskConfig()})
        check_field_order(learned.logged_fields, env_spec, environment, name)


def compared_spaces(
    learned: EnvironmentSpec,
    observations: spaces.Space[Any],
    actions: spaces.Space[Any],
    exact: bool,
) -> dict[str, tuple[object, object]]:
    """Return what must be equal in a policy's spaces and an environment's, in that order.

    A policy that is not `exact` learned from a dataset, which tells the shapes of observations but
    not their bounds, and no number types.
    """
    # Dictionaries are equal whatever the order of their keys, but are flattened in that order.
    orders: dict[str, tuple[object, object]] = {
        f"orders of {kind}": (_order(before), _order(after))
        for kind, before, after in (
            ("observed fields", learned.observation_space, observations),
            ("action parts", learned.actions.space, actions),
        )
        if sorted(_order(before)) == sorted(_order(after))
    }
    if exact:
        return orders | {
            "observations": (learned.observation_space, observations),
            "actions": (learned.actions.space, actions),
        }
    was, now = _shapes(learned.observation_space), _shapes(observations)
    if was != now and learned.logged_fields is not None and _named_fields(observations):
        # The environment may have under names of their own the fields that the policy joins.
        apart = [key for key in was if key != "observation"]
        named = {name: size for name, size in _named_fields(observations) if name not in apart}
        was = {key: was[key] for key in apart} | dict(_logged_names(learned.logged_fields))
        now = {key: now.get(key) for key in apart} | named
    same_actions = _have_the_same_bounds(learned.actions.space, actions)
    return orders | {
        "observations": (was, now),
        "actions": (learned.actions.space, learned.actions.space if same_actions else actions),
    }


def check_field_order(
    logged: LoggedFields, env_spec: EnvironmentSpec, environment: gymnasium.Env[Any, Any], name: str
) -> None:
    """Refuse an environment that may observe the `logged` fields in another order.

    If it has no names for them, it is reset a few times, but never stepped.
    """
    named, learned = _named_fields(env_spec.observation_space), _logged_names(logged)
    if sorted(named) == sorted(learned) and len(named) > 1:
        order = ", ".join(field for field, _ in named)
        fault = None if named == learned else f"the environment has {order}"
    elif logged.can_disagree:
        starts = [
            read_observation(env_spec, environment.reset(seed=seed)[0])
            for seed in range(_ORDER_CHECK_RESETS)
        ]
        fault = env_spec.order_fault(logged, starts)
    else:
        return
    if fault:
        raise InputError(
            f"the policy observes {', '.join(logged.names)}, in that order, and {fault}. Train it "
            f"with demos.fields.observation = [...] in the order of {name}."
        )


def _order(space: spaces.Space[Any]) -> list[str]:
    """Return the names of a space's leaves. Where the goals stand among them does not matter."""
    paths = [path for path, _ in leaves(space) if path]
    paths.sort(key=lambda path: GOAL_KEYS.index(path[0]) if path[0] in GOAL_KEYS else -1)
    return ["/".join(map(str, path)) for path in paths]


def _shapes(space: spaces.Space[Any]) -> dict[str, object]:
    """Return the shape of each leaf of a space, by its key."""
    return {"/".join(map(str, path)): leaf.shape for path, leaf in leaves(space)}


def _named_fields(space: spaces.Space[Any]) -> list[tuple[str, int]]:
    """Return the name and size of each field beside the goals, in the order that they are read."""
    return [
        (without_prefix("/".join(map(str, path))), int(np.prod(leaf.shape or ())))
        for path, leaf in leaves(space)
        if path and path[0] not in GOAL_KEYS
    ]


def _logged_names(logged: LoggedFields) -> list[tuple[str, int]]:
    """Return the name and size of each field of the dataset that the policy observes."""
    return list(zip(map(without_prefix, logged.names), logged.sizes, strict=True))


def _have_the_same_bounds(first: spaces.Space[Any], second: spaces.Space[Any]) -> bool:
    """Return whether both are boxes of real numbers that differ in their number type at most."""
    if not (isinstance(first, spaces.Box) and isinstance(second, spaces.Box)):
        return False
    return (
        first.shape == second.shape
        and np.dtype(first.dtype).kind == np.dtype(second.dtype).kind == "f"
        and np.allclose([first.low, first.high], [second.low, second.high], atol=0)
    )


def _check_same(name: str, kind: str, found: object, learned: object, *, cure: str = "") -> None:
    """Raise InputError if what the environment `name` has differs from what was learned."""
    if found != learned:
        raise InputError(
            f"{name} has other {kind} than the policy learned on: {found} instead of {learned}."
            + cure
        )
