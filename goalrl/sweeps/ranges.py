"""The settings that a search may try."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from goalrl.config.schema import Config
from goalrl.core.errors import InputError
from goalrl.storage.tables import dotted


def check_ranges(ranges: Mapping[str, Any]) -> None:
    for key, given in ranges.items():
        ends = list(given[:2]) if isinstance(given, list | tuple) else []
        are_numbers = len(ends) == 2 and all(
            isinstance(end, Real) and not isinstance(end, bool) and math.isfinite(end)
            for end in ends
        )
        if not (are_numbers and list(given[2:]) in ([], ["log"]) and ends[0] < ends[1]):
            raise InputError(
                f'the range of {key} takes a lower and a higher number, and perhaps "log", not '
                f"{given!r}. For a choice among values, use the grid."
            )
        if given[2:] and ends[0] <= 0:
            raise InputError(f"a logarithmic range lies above 0, and that of {key} does not.")


def distributions(
    ranges: Mapping[str, Any], grid: Mapping[str, Any], example: Config
) -> dict[str, BaseDistribution]:
    """Whole ends give whole numbers, unless the `example` config has made a float of one.

    A choice is by its place in the grid, since optuna takes no lists as values.
    """
    settings, found = dict(dotted(example.to_table())), dict[str, BaseDistribution]()
    for key, (low, high, *log) in ranges.items():
        if all(isinstance(one, int) for one in (low, high, settings.get(key, low))):
            found[key] = IntDistribution(low, high, log=bool(log))
        else:
            found[key] = FloatDistribution(low, high, log=bool(log))
    return found | {key: CategoricalDistribution(range(len(own))) for key, own in grid.items()}
