"""Which environment, and how it is set up."""

from collections.abc import Callable
from typing import Annotated, Any

import gymnasium
from pydantic import Field, PrivateAttr

from goalrl.core.errors import InputError
from goalrl.core.importing import KNOWN_MODULES, module_of
from goalrl.core.settings import Keywords, Settings

Factory = Callable[..., gymnasium.Env[Any, Any]]


class WrapperConfig(Settings):
    name: str
    kwargs: Keywords = Field(default_factory=dict)


class EnvConfig(Settings):
    id: str
    kwargs: Keywords = Field(default_factory=dict)
    wrappers: tuple[WrapperConfig, ...] = ()
    max_episode_steps: Annotated[int, Field(gt=0, le=10**8)] | None = None
    fast_stepper: bool = True
    subprocesses: bool = False
    check: bool = True
    factory: bool = False
    """If so, `id` is only a label. The function itself cannot be stored."""
    _factory: Factory | None = PrivateAttr(None)

    @property
    def modules(self) -> set[str]:
        """The user's own modules, which building the environment imports."""
        names = [wrapper.name for wrapper in self.wrappers] + ([] if self.factory else [self.id])
        return {module_of(name) for name in names} - KNOWN_MODULES

    def describe(self) -> dict[str, Any]:
        """All that bears on an episode."""
        return self.model_dump(
            mode="json", include={"id", "kwargs", "wrappers", "max_episode_steps"}
        )

    def rendering(self) -> "EnvConfig":
        return self.model_copy(update={"kwargs": self.kwargs | {"render_mode": "rgb_array"}})

    def given_factory(self) -> Factory:
        if self._factory is None:
            raise InputError(
                f"this run's environment came from the Python function {self.id}, which a run "
                "cannot store. Give it again: goalrl.evaluate(policy, factory), "
                "goalrl.resume(folder, env=factory) or goalrl.load_config(factory)."
            )
        return self._factory

    def with_source(self, source: str | Factory) -> "EnvConfig":
        """Another id or factory, set up as this one is."""
        if isinstance(source, str):
            config = self.model_copy(update={"id": source, "factory": False})
            config._factory = None
            return config
        if not callable(source):
            raise InputError(
                "goalrl makes several environments, so it takes an id or a function that makes "
                f"one, not an object of type {type(source).__name__}."
            )
        config = self.model_copy(update={"id": label(source), "factory": True})
        config._factory = source
        return config


def label(factory: Factory) -> str:
    return str(getattr(factory, "__name__", type(factory).__name__))
