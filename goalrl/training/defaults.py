"""Defaults that follow from an environment's spaces and horizon."""

from typing import Any

from goalrl.goals.environment import GoalEnvironment
from goalrl.goals.interface import Interface


def default_learner(interface: Interface) -> str:
    if interface.actions.discrete:
        return "dqn"
    return "ddpg" if interface.tasks.goal_size else "sac"


def environment_defaults(environment: GoalEnvironment) -> dict[str, Any]:
    horizon = environment.step_limit
    if environment.interface.tasks.goal_size == 0:
        return {"env": {"max_episode_steps": horizon}, "learner": {"discount": 0.99}}
    # A goal as far off as a whole episode should still be worth something.
    discount = round(min(max(1 - 1 / horizon, 0.9), 0.99), 3)
    return {"env": {"max_episode_steps": horizon}, "learner": {"discount": discount}}
