"""This module makes a wrapped and checked Gymnasium environment from an id or a factory."""

import contextlib
import importlib.util
import io
import sys
from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, parse_env_id
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from goalrl.core.errors import InputError
from goalrl.core.extras import require_extra
from goalrl.core.stdout_redirect import output_to_stderr
from goalrl.core.user_code.error_origin import (
    is_device_error,
    location_in_user_code,
    note_environment_error,
)
from goalrl.core.user_code.imports import TEAM_PREFIX, import_module_of, module_of
from goalrl.environments.benchmarks import META_WORLD_PREFIX, OGBENCH_PREFIX, find_benchmark
from goalrl.environments.config import (
    SUITE_ID,
    BorrowedEnvironment,
    EnvConfig,
    Environment,
    Factory,
)
from goalrl.environments.scenes import refusing_bad_scenes
from goalrl.environments.teams import TeamEnv, as_team, find_parallel_env
from goalrl.environments.vector.autoreset import Vector
from goalrl.environments.vector.slot_environment import SlotEnvironment
from goalrl.environments.vector.slots import Slots
from goalrl.environments.wrappers.action_bounds import bounded_actions
from goalrl.environments.wrappers.api_guard import (
    OLD_GYM_HINT,
    ApiGuard,
    check_signatures,
    close_quietly,
)
from goalrl.environments.wrappers.control_rate import ControlRate
from goalrl.environments.wrappers.inner_wrappers import check_inner_wrappers
from goalrl.environments.wrappers.shared_environment import Interlock, borrow
from goalrl.environments.wrappers.stability import InstabilityDetector
from goalrl.environments.wrappers.user_wrappers import check_wrappers, layers_of, wrap
from goalrl.spaces.limits import check_action_size, check_observation_size
from goalrl_envs import FAST_ENTRY_POINTS, SCENE_ID
from goalrl_envs.adapters import private_temp_folder, wrap_in_adapter
from goalrl_envs.opengl import import_dm_control

# Hindsight experience replay (HER) needs finished episodes, so this is the default time limit.
DEFAULT_STEP_LIMIT = 1000
_DEFAULT_NUM_ENVS = 16
# The ids of these packages work without `module:`, if the packages are installed.
_OTHER_SUITES = ("panda_gym",)
_OGBENCH_FAMILIES = (
    "cube-",
    "scene-",
    "puzzle-",
    "pointmaze-",
    "antmaze-",
    "antsoccer-",
    "humanoidmaze-",
)
_ONE_INSTANCE_HINT = (
    "If it exists only once, as a robot does, set env.one_instance = true, or give goalrl the "
    "object itself."
)


def registered_ids(suites: Iterable[str] = ()) -> list[str]:
    """Return all usable ids, including those of gymnasium-robotics and any installed `suites`."""
    # The import prints a notice about environments that the user may never touch.
    with contextlib.redirect_stderr(io.StringIO()):
        for suite in ("gymnasium_robotics", *filter(importlib.util.find_spec, suites)):
            importlib.import_module(suite)
    _mend_gymnasium_robotics()
    # Ids that need the abandoned mujoco-py would be bad suggestions.
    return [
        name for name, spec in gymnasium.registry.items() if "MujocoPy" not in str(spec.entry_point)
    ]


def _mend_gymnasium_robotics() -> None:
    """Make gymnasium-robotics work with the installed MuJoCo, without loading either if unused."""
    if "gymnasium_robotics" in sys.modules:
        from goalrl_envs.mujoco_versions import mend_gymnasium_robotics

        mend_gymnasium_robotics()


