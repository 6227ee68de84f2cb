"""These types and helpers are shared by several environments."""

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
    """This is a scripted policy that an environment provides, for demonstrations."""

    act: Callable[[Observation], Any]
    """This returns the action for an observation, toward the task of the last reset."""
    tasks: tuple[str, ...] = ()
    """These are the named tasks that the expert can do, if the environment has any."""


def goal_space(observation: spaces.Space[Any], goal: spaces.Space[Any]) -> spaces.Space[Any]:
    """Return the observation space of a goal environment, with its three standard keys."""
    return spaces.Dict(observation=observation, achieved_goal=goal, desired_goal=goal)


def unbounded(size: int) -> spaces.Box:
    """Return a space of float64 vectors without bounds."""
    return spaces.Box(-np.inf, np.inf, (size,), np.float64)


def check_render_mode(mode: str | None) -> str | None:
    """Return the render mode, and raise a `ValueError` unless it is None or "rgb_array"."""
    if mode not in (None, "rgb_array"):
        raise ValueError(f"render_mode must be None or 'rgb_array', not {mode!r}")
    return mode


def paint(cells: Array) -> Array:
    """Return an image in which each cell of a grid of colors is a square of pixels."""
    return cells.astype(np.uint8).repeat(_PIXELS_PER_CELL, 0).repeat(_PIXELS_PER_CELL, 1)


class UnlistedWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """This wrapper leaves no trace in the environment's spec.

    Datasets store the spec, and must open without the wrapper.
    """

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """Return the spec of the wrapped environment, unchanged."""
        return self.env.spec


def published(environment: gymnasium.Env[Any, Any], name: str) -> Any:
    """Return an attribute from the outermost wrapper of an environment that has it, or None."""
    return environment.get_wrapper_attr(name) if environment.has_wrapper_attr(name) else None
