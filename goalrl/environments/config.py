"""This module defines the config's `env` table: which environment to use, and how to set it up.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, cast

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper
from pydantic import Field, PrivateAttr, model_validator

from goalrl.core.errors import InputError
from goalrl.core.settings import Keywords, Settings
from goalrl.core.user_code.imports import KNOWN_MODULES, environment_module, module_of
from goalrl.environments.scenes import (
    SceneConfig,
    absolute_model_path,
    is_model_file,
    measured,
    scene_notes,
    scene_settings,
    store_model,
)
from goalrl.environments.teams import as_team
from goalrl.environments.vector.autoreset import Vector
from goalrl_envs import SCENE_ID
from goalrl_envs.common import UnlistedWrapper
from goalrl_envs.scene.settings import SceneSettings

NO_ENVIRONMENT = "none"
"""A run that has only a dataset uses this as its environment's id."""
SUITE_ID = "goalrl/TaskSuite-v0"
"""This is the id of the environment that `env.tasks` makes."""
ROBOT = "robot"
"""Under this key of `env.kwargs`, a scene has the robot file of the arm that it runs on."""
LIMITS = ("control_period", "action_low", "action_high")
Environment = gymnasium.Env[Any, Any]
Factory = Callable[..., Environment | Vector]

Source = str | Factory | Environment | Vector
"""An environment is given as an id, as a function that makes environments, or as an instance.

It may be a Gymnasium vector environment.
"""


class WrapperConfig(Settings):
    """An entry of `env.wrappers` names a Gymnasium wrapper and gives its arguments.

    Attributes:
        name: The wrapper's class, as `module:Class`.
        kwargs: The keyword arguments of its constructor.
    """

    name: str
    kwargs: Keywords = Field(default_factory=dict)


class TaskEnvironmentConfig(Settings):
    """An entry of `env.tasks` is the environment of one task. It may be given as its id alone.

    Attributes:
        id: The environment's id, in any form that `env.id` takes for one agent.
        kwargs: Its keyword arguments, in addition to `env.kwargs`.
    """

    id: str
    kwargs: Keywords = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _read_id(cls, given: Any) -> Any:
        """Read text as a table with only an id."""
        return {"id": given} if isinstance(given, str) else given