def find_spec(identifier: str) -> EnvSpec:
    """Look up `Id` or `module:Id`, and name the right id for a stale or mistyped one."""
    if identifier.startswith(TEAM_PREFIX):
        find_parallel_env(identifier)
        return EnvSpec("Team-v0", entry_point=identifier.removeprefix(TEAM_PREFIX))
    if identifier == SUITE_ID:
        return EnvSpec(SUITE_ID, "goalrl.environments.task_suites:make_suite")
    if benchmark := find_benchmark(identifier):
        return benchmark
    module, _, name = identifier.rpartition(":")
    if module:
        import_module_of(identifier)
    if name == SCENE_ID:
        # Loading the other packages' ids would take a tenth of a second.
        return gymnasium.registry[name]
    known = registered_ids()
    if name.startswith("dm_control/"):
        require_extra("dm-control", "DeepMind Control")
        import_dm_control()
        known = registered_ids(["shimmy"])
    if name not in known and not module:
        known = registered_ids(_OTHER_SUITES)
    if name in known:
        return gymnasium.registry[name]
    if module and (name == "parallel_env" or name.rpartition("_v")[2].isdigit()):
        team = module if name == "parallel_env" else f"{module}.{name}"
        raise InputError(f"unknown environment {name!r}. For a team, write {TEAM_PREFIX}{team}.")
    # Compare without versions, and answer with the newest.
    newest = {
        _stem(other): other for other in sorted(known, key=lambda id_: parse_env_id(id_)[2] or 0)
    }
    nearest = get_close_matches(_stem(name), newest, n=1)
    cure = f"Did you mean {newest[nearest[0]]!r}?" if nearest else ""
    if name.startswith(_OGBENCH_FAMILIES):
        cure = f"If it is OGBench's, write {OGBENCH_PREFIX}{name}."
    other = "For your own or another package's, write module:Id, with the module that registers it."
    raise InputError(f"unknown environment {name!r}. {cure} {other}".replace("  ", " "))


def defining_modules(config: EnvConfig) -> list[str]:
    """Return the module that defines the environment's class or factory, in a list.

    It need not be the module that registers the id. The list is empty for a team or a dataset.
    """
    if not config.exists or config.id.startswith(TEAM_PREFIX):
        return []
    spec = None if config.factory else find_spec(config.id)
    source: Any = config.given_factory() if spec is None else spec.entry_point
    source = spec.vector_entry_point if spec and _is_vector_id(config, spec) else source
    if isinstance(source, str):
        return [module_of(source)]
    # A partial's module is that of its function.
    return [getattr(getattr(source, "func", source), "__module__", None) or ""]


def _stem(identifier: str) -> str:
    """Return an id in lowercase and without its version."""
    return identifier.lower().rsplit("-v", 1)[0]


def make_gymnasium(config: EnvConfig, *, training: bool, another: bool = False) -> Environment:
    """Make the environment that a config describes, with all of its wrappers.

    Evaluation always gets the stock environment, while `training` may get a faster implementation
    of it. `another` says that a copy is already open, which changes the message if making fails.
    """
    if not config.exists:
        raise InputError(
            "this policy learned from a dataset alone. Name an environment with --env."
        )
    make = partial(_make_wrapped, config, training, another)
    return borrow(config, make) if config.one_instance else ApiGuard(make(), borrowed=False)


def make_plain(config: EnvConfig) -> Environment:
    """Make an environment with its time limit and any adapter, and with none of goalrl's checks."""
    return wrap_in_adapter(_construct(config, training=False, another=False))


def no_second_copy(config: EnvConfig, cause: str) -> str:
    """Return the message for an environment of which a second copy failed with `cause`."""
    return (
        f"goalrl steps several copies of {config.id}, and the second {cause} {_ONE_INSTANCE_HINT}"
    )


def _make_wrapped(config: EnvConfig, training: bool, another: bool) -> Environment:
    """Make the environment, apply the user's wrappers and goalrl's, and check the result."""
    environment = wrap_in_adapter(_construct(config, training, another))
    with contextlib.ExitStack() as close_on_error:
        close_on_error.callback(close_quietly, environment)
        if config.wrappers and isinstance(environment.unwrapped, TeamEnv):
            raise InputError(
                "env.wrappers are Gymnasium's, for one agent. Wrap a team in a parallel_env of "
                "your own module."
            )
        if isinstance(slot := environment.unwrapped, SlotEnvironment):
            _check_vector_settings(config)
        for wrapper in config.wrappers:
            environment = wrap(environment, wrapper)
        # The sizes are checked after wrapping, since a wrapper may scale images down.
        check_observation_size(environment.observation_space)
        check_action_size(environment.action_space)
        check_inner_wrappers(config, environment)
        check_wrappers(environment, may_hide_goals=not config.check)
        check_signatures(layers := layers_of(environment))
        environment = _watched(environment)
        environment.action_space = bounded_actions(layers, config)
        if isinstance(slot, SlotEnvironment):
            slot.slots.action_space = environment.action_space
        close_on_error.pop_all()
    period = config.control_period
    environment = Interlock(environment) if config.one_instance else environment
    return environment if period is None else ControlRate(environment, period)


