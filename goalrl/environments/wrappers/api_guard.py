"""This module has the outermost wrapper, which holds an environment to Gymnasium's API."""

import math
from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any, NoReturn

import gymnasium
import numpy as np

from goalrl.core.errors import EnvironmentApiError, InputError, LostConnectionError, TrainingError
from goalrl.core.signals import StopRequestedError
from goalrl.core.user_code.error_origin import (
    is_connection_error,
    is_device_error,
    note_environment_error,
)
from goalrl.goals.layout import has_goal_keys
from goalrl_envs.common import UnlistedWrapper
from goalrl_envs.scene.hardware.robot_settings import RobotFaultError
from goalrl_envs.scene.settings import SceneError

OLD_GYM_HINT = (
    "An environment for the old Gym can be converted with the package shimmy, as in "
    "shimmy.GymV21CompatibilityV0(env=old)."
)
SUCCESS_KEYS = ("is_success", "success")
_STEP_RESULT_MESSAGE = "step() must return (observation, reward, terminated, truncated, info)."


class ApiGuard(UnlistedWrapper):
    """This wrapper validates what `reset` and `step` return, and explains their exceptions.

    It closes the environment at most once, and never if it is `borrowed`.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], borrowed: bool) -> None:
        super().__init__(env)
        self._borrowed, self._closed = borrowed, False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the environment, and check that it returns (observation, info)."""
        try:
            started = self.env.reset(seed=seed, options=options)
        except (Exception, SystemExit) as error:
            reraise(error, "reset")
        if not (isinstance(started, tuple) and len(started) == 2):
            raise EnvironmentApiError(f"reset() must return (observation, info). {OLD_GYM_HINT}")
        _check_info("reset", started[1])
        return started

    def step(self, action: Any) -> Any:
        """Step the environment, and return its result with a float reward and boolean flags."""
        # A collector thread that was abandoned during a reset may still try to step.
        if self._closed:
            raise StopRequestedError
        try:
            result = self.env.step(action)
        except (Exception, SystemExit) as error:
            reraise(error, "step")
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise EnvironmentApiError(_STEP_RESULT_MESSAGE)
        observation, reward, terminated, truncated, info = result
        if not (isinstance(terminated, bool) and isinstance(truncated, bool)):
            terminated = bool(as_scalar("step()'s terminated", terminated))
            truncated = bool(as_scalar("step()'s truncated", truncated))
        _check_info("step", info)
        return observation, as_scalar("step()'s reward", reward), terminated, truncated, info

    def close(self) -> None:
        """Close the environment, unless it is borrowed or already closed."""
        closed, self._closed = self._closed, True
        if not (closed or self._borrowed):
            close_quietly(self.env)


def close_quietly(environment: gymnasium.Env[Any, Any]) -> None:
    """Close an environment, ignoring I/O errors that would hide why its connection was lost."""
    try:
        environment.close()
    except Exception as error:
        if not is_device_error(error):
            raise


def as_scalar(name: str, value: Any) -> float:
    """Return a scalar or one-element value as a float, or raise an error that calls it `name`."""
    if isinstance(value, float):
        return value
    if isinstance(value, list | tuple) and len(value) != 1:
        raise EnvironmentApiError(f"{name} is {value!r}. Make it one number.")
    if (array := np.asarray(value)).size != 1 or array.dtype.kind not in "biuf":
        raise EnvironmentApiError(f"{name} is {value!r}. Make it one number.")
    return float(array.item())


def success_of(info: Mapping[str, Any]) -> float:
    """Return the success that an `info` reports, or NaN if it reports none."""
    for key in SUCCESS_KEYS:
        if key in info:
            if (success := np.asarray(info[key])).size != 1 or success.dtype.kind not in "biuf":
                raise EnvironmentApiError(f"info's success is {success}. Make it one boolean.")
            return float(success.item())
    return math.nan


def check_signatures(layers: Sequence[Any]) -> None:
    """Check the signatures of `reset`, `step` and `compute_reward`, without moving a robot.

    The `layers` are the outermost first. Only the first `compute_reward` is ever called, and only
    with goals, so any other may be an unrelated method of that name.
    """
    needs_reward = has_goal_keys(layers[0].observation_space)
    for layer in layers:
        compute_reward = getattr(layer, "compute_reward", None) if needs_reward else None
        needs_reward &= compute_reward is None
        check_layer(layer, compute_reward)


def check_layer(layer: Any, compute_reward: Callable[..., Any] | None = None) -> None:
    """Check the signatures of one environment or wrapper, and of any `compute_reward`."""
    calls: list[tuple[Callable[..., Any], str, list[None], dict[str, None]]] = [
        (
            layer.reset,
            "reset(self, *, seed=None, options=None)",
            [],
            {"seed": None, "options": None},
        ),
        (layer.step, "step(self, action)", [None], {}),
    ]
    if compute_reward is not None:
        wanted = "compute_reward(self, achieved_goal, desired_goal, info)"
        calls.append((compute_reward, wanted, [None] * 3, {}))
    for method, wanted, arguments, keywords in calls:
        try:
            signature(method).bind(*arguments, **keywords)
        except ValueError:
            # Compiled methods have no signature to read.
            continue
        except TypeError as error:
            name = wanted.partition("(")[0]
            raise InputError(
                f"{type(layer).__name__}.{name} takes {signature(method)}. Write it as {wanted}."
                + f" {OLD_GYM_HINT}" * (name == "reset" and isinstance(layer, gymnasium.Env))
            ) from error


def _check_info(method: str, info: Any) -> None:
    """Raise a BrokenContractError unless the `info` that `method` returned is a dictionary."""
    if not isinstance(info, dict | Mapping):
        raise EnvironmentApiError(f"{method}()'s info is {info!r}. Make it a dictionary.")


def reraise(error: Exception | SystemExit, method: str) -> NoReturn:
    """Re-raise an exception from the environment's `method`, as goalrl's if the cause is known."""
    if isinstance(error, SystemExit):
        raise EnvironmentApiError(
            f"the environment's {method}() called sys.exit({error.code!r}). To end an episode, "
            "return truncated=True, and to end the run, raise an exception."
        ) from error
    if isinstance(error, SceneError):
        raise InputError(str(error)) from error
    if isinstance(error, RobotFaultError):
        raise LostConnectionError(str(error)) from error
    if is_connection_error(error):
        raise LostConnectionError(
            f"the environment lost its connection in {method}(): {type(error).__name__}: {error}."
        ) from error
    # Gymnasium's wrappers fail first when `step` returns the old Gym's four values.
    if isinstance(error, ValueError) and "expected 5, got 4" in str(error):
        raise EnvironmentApiError(f"{_STEP_RESULT_MESSAGE} {OLD_GYM_HINT}") from error
    if not isinstance(error, InputError | TrainingError):
        note_environment_error(error, method)
    raise error
