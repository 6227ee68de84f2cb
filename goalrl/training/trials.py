"""The trial steps at the start of training, which are the first that move the environment.

A practiced task is one that gets training episodes. A behavior is an object that chooses actions
for a batch of episodes, with or without exploration.
"""

from typing import Any

from goalrl.core.data import Array, State
from goalrl.core.errors import TrainingError
from goalrl.environments.checks.suite import run_essential_checks
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.trial import Chooser, Player, play, trial
from goalrl.rollout.episode_context import EpisodeContext, act_on_contexts
from goalrl.rollout.policy import Policy
from goalrl.spaces.flattener import are_usable

_STEPS = 10
# These are enough to estimate the actions' effects, with which a dataset is compared.
_STEPS_FOR_A_DATASET = 120


def try_environment(problem: EnvironmentProblem, player: Player | None, for_dataset: bool) -> None:
    """Take a few steps, check the environment on them, and let the problem measure its rewards.

    The actions are uniform, as in the warm-up, unless a `player` chooses them.
    """
    environment = problem.environment.gymnasium

    def reading(seed: int) -> Chooser:
        assert player is not None
        choose = player(seed)
        return lambda seen, info, allowed: choose(problem.env_spec.read(seen), info, allowed)

    steps = _STEPS_FOR_A_DATASET if for_dataset else _STEPS
    episodes = trial(environment, steps, player and reading)
    if problem.config.check:
        run_essential_checks(environment, episodes)
    # In a list of environments, each has a `compute_reward` of its own, and the first was tried.
    tasks = problem.env_spec.tasks
    for name, task in list(zip(tasks.names, tasks.configs, strict=True))[1:]:
        if task.separate and task.parts is None and problem.env_spec.goal_space is not None:
            episodes.append(list(play(environment, 0, steps // 2, player and reading, name)))
    problem.learn_from(episodes)


def policy_player(policy: Policy) -> Player:
    """Return a player that acts on states with the policy, toward its first task."""
    behavior, task = policy.behavior, int(policy.env_spec.tasks.practiced.argmax())

    def begin(_seed: int) -> Chooser:
        context = EpisodeContext(behavior, behavior.initial_memory())

        def choose(state: State, info: dict[str, Any], allowed: Array | None) -> Array:
            if not all(are_usable(values) for values in state[:3]):
                raise TrainingError(
                    f"the environment gave an observation that is not finite: {state}"
                )
            context.observe(state._replace(allowed=allowed), task, info)
            action: Array = act_on_contexts(behavior.act, [context]).actions[0]
            return action

        return choose

    return begin
