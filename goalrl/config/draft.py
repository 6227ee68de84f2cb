"""Reads a recipe, a file or an environment id, with overrides, without making the environment.

A value's source is where it came from, such as a file, a flag or a preset. A scene is an
environment that the config's `scene` table builds from a MuJoCo model file.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goalrl.config.kept_environment import (
    with_kept_environment,
    without_empty_settings,
    without_stale_heights,
)
from goalrl.config.recipes import recipe_files
from goalrl.config.relabel_shares import merge_over_defaults, with_room_for_any_shares
from goalrl.config.schema import Config
from goalrl.config.teams import agent_tables, without_repeated_agent_keys
from goalrl.config.validation import Table, merge, nested, validate
from goalrl.config.value_sources import (
    FILE,
    INIT_RUN,
    OVERRIDE,
    RECIPE,
    SCENE,
    TARGET,
    ValueSources,
    attribute,
    attribute_changes,
)
from goalrl.core.errors import InputError, suggest
from goalrl.core.user_code.imports import TEAM_PREFIX
from goalrl.datasets.reader import locate
from goalrl.environments.config import NO_ENVIRONMENT, EnvConfig, Source, is_env_instance, label
from goalrl.environments.scenes import MODEL_KEYS, absolute_model_path, is_model_file
from goalrl.learners.registry import LEARNERS, find_learner, only_clones
from goalrl.replay.buffers import DemosConfig
from goalrl.storage.paths import user_path
from goalrl.storage.toml_tables import dotted, read_toml

_ENVIRONMENT_TABLES = ("env", "scene")


@dataclass(frozen=True)
class Draft:
    """What the user has stated, before the defaults that depend on the environment are added.

    Attributes:
        table: The stated values, as nested tables.
        config: The validated table without its learners, whose keys depend on which they will be.
        sources: The source of each dotted key of the table.
    """

    table: Table
    config: Config
    sources: ValueSources

    @property
    def by_recipe(self) -> frozenset[str]:
        """Return the dotted keys that only one of goalrl's recipes sets."""
        return _keys_of_recipe(self.sources)

    def on_top_of(self, inherited: Table) -> "Draft":
        """Return the draft with the settings of the `--init` run that it does not state."""
        table = merge_over_defaults(without_repeated_agent_keys(inherited, self.table), self.table)
        return self._with(table, self.config.env, attribute_changes(self.table, table, INIT_RUN))

    def with_kept_environment(self, stored: EnvConfig) -> "Draft":
        """Return the draft with the settings of a stored environment that it does not state."""
        table = with_kept_environment(self.table, stored, self.by_recipe)
        return self._with(table, self.config.env, attribute_changes(self.table, table, INIT_RUN))

    def with_calibrated_scene(self) -> "Draft":
        """Return the draft with its scene's settings completed by measuring the model."""
        env, before = self.config.env.with_calibrated_scene(), self.config.scene
        if env.scene is None or before is None:
            return self
        after = env.scene.to_table()
        measured = attribute_changes({"scene": before.to_table()}, {"scene": after}, SCENE)
        # A range that the user has cleared stays named, so that --init does not bring it back.
        scene = merge({"randomize": self.table["scene"].get("randomize", {})}, after)
        return self._with(self.table | {"scene": scene}, env, measured | self.sources)

    def _with(self, table: Table, env: EnvConfig, sources: ValueSources) -> "Draft":
        """Return a draft of another table, which keeps the factory or stored model of `env`."""
        config = _without_learner(table)
        config = config.with_env(env.with_settings_of(config.env))
        return Draft(table, config, _sources_in(table, self.sources | sources))


def read_draft(target: Source | os.PathLike[str] | None, overrides: Mapping[str, Any]) -> Draft:
    """Return what a target and the dotted `overrides` state, validated as far as it can be."""
    changes, factory = nested(overrides), None
    table: Table
    if target is None:
        table = {}
    elif isinstance(target, str | os.PathLike):
        table = without_empty_settings(_read_target(os.fspath(target)))
    else:
        factory, table = target, {"env": {"id": label(target), "factory": True}}
        table["env"] |= {"one_instance": True} if is_env_instance(target) else {}
    sources = _stated_sources(target, table, changes)
    table = _with_changes(
        _without_replaced_learners(without_repeated_agent_keys(table, changes), changes), changes
    )
    if _has_only_a_dataset(table):
        table = merge(table, {"env": {"id": NO_ENVIRONMENT}})
    elif target is None:
        raise InputError("name a target to train, or give --demos DATASET with --offline.")
    for key in table.keys() - Config.model_fields.keys():
        _refuse_if_misplaced(key)
    config = _without_learner(table)
    # Paths are made absolute, so that a run's config.toml finds them again from any folder.
    if config.demos.dataset is not None:
        table = merge(table, {"demos": {"dataset": str(locate(config.demos.dataset))}})
    if not config.env.exists and config.demos.dataset is None:
        raise InputError("an offline run needs --demos DATASET.")
    if config.init.run is not None:
        table = merge(table, {"init": {"run": str(user_path(config.init.run).resolve())}})
    config = _without_learner(table).with_source(factory)
    if isinstance(target, str | os.PathLike) and config.scene is not None:
        config = config.with_model_in(user_path(target).parent)
    return Draft(table, config, _sources_in(table, sources))


