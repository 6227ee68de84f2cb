"""This module plays a few trial episodes, from which goalrl checks and measures an environment.

Unstable means that the physics simulation diverged, which ends the episode.
"""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from itertools import count
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from goalrl.core.data import Array
from goalrl.environments.config import Environment
from goalrl.environments.wrappers.api_guard import as_scalar, success_of
from goalrl.environments.wrappers.stability import InstabilityCounter, UnstableError
from goalrl.goals.environment_goal import RewardSample
from goalrl.goals.layout import GOAL_KEYS
from goalrl.goals.team import mask_reader
from goalrl.spaces.actions import ActionScale
from goalrl_envs.common import published

Chooser = Callable[[Any, dict[str, Any], Array | None], Array]
"""A chooser maps an observation, its `info` and any action mask to a learner's action."""
Player = Callable[[int], Chooser]
"""A player maps an episode's seed to the chooser for that episode."""


class TrialStep(NamedTuple):
    """This is one transition, with the observations `before` and `after` it."""

    before: Any
    after: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    action: Array
    allowed: Array | None = None
    """This is the action mask under which the action was chosen."""
    info_before: Mapping[str, Any] = MappingProxyType({})
    """This is the `info` that came with the observation `before`."""

    @property
    def success(self) -> float:
        """Return the success that the step's `info` reports, or NaN if it reports none."""
        return success_of(self.info)

    @property
    def sample(self) -> RewardSample:
        """Return the arguments with which `compute_reward` would score this step."""
        return RewardSample(*self.goals, self.info)

    @property
    def goals(self) -> tuple[Any, Any]:
        """Return copies of the achieved and the desired goal after the step."""
        return deepcopy(self.after[GOAL_KEYS[0]]), deepcopy(self.after[GOAL_KEYS[1]])


def uniform_player(actions: ActionScale) -> Player:
    """Return a player that chooses uniformly among the allowed actions."""

    def begin(seed: int) -> Chooser:
        random = np.random.default_rng(seed)
        return lambda _observation, _info, allowed: actions.uniform(random, 1, allowed)[0]

    return begin


def play(
    environment: Environment,
    seed: int,
    most_steps: int,
    player: Player | None = None,
    task: str | None = None,
) -> Iterator[TrialStep]:
    """Yield one episode's steps, up to `most_steps`, by default with uniform random actions."""
    actions = ActionScale(environment.action_space)
    team = published(environment, "goalrl_team")
    masks = mask_reader(actions.space, environment.observation_space, team)
    choose = (player or uniform_player(actions))(seed)
    started = environment.reset(seed=seed, options={"task": task} if task else None)
    before, info = deepcopy(started[0]), started[1]
    for _ in range(most_steps):
        allowed = masks.read(before, info)
        action, earlier = choose(before, info, allowed), dict(info)
        after, reward, terminated, truncated, info = environment.step(
            actions.to_environment(action, allowed)
        )
        after = deepcopy(after)
        yield TrialStep(
            before,
            after,
            float(reward),
            terminated,
            truncated,
            dict(info),
            action,
            allowed,
            earlier,
        )
        if terminated or truncated:
            return
        before = after


def trial(
    environment: Environment, steps: int, player: Player | None = None
) -> list[list[TrialStep]]:
    """Return at least two episodes, with about `steps` steps in all. Unstable ones end early."""
    episodes: list[list[TrialStep]] = []
    stability = InstabilityCounter()
    for seed in count():
        episode: list[TrialStep] = []
        try:
            episode.extend(play(environment, seed, steps // 2, player))
        except UnstableError:
            stability.record(unstable=True)
        episodes += [episode] if episode else []
        if sum(map(len, episodes)) >= steps:
            break
    return episodes


def reward_of(environment: Environment, achieved: Any, desired: Any, info: Any) -> float:
    """Return the environment's `compute_reward` for one pair of goals, as a float."""
    compute_reward = environment.get_wrapper_attr("compute_reward")
    return as_scalar("the result of compute_reward", compute_reward(achieved, desired, info))


def goal_rewards(environment: Environment, step: TrialStep) -> list[float]:
    """Return what `compute_reward` gives a step, under its desired goal before and after it."""
    goals = step.before[GOAL_KEYS[1]], step.after[GOAL_KEYS[1]]
    return [reward_of(environment, step.goals[0], goal, step.info) for goal in goals]
