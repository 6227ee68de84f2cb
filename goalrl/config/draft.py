"""Reads a recipe, a file or an environment id, with overrides, without making the environment.

A value's source is where it came from, such as a file, a flag or a preset. A scene is an
environment that the config's `scene` table builds from a MuJoCo model file.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from goalrl.config.kept_environment import (
    with_kept_environment,
    without_empty_settings,
)
from goalrl.config.relabel_shares import merge_over_defaults, with_room_for_any_shares
from goalrl.config.schema import Config
from goalrl.config.tables import Table, merge, nested
from goalrl.config.targets import keys_of_recipe, read_target, stated_sources, with_changes
from goalrl.config.teams import agent_tables, without_repeated_agent_keys
from goalrl.config.validation import validate
from goalrl.config.value_sources import (
    INIT_RUN,
    SCENE,
    ValueSource,
    ValueSources,
    attribute,
    attribute_changes,
)
from goalrl.core.errors import InputError
from goalrl.datasets.reader import locate
from goalrl.environments.config import NO_ENVIRONMENT, EnvConfig, Source, is_env_instance, label
from goalrl.learners.registry import LEARNERS, find_learner, only_clones
from goalrl.storage.paths import user_path
from goalrl.storage.toml_tables import dotted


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
        return keys_of_recipe(self.sources)

    def on_top_of(self, inherited: Table) -> "Draft":
        """Return the draft with the settings of the `--init` run that it does not state."""
        table = merge_over_defaults(without_repeated_agent_keys(inherited, self.table), self.table)
        return self._with(table, self.config.env, attribute_changes(self.table, table, INIT_RUN))

    def with_kept_environment(self, stored: EnvConfig) -> "Draft":
        """Return the draft with the settings of a stored environment that it does not state."""
        table = with_kept_environment(self.table, stored, self.by_recipe)
        return self._with(table, self.config.env, attribute_changes(self.table, table, INIT_RUN))

    def with_calibrated_scene(self, *, prove: bool) -> "Draft":
        """Return the draft with its scene's settings completed, and with `prove` also proved."""
        env, before = self.config.env.with_calibrated_scene(prove=prove), self.config.scene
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


def read_draft(
    target: Source | os.PathLike[str] | None,
    overrides: Mapping[str, Any],
    base: tuple[Table, ValueSource] | None = None,
) -> Draft:
    """Return what a target and the dotted `overrides` state, validated as far as it can be.

    In place of a target there may be a `base`, which is a table with the source of its values.
    """
    changes, factory = nested(overrides), None
    table: Table
    if target is None:
        table = {} if base is None else base[0]
    elif isinstance(target, str | os.PathLike):
        table = without_empty_settings(read_target(os.fspath(target)))
    else:
        factory, table = target, {"env": {"id": label(target), "factory": True}}
        table["env"] |= {"one_instance": True} if is_env_instance(target) else {}
    sources = stated_sources(target, {} if base else table, changes)
    sources = sources if base is None else attribute(*base) | sources
    table = with_changes(
        _without_replaced_learners(without_repeated_agent_keys(table, changes), changes), changes
    )
    if _has_only_a_dataset(table):
        table = merge(table, {"env": {"id": NO_ENVIRONMENT}})
    elif target is None and base is None:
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


def _sources_in(table: Table, sources: ValueSources) -> ValueSources:
    """Return the sources of only those keys that are still in the table."""
    return {key: sources[key] for key, _ in dotted(table) if key in sources}


def asks_for_cloning(table: Table) -> bool:
    """Return whether the table asks for nothing but behavior cloning."""
    name = _learner_table(table).get("name")
    clones = isinstance(name, str) and name in LEARNERS and only_clones(LEARNERS[name])
    return bool(clones or dict(dotted(table)).get("demos.cloning_only"))


def _has_only_a_dataset(table: Table) -> bool:
    """Return whether the table asks for offline learning and names no environment."""
    keys = dict(dotted(table))
    offline = keys.get("train.offline") or asks_for_cloning(table)
    unnamed = keys.get("env.id", NO_ENVIRONMENT) == NO_ENVIRONMENT and "scene" not in table
    return bool(offline and unnamed and not any(key.startswith("env.tasks.") for key in keys))


def _without_learner(table: Table) -> Config:
    """Return the table's config, validated without the `learner` and `agents` tables."""
    others = {key: value for key, value in table.items() if key not in ("learner", "agents")}
    return validate(with_room_for_any_shares(others))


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