def make_slot(slots: Slots, index: int, step_limit: int) -> Environment:
    """Return a further sub-environment of a vector environment, wrapped as its first one is."""
    environment = _watched(TimeLimit(SlotEnvironment(slots, index), step_limit))
    environment.action_space = slots.action_space
    return ApiGuard(environment, borrowed=True)


def _watched(environment: Environment) -> Environment:
    """Return the environment with a watch on its simulation, unless that is not its own."""
    slot = environment.unwrapped
    is_shared = isinstance(slot, SlotEnvironment) and not slot.slots.are_local
    return environment if is_shared else InstabilityDetector(environment)


def _check_vector_settings(config: EnvConfig) -> None:
    """Refuse the settings that apply to single environments only."""
    cures = {
        "wrappers": "Wrap it, or its sub-environments, in a function that makes it.",
        "subprocesses": "Use an AsyncVectorEnv.",
        "control_period": "Give a real robot as one gymnasium.Env.",
    }
    for key, cure in cures.items():
        if getattr(config, key):
            raise InputError(
                f"{config.id} is a vector environment, so it takes no env.{key}. {cure}"
            )


def _construct(config: EnvConfig, training: bool, another: bool) -> Environment:
    """Construct the environment, and turn failures with a known cause into InputErrors."""
    try:
        with output_to_stderr(), refusing_bad_scenes():
            if config.factory:
                _mend_gymnasium_robotics()
                return _from_factory(config, config.given_factory())
            if config.id.startswith(TEAM_PREFIX):
                return _from_factory(config, find_parallel_env(config.id))
            return _from_id(config, training)
    except InputError:
        raise
    except SystemExit as error:
        raise InputError(
            f"your code called sys.exit({error.code!r}): {location_in_user_code(error)}."
        ) from error
    except MemoryError as error:
        raise InputError(
            f"{config.id} cannot be built in the memory that this process may use: {error}. "
            "Make its spaces smaller, or allow more."
        ) from error
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise InputError(f"{config.id} cannot be built: {error}") from error
    except Exception as error:
        cause = str(error).split(" was raised from the environment creator")[0]
        if another:
            raise InputError(no_second_copy(config, f"cannot be made: {cause}.")) from error
        if is_device_error(error):
            cure = "" if config.one_instance else f" {_ONE_INSTANCE_HINT}"
            raise InputError(
                f"{config.id} cannot be opened: {type(error).__name__}: {cause}. Is it switched "
                f"on, and has its last user closed it?{cure}"
            ) from error
        if "gymnasium.Env" in cause and location_in_user_code(error) is None:
            raise InputError(f"{config.id} is no gymnasium.Env. {OLD_GYM_HINT}") from error
        # A team's module may need arguments, as MaMuJoCo does.
        lacking = config.id.startswith(TEAM_PREFIX) and "required positional argument" in cause
        lacking |= config.id.startswith(META_WORLD_PREFIX)
        if not ((config.kwargs or lacking) and isinstance(error, TypeError | ValueError)):
            note_environment_error(error, "__init__")
            raise
        raise InputError(
            f"{config.id} refuses env.kwargs = {config.kwargs}: {cause}. "
            "Change them with --set, or in Python with overrides."
        ) from error


def has_fast_version(config: EnvConfig) -> bool:
    """Return whether training may use a faster implementation of the environment.

    It may not under a wrapper, which could change the actions or the model, or read values that the
    faster implementation does not compute.
    """
    if config.factory or config.wrappers or config.one_instance or not config.fast_stepper:
        return False
    spec = find_spec(config.id)
    if spec.entry_point not in FAST_ENTRY_POINTS or spec.additional_wrappers:
        return False
    # Only such an environment is sure to need MuJoCo, which takes a while to load.
    from goalrl_envs.mujoco_versions import FAST_FETCH_AGREES

    return FAST_FETCH_AGREES or "fetch" not in FAST_ENTRY_POINTS[str(spec.entry_point)]


