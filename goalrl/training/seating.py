"""Where each agent of a team is among the joint features and actions."""

from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array, Image
from goalrl.goals.declarations import TaskConfig
from goalrl.goals.interface import Interface
from goalrl.goals.team import AGENTS, PRESENT
from goalrl.nn.vectors import CONTINUOUS, Vectors
from goalrl.spaces.actions import ActionScale, Choices
from goalrl.spaces.flattening import Flattener
from goalrl.spaces.nesting import Keys


class Seat(NamedTuple):
    interface: Interface
    """Of the agent by itself."""
    images: list[Image]
    numbers: Array
    """Its columns of the normalizer."""
    seen: Array
    """Those of the features, in the order that an encoder of its own would give."""
    own: Array
    others: Array
    dimensions: tuple[int, ...]
    others_dimensions: tuple[int, ...]


def dimensions_of(actions: ActionScale) -> tuple[int, ...]:
    return tuple(
        count
        for part in actions.parts
        for count in (
            part.counts.tolist() if isinstance(part, Choices) else [CONTINUOUS] * part.size
        )
    )


def presence_of(interface: Interface) -> slice:
    """In the joint observation."""
    columns = _columns(interface.flattener, (PRESENT,), pixels=False)
    return slice(columns[0], columns[-1] + 1)


def seats_of(interface: Interface, history: int) -> list[Seat]:
    team, joint = interface.team, interface.actions.space
    assert team is not None
    pairs = zip(team.spaces, joint, strict=True)  # type: ignore[call-overload]
    alone = [Interface(seen, actions, {}, {"main": TaskConfig()}) for seen, actions in pairs]
    kinds = [dimensions_of(one.actions) for one in alone]
    ends = np.cumsum([Vectors(kind).size for kind in kinds])
    entries = np.split(np.arange(ends[-1]), ends[:-1])
    # By kind, so that like agents find the others laid out alike.
    order = sorted(range(len(kinds)), key=lambda agent: kinds.index(kinds[agent]))
    seats = []
    for agent, own in enumerate(alone):
        others = [other for other in order if other != agent]
        seats.append(
            Seat(
                own,
                history * own.images + ([] if own.goal_image is None else [own.goal_image] * 2),
                *_features(interface, agent, team.sees_goal[agent], history),
                entries[agent],
                np.concatenate([entries[agent][:0], *(entries[other] for other in others)]),
                kinds[agent],
                tuple(count for other in others for count in kinds[other]),
            )
        )
    return seats


def _features(
    interface: Interface, agent: int, sees_goal: bool, history: int
) -> tuple[Array, Array]:
    """The encoder gives pixels, then numbers, each with any goal last, and then the task."""
    pictured = interface.goal_image is not None
    sizes = sum(image.size for image in interface.images), interface.observation_size
    chosen, totals = [], []
    for pixels, size in zip((True, False), sizes, strict=True):
        own = _columns(interface.flattener, (AGENTS, agent), pixels)
        goal_size = 2 * interface.tasks.goal_size * (pixels == pictured)
        goal = history * size + np.arange(goal_size * sees_goal)
        chosen.append(np.concatenate([*(own + age * size for age in range(history)), goal]))
        totals.append(history * size + goal_size)
    return chosen[1], np.concatenate([chosen[0], totals[0] + chosen[1], [sum(totals)]])


def _columns(flattener: Flattener, prefix: Keys, pixels: bool) -> Array:
    marks = [
        np.full(size, path[: len(prefix)] == prefix)
        for (path, _, image), size in zip(flattener.leaves, flattener.sizes, strict=True)
        if (image is not None) == pixels
    ]
    return np.flatnonzero(np.concatenate([[], *marks]))
