"""Scripted experts for our environments and the stock Fetch ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium

from goalrl_envs.common import Observation
from goalrl_envs.fetch import controllers
from goalrl_envs.playroom import OBJECTS, Playroom
from goalrl_envs.tutor import tutor_action

_FETCH_TASKS = {
    "reach": controllers.reach,
    "push": controllers.push,
    "pick-and-place": controllers.pick_and_place,
    "stack": controllers.stack,
}
# By name, because importing the classes would load MuJoCo.
_STOCK_FETCH = {
    "MujocoFetchReachEnv": controllers.reach,
    "MujocoFetchPushEnv": controllers.push,
    "MujocoFetchPickAndPlaceEnv": controllers.pick_and_place,
}
SCRIPTED_IDS = (
    "FetchReach-v4",
    "FetchPush-v4",
    "FetchPickAndPlace-v4",
    "goalrl/FetchMultiTask-v0",
    "goalrl/Playroom-v0",
)


class Expert(NamedTuple):
    act: Callable[[Observation], Any]
    """The action for an observation, toward the task that the environment was last reset to."""
    tasks: tuple[str, ...] = ()
    """The named tasks that it can do, if the environment has any."""


def scripted_expert(environment: gymnasium.Env[Any, Any]) -> Expert | None:
    """An expert for this very environment, whose tutor-only objects respond from now on."""
    inner: Any = environment.unwrapped
    if isinstance(inner, Playroom):
        inner.tutor_acts = True
        return Expert(lambda seen: tutor_action(seen["observation"], inner.task), tuple(OBJECTS))
    kinds = [kind.__name__ for kind in type(inner).__mro__]
    if "FetchMultiTask" in kinds:
        return Expert(lambda seen: _multitask_action(inner.task, seen), tuple(_FETCH_TASKS))
    controller = next((_STOCK_FETCH[kind] for kind in kinds if kind in _STOCK_FETCH), None)
    return None if controller is None else Expert(lambda seen: controller(_stock_scene(seen)))


def _stock_scene(observation: Observation) -> controllers.Scene:
    state, cube, goal = (
        observation[key] for key in ("observation", "achieved_goal", "desired_goal")
    )
    # FetchReach has its fingers elsewhere, but does not use them.
    return controllers.Scene(state[:3], state[9:11].sum(), cube, goal)


def _multitask_action(task: str, observation: Observation) -> Any:
    gripper, cube = observation["achieved_goal"][:6].reshape(2, 3)
    goal = observation["desired_goal"][:3] if task == "reach" else observation["desired_goal"][3:6]
    opening = observation["observation"][6:8].sum()
    return _FETCH_TASKS[task](controllers.Scene(gripper, opening, cube, goal))
