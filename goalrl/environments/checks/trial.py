"""Random episodes for the checks to look at."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np

from goalrl.core.errors import InputError
from goalrl.environments.goal_environment import success_of
from goalrl.goals.interface import GOAL_KEYS
from goalrl.spaces.actions import ActionScale

Environment = gymnasium.Env[Any, Any]


class Finding(NamedTuple):
    level: Literal["ok", "warning", "fault"]
    message: str


class TrialStep(NamedTuple):
    """One step, with the observations before and after it."""

    before: Any
    after: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]

    @property
    def success(self) -> float:
        return success_of(self.info)

    @property
    def goals(self) -> tuple[Any, Any]:
        """Copies of the achieved and the desired one."""
        return deepcopy(self.after[GOAL_KEYS[0]]), deepcopy(self.after[GOAL_KEYS[1]])


def play(environment: Environment, seed: int, most_steps: int) -> Iterator[TrialStep]:
    actions, random = ActionScale(environment.action_space), np.random.default_rng(seed)
    started = environment.reset(seed=seed)
    if not (isinstance(started, tuple) and len(started) == 2):
        raise InputError("reset() must return (observation, info).")
    before = deepcopy(started[0])
    for action in actions.uniform(random, most_steps):
        after, reward, terminated, truncated, info = _step(
            environment, actions.to_environment(action)
        )
        after = deepcopy(after)
        reward = float(np.asarray(reward).item())
        yield TrialStep(before, after, reward, bool(terminated), bool(truncated), dict(info))
        if terminated or truncated:
            return
        before = after


def trial(environment: Environment, steps: int) -> list[list[TrialStep]]:
    """At least two episodes, with about `steps` steps in all."""
    episodes: list[list[TrialStep]] = []
    while sum(map(len, episodes)) < steps:
        episodes.append(list(play(environment, len(episodes), steps // 2)))
    return episodes


def reward_of(environment: Environment, achieved: Any, desired: Any, info: Any) -> float:
    compute_reward = environment.get_wrapper_attr("compute_reward")
    return float(np.asarray(compute_reward(achieved, desired, info)).item())


def _step(environment: Environment, action: Any) -> tuple[Any, ...]:
    try:
        return environment.step(action)
    except ValueError as error:
        # Gymnasium's own wrappers are the first to stumble over Gym's four values.
        if "expected 5, got 4" not in str(error):
            raise
        raise InputError(
            "step() must return (observation, reward, terminated, truncated, info)."
        ) from error