def _is_vector_id(config: EnvConfig, spec: EnvSpec) -> bool:
    """Return whether an id stands for its vector environment, and not for a single one."""
    return bool(spec.vector_entry_point) and (not spec.entry_point or "num_envs" in config.kwargs)


def _first_slot(config: EnvConfig, vector: Vector) -> Environment:
    """Return the first sub-environment of a vector environment, with a time limit."""
    with contextlib.ExitStack() as close_on_error:
        close_on_error.callback(vector.close)
        slot = SlotEnvironment(Slots(vector), 0)
        environment = slot.with_time_limit(config.max_episode_steps, DEFAULT_STEP_LIMIT)
        close_on_error.pop_all()
    return environment


def _from_id(config: EnvConfig, training: bool) -> Environment:
    """Make a registered environment, with a time limit."""
    spec = find_spec(config.id)
    if _is_vector_id(config, spec):
        # Gymnasium passes a registered limit on, and only then is the constructor known to take it.
        limit = spec.max_episode_steps and (config.max_episode_steps or spec.max_episode_steps)
        keywords = {"num_envs": _DEFAULT_NUM_ENVS} | spec.kwargs | config.kwargs
        spec = replace(spec, max_episode_steps=limit, kwargs=keywords)
        return _first_slot(config, gymnasium.make_vec(spec))
    if training and has_fast_version(config):
        spec = replace(spec, entry_point=FAST_ENTRY_POINTS[str(spec.entry_point)])
    if config.robot_file is not None:
        spec = replace(spec, entry_point="goalrl.environments.robots.opening:make_robot_scene")
    limit = config.max_episode_steps or spec.max_episode_steps or DEFAULT_STEP_LIMIT
    limit = limit if config.scene is None else config.scene_horizon
    # Only training may start a scene's episodes elsewhere.
    explores = training and config.scene and (config.scene.exploring_starts or config.scene.vision)
    keywords = config.keywords | ({"training": True} if explores else {})
    # The replay buffer values a crash itself, and a penalty would scare a policy off its object.
    keywords = ({} if config.scene is None else {"crash_penalty": 0}) | keywords
    if config.id == SUITE_ID or config.id.startswith(META_WORLD_PREFIX):
        # How long their episodes are depends on their arguments.
        made: Any = gymnasium.make(spec, disable_env_checker=True, **keywords)
        return TimeLimit(made, config.max_episode_steps or made.unwrapped.step_limit)
    with private_temp_folder(spec.entry_point):
        return gymnasium.make(spec, limit, disable_env_checker=True, **keywords)


def _from_factory(config: EnvConfig, factory: Factory) -> Environment:
    """Call a factory, and make sure that its environment has the config's time limit."""
    environment = as_team(factory(**config.kwargs), config.id, config.global_state)
    if isinstance(environment, VectorEnv):
        return _first_slot(config, environment)
    if not isinstance(environment, gymnasium.Env):
        raise InputError(
            f"{config.id} must return a gymnasium.Env or a gymnasium.vector.VectorEnv, not "
            f"{type(environment).__name__}. {OLD_GYM_HINT}"
        )
    if not any(isinstance(layer, TimeLimit) for layer in layers_of(environment)):
        env_limit = getattr(environment.unwrapped, "_max_episode_steps", None)
        return TimeLimit(environment, config.max_episode_steps or env_limit or DEFAULT_STEP_LIMIT)
    env_limit = environment.get_wrapper_attr("_max_episode_steps")
    if (
        isinstance(environment, BorrowedEnvironment)
        and (limit := config.max_episode_steps or env_limit) != env_limit
    ):
        if limit > env_limit:
            raise InputError(
                f"{config.id} has a TimeLimit of {env_limit} steps. Give it a longer one."
            )
        return TimeLimit(environment, limit)
    if config.max_episode_steps not in (None, env_limit):
        environment.set_wrapper_attr("_max_episode_steps", config.max_episode_steps)
    return environment
