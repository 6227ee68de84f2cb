"""The versions that a result depends on."""

from importlib import metadata

from goalrl.goals.making import EnvConfig, find_spec


def package_versions(environment: EnvConfig) -> dict[str, str]:
    """goalrl, torch, the simulators, and the package that provides the environment."""
    entry_point = find_spec(environment.id).entry_point
    module = entry_point if isinstance(entry_point, str) else entry_point.__module__
    top_level = module.partition(":")[0].partition(".")[0]
    names = ["goalrl", "torch", "numpy", "mujoco", "gymnasium"]
    names += metadata.packages_distributions().get(top_level, [])
    return {name: metadata.version(name) for name in names}
