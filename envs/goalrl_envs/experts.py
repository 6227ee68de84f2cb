"""This module finds an environment's scripted expert."""

from typing import Any

import gymnasium

from goalrl_envs.common import Expert, Observation, published
from goalrl_envs.fetch import controllers

# These are given by name, because importing the classes would load MuJoCo.
_STOCK_FETCH = {
    "MujocoFetchReachEnv": controllers.reach,
    "MujocoFetchPushEnv": controllers.push,
    "MujocoFetchPickAndPlaceEnv": controllers.pick_and_place,
}
SCRIPTED_IDS = (
    "FetchReach-v4",
    "FetchPush-v4",
    "FetchPickAndPlace-v4",
    "FrankaKitchen-v1",
    "goalrl/FetchMultiTask-v0",
    "goalrl/Playroom-v0",
)


def scripted_expert(environment: gymnasium.Env[Any, Any]) -> Expert | None:
    """Return the expert that an environment publishes, that of a stock Fetch task, or None."""
    if publish := published(environment, "scripted_expert"):
        expert: Expert | None = publish()
        return expert
    kinds = [kind.__name__ for kind in type(environment.unwrapped).__mro__]
    controller = next((_STOCK_FETCH[kind] for kind in kinds if kind in _STOCK_FETCH), None)
    return (
        None
        if controller is None
        else Expert(lambda observation: controller(_fetch_state(observation)))
    )


def _fetch_state(observation: Observation) -> controllers.FetchState:
    """Return what a Fetch script needs from a stock environment's observation."""
    state, cube, goal = (
        observation[key] for key in ("observation", "achieved_goal", "desired_goal")
    )
    # FetchReach has its fingers elsewhere, but does not use them.
    return controllers.FetchState(state[:3], state[9:11].sum(), cube, goal)
