"""The rollout of one episode by an expert, logged as a demonstration."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import EnvironmentApiError
from goalrl.core.masks import ACTION_MASK
from goalrl.datasets.demonstration import FRAMES, Demonstration, action_fields, fields
from goalrl.rollout.episode_context import stack_rows
from goalrl.spaces.actions import ActionScale
from goalrl.spaces.flattener import layout_fault
from goalrl.spaces.masks import MaskReader
from goalrl.spaces.nested import leaf_at, leaves

Act = Callable[..., Any]
"""A policy maps an observation, and perhaps the keyword `info`, to an action."""


def demonstrate(
    environment: gymnasium.Env[Any, Any],
    act: Act,
    seed: int,
    options: dict[str, Any] | None,
    render: Callable[[], Array] | None = None,
    informed: bool = False,
    keep_unfinished: Callable[[Demonstration], None] | None = None,
) -> Demonstration:
    """Roll out one episode, and return its log. Actions are restricted to any action mask.

    Args:
        environment: The environment to reset and step.
        act: The expert's policy.
        seed: The seed of the reset.
        options: The options of the reset.
        render: A function that returns a frame, to log with each state.
        informed: Whether `act` also takes the keyword `info`.
        keep_unfinished: If an exception ends the episode, this gets the steps before it.
    """
    observations, infos = [], []
    masks = MaskReader(environment.action_space, environment.observation_space)

    def log(observation: Any, info: dict[str, Any], ended: bool) -> Array | None:
        """Log a state, and return its action mask."""
        if fault := layout_fault(environment.observation_space, observation):
            raise EnvironmentApiError(f"the environment left its observation space: {fault}.")
        # Copy, because an environment may reuse its arrays.
        observations.append(deepcopy(fields(observation)))
        numbers = {key: np.array(value) for key, value in info.items() if _is_numeric(value)}
        allowed = masks.read(observation, info, ended)
        if masks.choices and ACTION_MASK in info:
            # Log the mask as one flat array, so that all zeros can mean that a step had none.
            flat = np.zeros(masks.choices) if allowed is None else allowed[masks.is_choice]
            numbers[ACTION_MASK] = flat.astype(np.int8)
        infos.append(numbers | ({FRAMES: np.array(render())} if render else {}))
        return allowed

    def logged() -> Demonstration:
        """Return the steps whose next state has been logged."""
        steps = len(infos) - 1
        return Demonstration(
            stack_rows(observations[: steps + 1]),
            stack_rows(actions[:steps]),
            np.array(rewards[:steps]),
            bool(terminated),
            _stack_infos(infos),
        )

    observation, info = environment.reset(seed=seed, options=options)
    allowed = log(observation, info, ended=False)
    actions: list[dict[str, Array]] = []
    rewards: list[float] = []
    terminated = truncated = False
    action_spaces = action_fields(environment.action_space)
    try:
        while not (terminated or truncated):
            action = act(observation, info=info) if informed else act(observation)
            if allowed is not None:
                action = _restricted(action, ActionScale(environment.action_space), allowed)
            parts = zip(action_spaces.items(), leaves(environment.action_space), strict=True)
            actions.append(
                {
                    name: np.array(leaf_at(path, action), space.dtype)
                    for (name, space), (path, _) in parts
                }
            )
            observation, reward, terminated, truncated, info = environment.step(action)
            rewards.append(float(reward))
            allowed = log(observation, info, ended=terminated or truncated)
    except BaseException:
        if keep_unfinished is not None and len(infos) > 1:
            keep_unfinished(logged())
        raise
    return logged()


def with_noise(
    act: Act,
    actions: ActionScale,
    noise: float,
    random: np.random.Generator,
    masks: MaskReader | None = None,
) -> Act:
    """Return a policy that adds noise to `act`, within the action masks that `masks` reads.

    For continuous actions, `noise` is a standard deviation on the scale [-1, 1]. For discrete ones,
    it is the probability of a uniformly random action.
    """

    def noisy(observation: Any, **keywords: Any) -> Any:
        action = actions.from_environment(act(observation, **keywords))
        allowed = None if masks is None else masks.read(observation, keywords.get("info", {}))
        return actions.to_environment(actions.noisy(action, noise, random, allowed), allowed)

    return noisy if noise else act


def _restricted(action: Any, actions: ActionScale, allowed: Array) -> Any:
    """Return an expert's action exactly as it is, unless the mask forbids one of its choices."""
    chosen = actions.from_environment(action)
    return (
        action if actions.is_allowed(chosen, allowed) else actions.to_environment(chosen, allowed)
    )


def _is_numeric(value: Any) -> bool:
    """Return whether a value is a boolean, a real number or an array of those."""
    numeric_types = (bool, int, float, np.generic, np.ndarray)
    return isinstance(value, numeric_types) and np.asarray(value).dtype.kind in "biuf"


def _stack_infos(infos: list[dict[str, Array]]) -> dict[str, Array]:
    """Stack the steps' `info` values into one array per key.

    Zeros stand in where a step, or the reset, lacks a key. Keys whose shape varies are left out.
    """
    columns = {}
    for key, example in {key: value for info in infos for key, value in info.items()}.items():
        rows = [info.get(key, np.zeros_like(example)) for info in infos]
        if all(row.shape == example.shape for row in rows):
            columns[key] = np.array(rows)
    # To HDF5 a slash means a group, so "reward/distance" cannot stand beside "reward".
    for key in [key for key in columns if any(key.startswith(f"{other}/") for other in columns)]:
        columns[key.replace("/", "_")] = columns.pop(key)
    return columns
