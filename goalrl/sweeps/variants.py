"""A variant is a named method in a sweep, defined by its config overrides."""

import os
from collections.abc import Mapping
from typing import Any

from goalrl.config.schema import Config
from goalrl.core.errors import InputError
from goalrl.storage.outputs import FilePath
from goalrl.storage.paths import user_path
from goalrl.storage.toml_tables import read_toml

Variants = FilePath | Mapping[str, Mapping[str, Any]]


def read_variants(given: Variants | None) -> dict[str, dict[str, Any]]:
    """Return each variant's overrides, from a TOML file with a table for each, or a mapping."""
    if given is None:
        return {}
    tables: Any = read_toml(user_path(given)) if isinstance(given, str | os.PathLike) else given
    where = "variants" if tables is given else str(given)
    example = 'as in ["My method"], with a line such as bonus.name = "rnd" below it'
    if not (isinstance(tables, Mapping) and tables):
        raise InputError(f"{where} needs a table for each variant, {example}.")
    for label, overrides in tables.items():
        if not isinstance(overrides, Mapping) or not isinstance(label, str) or not label.strip():
            raise InputError(
                f"{where}: {label!r} is not a variant. Start each variant with its name in "
                f"brackets, {example}."
            )
        for key in overrides:
            if str(key).partition(".")[0] not in Config.model_fields:
                raise InputError(
                    f"{where}: the variant {label!r} has {key!r}, which is not a config table. "
                    "Write each key in full, such as learner.batch_size. If the variant's name "
                    "contains a dot, put the name in quotes."
                )
    return {label: dict(overrides) for label, overrides in tables.items()}