class EnvConfig(Settings):
    """The `env` table says which environment to make, and with which arguments and wrappers.

    Attributes:
        id: A Gymnasium id, `module:Id` for one that a module registers, or `pettingzoo:MODULE` for
            a team of agents.
        kwargs: The keyword arguments of the environment. If its id has a `vector_entry_point`,
            `num_envs` chooses that vector environment, and says how many sub-environments it has.
            For a scene, `robot` names the robot file of an arm to run on.
        tasks: Several environments with the same spaces, by task name, for one policy to learn. It
            takes the place of `id`.
        wrappers: The wrappers to put around it, innermost first.
        max_episode_steps: The step limit of an episode. By default it is the environment's.
        fast_stepper: Whether to train on goalrl's faster implementation of a stock environment,
            where there is one.
        global_state: For a team, whether critics also see the `state()` of the PettingZoo
            environment, if it has one.
        subprocesses: Whether each copy of the environment is stepped in a process of its own.
        check: Whether training stops if the checks of `goalrl check-env` find a fault.
        one_instance: Whether the environment cannot be copied, as a real robot cannot. There is
            then one rank, one environment and no tutor, and a sweep runs one job at a time.
        control_period: For a real robot, the seconds from the start of one step to the start of the
            next.
        action_low: The lowest continuous action, as one number or one for each dimension. By
            default it is the action space's.
        action_high: The highest continuous action, in the same form.
        factory: goalrl sets this where `id` is only the name of a function or an object, which a
            run cannot store.
        inner_wrappers: goalrl sets this to the wrappers inside such a function or object. A stored
            policy is not run without the same wrappers, unless you clear this key.
    """

    id: str
    kwargs: Keywords = Field(default_factory=dict)
    tasks: dict[str, TaskEnvironmentConfig] = Field(default_factory=dict)
    wrappers: tuple[WrapperConfig, ...] = ()
    max_episode_steps: Annotated[int, Field(gt=0, le=10**8)] | None = None
    fast_stepper: bool = True
    global_state: bool = True
    subprocesses: bool = False
    check: bool = True
    one_instance: bool = False
    control_period: Annotated[float, Field(ge=1e-3, le=60)] | None = None
    action_low: float | tuple[float, ...] | None = None
    action_high: float | tuple[float, ...] | None = None
    factory: bool = False
    inner_wrappers: tuple[str, ...] | None = None
    _factory: Factory | None = PrivateAttr(None)
    _scene: SceneConfig | None = PrivateAttr(None)
    _stored_model: Path | None = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _control_period_needs_one_instance(cls, table: Any) -> Any:
        """Set `one_instance` if there is a control period, as copies would wait for each other."""
        period = table.get("control_period") if isinstance(table, dict) else None
        return table if str(period).lower() == "none" else table | {"one_instance": True}

    @model_validator(mode="before")
    @classmethod
    def _tasks_stand_for_an_id(cls, table: Any) -> Any:
        """Give a list of tasks its id, and refuse any other beside it."""
        if not isinstance(table, dict):
            return table
        has_tasks = bool(table.get("tasks"))
        table = {"id": SUITE_ID} | table if has_tasks else table
        if has_tasks != (table.get("id") == SUITE_ID):
            raise ValueError("give either an id or tasks, which have an id each")
        return table

    @property
    def scene(self) -> SceneConfig | None:
        """Return the config's `scene` table, if the environment is a scene."""
        return self._scene

    @property
    def exists(self) -> bool:
        """Return whether the run has an environment, and not only a dataset."""
        return self.id != NO_ENVIRONMENT

    @property
    def name(self) -> str:
        """Return the name to show to the user: the id, or the name of the scene's file."""
        return self.id if self._scene is None else Path(self._scene.file).name

    @property
    def keywords(self) -> dict[str, Any]:
        """Return all keyword arguments of the environment's constructor, including the scene's."""
        if self.tasks:
            return self.kwargs | self.model_dump(include={"tasks"})
        if self._scene is None:
            return self.kwargs
        return self._scene.to_table() | {"file": str(self._model)} | self.kwargs

    @property
    def modules(self) -> set[str]:
        """Return the user's modules that making the environment would import."""
        env_modules = set() if self.factory else {environment_module(self.id)}
        env_modules |= {environment_module(task.id) for task in self.tasks.values()}
        return (
            env_modules | {module_of(wrapper.name) for wrapper in self.wrappers}
        ) - KNOWN_MODULES

    @property
    def instance_key(self) -> object:
        """Return a key that is equal for configs that refer to the same robot or object."""
        return getattr(self._factory, "__dict__", {}).get("key", self.id)

    @property
    def robot_file(self) -> str | None:
        """Return the robot file, if the environment is a scene that runs on a robot."""
        return None if self._scene is None else self.kwargs.get(ROBOT)

    def simulated(self) -> "EnvConfig":
        """Return the config of a robot's scene in simulation. Any other config stays as it is."""
        if self.robot_file is None:
            return self
        kwargs = {key: value for key, value in self.kwargs.items() if key != ROBOT}
        alone = {"kwargs": kwargs, "one_instance": False, "control_period": None}
        return self.model_copy(update=alone)

    def describe(self) -> dict[str, Any]:
        """Return the settings that affect an episode, as plain data."""
        keys = {key for key in LIMITS if getattr(self, key) is not None}
        keys |= {"id", "kwargs", "wrappers", "max_episode_steps", *["tasks"] * bool(self.tasks)}
        table = self.model_dump(mode="json", include=keys)
        return table if self._scene is None else table | {"scene": self._scene.to_table()}

    def with_scene(self, scene: SceneConfig | None) -> "EnvConfig":
        """Return a copy with another scene, which keeps the stored model only if it still fits."""
        config = self.model_copy()
        config._scene = scene
        if scene is None or self._scene is None or scene.sha256 != self._scene.sha256:
            config._stored_model = None
        return config

    def with_settings_of(self, other: "EnvConfig") -> "EnvConfig":
        """Return a copy with the keys and scene of `other`, and this factory or stored model."""
        return self.model_copy(update=dict(other)).with_scene(other.scene)

    @property
    def scene_horizon(self) -> int:
        """Return the most steps that an episode of a scene has. A tower gets more."""
        usual, scene = gymnasium.spec(SCENE_ID).max_episode_steps or 1, self._scene
        is_stacked = scene is not None and scene.task == "stack"
        levels = (
            max(len(scene.moved) or len(scene.loose_objects) - 1, 1) if scene and is_stacked else 1
        )
        return self.max_episode_steps or usual * levels

    def with_calibrated_scene(self, *, prove: bool = False) -> "EnvConfig":
        """Return the config with the unset settings of any scene filled in by calibration.

        With `prove`, a new scene is also checked, and cured or refused if it cannot be solved.
        """
        if self._scene is None:
            return self
        horizon = self.scene_horizon if prove else None
        return self.with_scene(measured(self._scene, self._model, horizon))

    def scene_settings(self) -> SceneSettings:
        """Return the settings that build the scene, from any copy of its model in the run."""
        assert self._scene is not None
        return scene_settings(self._scene, self._model)

    def scene_notes(self) -> tuple[str, ...]:
        """Return the sentences that say what any scene changed in its model."""
        return () if self._scene is None else scene_notes(self._scene, self._model)

    def with_model_in(self, folder: Path) -> "EnvConfig":
        """Return a copy that loads its scene's model from `folder`, if it is stored there."""
        config = self.model_copy()
        if self._scene is not None and (stored := folder / self._scene.stored_name).exists():
            config._stored_model = stored.absolute()
        return config

    def store_model(self, folder: Path) -> None:
        """Store a copy of any scene's model in `folder`."""
        if self._scene is not None:
            store_model(self._scene, self._model, folder)

    @property
    def has_stored_model(self) -> bool:
        """Return whether its scene's model is read from a run's copy, and not from the original."""
        return self._stored_model is not None and self._stored_model.exists()

    @property
    def kept_parts(self) -> dict[str, Any]:
        """Return the scene's keys that take its gripper and meshes from the run's copy.

        With those, they can go with another arm after their own files are gone.
        """
        if self._scene is None or not self.has_stored_model:
            return {}
        stored = str(self._stored_model)
        objects = {name: {"mesh": stored} for name in self._scene.meshes}
        parts = {"gripper": self._scene.gripper and stored, "objects": objects}
        return {key: value for key, value in parts.items() if value}

    @property
    def _model(self) -> Path:
        """Return the path of the scene's model: the run's copy if it exists, or the original."""
        assert self._scene is not None
        # A policy may outlive its run's folder. The digest reveals whether the original changed.
        return Path(str(self._stored_model if self.has_stored_model else self._scene.file))

    def rendering(self) -> "EnvConfig":
        """Return a copy whose environment renders RGB arrays."""
        return self.model_copy(update={"kwargs": self.kwargs | {"render_mode": "rgb_array"}})

    def given_factory(self) -> Factory:
        """Return the user's factory, or raise an InputError if the user must supply it again."""
        if self._factory is None:
            raise InputError(
                f"this run's environment came from the Python function or object {self.id}, "
                "which a run cannot store. Give it again: goalrl.evaluate(policy, it), "
                "goalrl.resume(folder, env=it) or goalrl.load_config(it)."
            )
        return self._factory

    def with_source(self, source: Source) -> "EnvConfig":
        """Return the same settings for another id, model file, factory or environment object."""
        if is_model_file(source):
            if self._scene is None:
                raise InputError(
                    f"{source} is a model file, and this run has no scene to set it in."
                )
            other = {"file": absolute_model_path(str(source)), "sha256": None} | self.kept_parts
            other["objects"] = {
                name: added.model_copy(update=self.kept_parts.get("objects", {}).get(name))
                for name, added in self._scene.objects.items()
            }
            return self.with_scene(self._scene.model_copy(update=other))
        if self._scene is not None and source != SCENE_ID:
            return self.with_scene(None).with_source(source)
        if isinstance(source, str):
            config = self.model_copy(
                update={
                    "id": source,
                    "factory": False,
                    "tasks": self.tasks if source == SUITE_ID else {},
                }
            )
            config._factory = None
            return config
        given = is_env_instance(source) or isinstance(source, VectorEnv)
        config = self.model_copy(
            update={
                "id": label(source),
                "factory": True,
                "tasks": {},
                "one_instance": self.one_instance or is_env_instance(source),
            }
        )
        config._factory = (
            _factory_for_instance(source, self.global_state) if given else cast(Factory, source)
        )
        return config


