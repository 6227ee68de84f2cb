"""This module has what all plug-ins share: HER relabeling rules, bonuses and goal choices."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from pydantic import Field

from goalrl.core.data import Array
from goalrl.core.errors import InputError, suggest
from goalrl.core.settings import Keywords, Settings
from goalrl.core.state import StateDict
from goalrl.core.user_code.episode import Episode
from goalrl.core.user_code.imports import import_named
from goalrl.core.user_code.saved_attributes import SavedAttributes, restore_saved, saved_state

NONE = "none"
# With rewards below this, returns still fit in a float32.
_LIMIT = 1e30
Answer = TypeVar("Answer")


class PluginConfig(Settings):
    """This config table selects a plug-in by name and gives the arguments of its `build`."""

    name: str = NONE
    kwargs: Keywords = Field(default_factory=dict)

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        if self.name == NONE:
            yield "without a name", ["kwargs"] * bool(self.kwargs) + sorted(self._subclass_keys())

    def _subclass_keys(self) -> set[str]:
        """Return the keys that a subclass adds to `name` and `kwargs`."""
        return type(self).model_fields.keys() - PluginConfig.model_fields.keys()


class PluginContext(NamedTuple):
    """This describes the problem to a plug-in when it is built."""

    tasks: Sequence[str]
    goal_masks: Array
    observation_size: int
    image_size: int
    random: np.random.Generator
    """This generator gives the same numbers on all ranks."""


class Plugin(SavedAttributes):
    """This is the base class of plug-ins: classes that a config names to customize training.

    A plug-in selects HER goals, gives an exploration bonus, or chooses goals for exploration.

    Each rank has a copy, and all copies observe the same episodes in the same order.

    Attributes:
        tasks: The names of the tasks.
        goal_masks: A row for each task, which marks the goal entries that the task uses.
        observation_size: The number of entries in a flat observation.
        image_size: The number of pixel values in an observation.
        random: A seeded NumPy generator, which checkpoints save.
        saved: The names of the attributes that checkpoints save.
    """

    saved: ClassVar[tuple[str, ...]] = ("random",)

    def __init__(self, context: PluginContext, keywords: Mapping[str, Any]) -> None:
        self.tasks, self.goal_masks = list(context.tasks), context.goal_masks.copy()
        self.observation_size, self.image_size = context.observation_size, context.image_size
        self.random = context.random
        self.build(**deepcopy(keywords))

    def build(self) -> None:
        """Set the plug-in up. An override receives the `kwargs` of its config table."""

    def observe(self, episodes: list[Episode]) -> None:
        """Learn from new episodes. By default this does nothing.

        Args:
            episodes: The episodes that all ranks have finished since the last call.
        """


class PluginError(InputError):
    """A plug-in misbehaved. The message completes a sentence that begins with its name."""


Kind = TypeVar("Kind", bound=Plugin)


class GuardedPlugin(Generic[Kind]):
    """This defers a plug-in's first error until the ranks synchronize, so all can save and stop."""

    def __init__(self, plugin: Kind, called: str) -> None:
        self.plugin = plugin
        self.called = called
        self.fault: str | None = None

    def ask(self, call: Callable[[Kind], Answer]) -> Answer | None:
        """Return `call(plugin)`, or None if this or an earlier call raised a PluginError."""
        try:
            return None if self.fault else call(self.plugin)
        except PluginError as error:
            self.fault = f"{self.called} {error}"
            return None

    def overrides(self, method: str, base: type[Plugin] = Plugin) -> bool:
        """Return whether the plug-in's class overrides a method of `base`."""
        return getattr(type(self.plugin), method) is not getattr(base, method)

    def state_dict(self) -> StateDict:
        """Return the attributes that the plug-in lists in `saved`."""
        return saved_state(self.plugin)

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the attributes that the plug-in lists in `saved`."""
        restore_saved(self.plugin, state, self.called)


def make_plugin(
    table: str,
    config: PluginConfig,
    base: type[Kind],
    built_in: Mapping[str, type[Kind]],
    context: PluginContext,
) -> GuardedPlugin[Kind]:
    """Build the built-in or user plug-in that a config table names, and check it."""
    name, key = config.name, f"{table}.name"
    if name not in built_in and ":" not in name:
        raise InputError(
            f"{key}: {name!r} is unknown. {suggest(name, built_in)} To use your own class, write "
            "module:Class."
        )
    kind = built_in.get(name) or import_named(key, name, base)
    if missing := sorted(getattr(kind, "__abstractmethods__", ())):
        raise InputError(f"{key}: {name} lacks the method {missing[0]}.")
    if kind.__init__ is not Plugin.__init__:
        raise InputError(f"{key}: {name} has an __init__. Rename that method to build.")
    check_keywords(f"{table}.kwargs", name, kind.build, None, **config.kwargs)
    try:
        guarded = GuardedPlugin(kind(context, config.kwargs), f"{key} = {name}")
    except PluginError as error:
        raise InputError(f"{key} = {name} {error}") from error
    # Refuse unsavable attributes now, and not at the first checkpoint.
    guarded.state_dict()
    return guarded


def check_keywords(
    key: str, name: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
) -> None:
    """Raise an InputError if the arguments do not fit a function's signature.

    Checking before the call lets a TypeError from within the function keep its traceback.
    """
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise InputError(f"{name} cannot be built with {key} = {keywords}: {error}.") from error


def numbers(answer: Any, shape: tuple[int, ...], wanted: str) -> Array:
    """Return a plug-in's result as an array, or raise a PluginError unless it is finite and fits.

    It must have the given `shape`. `wanted` describes the expected result, for the message.
    """
    values = as_array(answer, wanted)
    if values.shape != shape:
        raise PluginError(f"gave the shape {values.shape}, not {shape}. It must give {wanted}.")
    if not (in_range := np.abs(values) < _LIMIT).all():
        raise PluginError(
            f"gave {values[~in_range].flat[0]}. It must give finite numbers, below {_LIMIT:g}."
        )
    return values


def as_array(answer: Any, wanted: str) -> Array:
    """Return a plug-in's result as a numeric array, or raise a PluginError that names `wanted`."""
    try:
        values = np.asarray(answer.numpy(force=True) if hasattr(answer, "detach") else answer)
    except ValueError as error:
        raise PluginError(f"gave rows of different sizes. It must give {wanted}.") from error
    if values.dtype.kind not in "biuf":
        raise PluginError(f"gave a {type(answer).__name__}. It must give {wanted}.")
    return values


def positive(**settings: Any) -> None:
    """Raise a PluginError unless each argument of a built-in plug-in is finite and above 0."""
    for name, value in settings.items():
        if isinstance(value, bool) or not (isinstance(value, int | float) and 0 < value < np.inf):
            raise PluginError(f"needs a {name} above 0, not {value!r}.")
