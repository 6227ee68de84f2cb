"""Checks that need both the config and the environment."""

import torch

from goalrl.config.combinations import check_combinations
from goalrl.config.schema import Config
from goalrl.core.errors import InputError
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.learners.registry import LEARNERS, find_learner
from goalrl.replay.stores import rows_for


def check_fit(config: Config, environment: GoalEnvironment) -> None:
    actions = environment.interface.actions
    if find_learner(config.learner.name).discrete != actions.discrete:
        fitting = [
            name for name, learner in LEARNERS.items() if learner.discrete == actions.discrete
        ]
        raise InputError(
            f"learner {config.learner.name!r} does not fit the "
            f"{'discrete' if actions.discrete else 'continuous'} actions of {config.env.id}. "
            f"Set learner.name to one of: {', '.join(fitting)}."
        )
    capacities = {"replay.capacity": config.replay.capacity}
    if config.self_imitation.share:
        capacities["self_imitation.capacity"] = config.self_imitation.capacity
    for key, capacity in capacities.items():
        _check_capacity(key, capacity, environment)
    _check_imitation(config)
    check_combinations(config, environment)
    for name in config.eval.tasks or ():
        environment.interface.tasks.index(name)
    _check_device(config.train.device)


def _check_imitation(config: Config) -> None:
    demos, size = config.demos, config.learner.batch_size
    if demos.cloning_only and not (demos.dataset and demos.cloning_updates):
        raise InputError("demos.cloning_only needs --demos, and demos.cloning_updates above 0.")
    demonstrated = demos.share if demos.dataset or config.tutor.kind != "none" else 0
    imitates = demos.dataset or demonstrated or config.self_imitation.share
    if imitates and not find_learner(config.learner.name).imitates():
        raise InputError(f"{config.learner.name} has no imitation_loss, so it cannot imitate.")
    if rows_for(demonstrated, size) + rows_for(config.self_imitation.share, size) >= size:
        raise InputError(
            f"demos.share and self_imitation.share leave none of a batch's {size} rows for the "
            "agent's own experience. Lower one."
        )


def _check_capacity(key: str, capacity: int, environment: GoalEnvironment) -> None:
    if capacity <= environment.step_limit:
        raise InputError(
            f"{key} = {capacity} cannot hold one episode. "
            f"Make it larger than {environment.step_limit}."
        )


def _check_device(name: str) -> None:
    kind, _, index = name.partition(":")
    if name != "cpu" and not (name == "cuda" or (kind == "cuda" and index.isdigit())):
        raise InputError(f"unknown device {name!r}. Use cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"device {name!r} is not there: torch sees {count} GPUs. Use cpu.")
