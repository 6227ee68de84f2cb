"""From an id or a factory to a Gymnasium environment."""

import contextlib
import importlib
import io
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, parse_env_id
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

from goalrl.core.errors import InputError
from goalrl.core.importing import import_module_of, import_named
from goalrl.environments.config import EnvConfig, WrapperConfig
from goalrl.environments.stability import StabilityWatch
from goalrl_envs import FAST_ENTRY_POINTS

# Hindsight needs finished episodes, so an environment that sets no limit gets this one.
DEFAULT_STEP_LIMIT = 1000
_REFUSED = {
    NormalizeObservation: "Its statistics would not be saved with the policy, and goalrl "
    "normalizes observations itself.",
    NormalizeReward: "Its scale drifts, so stored rewards would go stale and returns mean nothing.",
}


def registered_ids() -> list[str]:
    """All ids that can be built, the robotics ones included."""
    # The import prints a notice about environments that the user may never touch.
    with contextlib.redirect_stderr(io.StringIO()):
        importlib.import_module("gymnasium_robotics")
    # Ids that need the abandoned mujoco-py would be bad suggestions.
    return [
        name for name, spec in gymnasium.registry.items() if "MujocoPy" not in str(spec.entry_point)
    ]


def find_spec(identifier: str) -> EnvSpec:
    """Look up `Id` or `module:Id`, and name the right id for a stale or mistyped one."""
    module, _, name = identifier.rpartition(":")
    if module:
        import_module_of(identifier)
    known = registered_ids()
    if name in known:
        return gymnasium.registry[name]
    # Compare without versions, and answer with the newest.
    newest = {
        _stem(other): other for other in sorted(known, key=lambda id_: parse_env_id(id_)[2] or 0)
    }
    nearest = get_close_matches(_stem(name), newest, n=1)
    cure = f"Did you mean {newest[nearest[0]]!r}?" if nearest else "For your own, write module:Id."
    raise InputError(f"unknown environment {name!r}. {cure}")


def _stem(identifier: str) -> str:
    return identifier.lower().rsplit("-v", 1)[0]


def make_gymnasium(config: EnvConfig, *, training: bool) -> gymnasium.Env[Any, Any]:
    """Evaluation always gets the stock environment; training may get its faster twin."""
    make = _from_factory if config.factory else partial(_from_id, training=training)
    try:
        environment = make(config)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        if not config.kwargs:
            raise
        cause = str(error).split(" was raised from the environment creator")[0]
        raise InputError(
            f"{config.id} refuses env.kwargs = {config.kwargs}: {cause}. "
            "Change them with --set, or in Python with overrides."
        ) from error
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        raise InputError(f"{config.id} cannot be built: {error}") from error
    for wrapper in config.wrappers:
        environment = _wrap(environment, wrapper)
    for layer in layers_of(environment):
        for kind, reason in _REFUSED.items():
            if isinstance(layer, kind):
                raise InputError(f"leave out {kind.__name__}. {reason}")
    return StabilityWatch(environment)


def layers_of(environment: gymnasium.Env[Any, Any]) -> list[gymnasium.Env[Any, Any]]:
    """From the outermost wrapper to the environment itself."""
    inner = layers_of(environment.env) if isinstance(environment, gymnasium.Wrapper) else []
    return [environment, *inner]


def has_fast_twin(config: EnvConfig) -> bool:
    """Not under a wrapper, which may change the actions or the model, or read what is skipped."""
    if config.factory or config.wrappers or not config.fast_stepper:
        return False
    spec = find_spec(config.id)
    return spec.entry_point in FAST_ENTRY_POINTS and not spec.additional_wrappers


def _from_id(config: EnvConfig, training: bool) -> gymnasium.Env[Any, Any]:
    spec = find_spec(config.id)
    if training and has_fast_twin(config):
        spec = replace(spec, entry_point=FAST_ENTRY_POINTS[str(spec.entry_point)])
    limit = config.max_episode_steps or spec.max_episode_steps or DEFAULT_STEP_LIMIT
    return gymnasium.make(spec, limit, disable_env_checker=True, **config.kwargs)


def _from_factory(config: EnvConfig) -> gymnasium.Env[Any, Any]:
    environment = config.given_factory()(**config.kwargs)
    if not isinstance(environment, gymnasium.Env):
        raise InputError(
            f"{config.id} must return one gymnasium.Env, not {type(environment).__name__}. goalrl "
            "steps several itself, so leave out any vector environment."
        )
    if not any(isinstance(layer, TimeLimit) for layer in layers_of(environment)):
        own = getattr(environment.unwrapped, "_max_episode_steps", None)
        return TimeLimit(environment, config.max_episode_steps or own or DEFAULT_STEP_LIMIT)
    if config.max_episode_steps is not None:
        environment.set_wrapper_attr("_max_episode_steps", config.max_episode_steps)
    return environment


def _wrap(environment: gymnasium.Env[Any, Any], config: WrapperConfig) -> gymnasium.Env[Any, Any]:
    wrapper = import_named("env.wrappers", config.name, gymnasium.Wrapper)
    if issubclass(wrapper, TimeLimit):
        raise InputError(f"env.wrappers: instead of {config.name}, set env.max_episode_steps.")
    try:
        wrapped: gymnasium.Env[Any, Any] = wrapper(environment, **config.kwargs)
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"env.wrappers: {config.name} refuses {config.kwargs}: {error}") from error
    return wrapped
