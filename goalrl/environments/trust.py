"""This module limits what the environment of a stored run may do without `--trust-code`.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

import os
import re
from collections.abc import Iterator
from typing import Any

from goalrl.core.errors import InputError
from goalrl.core.user_code.imports import KNOWN_MODULES, module_of, refuse_untrusted
from goalrl.environments.config import EnvConfig
from goalrl.storage.paths import is_redacted

# These wrappers change the data that passes through them, and nothing else. A list of the harmful
# ones, such as RecordVideo, would miss those that a later Gymnasium adds.
_HARMLESS_WRAPPERS = {"goalrl:GoalWrapper"} | {
    f"gymnasium.wrappers:{name}"
    for name in """AddRenderObservation AddWhiteNoise AtariPreprocessing ClipAction ClipReward
        DelayObservation DiscretizeAction DiscretizeObservation DtypeObservation FilterObservation
        FlattenObservation FrameStackObservation GrayscaleObservation JaxToNumpy
        MaxAndSkipObservation ObstructView OrderEnforcing PassiveEnvChecker RecordEpisodeStatistics
        RenderCollection RepeatAction RescaleAction RescaleObservation ReshapeObservation
        ResizeObservation StickyAction TimeAwareObservation""".split()  # noqa: SIM905
}
_PATH = re.compile(r"[/\\]|^~|\.[A-Za-z]\w{0,11}$")
_CODE_REFERENCE = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w./-]*")


def check_stored_environment(
    config: EnvConfig, untrusted: EnvConfig | None, named: EnvConfig | None = None
) -> None:
    """Refuse to make an environment that needs trust which the user has not given.

    `config` is about to be made. `untrusted` is the stored environment that it derives from, or
    None if the user trusts that. `named` has what the user has typed, and so vouches for.
    Raises InputError, also if the config has a path that its policy file left out.
    """
    for key, text in _texts(config):
        if is_redacted(text):
            raise InputError(
                f"a policy file holds no paths, so {key} is known only as {text!r}. Name the "
                "run's folder in its place, or set that key."
            )
    if untrusted is None:
        return
    vouched = (named.modules, _outside_effects(named)) if named else (set(), set())
    refuse_untrusted(config.modules & untrusted.modules - vouched[0])
    if effects := _outside_effects(config) & _outside_effects(untrusted) - vouched[1]:
        raise InputError(
            f"this run would {min(effects)}, which can reach outside its folder. If you trust it, "
            "add --trust-code (trust_code=True)."
        )


def _outside_effects(config: EnvConfig) -> set[str]:
    """Return a phrase for each setting, other than a module, that could touch the user's files."""
    effects = {
        f"use the wrapper {wrapper.name}"
        for wrapper in config.wrappers
        if module_of(wrapper.name) in KNOWN_MODULES and wrapper.name not in _HARMLESS_WRAPPERS
    }
    for key, text in _texts(config):
        # Any text may be a relative path, so one that names something of the user's counts too.
        is_path = _PATH.search(text) or os.path.lexists(text)
        if is_path or key.startswith("scene.") or _CODE_REFERENCE.fullmatch(text):
            effects.add(f"pass {text!r} as {key}")
    return effects


def _texts(config: EnvConfig) -> Iterator[tuple[str, str]]:
    """Yield (key, string) for each string argument, and for any model file outside the run."""
    for name, value in config.kwargs.items():
        yield from ((f"env.kwargs.{name}", text) for text in _texts_in(value))
    for name, task in config.tasks.items():
        yield from ((f"env.tasks.{name}.kwargs", text) for text in _texts_in(task.kwargs))
    for wrapper in config.wrappers:
        yield from ((f"an argument of {wrapper.name}", text) for text in _texts_in(wrapper.kwargs))
    if config.scene is not None and not config.has_stored_model:
        yield from config.scene.model_paths.items()


def _texts_in(value: Any) -> Iterator[str]:
    """Yield every string in a nested value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
