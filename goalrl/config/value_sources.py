"""Where each value of a config came from, which `--explain` prints."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from goalrl.storage.toml_tables import dotted


class ValueSource(NamedTuple):
    """The place that one value of a config came from.

    Attributes:
        description: The words that `--explain` prints for it.
        stated: Whether the value was written down, so that no default may replace it.
        typed: Whether the user answers for the value, which is not so for a recipe's.
    """

    description: str
    stated: bool = False
    typed: bool = False


ValueSources = dict[str, ValueSource]
"""This maps dotted keys to their sources. A key that is missing has its plain default."""

OVERRIDE = ValueSource("--set", stated=True, typed=True)
TARGET = ValueSource("the target", stated=True, typed=True)
FILE = ValueSource("the file", stated=True, typed=True)
INIT_RUN = ValueSource("the --init run", stated=True, typed=True)
TEACHER = ValueSource("the teacher's run", stated=True, typed=True)
RECIPE = ValueSource("the recipe", stated=True)
REQUIRED = ValueSource("required in place of the recipe's value", stated=True)
DATASET = ValueSource("the dataset")
ENVIRONMENT = ValueSource("found in the environment")
SCENE = ValueSource("measured in the scene")
DISCOVERY = ValueSource("discovery")
LEARNER = ValueSource("the learner")
TEAM_LEARNER = ValueSource("the team's learner")
IMPLIED = ValueSource("implied by another key")
PLAIN_DEFAULT = ValueSource("the key's default")


def attribute(table: Mapping[str, Any], source: ValueSource) -> ValueSources:
    """Return the same source for every key of a nested table."""
    return {key: source for key, _ in dotted(table)}


def attribute_changes(
    before: Mapping[str, Any], after: Mapping[str, Any], source: ValueSource
) -> ValueSources:
    """Return the same source for every key that is new in `after`, or has another value there."""
    old = dict(dotted(before))
    # The values are compared inside lists, where a NaN equals itself.
    return {key: source for key, value in dotted(after) if [old.get(key, ...)] != [value]}
