"""The checks of `goalrl check-env`, which test an environment before any run."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from goalrl.config.targets import changed_env_config, read_env_config
from goalrl.core.errors import InputError
from goalrl.environments.checks.finding import Finding
from goalrl.environments.checks.suite import run_all_checks
from goalrl.environments.config import EnvConfig, Source, label
from goalrl.environments.make_env import make_gymnasium

_FEWEST_STEPS = 10


def check_env(
    env: Source, *, steps: int = 2000, overrides: Mapping[str, Any] | None = None
) -> dict[str, Finding]:
    """Check an environment with random actions, as `goalrl check-env` does.

    This resets and steps the environment, so a real robot moves.

    Args:
        env: A Gymnasium id, a recipe, a TOML, MJCF or URDF file, a factory or an environment.
        steps: The number of random steps to take, at least 10.
        overrides: Values for `env` and `scene` keys, by dotted name.

    Returns:
        The finding of each check, by the check's name. Each has a `level`, which is "ok",
        "warning" or "fault", and a `message`.

    Raises:
        InputError: The environment cannot be made, an override is invalid, or `steps` is too small.
    """
    return dict(check_lazily(env, steps, overrides or {}))


def check_lazily(
    env: Source, steps: int, overrides: Mapping[str, Any]
) -> Iterator[tuple[str, Finding]]:
    """Yield each check's name and finding as soon as it is known."""
    if steps < _FEWEST_STEPS:
        raise InputError(f"the checks need at least {_FEWEST_STEPS} steps, not {steps}.")
    if isinstance(env, str):
        config = read_env_config(env, overrides, None)
    else:
        config = changed_env_config(EnvConfig(id=label(env)), overrides).with_source(env)
    with closing(make_gymnasium(config, training=False)) as environment:
        yield from run_all_checks(environment, steps, config.one_instance)
