"""Fits the default shares of hindsight (HER) goal strategies beside those that the user sets."""

from typing import Any

from goalrl.config.tables import Table, merge
from goalrl.replay.buffers import DemosConfig
from goalrl.replay.relabeler import RelabelConfig

_DEFAULT_FUTURE_SHARES = {"replay": RelabelConfig().future, "demos": DemosConfig().relabel.future}


def merge_over_defaults(defaults: Table, given: Table) -> Table:
    """Return `given` on top of `defaults`, with default shares lowered where they do not fit.

    The shares of a relabel table add up to at most 1, so `future = 1` has to take room from the
    others. A default `future` share is never lowered: validation refuses such a table.
    """
    merged = merge(defaults, given)
    for name, future in _DEFAULT_FUTURE_SHARES.items():
        chosen = _shares(given, name)
        shares = {"future": future} | _shares(merged, name)
        yielding = {key: shares[key] for key in shares.keys() - chosen.keys() - {"future"}}
        room = max(1 - sum(shares.values()) + (wanted := sum(yielding.values())), 0)
        if chosen and wanted > room + 1e-9:
            lowered = {key: round(share * room / wanted, 10) for key, share in yielding.items()}
            merged = merge(merged, {name: {"relabel": lowered}})
    return merged


def with_room_for_any_shares(table: Table) -> Table:
    """Return the table with `future = 0` wherever it sets only other shares.

    This lets a draft be validated before the default of `future` is known.
    """
    for name in _DEFAULT_FUTURE_SHARES:
        if _shares(table, name):
            table = merge({name: {"relabel": {"future": 0.0}}}, table)
    return table


def _shares(table: Table, name: str) -> dict[str, float]:
    """Return the numbers in the table's `NAME.relabel`, and leave other values to validation."""
    shares: Any = table.get(name)
    shares = shares.get("relabel") if isinstance(shares, dict) else None
    items = shares.items() if isinstance(shares, dict) else ()
    return {key: share for key, share in items if isinstance(share, int | float)}
