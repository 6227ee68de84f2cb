"""This module maps the ids of Meta-World and OGBench to goalrl's adapters for them."""

from difflib import get_close_matches
from importlib import import_module

import gymnasium
from gymnasium.envs.registration import EnvSpec

from goalrl.core.errors import InputError
from goalrl.core.extras import require_extra
from goalrl_envs.opengl import import_dm_control

META_WORLD_PREFIX, OGBENCH_PREFIX = "Meta-World/", "ogbench:"
_ADAPTERS = "goalrl_envs.benchmarks"
_META_WORLD = {
    "MT1": ("make_task", {}),
    **{f"MT{size}": ("make_suite", {"size": size}) for size in (10, 25, 50)},
}


def find_benchmark(identifier: str) -> EnvSpec | None:
    """Return the spec of the adapter for a benchmark's id, or None if it is to have none."""
    if identifier.startswith(META_WORLD_PREFIX):
        return _meta_world_spec(identifier)
    return _ogbench_spec(identifier) if identifier.startswith(OGBENCH_PREFIX) else None


def benchmark_packages(identifier: str) -> list[str]:
    """Return the name of the package that a benchmark's id comes from, in a list."""
    packages = {META_WORLD_PREFIX: "metaworld", OGBENCH_PREFIX: "ogbench"}
    return [name for prefix, name in packages.items() if identifier.startswith(prefix)]


def _meta_world_spec(identifier: str) -> EnvSpec:
    """Return the spec for one of Meta-World's multi-task benchmarks."""
    require_extra("metaworld", "Meta-World")
    if (name := identifier.removeprefix(META_WORLD_PREFIX)) not in _META_WORLD:
        known = ", ".join(META_WORLD_PREFIX + other for other in _META_WORLD)
        raise InputError(
            f"unknown benchmark {identifier!r}. goalrl has {known}. Name the task of MT1 as in "
            "--set env.kwargs.env_name=push-v3."
        )
    function, kwargs = _META_WORLD[name]
    return EnvSpec(identifier, f"{_ADAPTERS}.meta_world:{function}", kwargs=dict(kwargs))


def _ogbench_spec(identifier: str) -> EnvSpec | None:
    """Return the spec for a maze or manipulation task with states and goals, or None."""
    require_extra("ogbench", "OGBench")
    import_dm_control()
    import_module("ogbench")
    registered = {
        name: spec
        for name, spec in gymnasium.registry.items()
        if str(spec.entry_point).startswith("ogbench.")
    }
    adapted = [
        name
        for name, spec in registered.items()
        if str(spec.entry_point).startswith(("ogbench.locomaze", "ogbench.manipspace"))
        and not spec.kwargs.keys() & {"ob_type", "reward_task_id"}
    ]
    if (name := identifier.removeprefix(OGBENCH_PREFIX)) not in registered:
        near = ", ".join(get_close_matches(name, adapted, n=4, cutoff=0.4) or adapted)
        raise InputError(f"OGBench has no environment {name!r}. The nearest are {near}.")
    if name not in adapted:
        return None
    return EnvSpec(
        f"OGBench/{name}",
        f"{_ADAPTERS}.ogbench:OGBench",
        max_episode_steps=registered[name].max_episode_steps,
        kwargs={"name": name},
    )
