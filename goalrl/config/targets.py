"""Reads a target, such as a recipe, a file or an id, and the settings of its environment.

Nothing here imports a learner, so commands that only need an environment start without torch.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from goalrl.config.environment_tables import EnvironmentTables
from goalrl.config.kept_environment import (
    with_kept_environment,
    without_empty_settings,
    without_stale_heights,
)
from goalrl.config.recipes import recipe_files
from goalrl.config.tables import Table, merge, nested
from goalrl.config.value_sources import (
    FILE,
    OVERRIDE,
    RECIPE,
    TARGET,
    ValueSources,
    attribute,
)
from goalrl.core.errors import InputError, suggest
from goalrl.core.user_code.imports import TEAM_PREFIX
from goalrl.core.validation import validate_as
from goalrl.environments.config import NO_ENVIRONMENT, EnvConfig, Source
from goalrl.environments.robots.robot_file import is_robot_file
from goalrl.environments.scenes import MODEL_KEYS, absolute_model_path, is_model_file, is_model_key
from goalrl.storage.paths import user_path
from goalrl.storage.toml_tables import dotted, read_toml

_ENVIRONMENT_TABLES = ("env", "scene")


def read_env_config(
    target: str, overrides: Mapping[str, Any], stored: EnvConfig | None, *, measure: bool = True
) -> EnvConfig:
    """Return a target's environment, with the settings of a `stored` one that it does not name."""
    whole, changes = without_empty_settings(read_target(target)), _environment_changes(overrides)
    table: Table = {"env": {}} | {
        name: whole[name] for name in _ENVIRONMENT_TABLES if name in whole
    }
    by_recipe = keys_of_recipe(stated_sources(target, table, changes))
    table = with_changes(table, changes)
    if stored is not None:
        # The table is validated first, so that one of the wrong form gets a clear error.
        validate_as(EnvironmentTables, table)
        table = with_kept_environment(table, stored, by_recipe)
    config = validate_as(EnvironmentTables, table).env
    if "env.kwargs" in overrides:
        config = changed_env_config(config, {"env.kwargs": overrides["env.kwargs"]})
    if config.scene is not None:
        config = config.with_model_in(user_path(target).parent)
    return config.with_calibrated_scene(prove=stored is None) if measure else config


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
        if _names_a_model(changes):
            tables["scene"] = merge(tables["scene"], config.kept_parts)
    changed = validate_as(EnvironmentTables, with_changes(tables, changes)).env
    if changed.id != config.id:
        return changed.with_source(changed.id)
    return config.with_settings_of(changed).with_calibrated_scene()


def named_environment(
    source: Source | None, overrides: Mapping[str, Any] | None = None
) -> EnvConfig:
    """Return only the environment settings that the user has typed, and therefore trusts."""
    changes = _environment_changes(overrides or {})
    table = {"id": NO_ENVIRONMENT} | changes.get("env", {})
    table |= {"id": source} if isinstance(source, str) else {}
    typed = {key: table[key] for key in table.keys() & {"id", "kwargs", "wrappers"}}
    return validate_as(EnvironmentTables, {"env": typed}).env


def read_target(target: str) -> Table:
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
        if is_robot_file(table := read_toml(path)):
            raise InputError(
                f"{target} is a robot file, which has no task of its own. Use it with goalrl "
                "deploy RUN --robot, or with goalrl train --init RUN."
            )
        return _with_absolute_model_path(path.parent, table)
    if path.is_dir():
        raise InputError(f"{target} is a folder. To repeat a run, name its config.toml.")
    # Recipes are lower case; ids have capitals, a version or a module.
    if target != target.lower() or ":" in target or target.rpartition("-v")[2].isdigit():
        return {"env": {"id": target}}
    raise InputError(f"unknown recipe {target!r}. {suggest(target, recipes)}")


def stated_sources(target: object, table: Table, changes: Table) -> ValueSources:
    """Return the source of each key that a target's table or the overrides state."""
    source = TARGET
    if isinstance(target, str | os.PathLike):
        name = os.fspath(target)
        if target in recipe_files():
            source = RECIPE
        elif user_path(name).is_file() and not is_model_file(name):
            source = FILE
    return attribute(table, source) | attribute(changes, OVERRIDE)


def keys_of_recipe(sources: ValueSources) -> frozenset[str]:
    """Return the keys whose source is one of goalrl's recipes."""
    return frozenset(key for key, source in sources.items() if source == RECIPE)


def with_changes(table: Table, changes: Table) -> Table:
    """Return the table with the changes. A new model or mesh clears the old one's digest."""
    changes = _with_absolute_model_path(Path(), changes)
    if _names_a_model(changes):
        changes = merge({"scene": {"sha256": None}}, changes)
    return merge(table, changes)


def _names_a_model(changes: Table) -> bool:
    """Return whether the changes name a file that a scene's digest identifies."""
    return any(is_model_key(key) for key, _ in dotted(changes))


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


def _with_absolute_model_path(folder: Path, table: Table) -> Table:
    """Return the table with its scene's files as absolute paths, resolved from the folder."""
    if not isinstance(scene := table.get("scene"), dict):
        return table

    def absolute(settings: Any, keys: tuple[str, ...]) -> Table:
        given = {key: settings.get(key) for key in keys if isinstance(settings, dict)}
        return {
            key: absolute_model_path(path, folder)
            for key, path in given.items()
            if isinstance(path, str | os.PathLike) and path != "none"
        }

    paths = absolute(scene, MODEL_KEYS)
    if isinstance(objects := scene.get("objects"), dict):
        meshes = {name: absolute(added, ("mesh",)) for name, added in objects.items()}
        paths["objects"] = {name: mesh for name, mesh in meshes.items() if mesh}
    if folders := absolute(scene.get("vision"), ("backgrounds",)):
        paths["vision"] = folders
    return merge(table, {"scene": paths}) if paths else table
