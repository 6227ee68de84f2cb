"""Merges nested tables of keys, and builds them from dotted keys."""

import csv
from collections.abc import Mapping
from typing import Any

Table = dict[str, Any]


def merge(base: Table, changes: Table) -> Table:
    """Return the nested table `base` with `changes` on top of it. Neither is modified."""
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both_tables else value
    return merged


def nested(overrides: Mapping[str, Any]) -> Table:
    """Return the nested tables that hold these dotted keys."""
    changes: Table = {}
    for key, value in overrides.items():
        # As in TOML, a part in double quotes may have dots.
        for part in reversed(next(csv.reader([key], delimiter=".")) or [key]):
            value = {part.strip(): value}
        changes = merge(changes, value)
    return changes
