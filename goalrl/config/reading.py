"""Reading a recipe, a file or an environment id, with overrides. No environment is made."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium

from goalrl.config.recipes import recipe_files
from goalrl.config.schema import Config
from goalrl.config.validation import Table, merge, validate
from goalrl.core.errors import InputError, suggest
from goalrl.datasets.reading import locate
from goalrl.environments.config import EnvConfig, Source, label
from goalrl.learners.registry import LEARNERS, find_learner
from goalrl.storage.paths import user_path
from goalrl.storage.tables import dotted, read_toml


@dataclass(frozen=True)
class Draft:
    """What the user has said, before the defaults that depend on the environment."""

    table: Table
    config: Config
    """All of the table but the learner, whose keys depend on which it will be."""
    factory: Source | None
    names_its_learner: bool
    """Whether the target itself does, and so is taken to be tuned."""
    by_recipe: frozenset[str]
    """The keys that only one of goalrl's recipes sets."""

    def on_top_of(self, base: Table) -> "Draft":
        table = merge(base, self.table)
        return replace(self, table=table, config=_without_learner(table).with_source(self.factory))


def read_draft(target: Source | os.PathLike[str], overrides: Mapping[str, Any]) -> Draft:
    changes, factory = _nested(overrides), None
    if isinstance(target, str | os.PathLike):
        table = _read_target(os.fspath(target))
    else:
        factory, table = target, {"env": {"id": label(target), "factory": True}}
        table["env"] |= {"one_instance": True} if isinstance(target, gymnasium.Env) else {}
    names_its_learner = "name" in _learner_table(table)
    of_target = dict(dotted(table)) if factory is None and target in recipe_files() else {}
    by_recipe = frozenset(of_target.keys() - dict(dotted(changes)).keys())
    table = merge(_without_other_learner(table, changes), changes)
    _learner_table(table)
    for key in table.keys() - Config.model_fields.keys():
        _refuse_if_misplaced(key)
    config = _without_learner(table)
    # In full, so that a run's config.toml finds them again from any folder.
    if config.demos.dataset is not None:
        table = merge(table, {"demos": {"dataset": str(locate(config.demos.dataset))}})
    if config.env.one_instance and "train.environments" in by_recipe:
        table = merge(table, {"train": {"environments": 1}})
    if config.init.run is not None:
        table = merge(table, {"init": {"run": str(user_path(config.init.run).resolve())}})
    return Draft(
        table, _without_learner(table).with_source(factory), factory, names_its_learner, by_recipe
    )


def read_env_config(
    target: str, overrides: Mapping[str, Any], known: EnvConfig | None
) -> EnvConfig:
    """Only a target's `env` table, on top of a `known` one."""
    table = {"env": _read_target(target).get("env", {})}
    if known is not None:
        table = merge({"env": known.model_dump(exclude={"id", "factory"})}, table)
    return changed_env_config(validate(table).env, overrides)


def changed_env_config(config: EnvConfig, overrides: Mapping[str, Any]) -> EnvConfig:
    """An override of all of `env.kwargs` replaces them."""
    if others := [key for key in overrides if key.partition(".")[0] != "env"]:
        raise InputError(f"only keys of the env table apply here, not {others[0]!r}.")
    if not overrides:
        return config
    own = config.model_dump(exclude={"kwargs"} if "env.kwargs" in overrides else None)
    changed = validate(merge({"env": own}, _nested(overrides))).env
    if changed.id != config.id:
        return changed.with_source(changed.id)
    return config.model_copy(update=dict(changed))


def _without_learner(table: Table) -> Config:
    return validate({key: value for key, value in table.items() if key != "learner"})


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
    if (path := user_path(target)).is_file() or target.lower().endswith(".toml"):
        return read_toml(path)
    if path.is_dir():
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
