"""Small things that several environments need."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

Array = NDArray[Any]
Observation = dict[str, Array]
Step = tuple[Observation, float, bool, bool, dict[str, Any]]

_PIXELS_PER_CELL = 16


class Expert(NamedTuple):
    act: Callable[[Observation], Any]
    """The action for an observation, toward the task that the environment was last reset to."""
    tasks: tuple[str, ...] = ()
    """The named tasks that it can do, if the environment has any."""


def goal_space(observation: spaces.Space[Any], goal: spaces.Space[Any]) -> spaces.Space[Any]:
    return spaces.Dict(observation=observation, achieved_goal=goal, desired_goal=goal)


def unbounded(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float64)


def check_render_mode(mode: str | None) -> str | None:
    if mode not in (None, "rgb_array"):
        raise ValueError(f"render_mode must be None or 'rgb_array', not {mode!r}")
    return mode


def paint(cells: Array) -> Array:
    """An image from a grid of colors."""
    return cells.astype(np.uint8).repeat(_PIXELS_PER_CELL, 0).repeat(_PIXELS_PER_CELL, 1)


class UnlistedWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """It leaves no trace in the spec, which datasets store, and which must open without it."""

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        return self.env.spec
