"""From a recipe, a file or an environment id, plus overrides, to a checked config."""

import os
from collections.abc import Mapping
from contextlib import closing
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from goalrl.core.errors import InputError, suggest
from goalrl.goals.environment import GoalEnvironment
from goalrl.goals.making import EnvConfig, make_gymnasium
from goalrl.imitation.datasets import locate
from goalrl.learners.registry import LEARNERS, find_learner
from goalrl.replay.returns import Returns
from goalrl.training.building import build_imitation
from goalrl.training.config import Config
from goalrl.training.defaults import (
    DEMONSTRATION_DEFAULTS,
    default_learner,
    environment_defaults,
    expert_defaults,
)
from goalrl.training.fit import check_fit
from goalrl.training.recipes import read_toml, recipe_files

Table = dict[str, Any]


def load_config(
    target: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    expert: bool = False,
) -> Config:
    """`target` is a recipe name, a TOML file or a Gymnasium id; `overrides` has dotted keys.

    Keys that neither sets get defaults chosen from the environment's spaces and horizon, or with
    `expert` those of `goalrl expert`.
    """
    table, changes = _read_target(os.fspath(target)), _nested(overrides or {})
    tuned = "name" in _learner_table(table)
    table = _merge(_without_other_learner(table, changes), changes)

    for key in table.keys() - Config.model_fields.keys():
        _refuse_if_misplaced(key)
    # The learner may depend on the environment, so all else is checked first.
    draft = _validate({key: value for key, value in table.items() if key != "learner"})
    stock = make_gymnasium(draft.env, training=False)
    with closing(GoalEnvironment(stock, draft.parts, draft.tasks)) as environment:
        name = _learner_table(table).get("name", default_learner(environment.interface, expert))
        layers = [environment_defaults(environment), find_learner(name).defaults]
        if expert:
            layers.append(expert_defaults(draft, environment, sac=name == "sac" and not tuned))
        if draft.demos.dataset is not None:
            layers.append(DEMONSTRATION_DEFAULTS)
            # In full, so that a run's config.toml finds it again from any folder.
            table = _merge(table, {"demos": {"dataset": str(locate(draft.demos.dataset))}})
        config = _validate(reduce(_merge, [*layers, {"learner": {"name": name}}, table]))
        check_fit(config, environment)
        # These probe the reward and read the demonstrations, so that a dry run finds faults too.
        spec = environment.make_spec()
        build_imitation(config, environment, spec, Returns(0, absorbing=False), rank=0)
    return config


def load_env_config(
    target: str, overrides: Mapping[str, Any], known: EnvConfig | None
) -> EnvConfig:
    """Only a target's `env` table. If it names the `known` environment, it starts from that."""
    changes = _nested(overrides)
    if others := [key for key in overrides if key.partition(".")[0] != "env"]:
        raise InputError(f"only keys of the env table apply here, not {others[0]!r}.")
    table = _merge({"env": _read_target(target).get("env", {})}, changes)
    config = _validate(table).env
    if known is None:
        return config
    return _validate(_merge({"env": known.with_id(config.id).model_dump()}, table)).env


def _nested(overrides: Mapping[str, Any]) -> Table:
    changes: Table = {}
    for key, value in overrides.items():
        for part in reversed(key.split(".")):
            value = {part.strip(): value}
        changes = _merge(changes, value)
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


def _merge(base: Table, changes: Table) -> Table:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged


def _learner_table(table: Table) -> Table:
    learner = table.get("learner", {})
    if not isinstance(learner, dict):
        raise InputError(f"learner is a table. Write learner.name = {learner!r}.")
    return learner


def _without_other_learner(table: Table, changes: Table) -> Table:
    """When an override switches the learner, drop the keys that only the old one has."""
    learner = _learner_table(table)
    if "name" not in learner or "name" not in _learner_table(changes):
        return table
    old, new = (
        find_learner(source["name"]).config_type.model_fields
        for source in (learner, changes["learner"])
    )
    kept = {key: value for key, value in learner.items() if key in new or key not in old}
    return {**table, "learner": kept}


def _refuse_if_misplaced(key: str) -> None:
    groups = [(name, field.annotation) for name, field in Config.model_fields.items()]
    groups += [("learner", learner.config_type) for learner in LEARNERS.values()]
    for name, group in groups:
        if key in getattr(group, "model_fields", ()):
            raise InputError(f"unknown key {key!r}. Did you mean '{name}.{key}'?")


def _validate(table: Table) -> Config:
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        location = [str(part) for part in first["loc"]]
        # pydantic puts the learner's name into the path, where users never write it.
        if len(location) > 1 and location[0] == "learner" and location[1] in LEARNERS:
            del location[1]
        key = ".".join(location) or "config"
        if first["type"] == "missing":
            message = f"{'env.id' if key == 'env' else key} is missing. Add it to the config."
        elif first["type"] == "value_error":
            message = f"{key}: {first['ctx']['error']}"
        elif first["type"] == "tuple_type":
            message = f"{key} = {first['input']!r}: write a list, in square brackets."
        elif first["type"] in ("model_type", "dict_type"):
            message = f"{key} must be a table of keys, as in [{key}], not {first['input']!r}."
        else:
            message = f"{key} = {first['input']!r}: {first['msg'][0].lower()}{first['msg'][1:]}."
        raise InputError(message) from error
