"""This module records and compares the package versions that a result depends on."""

import warnings
from collections.abc import Mapping
from functools import cache
from importlib import metadata

from goalrl.environments.benchmarks import benchmark_packages
from goalrl.environments.config import EnvConfig
from goalrl.environments.make_env import find_spec

_TRAINING_PACKAGES = ("goalrl", "torch", "numpy")
_distributions = cache(metadata.packages_distributions)


def package_versions(environment: EnvConfig) -> dict[str, str]:
    """Return the versions of goalrl, torch, NumPy, the simulators and the environment's package."""
    if not environment.exists:
        return {name: metadata.version(name) for name in _TRAINING_PACKAGES}
    maker = (
        environment.given_factory()
        if environment.factory
        else find_spec(environment.id).entry_point
    )
    module = maker if isinstance(maker, str) else getattr(maker, "__module__", "")
    top_level = module.partition(":")[0].partition(".")[0]
    names = [*_TRAINING_PACKAGES, "mujoco", "gymnasium", *_distributions().get(top_level, [])]
    for identifier in (environment.id, *(task.id for task in environment.tasks.values())):
        names += benchmark_packages(identifier)
    return {name: metadata.version(name) for name in names}


def installed_version(name: str) -> str | None:
    """Return the installed version of a package, or None if it is not installed."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def warn_of_other_versions(stored: Mapping[str, str]) -> None:
    """Warn of each simulator package whose version differs from the one that a run recorded.

    Even a robot's start pose can differ between versions of a simulator.
    """
    for name, version in stored.items():
        if name not in _TRAINING_PACKAGES and (installed := installed_version(name)) not in (
            version,
            None,
        ):
            warnings.warn(
                f"this run learned with {name} {version}, and {installed} is installed. "
                "The environment may behave differently.",
                stacklevel=1,
            )
