"""What all files of plain arrays share, whoever laid them out."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.datasets.checks import number_fault
from goalrl.datasets.demonstration import ACTIONS, Dataset, Demonstration, episode_name
from goalrl.datasets.selecting import Piece, Wish, joined, listed, plan

INFOS, NEXT = "infos/", "next/"
"""The second is before a field's name, for its values after each action."""
REWARDS, TERMINATIONS, TRUNCATIONS = PER_STEP = "rewards", "terminations", "truncations"
LENGTHS = "episode_lengths"
_ALSO_CALLED = {
    ACTIONS: ("action",),
    REWARDS: ("reward",),
    TERMINATIONS: ("terminals", "terminated"),
    TRUNCATIONS: ("timeouts", "truncated"),
}
DONES = "dones", "done"
"""They mark an end, and do not say of which kind."""
_OF_NEXT = "next_"
_CLOCK = re.compile(r"t|time|(time_?)?(stamp|step)s?|index", re.IGNORECASE)
Columns = Mapping[str, Any]
"""Arrays, or things with a `shape` and a `dtype` that give arrays when they are sliced."""


class Log(NamedTuple):
    names: list[str]
    observed: list[str]
    """Those that look like parts of an observation."""
    steps: int
    episode_count: int
    episodes: Callable[[list[str]], Iterator[dict[str, Array]]]
    """Reads the named fields, an episode at a time."""
    labels: Sequence[str] = ()


def with_usual_names(columns: Columns) -> dict[str, Any]:
    renamed = {
        other: usual
        for usual, others in _ALSO_CALLED.items()
        for other in others
        if usual not in columns
    }

    def usual_name(name: str) -> str:
        rest = name.removeprefix(_OF_NEXT)
        # A `next_waypoint` with no `waypoint` beside it is a field like any other.
        follows = rest != name and (rest in columns or rest.startswith("obs"))
        return NEXT + rest if follows else renamed.get(name, name)

    return {usual_name(name): values for name, values in columns.items()}


def is_action(name: str) -> bool:
    return name.partition("/")[0] == ACTIONS


def may_be_observed(name: str, values: Any) -> bool:
    special = name in (*PER_STEP, *DONES, LENGTHS) or name.startswith((INFOS, NEXT))
    special = special or is_action(name) or bool(_CLOCK.fullmatch(name))
    return not special and values.dtype.kind in "biuf" and len(values.shape) > 0


def as_dataset(log: Log, wish: Wish) -> Dataset:
    observed = (
        {name: [Piece(name)] for name in log.observed}
        if wish.observed is None
        else plan(wish, log.names)
    )
    actions = {name: [Piece(name)] for name in log.names if is_action(name)}
    if named := list(filter(is_action, wish.sources)):
        actions = plan(wish._replace(observed=named), log.names)
    if not actions:
        raise InputError(f"'actions' is missing. There is: {listed(log.names)}.")
    needed = [piece.name for pieces in (observed | actions).values() for piece in pieces]
    needed += [NEXT + name for name in needed if NEXT + name in log.names]
    needed += [name for name in log.names if name in PER_STEP or name.startswith(INFOS)]

    def episodes() -> Iterator[Demonstration]:
        for index, columns in enumerate(log.episodes(list(dict.fromkeys(needed)))):
            yield _demonstration(episode_name(index, log.labels), columns, observed, actions)

    return Dataset(None, episodes, log.steps + log.episode_count, labels=log.labels)


def _demonstration(
    episode: str,
    columns: dict[str, Array],
    observed: dict[str, list[Piece]],
    actions: dict[str, list[Piece]],
) -> Demonstration:
    for name in (TERMINATIONS, TRUNCATIONS):
        if name in columns and columns[name][:-1].any():
            raise InputError(f"{episode}: {name!r} is true before its last step.")
    states = dict(columns)
    for name, after in ((name, columns.get(NEXT + name)) for name in columns):
        if after is not None and after.shape == columns[name].shape:
            states[name] = np.concatenate([columns[name], after[-1:]])
    # Once they are joined, nobody can tell which of the user's fields it was.
    for piece in (piece for pieces in observed.values() if len(pieces) > 1 for piece in pieces):
        if fault := number_fault(piece.name, joined([piece], states)):
            raise InputError(f"{episode}: {fault}")
    rewards = columns.get(REWARDS)
    return Demonstration(
        {field: joined(pieces, states) for field, pieces in observed.items()},
        {field: joined(pieces, columns) for field, pieces in actions.items()},
        rewards[:, 0] if rewards is not None and rewards.shape[1:] == (1,) else rewards,
        TERMINATIONS in columns and bool(columns[TERMINATIONS][-1:].any()),
        {name.removeprefix(INFOS): columns[name] for name in columns if name.startswith(INFOS)},
    )
