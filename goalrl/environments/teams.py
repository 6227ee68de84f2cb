"""A PettingZoo parallel environment, as the one Gymnasium environment that its team plays."""

import pkgutil
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from importlib import import_module
from statistics import fmean
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from goalrl.core.data import TEAM, Outcomes
from goalrl.core.errors import BrokenContractError, InputError, suggest
from goalrl.core.importing import TEAM_PREFIX, import_module_of
from goalrl.environments.guard import SUCCESS_KEYS, one_number, success_of
from goalrl.goals.layout import GOAL_KEYS
from goalrl.goals.team import STATE, Team

_TURN_BASED = (
    "is turn-based, and a team's agents all act at once. Use an environment that has a "
    "parallel_env. If yours changes only when every agent has had its turn, "
    "pettingzoo.utils.aec_to_parallel makes one."
)
_PUBLISHED = ("compute_reward", "compute_terminated")


class TeamEnv(gymnasium.Env[Any, Any]):
    """Its reward is the mean of the agents that took the step, and it ends when all have left."""

    def __init__(self, parallel: Any, global_state: bool) -> None:
        if not (agents := getattr(parallel, "possible_agents", None)):
            raise InputError("a team's environment must list its agents as possible_agents.")
        self._parallel = parallel
        observed = {agent: parallel.observation_space(agent) for agent in agents}
        self.goalrl_team = team = Team(observed, _state_space(parallel) if global_state else None)
        self.observation_space = team.observation_space
        self.action_space = spaces.Tuple([parallel.action_space(agent) for agent in agents])
        self.metadata = getattr(parallel, "metadata", {})
        self.render_mode = getattr(parallel, "render_mode", None)
        self._max_episode_steps = getattr(parallel.unwrapped, "max_cycles", None)
        for name in _PUBLISHED:
            for layer in (parallel.unwrapped, parallel):
                if hasattr(layer, name):
                    setattr(self, name, getattr(layer, name))
        self._last = team.blank

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        started = self._parallel.reset(seed=seed, options=options)
        if not _are_dictionaries(started, 2):
            raise BrokenContractError("reset() must return (observations, infos), each by agent.")
        self._last = self.goalrl_team.blank
        return self._observe(started[0], self._parallel.agents), {}

    def step(self, action: Any) -> Any:
        agents, acting = self.goalrl_team.agents, list(self._parallel.agents)
        chosen = dict(zip(agents, action, strict=True))
        if strangers := [agent for agent in acting if agent not in chosen]:
            raise BrokenContractError(f"the agent {strangers[0]!r} is not among possible_agents.")
        result = self._parallel.step({agent: chosen[agent] for agent in acting})
        if not _are_dictionaries(result, 5):
            raise BrokenContractError(
                "step() must return (observations, rewards, terminations, truncations, infos), "
                "each by agent."
            )
        observations, rewards, terminations, truncations, infos = result
        if not acting or (silent := [agent for agent in acting if agent not in rewards]):
            lacking = f"gave {silent[0]!r} no reward" if acting else "has no agents after a reset"
            raise BrokenContractError(f"the environment {lacking}.")
        paid = {agent: one_number(f"the reward of {agent!r}", rewards[agent]) for agent in acting}
        ended = {agent for agent in acting if terminations.get(agent)}
        cut_off = {agent for agent in acting if truncations.get(agent)} - ended
        staying = set(self._parallel.agents) - ended - cut_off
        outcomes = Outcomes(
            np.array([paid.get(agent, 0.0) for agent in agents]),
            np.array([agent in paid for agent in agents]),
            np.array([agent in ended for agent in agents]),
        )
        info = _joined([infos[agent] for agent in acting if agent in infos])
        # Equal rewards must give exactly that reward, which is compared with compute_reward's.
        first = paid[acting[0]]
        reward = first + fmean(own - first for own in paid.values())
        # One that is cut off could have gone on, so its critic still has to see it.
        seen = self._observe(observations, staying | cut_off)
        terminated = not staying and not cut_off
        return (
            seen,
            reward,
            terminated,
            not staying and not terminated,
            info | {TEAM: np.array(outcomes)},
        )

    def render(self) -> Any:
        return self._parallel.render()

    def close(self) -> None:
        self._parallel.close()

    def _observe(self, observations: Mapping[Any, Any], present: Any) -> dict[str, Any]:
        team = self.goalrl_team
        if unseen := [agent for agent in present if agent not in observations]:
            raise BrokenContractError(f"the environment gave {unseen[0]!r} no observation.")
        others = {key: self._last[key] for key in GOAL_KEYS if key in self._last}
        if team.state_space is not None:
            others[STATE] = self._parallel.state()
        self._last = team.joined(observations, [one in present for one in team.agents], **others)
        return self._last


def as_team(made: Any, name: str, global_state: bool) -> Any:
    """Anything that is not from PettingZoo stays as it is."""
    if (pettingzoo := sys.modules.get("pettingzoo")) is None:
        return made
    if isinstance(made, pettingzoo.AECEnv):
        raise InputError(f"{name} {_TURN_BASED}")
    return TeamEnv(made, global_state) if isinstance(made, pettingzoo.ParallelEnv) else made


def find_parallel_env(identifier: str) -> Any:
    """The `parallel_env` of `pettingzoo:MODULE`."""
    module = _module(identifier.removeprefix(TEAM_PREFIX))
    if callable(found := getattr(module, "parallel_env", None)):
        return found
    if hasattr(module, "env") or hasattr(module, "raw_env"):
        raise InputError(f"{identifier} {_TURN_BASED}")
    raise InputError(f"{module.__name__} has no parallel_env. {_suggestion(module, '')}".strip())


def _module(name: str) -> ModuleType:
    """Also one that its package only offers under that name, as MaMuJoCo's does."""
    package, _, last = name.rpartition(".")
    # Pygame and gymnasium-robotics greet as they are imported.
    with redirect_stdout(sys.stderr):
        try:
            return import_module_of(f"{name}:parallel_env")
        except InputError as error:
            if not package or getattr(error.__cause__, "name", None) != name:
                raise
            parent = import_module(package)
    if isinstance(found := vars(parent).get(last), ModuleType):
        return found
    raise InputError(f"{package} has no module {last!r}. {_suggestion(parent, last)}".strip())


def _suggestion(package: ModuleType, name: str) -> str:
    inner = [one.name for one in pkgutil.iter_modules(getattr(package, "__path__", []))]
    versioned = [one for one in inner if one.rpartition("_v")[2].isdigit()]
    return suggest(name, versioned) if versioned else ""


def _state_space(parallel: Any) -> spaces.Space[Any] | None:
    """An environment may have a state without a space, or inherit a method that only raises."""
    declared: spaces.Space[Any] | None = getattr(parallel, "state_space", None)
    if declared is None:
        with suppress(Exception):
            state = np.asarray(parallel.state(), np.float64)
            return spaces.Box(-np.inf, np.inf, state.shape, np.float64) if state.ndim else None
    return declared


def _joined(infos: list[Mapping[str, Any]]) -> dict[str, Any]:
    """The first agent's entry counts, but success takes that of every agent that speaks of it."""
    info = {key: value for one in reversed(infos) for key, value in one.items()}
    if said := [success_of(one) for one in infos if any(key in one for key in SUCCESS_KEYS)]:
        info[SUCCESS_KEYS[0]] = min(said)
    return info


def _are_dictionaries(result: Any, count: int) -> bool:
    fits = isinstance(result, tuple | list) and len(result) == count
    return fits and all(isinstance(part, Mapping) for part in result)
