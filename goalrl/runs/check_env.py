"""The checks of `goalrl check-env`, which test an environment before any run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, nullcontext
from typing import Any

from goalrl.config.targets import changed_env_config, read_env_config
from goalrl.core.errors import InputError
from goalrl.environments.checks.finding import Finding
from goalrl.environments.checks.scene_checks import SceneChecks
from goalrl.environments.checks.suite import run_all_checks
from goalrl.environments.config import EnvConfig, Source, label
from goalrl.environments.make_env import make_gymnasium
from goalrl.storage.outputs import FilePath, output_file

_FEWEST_STEPS = 10
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")


def check_env(
    env: Source | os.PathLike[str],
    *,
    steps: int = 2000,
    overrides: Mapping[str, Any] | None = None,
    picture: FilePath | None = None,
) -> dict[str, Finding]:
    """Check an environment with random actions, as `goalrl check-env` does.

    This resets and steps the environment, so a real robot moves. For a scene, the findings
    begin with what was understood of the model, and with the proof that training would make.

    Args:
        env: A Gymnasium id, a recipe, a TOML, MJCF or URDF file, `menagerie:NAME`, a factory or an
            environment.
        steps: The number of random steps to take, at least 10.
        overrides: Values for `env` and `scene` keys, by dotted name.
        picture: A PNG or JPEG file to draw a scene in, with its tool, starts and goals marked.

    Returns:
        The finding of each check, by the check's name. Each has a `level`, which is "ok",
        "warning" or "fault", and a `message`.

    Raises:
        InputError: The environment cannot be made, an override is invalid, `steps` is too small, or
            the picture cannot be drawn.
    """
    return dict(check_lazily(env, steps, overrides or {}, picture))


def check_lazily(
    env: Source | os.PathLike[str],
    steps: int,
    overrides: Mapping[str, Any],
    picture: FilePath | None,
) -> Iterator[tuple[str, Finding]]:
    """Yield each check's name and finding as soon as it is known."""
    if steps < _FEWEST_STEPS:
        raise InputError(f"the checks need at least {_FEWEST_STEPS} steps, not {steps}.")
    if isinstance(env, str | os.PathLike):
        config = read_env_config(os.fspath(env), overrides, None, measure=False)
    else:
        config = changed_env_config(EnvConfig(id=label(env)), overrides).with_source(env)
    if config.scene is not None:
        drawing = nullcontext() if picture is None else output_file(picture, _PICTURE_SUFFIXES)
        with drawing as path:
            scene = SceneChecks(config)
            yield from scene.findings()
            if path is not None:
                scene.save_picture(path)
        if scene.has_fault:
            return
        config = scene.config
    elif picture is not None:
        raise InputError(f"a picture shows a scene, and {config.id} is not made from a model file.")
    with closing(make_gymnasium(config, training=False)) as environment:
        yield from run_all_checks(environment, steps, config.one_instance)