def read_env_config(
    target: str, overrides: Mapping[str, Any], stored: EnvConfig | None, *, measure: bool = True
) -> EnvConfig:
    """Return a target's environment, with the settings of a `stored` one that it does not name."""
    whole, changes = without_empty_settings(_read_target(target)), _environment_changes(overrides)
    table: Table = {"env": {}} | {
        name: whole[name] for name in _ENVIRONMENT_TABLES if name in whole
    }
    by_recipe = _keys_of_recipe(_stated_sources(target, table, changes))
    table = _with_changes(table, changes)
    if stored is not None:
        # The table is validated first, so that one of the wrong form gets a clear error.
        validate(table)
        table = with_kept_environment(table, stored, by_recipe)
    config = validate(table).env
    if "env.kwargs" in overrides:
        config = changed_env_config(config, {"env.kwargs": overrides["env.kwargs"]})
    if config.scene is not None:
        config = config.with_model_in(user_path(target).parent)
    return config.with_calibrated_scene() if measure else config


def named_environment(
    source: Source | None, overrides: Mapping[str, Any] | None = None
) -> EnvConfig:
    """Return only the environment settings that the user has typed, and therefore trusts."""
    changes = _environment_changes(overrides or {})
    table = {"id": NO_ENVIRONMENT} | changes.get("env", {})
    table |= {"id": source} if isinstance(source, str) else {}
    typed = {key: table[key] for key in table.keys() & {"id", "kwargs", "wrappers"}}
    return validate({"env": typed}).env


def _stated_sources(target: object, table: Table, changes: Table) -> ValueSources:
    """Return the source of each key that a target's table or the overrides state."""
    source = TARGET
    if isinstance(target, str | os.PathLike):
        name = os.fspath(target)
        if target in recipe_files():
            source = RECIPE
        elif user_path(name).is_file() and not is_model_file(name):
            source = FILE
    return attribute(table, source) | attribute(changes, OVERRIDE)


def _sources_in(table: Table, sources: ValueSources) -> ValueSources:
    """Return the sources of only those keys that are still in the table."""
    return {key: sources[key] for key, _ in dotted(table) if key in sources}


def _keys_of_recipe(sources: ValueSources) -> frozenset[str]:
    """Return the keys whose source is one of goalrl's recipes."""
    return frozenset(key for key, source in sources.items() if source == RECIPE)


def read_demos_config(overrides: Mapping[str, Any]) -> DemosConfig:
    """Return the `demos` table that the `overrides` make, which may have no other keys."""
    if others := [key for key in overrides if key.partition(".")[0] != "demos"]:
        raise InputError(f"only keys of the demos table apply here, not {others[0]!r}.")
    return _without_learner({"env": {"id": NO_ENVIRONMENT}} | nested(overrides)).demos


def changed_env_config(config: EnvConfig, overrides: Mapping[str, Any]) -> EnvConfig:
    """Return the config with the overrides. One of all of `env.kwargs` replaces the old kwargs."""
    if not (changes := _environment_changes(overrides)):
        return config
    if "scene" in changes and config.scene is None:
        raise InputError(f"{config.id} is not a scene, so only keys of the env table apply.")
    tables = _tables(config, without={"kwargs"} & {key.removeprefix("env.") for key in overrides})
    if changes.get("env", {}).get("id", config.id) != config.id:
        tables.pop("scene", None)
    elif isinstance(changes.get("scene"), dict):
        tables["scene"] = without_stale_heights(tables["scene"], changes["scene"])
        tables["scene"] |= config.kept_gripper if "file" in changes["scene"] else {}
    changed = validate(_with_changes(tables, changes)).env
    if changed.id != config.id:
        return changed.with_source(changed.id)
    return config.with_settings_of(changed).with_calibrated_scene()


def _environment_changes(overrides: Mapping[str, Any]) -> Table:
    """Return the overrides as nested tables, and refuse any outside `env` and `scene`."""
    if others := [key for key in overrides if key.partition(".")[0] not in _ENVIRONMENT_TABLES]:
        raise InputError(
            f"only keys of the env table, or of a scene, apply here, not {others[0]!r}."
        )
    return nested(overrides)


