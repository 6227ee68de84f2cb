"""These checks test an environment's observations and its seeding."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from goalrl.core.data import Image
from goalrl.environments.checks.finding import Finding
from goalrl.environments.config import Environment
from goalrl.environments.trial import TrialStep, play
from goalrl.goals.declarations import TaskConfig
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.layout import has_goal_keys
from goalrl.spaces.images import image_of
from goalrl.spaces.limits import steps_that_fit

_REPEATED_STEPS = 50
_MOST_KEPT_BYTES = 100_000_000
_FEWEST_STEPS = 10
_SHORTEST_PHOTO_SIDE = 16
_GOAL_INFO_KEYS = ("goal", "desired_goal", "goal_position", "goal_pos")


def limit_steps_by_memory(environment: Environment, wanted: int) -> int:
    """Return `wanted`, or fewer if the observations of so many steps would be too large to keep."""
    fitting = steps_that_fit(environment.observation_space, _MOST_KEPT_BYTES)
    return min(wanted, max(fitting, _FEWEST_STEPS))


def has_goals(environment: Environment) -> bool:
    """Return whether the observations have the keys `achieved_goal` and `desired_goal`."""
    return has_goal_keys(environment.observation_space)


def check_spaces(environment: Environment, episodes: list[list[TrialStep]]) -> Iterator[Finding]:
    """Check that the spaces are supported and the observations fit, and look for goal keys."""
    space = environment.observation_space
    # This raises for spaces that goalrl cannot take.
    EnvironmentSpec(space, environment.action_space, {}, {"main": TaskConfig()})
    for step in (step for episode in episodes for step in episode):
        for observation in (step.before, step.after):
            yield from _check_against_space(space, observation, "observation")
    observations = [step.after for episode in episodes for step in episode]
    yield from _check_precision(space, observations, "observation")
    if has_goals(environment):
        yield Finding("ok", "observations match their space, and have goals.")
    elif isinstance(space, spaces.Dict) and any("goal" in str(key) for key in space):
        yield Finding(
            "warning",
            f"the keys {list(space)} are not recognized as goals, so HER is not used. "
            "Name them 'achieved_goal' and 'desired_goal'.",
        )
    elif hidden := describe_hidden_goal(environment, episodes):
        yield Finding("warning", hidden)
    else:
        yield Finding(
            "ok", "there are no goals, so HER is not used. goalrl.GoalWrapper can add goals."
        )


def describe_hidden_goal(environment: Environment, episodes: list[list[TrialStep]]) -> str | None:
    """Return a warning if an environment without observed goals has one in its `info`, or None."""
    infos = (info for steps in episodes for step in steps for info in (step.info_before, step.info))
    keys = (
        key
        for info in infos
        for key, value in info.items()
        if key in _GOAL_INFO_KEYS and isinstance(value, np.ndarray | list | tuple)
    )
    if has_goals(environment) or (key := next(keys, None)) is None:
        return None
    return (
        f"the environment has a goal in info[{key!r}], where neither the policy nor HER sees it. "
        "Put it into a dictionary observation as 'desired_goal', beside an 'achieved_goal'."
    )


def _check_against_space(space: spaces.Space[Any], value: Any, name: str) -> Iterator[Finding]:
    """Yield a finding for each part of a value whose keys, shape or range do not fit its space."""
    if isinstance(space, spaces.Dict):
        if not (isinstance(value, Mapping) and {*space} <= {*value}):
            yield Finding("fault", f"{name} must be a dictionary with the keys {list(space)}.")
            return
        for key, item in space.items():
            yield from _check_against_space(item, value[key], f"{name}[{key!r}]")
    elif isinstance(space, spaces.Box):
        if np.shape(value) != space.shape:
            yield Finding(
                "fault",
                f"{name} has the shape {np.shape(value)}, and its space {space.shape}. "
                "Make them agree.",
            )
        elif not np.isfinite(value).all():
            yield Finding("fault", f"{name} holds NaN or infinity. Return finite numbers.")
        elif ((value < space.low) | (value > space.high)).any():
            yield Finding("warning", f"{name} leaves its space's bounds. Widen them.")
        elif _looks_like_an_image(space):
            yield Finding(
                "warning",
                f"{name} has the shape of an image, but gets no CNN. If it is one, give it as "
                "uint8 from 0 to 255.",
            )


def _looks_like_an_image(space: spaces.Box) -> bool:
    """Return whether a box has three color channels and two long sides, and yet is no image."""
    if len(space.shape) != 3 or image_of(space) is not None:
        return False
    image = Image.of_shape(space.shape)
    return image.channels == 3 and min(image.sides) >= _SHORTEST_PHOTO_SIDE


def _check_precision(space: spaces.Space[Any], values: list[Any], name: str) -> Iterator[Finding]:
    """Yield a fault if casting to the space's dtype, often float32, hides how the values change."""
    if isinstance(space, spaces.Dict):
        for key, item in space.items():
            entries = [
                value[key] for value in values if isinstance(value, Mapping) and key in value
            ]
            yield from _check_precision(item, entries, f"{name}[{key!r}]")
    elif isinstance(space, spaces.Box) and {np.shape(value) for value in values} == {space.shape}:
        # Compare one value at a time, since all of them as float64 may not fit in memory.
        errors = np.zeros(space.shape)
        for value in values:
            if (given := np.asarray(value)).dtype != space.dtype:
                errors = np.maximum(errors, np.abs(given.astype(float) - given.astype(space.dtype)))
        spread = np.subtract(reduce(np.maximum, values), reduce(np.minimum, values), dtype=float)
        if ((errors > 1e-3) & (errors > 0.01 * spread) & (spread > 0)).any():
            yield Finding(
                "fault",
                f"{name} changes by less than its space's {space.dtype} can hold. Declare it with "
                "dtype=np.float64.",
            )


def check_seeding(environment: Environment, _: list[list[TrialStep]]) -> Iterator[Finding]:
    """Check that the same seed and actions reproduce an episode, and that other seeds differ."""
    steps = limit_steps_by_memory(environment, _REPEATED_STEPS)
    first, other, again = (
        [step[:3] for step in play(environment, seed, steps)] for seed in (1, 2, 1)
    )
    if not data_equivalence(first, again, exact=True):
        yield Finding(
            # If the start is the same, the cause is often a nondeterministic simulator.
            "warning" if data_equivalence(first[0][0], again[0][0], exact=True) else "fault",
            "the same seed and actions give different episodes, so runs are not reproducible. "
            "Call super().reset(seed=seed), draw only from self.np_random, and reset all state.",
        )
    elif has_goals(environment) and data_equivalence(first[0][0], other[0][0], exact=True):
        yield Finding(
            "warning",
            "two seeds give the same start and goal. If they should vary, draw them from "
            "self.np_random.",
        )
    yield Finding("ok", "the same seed and actions give the same episode.")
