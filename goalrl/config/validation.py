"""Validates a table of keys into a run's whole config."""

from goalrl.config.schema import Config, provisional_defaults
from goalrl.config.tables import Table, merge, nested
from goalrl.config.value_sources import FILE, attribute
from goalrl.core.user_code.imports import module_of
from goalrl.core.validation import validate_as


def learner_modules(table: Table) -> set[str]:
    """Return the user's modules that validating a table and building its policy would import."""
    agents = table.get("agents")
    learners = [table.get("learner"), *(agents.values() if isinstance(agents, dict) else ())]
    named = (learner for learner in learners if isinstance(learner, dict))
    return {module_of(learner.get(key)) for learner in named for key in ("name", "network")}


def validate_whole(table: Table) -> Config:
    """Return the config of a table from `Config.to_table`, which may leave keys to discovery."""
    config = validate(merge(nested(provisional_defaults()), table))
    return config.with_value_sources(attribute(table, FILE))


def validate(table: Table) -> Config:
    """Return the config of a table, with plain defaults for the keys that it lacks.

    Raises:
        InputError: If a key is unknown, missing or has an invalid value.
    """
    return validate_as(Config, table).with_value_sources(attribute(table, FILE))
