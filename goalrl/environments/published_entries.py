"""Reads what an environment publishes about the entries of its observation and goal.

An environment may have these attributes:

- `observation_names` and `goal_names` map names to indices in the flat observation and goal.
- `sensed_goal` says that its achieved goal is privileged: a true state that the policy will not
  have. It lists the observation's entries that hold the sensors' reading of that goal.

They describe the observation of the layer that has them, which a wrapper may change.
"""

from typing import Any, NamedTuple

from gymnasium import spaces

from goalrl.core.errors import InputError
from goalrl.environments.config import Environment
from goalrl.environments.wrappers.user_wrappers import layers_of
from goalrl.goals.declarations import PartConfig
from goalrl.goals.entry_names import EntryNames
from goalrl.goals.layout import without_goals
from goalrl.spaces.images import image_of
from goalrl.spaces.nested import leaves


class PublishedEntries(NamedTuple):
    """These are an environment's names and sensed goal, as far as they hold under its wrappers."""

    observation: EntryNames
    goal: EntryNames
    sensed_goal: tuple[int, ...] | None
    """This is None if the achieved goal is not privileged, and empty if its reading is lost."""

    @classmethod
    def of(cls, environment: Environment) -> "PublishedEntries":
        """Return what the outermost layers of an environment publish."""
        names, names_hold = _published(environment, "observation_names")
        observation = EntryNames("observation", names if names and names_hold else {})
        goal = EntryNames("goal", _published(environment, "goal_names")[0] or {})
        sensed, sensed_holds = _published(environment, "sensed_goal")
        if sensed is not None:
            if isinstance(sensed, str):
                raise InputError(f"the environment's sensed_goal is a list, as in [{sensed!r}].")
            sensed = observation.indices(sensed if sensed_holds else (), "sensed_goal")
        return cls(observation, goal, sensed)

    def with_indices(self, name: str, part: PartConfig) -> PartConfig:
        """Return a part with indices in place of the names of its entries."""
        where = f"part {name!r}"
        indices = {
            "observation": self.observation.indices(part.observation, where),
            "goal": self.goal.indices(part.goal, where),
        }
        return part.model_copy(update=indices)


def _published(environment: Environment, attribute: str) -> tuple[Any, bool]:
    """Return an attribute or None, and whether the observed numbers are still as it has them."""
    for layer in layers_of(environment):
        if hasattr(layer, attribute):
            same = _numbers(layer.observation_space) == _numbers(environment.observation_space)
            return getattr(layer, attribute), same
    return None, False


def _numbers(space: spaces.Space[Any]) -> list[object]:
    """Return the key and shape of each part of the flat observation, which has no images."""
    parts = leaves(without_goals(space))
    return [(path, leaf.shape) for path, leaf in parts if image_of(leaf) is None]
