"""This module imports the user's code, which a config names as `module:Name`."""

import importlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from goalrl.core.errors import InputError, suggest

# These modules are trusted: they are goalrl's dependencies and extras, and only environment ids and
# wrapper classes are taken from them.
KNOWN_MODULES = frozenset(
    {"goalrl", "goalrl_envs", "gymnasium.wrappers", "gymnasium_robotics", "ogbench", "panda_gym"}
)


TEAM_PREFIX = "pettingzoo:"
_KNOWN_TEAMS = re.compile(r"(goalrl_envs|gymnasium_robotics|mpe2|pettingzoo)\.([a-z_]+\.)*\w+_v\d+")


def module_of(reference: object) -> str:
    """Return the module of a `module:Name` reference, or "" if it names none."""
    return str(reference).rpartition(":")[0]


def environment_module(identifier: str) -> str:
    """Return the module that an environment id imports, or "" for none or a known team package."""
    if not identifier.startswith(TEAM_PREFIX):
        return module_of(identifier)
    module = identifier.removeprefix(TEAM_PREFIX)
    return "" if _KNOWN_TEAMS.fullmatch(module) else module


def import_module_of(reference: str) -> ModuleType:
    """Import the module of a `module:Name` reference, also looking in the working folder."""
    module, _, name = reference.rpartition(":")
    if module.endswith(".py") or "/" in module:
        raise InputError(
            f"{module!r} is a path. Write {Path(module).stem}:{name}, and run from its folder."
        )
    # The working folder may be an untrusted run's folder, so it joins the path only when needed.
    # Unlike ".", the empty entry follows a change of folder.
    if module not in KNOWN_MODULES and not _KNOWN_TEAMS.fullmatch(module) and "" not in sys.path:
        sys.path.append("")
    try:
        return importlib.import_module(module)
    except (ModuleNotFoundError, TypeError) as error:
        cure = "Install it, or add its folder to PYTHONPATH."
        if str(getattr(error, "name", "")).startswith("goalrl."):
            cure = "goalrl's modules are not public. Import from goalrl itself, as in goalrl.DDPG."
        raise InputError(f"cannot import {module!r} for {reference!r}: {error}. {cure}") from error


def import_named(key: str, reference: str, base: type | None = None) -> Any:
    """Import the callable that the config's `key` names, which must derive from any `base`."""
    if not module_of(reference):
        raise InputError(f"{key}: write module:Name, not {reference!r}.")
    module, name = import_module_of(reference), reference.rpartition(":")[2]
    try:
        found = getattr(module, name, None)
    except Exception as error:  # A module that imports on demand may lack a package.
        raise InputError(f"{key}: cannot import {reference}: {error}") from error
    if not callable(found):
        others = [other for other in dir(module) if not other.startswith("_")]
        raise InputError(
            f"{key}: {module.__name__} has no class or function {name!r}. {suggest(name, others)}"
        )
    if base is not None and not (isinstance(found, type) and issubclass(found, base)):
        public = f"{base.__module__.partition('.')[0]}.{base.__name__}"
        raise InputError(f"{key}: {reference} must be a subclass of {public}.")
    return found


def refuse_untrusted(modules: Iterable[str], named_again: object = None) -> None:
    """Raise an InputError if a stored run would import modules that the user has not trusted.

    `named_again` is an environment id that the user typed, whose module is therefore trusted.
    """
    trusted = environment_module(named_again) if isinstance(named_again, str) else ""
    if untrusted := sorted(set(modules) - {"", trusted}):
        raise InputError(
            f"this run would import {', '.join(map(repr, untrusted))}, which can run any code. If "
            "you trust it, add --trust-code (trust_code=True). To trust only the environment's "
            "module, name it with --env module:Id."
        )