def _tables(config: EnvConfig, without: set[str]) -> Table:
    """Return the config's `env` table without these keys, and its `scene` table if it has one."""
    tables = {"env": config.model_dump(exclude=without)}
    return tables if config.scene is None else tables | {"scene": config.scene.to_table()}


def _with_changes(table: Table, changes: Table) -> Table:
    """Return the table with the changes. A new model file clears the old one's digest."""
    changes = _with_absolute_model_path(Path(), changes)
    if isinstance(scene := changes.get("scene"), dict) and scene.keys() & MODEL_KEYS:
        changes = merge({"scene": {"sha256": None}}, changes)
    return merge(table, changes)


def _with_absolute_model_path(folder: Path, table: Table) -> Table:
    """Return the table with its scene's files as absolute paths, resolved from the folder."""
    if not isinstance(scene := table.get("scene"), dict):
        return table
    paths = {
        key: absolute_model_path(scene[key], folder)
        for key in MODEL_KEYS
        if isinstance(scene.get(key), str | os.PathLike) and scene[key] != "none"
    }
    return merge(table, {"scene": paths}) if paths else table


def _has_only_a_dataset(table: Table) -> bool:
    """Return whether the table asks for offline learning and names no environment."""
    keys = dict(dotted(table))
    name = _learner_table(table).get("name")
    clones = isinstance(name, str) and name in LEARNERS and only_clones(LEARNERS[name])
    offline = keys.get("train.offline") or keys.get("demos.cloning_only") or clones
    unnamed = keys.get("env.id", NO_ENVIRONMENT) == NO_ENVIRONMENT and "scene" not in table
    return bool(offline and unnamed)


def _without_learner(table: Table) -> Config:
    """Return the table's config, validated without the `learner` and `agents` tables."""
    others = {key: value for key, value in table.items() if key not in ("learner", "agents")}
    return validate(with_room_for_any_shares(others))


def _read_target(target: str) -> Table:
    """Return the table of a recipe, a TOML file, a model file or an environment id."""
    recipes = recipe_files()
    if target in recipes:
        return read_toml(recipes[target])
    if target.endswith(".py") and not target.startswith(TEAM_PREFIX):
        raise InputError(
            f"to use an environment from {target}, write {Path(target).stem}:ItsId-v0."
        )
    if is_model_file(target):
        return _with_absolute_model_path(Path(), {"scene": {"file": target}})
    if target.lower().endswith(".mjb"):
        raise InputError(f"{target} is a compiled model. Give the MJCF or URDF file it came from.")
    if (path := user_path(target)).is_file() or target.lower().endswith(".toml"):
        return _with_absolute_model_path(path.parent, read_toml(path))
    if path.is_dir():
        raise InputError(f"{target} is a folder. To repeat a run, name its config.toml.")
    # Recipes are lower case; ids have capitals, a version or a module.
    if target != target.lower() or ":" in target or target.rpartition("-v")[2].isdigit():
        return {"env": {"id": target}}
    raise InputError(f"unknown recipe {target!r}. {suggest(target, recipes)}")


def _learner_table(table: Table) -> Table:
    """Return the table's `learner`, and refuse a name in place of a table."""
    learner = table.get("learner", {})
    if not isinstance(learner, dict):
        raise InputError(f"learner is a table. Write learner.name = {learner!r}.")
    return learner


def _without_replaced_learners(table: Table, changes: Table) -> Table:
    """Return the table without the settings of any learner that the changes replace by another."""
    switched = agent_tables(changes)
    kept = {
        "learner": _without_old_settings(_learner_table(table), _learner_table(changes)),
        "agents": {
            agent: _without_old_settings(learner, switched.get(agent, {}))
            for agent, learner in agent_tables(table).items()
        },
    }
    return table | {name: value for name, value in kept.items() if name in table}


def _without_old_settings(learner: Table, changes: Table) -> Table:
    """Return a learner's table without what belongs to it alone, if the changes name another.

    That is each key that the new learner lacks, and each value that is only the old one's default.
    """
    if "name" not in learner or "name" not in changes:
        return learner
    old, new = (find_learner(keys["name"]).config_type.model_fields for keys in (learner, changes))

    def belongs_to_old(key: str, value: Any) -> bool:
        return key in old and (key not in new or new[key].default != old[key].default == value)

    return {key: value for key, value in learner.items() if not belongs_to_old(key, value)}


def _refuse_if_misplaced(key: str) -> None:
    """Raise an error that names the right table, if a top-level key belongs in one."""
    groups = [(name, field.annotation) for name, field in Config.model_fields.items()]
    groups += [("learner", learner.config_type) for learner in LEARNERS.values()]
    for name, group in groups:
        if key in getattr(group, "model_fields", ()):
            raise InputError(f"unknown key {key!r}. Did you mean '{name}.{key}'?")
