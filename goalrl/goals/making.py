"""From an environment id to a Gymnasium environment."""

import contextlib
import importlib
import io
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import gymnasium
import tomli_w
from gymnasium.envs.registration import EnvSpec, parse_env_id
from pydantic import PositiveInt, field_validator

from goalrl.core.errors import InputError
from goalrl.core.settings import Settings
from goalrl_envs import FAST_ENTRY_POINTS

# Hindsight needs finished episodes, so an environment that sets no limit gets this one.
DEFAULT_STEP_LIMIT = 1000


class EnvConfig(Settings):
    id: str
    kwargs: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    max_episode_steps: PositiveInt | None = None
    fast_stepper: bool = True

    @field_validator("kwargs")
    @classmethod
    def _check_storable(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            tomli_w.dumps(kwargs)
        except TypeError as error:
            raise ValueError(f"a run stores these as TOML, so use plain values. {error}") from error
        return kwargs

    def with_id(self, identifier: str) -> "EnvConfig":
        """The same environment keeps its options, with or without the module in front."""
        if identifier.rpartition(":")[2] == self.id.rpartition(":")[2]:
            return self.model_copy(update={"id": identifier})
        return EnvConfig(id=identifier)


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
    if module.endswith(".py") or "/" in module:
        raise InputError(
            f"{module!r} is a path. Write {Path(module).stem}:{name}, and run from its folder."
        )
    if module:
        try:
            importlib.import_module(module)
        except (ModuleNotFoundError, TypeError) as error:
            raise InputError(
                f"cannot import {module!r} for {identifier!r}: {error}. "
                "Install it, or add its folder to PYTHONPATH."
            ) from error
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
    spec = find_spec(config.id)
    if training and config.fast_stepper and spec.entry_point in FAST_ENTRY_POINTS:
        spec = replace(spec, entry_point=FAST_ENTRY_POINTS[str(spec.entry_point)])
    limit = config.max_episode_steps or spec.max_episode_steps or DEFAULT_STEP_LIMIT
    try:
        return gymnasium.make(spec, limit, disable_env_checker=True, **config.kwargs)
    except (TypeError, ValueError) as error:
        if not config.kwargs:
            raise
        cause = str(error).split(" was raised from the environment creator")[0]
        raise InputError(f"{config.id} refuses env.kwargs = {config.kwargs}: {cause}") from error
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        raise InputError(f"{config.id} cannot be built: {error}") from error
