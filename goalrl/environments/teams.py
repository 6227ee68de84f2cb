"""This module presents a PettingZoo parallel environment as a single Gymnasium environment."""

import pkgutil
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import redirect_stdout
from importlib import import_module
from statistics import fmean
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from goalrl.core.data import TEAM, AgentOutcomes
from goalrl.core.errors import EnvironmentApiError, InputError, suggest
from goalrl.core.masks import ACTION_MASK
from goalrl.core.user_code.imports import TEAM_PREFIX, import_module_of
from goalrl.environments.wrappers.api_guard import (
    SUCCESS_KEYS,
    as_scalar,
    check_layer,
    success_of,
)
from goalrl.goals.layout import GOAL_KEYS
from goalrl.goals.team import AGENTS, STATE, Agent, Team, joined_masks
from goalrl.spaces.limits import check_action_size, check_observation_size

_TURN_BASED_HINT = (
    "Use an environment that has a parallel_env. If yours changes only when every agent has had "
    "its turn, pettingzoo.utils.aec_to_parallel makes one."
)
_FORWARDED_ATTRIBUTES = ("compute_reward", "compute_terminated", "single_agent_env")


class TeamEnv(gymnasium.Env[Any, Any]):
    """This environment joins the observations and actions of all agents of a multi-agent one.

    Its reward is the mean reward of the agents that took the step. An episode ends when all agents
    have left. Each agent's outcome is in `info[TEAM]`.
    """

    def __init__(self, parallel: Any, global_state: bool) -> None:
        if not (agents := getattr(parallel, "possible_agents", None)):
            raise InputError("a team's environment must list its agents as possible_agents.")
        check_layer(parallel)
        self._parallel = parallel
        observed = {agent: parallel.observation_space(agent) for agent in agents}
        state = _state_space(parallel) if global_state else None
        # Before the team makes a blank observation for each agent.
        parts = [(AGENTS, spaces.Tuple(observed.values())), (STATE, state)]
        check_observation_size(spaces.Dict({key: part for key, part in parts if part is not None}))
        self.goalrl_team = team = Team(observed, state)
        self.observation_space = team.observation_space
        self.action_space = spaces.Tuple([parallel.action_space(agent) for agent in agents])
        check_action_size(self.action_space)
        self._mask_readers = team.mask_readers(self.action_space)
        self._has_choices = any(reader.choices for reader in self._mask_readers)
        self.metadata = getattr(parallel, "metadata", {})
        self.render_mode = getattr(parallel, "render_mode", None)
        self._max_episode_steps = getattr(parallel.unwrapped, "max_cycles", None)
        for name in _FORWARDED_ATTRIBUTES:
            for layer in (parallel.unwrapped, parallel):
                if hasattr(layer, name):
                    setattr(self, name, getattr(layer, name))
        self._last_observation = team.blank
        self._successes: dict[Agent, float] = {}
        """This is the success that each agent last reported in this episode."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset all agents, and return the joint observation with an info of any action mask."""
        super().reset(seed=seed)
        started = self._parallel.reset(seed=seed, options=options)
        if not _are_dictionaries(started, 2):
            raise EnvironmentApiError("reset() must return (observations, infos), each by agent.")
        self._last_observation, self._successes = self.goalrl_team.blank, {}
        observation = self._observe(started[0], self._parallel.agents)
        return observation, self._mask_info(started[0], started[1], self._parallel.agents, ())

    def step(self, action: Any) -> Any:
        """Send the active agents their parts of a joint action, and return the team's step."""
        agents, acting = self.goalrl_team.agents, list(self._parallel.agents)
        chosen = dict(zip(agents, action, strict=True))
        if unknown := [agent for agent in acting if agent not in chosen]:
            raise EnvironmentApiError(f"the agent {unknown[0]!r} is not among possible_agents.")
        result = self._parallel.step({agent: chosen[agent] for agent in acting})
        if not _are_dictionaries(result, 5):
            raise EnvironmentApiError(
                "step() must return (observations, rewards, terminations, truncations, infos), "
                "each by agent."
            )
        observations, rewards, terminations, truncations, infos = result
        if not acting or (unrewarded := [agent for agent in acting if agent not in rewards]):
            lacking = (
                f"gave {unrewarded[0]!r} no reward" if acting else "has no agents after a reset"
            )
            raise EnvironmentApiError(f"the environment {lacking}.")
        agent_rewards = {
            agent: as_scalar(f"the reward of {agent!r}", rewards[agent]) for agent in acting
        }
        terminated_agents = {agent for agent in acting if terminations.get(agent)}
        truncated_agents = {agent for agent in acting if truncations.get(agent)} - terminated_agents
        staying = set(self._parallel.agents) - terminated_agents - truncated_agents
        outcomes = AgentOutcomes(
            np.array([agent_rewards.get(agent, 0.0) for agent in agents]),
            np.array([agent in agent_rewards for agent in agents]),
            np.array([agent in terminated_agents for agent in agents]),
        )
        info = self._merge_infos({agent: infos[agent] for agent in acting if agent in infos})
        # Equal rewards must give exactly that reward, which is compared with compute_reward's.
        first = agent_rewards[acting[0]]
        reward = first + fmean(value - first for value in agent_rewards.values())
        # A truncated agent could have continued, so its critic needs this observation.
        observation = self._observe(observations, staying | truncated_agents)
        info.pop(ACTION_MASK, None)
        info |= self._mask_info(observations, infos, staying, truncated_agents)
        terminated = not staying and not truncated_agents
        return (
            observation,
            reward,
            terminated,
            not staying and not terminated,
            info | {TEAM: np.array(outcomes)},
        )

    def render(self) -> Any:
        """Render the PettingZoo environment."""
        return self._parallel.render()

    def close(self) -> None:
        """Close the PettingZoo environment."""
        self._parallel.close()

    def _merge_infos(self, infos: Mapping[Agent, Any]) -> dict[str, Any]:
        """Merge the agents' infos, in which the first agent's entry wins where keys collide.

        The team succeeds only if every agent that reports success does. An agent that has left
        keeps its last report, unless the team has a goal, which the others may still reach.
        """
        if any(self.goalrl_team.sees_goal):
            self._successes = {}
        for agent, agent_info in infos.items():
            if not isinstance(agent_info, Mapping):
                raise EnvironmentApiError(
                    f"the info of {agent!r} is {agent_info!r}. Make it a dictionary."
                )
            if any(key in agent_info for key in SUCCESS_KEYS):
                self._successes[agent] = success_of(agent_info)
        info = {
            key: value
            for agent_info in [*infos.values()][::-1]
            for key, value in agent_info.items()
        }
        return info | ({SUCCESS_KEYS[0]: min(self._successes.values())} if self._successes else {})

    def _mask_info(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any],
        staying: Collection[Agent],
        truncated_agents: Collection[Agent],
    ) -> dict[str, Any]:
        """Return the team's action mask as an entry of its `info`, if any agent has one."""
        if not self._has_choices:
            return {}
        masks = []
        for agent, reader in zip(self.goalrl_team.agents, self._mask_readers, strict=True):
            info = infos[agent] if isinstance(infos.get(agent), Mapping) else {}
            present = agent in staying or agent in truncated_agents
            masks.append(
                reader.read(observations[agent], info, ended=agent in truncated_agents)
                if present
                else None
            )
        return joined_masks(self._mask_readers, masks)

    def _observe(self, observations: Mapping[Any, Any], present: Any) -> dict[str, Any]:
        """Return the joint observation, in which only the `present` agents are marked as active."""
        team = self.goalrl_team
        if unseen := [agent for agent in present if agent not in observations]:
            raise EnvironmentApiError(f"the environment gave {unseen[0]!r} no observation.")
        others = {
            key: self._last_observation[key] for key in GOAL_KEYS if key in self._last_observation
        }
        if team.state_space is not None:
            others[STATE] = self._parallel.state()
        self._last_observation = team.joined(
            observations, [agent in present for agent in team.agents], **others
        )
        return self._last_observation


