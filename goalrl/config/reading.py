"""From a recipe, a file or an environment id, plus overrides, to a checked config."""

import os
from collections.abc import Mapping
from contextlib import closing
from functools import reduce
from pathlib import Path
from typing import Any

import torch

from goalrl.config.checks import check_fit
from goalrl.config.defaults import (
    DEMONSTRATION_DEFAULTS,
    default_learner,
    environment_defaults,
    expert_defaults,
)
from goalrl.config.limits import check_memory
from goalrl.config.recipes import recipe_files
from goalrl.config.schema import Config
from goalrl.config.validation import Table, merge, validate
from goalrl.core.errors import InputError, suggest
from goalrl.core.seeding import Streams
from goalrl.curriculum.registry import make_curriculum
from goalrl.datasets.reading import locate
from goalrl.environments.checks.suite import check_quickly
from goalrl.environments.config import EnvConfig, Factory, label
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.environments.making import make_gymnasium
from goalrl.learners.registry import LEARNERS, find_learner
from goalrl.parallel.communicator import SingleProcess
from goalrl.replay.returns import Returns
from goalrl.runs.fine_tuning import start_from_policy
from goalrl.storage.tables import read_toml
from goalrl.training.building import build_imitation, build_learner, build_policy


def load_config(
    target: str | os.PathLike[str] | Factory,
    overrides: Mapping[str, Any] | None = None,
    *,
    expert: bool = False,
) -> Config:
    """`target` is a recipe, a TOML file, a Gymnasium id or a factory; `overrides` has dotted keys.

    Keys that neither sets get defaults chosen from the environment's spaces and horizon, or with
    `expert` those of `goalrl expert`.
    """
    changes, factory = _nested(overrides or {}), None
    if isinstance(target, str | os.PathLike):
        table = _read_target(os.fspath(target))
    else:
        factory, table = target, {"env": {"id": label(target), "factory": True}}
    tuned = "name" in _learner_table(table)
    table = merge(_without_other_learner(table, changes), changes)

    for key in table.keys() - Config.model_fields.keys():
        _refuse_if_misplaced(key)
    # The learner may depend on the environment, so all else is checked first.
    draft = validate({key: value for key, value in table.items() if key != "learner"})
    draft = draft.with_source(factory)
    with closing(make_gymnasium(draft.env, training=False)) as stock:
        if draft.env.check:
            check_quickly(stock)
        environment = GoalEnvironment(stock, draft.parts, draft.tasks)
        name = _learner_table(table).get("name", default_learner(environment.interface, expert))
        layers = [environment_defaults(environment), find_learner(name).defaults]
        if expert:
            layers.append(expert_defaults(draft, environment, sac=name == "sac" and not tuned))
        if draft.demos.dataset is not None:
            layers.append(DEMONSTRATION_DEFAULTS)
            # In full, so that a run's config.toml finds it again from any folder.
            table = merge(table, {"demos": {"dataset": str(locate(draft.demos.dataset))}})
        if draft.init.run is not None:
            table = merge(table, {"init": {"run": str(Path(draft.init.run).resolve())}})
        config = validate(reduce(merge, [*layers, {"learner": {"name": name}}, table]))
        config = config.with_source(factory)
        check_fit(config, environment)
        check_memory(config, environment.interface, local_ranks=1)
        make_curriculum(config.curriculum, environment.interface.tasks.names)
        # These probe the reward and read the demonstrations, so that a dry run finds faults too.
        spec = environment.make_spec()
        build_imitation(config, environment, spec, Returns(0, absorbing=False), Streams(0, 0))
        policy = build_policy(config, environment.interface)
        if config.init.run is not None:
            start_from_policy(config, policy)
        build_learner(config.with_train(device="cpu"), policy, SingleProcess(), torch.Generator())
    return config


def load_env_config(
    target: str, overrides: Mapping[str, Any], known: EnvConfig | None
) -> EnvConfig:
    """Only a target's `env` table. If it names the `known` environment, it starts from that."""
    changes = _nested(overrides)
    if others := [key for key in overrides if key.partition(".")[0] != "env"]:
        raise InputError(f"only keys of the env table apply here, not {others[0]!r}.")
    table = merge({"env": _read_target(target).get("env", {})}, changes)
    config = validate(table).env
    if known is None:
        return config
    return validate(merge({"env": known.with_source(config.id).model_dump()}, table)).env


def _nested(overrides: Mapping[str, Any]) -> Table:
    changes: Table = {}
    for key, value in overrides.items():
        for part in reversed(key.split(".")):
            value = {part.strip(): value}
        changes = merge(changes, value)
    return changes


def _read_target(target: str) -> Table:
    recipes = recipe_files()
    if target in recipes:
        return read_toml(recipes[target])
    if target.endswith(".py"):
        raise InputError(
            f"to use an environment from {target}, write {Path(target).stem}:ItsId-v0."
        )
    if target.lower().endswith(".toml") or Path(target).is_file():
        return read_toml(Path(target))
    if Path(target).is_dir():
        raise InputError(f"{target} is a folder. To repeat a run, name its config.toml.")
    # Recipes are lower case; ids have capitals, a version or a module.
    if target != target.lower() or ":" in target or target.rpartition("-v")[2].isdigit():
        return {"env": {"id": target}}
    raise InputError(f"unknown recipe {target!r}. {suggest(target, recipes)}")


def _learner_table(table: Table) -> Table:
    learner = table.get("learner", {})
    if not isinstance(learner, dict):
        raise InputError(f"learner is a table. Write learner.name = {learner!r}.")
    return learner


def _without_other_learner(table: Table, changes: Table) -> Table:
    """When an override switches the learner, drop the old one's own keys and own defaults."""
    learner = _learner_table(table)
    if "name" not in learner or "name" not in _learner_table(changes):
        return table
    old, new = (
        find_learner(source["name"]).config_type.model_fields
        for source in (learner, changes["learner"])
    )

    def is_the_old_ones(key: str, value: Any) -> bool:
        return key in old and (key not in new or new[key].default != old[key].default == value)

    kept = {key: value for key, value in learner.items() if not is_the_old_ones(key, value)}
    return {**table, "learner": kept}


def _refuse_if_misplaced(key: str) -> None:
    groups = [(name, field.annotation) for name, field in Config.model_fields.items()]
    groups += [("learner", learner.config_type) for learner in LEARNERS.values()]
    for name, group in groups:
        if key in getattr(group, "model_fields", ()):
            raise InputError(f"unknown key {key!r}. Did you mean '{name}.{key}'?")