def is_env_instance(source: Any) -> bool:
    """Return whether a source is an environment object, for one agent or for a team."""
    is_team = hasattr(source, "possible_agents") and not callable(source)
    return is_team or isinstance(source, gymnasium.Env)


def label(source: Any) -> str:
    """Return the name that stands for a factory or an environment object in a config."""
    if is_env_instance(source) or isinstance(source, VectorEnv):
        return type(getattr(source, "unwrapped", source)).__name__
    if not callable(source):
        raise InputError(
            "goalrl takes an id, a function that makes an environment, a gymnasium.Env or a "
            f"VectorEnv, not an object of type {type(source).__name__}."
        )
    return str(getattr(source, "__name__", type(source).__name__))


class BorrowedEnvironment(UnlistedWrapper):
    """This wraps an environment object that belongs to the user, so that goalrl never closes it."""

    def close(self) -> None:
        """Do nothing, since the user who made the environment closes it."""


class BorrowedVector(VectorWrapper):
    """This does for a vector environment what `BorrowedEnvironment` does for a single one."""

    def close(self, **_: Any) -> None:
        """Do nothing, since the user who made the environment closes it."""


def _factory_for_instance(source: Any, global_state: bool) -> Factory:
    """Return a factory that hands out the user's environment object instead of making a new one."""
    environment = as_team(source, label(source), global_state)

    def borrowed_environment(render_mode: str | None = None, **others: Any) -> Any:
        if others or render_mode not in (None, environment.render_mode):
            wanted = others or {"render_mode": render_mode}
            cure = " To leave those out, set env.kwargs = {}." * bool(others)
            raise InputError(
                f"{label(source)} is already made, so it cannot be given {wanted}.{cure}"
            )
        is_vector = isinstance(environment, VectorEnv)
        return (BorrowedVector if is_vector else BorrowedEnvironment)(environment)

    # This lets a run record the version of the package that the environment comes from.
    borrowed_environment.__module__ = type(source.unwrapped).__module__
    borrowed_environment.__dict__["key"] = id(source.unwrapped)
    return borrowed_environment