def as_team(made: Any, name: str, global_state: bool) -> Any:
    """Wrap a PettingZoo parallel environment in a TeamEnv, and return anything else unchanged."""
    if isinstance(made, gymnasium.Env) or not hasattr(made, "possible_agents"):
        return made
    import pettingzoo

    if isinstance(made, pettingzoo.AECEnv):
        raise InputError(
            f"{name} is turn-based, and a team's agents all act at once. {_TURN_BASED_HINT}"
        )
    if not isinstance(made, pettingzoo.ParallelEnv):
        raise InputError(f"{name} has agents, so derive its class from pettingzoo.ParallelEnv.")
    return TeamEnv(made, global_state)


def find_parallel_env(identifier: str) -> Any:
    """Return the `parallel_env` function of the module that `pettingzoo:MODULE` names."""
    name = identifier.removeprefix(TEAM_PREFIX)
    if name.endswith(".py") or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name):
        raise InputError(
            f"{identifier} names no module. Write {TEAM_PREFIX}MODULE, as it is imported, with a "
            "parallel_env in it."
        )
    module = _import_team_module(name)
    if callable(found := getattr(module, "parallel_env", None)):
        return found
    cure = _suggestion(module, "") or "Give that name to what makes your ParallelEnv."
    if hasattr(module, "env") or hasattr(module, "raw_env"):
        cure = f"If it is turn-based, it cannot train. {_TURN_BASED_HINT}"
    raise InputError(f"{module.__name__} has no parallel_env. {cure}")


def _import_team_module(name: str) -> ModuleType:
    """Import a module, even one that is only an attribute of its package, as MaMuJoCo's is."""
    package, _, last = name.rpartition(".")
    # Pygame and gymnasium-robotics print a banner when they are imported.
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
    """Suggest one of a package's versioned modules in place of `name`, or return ""."""
    inner = [module.name for module in pkgutil.iter_modules(getattr(package, "__path__", []))]
    versioned = [module for module in inner if module.rpartition("_v")[2].isdigit()]
    return suggest(name, versioned) if versioned else ""


def _state_space(parallel: Any) -> spaces.Space[Any] | None:
    """Return the space of the environment's global state, or None if it has no such state.

    An environment may have a state without declaring a space, or inherit a `state` method that only
    raises.
    """
    declared: spaces.Space[Any] | None = getattr(parallel, "state_space", None)
    if declared is not None:
        return declared
    # A wrapper may refuse any call before a reset, which would move a robot.
    for layer in (parallel, parallel.unwrapped):
        # PettingZoo's default method raises the wrong exception if there is no metadata.
        if getattr(layer.state, "__module__", None) == "pettingzoo.utils.env":
            return None
        try:
            state = layer.state()
        except NotImplementedError:
            return None
        except Exception:
            continue
        if np.ndim(state) and np.size(state):
            return spaces.Box(-np.inf, np.inf, np.shape(state), np.float64)
    # The environment may use `state` as the name of an ordinary attribute.
    if not callable(parallel.unwrapped.state):
        return None
    raise InputError(
        "the environment's state() gives no array before a reset. Declare its space as "
        "state_space, or set env.global_state = false."
    )


def _are_dictionaries(result: Any, count: int) -> bool:
    """Return whether a result is a sequence of exactly `count` dictionaries."""
    fits = isinstance(result, tuple | list) and len(result) == count
    return fits and all(isinstance(part, Mapping) for part in result)
