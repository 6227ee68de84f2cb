"""A few steps to look at, before goalrl relies on an environment."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from itertools import count
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.core.masks import ACTION_MASK, any_allowed, read_mask
from goalrl.environments.guard import one_number, success_of
from goalrl.environments.stability import Stability, UnstableError
from goalrl.goals.layout import GOAL_KEYS
from goalrl.goals.own_goal import Sample
from goalrl.spaces.actions import ActionScale

Environment = gymnasium.Env[Any, Any]
Player = Callable[[int], Callable[[Any, dict[str, Any]], Array]]
"""For an episode's seed, a function from what is seen and its `info` to a learner's action."""


class TrialStep(NamedTuple):
    """One step, with the observations before and after it."""

    before: Any
    after: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    action: Array

    @property
    def success(self) -> float:
        return success_of(self.info)

    @property
    def sample(self) -> Sample:
        return Sample(*self.goals, self.info)

    @property
    def goals(self) -> tuple[Any, Any]:
        """Copies of the achieved and the desired one."""
        return deepcopy(self.after[GOAL_KEYS[0]]), deepcopy(self.after[GOAL_KEYS[1]])


def uniform_player(actions: ActionScale, needs_a_sound_mask: bool = False) -> Player:
    """It heeds any action mask. One that it cannot read is of no concern to most learners."""

    def begin(seed: int) -> Callable[[Any, dict[str, Any]], Array]:
        random = np.random.default_rng(seed)

        def choose(_seen: Any, info: dict[str, Any]) -> Array:
            if ACTION_MASK in info and len(actions.heads) == 1 and actions.discrete:
                with suppress(*[InputError] * (not needs_a_sound_mask)):
                    return any_allowed(read_mask(info[ACTION_MASK], actions.size), random)
            action: Array = actions.uniform(random, 1)[0]
            return action

        return choose

    return begin


def play(
    environment: Environment, seed: int, most_steps: int, player: Player | None = None
) -> Iterator[TrialStep]:
    """By default with uniform actions."""
    actions = ActionScale(environment.action_space)
    choose = (player or uniform_player(actions))(seed)
    started = environment.reset(seed=seed)
    before, info = deepcopy(started[0]), started[1]
    for _ in range(most_steps):
        action = choose(before, info)
        after, reward, *ended, info = environment.step(actions.to_environment(action))
        after = deepcopy(after)
        yield TrialStep(before, after, float(reward), ended[0], ended[1], dict(info), action)
        if any(ended):
            return
        before = after


def trial(
    environment: Environment, steps: int, player: Player | None = None
) -> list[list[TrialStep]]:
    """At least two episodes, with about `steps` steps in all. Unstable ones end early."""
    episodes: list[list[TrialStep]] = []
    stability = Stability()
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
    compute_reward = environment.get_wrapper_attr("compute_reward")
    return one_number("the result of compute_reward", compute_reward(achieved, desired, info))
