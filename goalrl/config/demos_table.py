"""Reads the `demos` table alone, for a command that needs a dataset and no learner."""

from collections.abc import Mapping
from typing import Any

from goalrl.config.tables import nested
from goalrl.core.errors import InputError
from goalrl.core.settings import Settings
from goalrl.core.validation import validate_as
from goalrl.replay.buffers import DemosConfig


class _Tables(Settings):
    """This holds the table under its name, so that errors give whole keys."""

    demos: DemosConfig = DemosConfig()


def read_demos_config(overrides: Mapping[str, Any]) -> DemosConfig:
    """Return the `demos` table that the `overrides` make, which may have no other keys."""
    if others := [key for key in overrides if key.partition(".")[0] != "demos"]:
        raise InputError(f"only keys of the demos table apply here, not {others[0]!r}.")
    return validate_as(_Tables, nested(overrides)).demos
