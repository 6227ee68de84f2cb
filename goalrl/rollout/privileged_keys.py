"""Privileged keys of an observation hold a simulator's state, which an actor never sees."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from goalrl.core.errors import InputError, suggest
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.layout import GOAL_KEYS
from goalrl.spaces.images import image_of


class PrivilegedKeys:
    """These are the keys that a policy does not need, and that a real robot may therefore lack.

    Attributes:
        keys: The `named` keys and, if there are any, the achieved goal.
    """

    def __init__(self, env_spec: EnvironmentSpec, named: Sequence[str]) -> None:
        space, tasks = env_spec.observation_space, env_spec.tasks
        boxes = {
            key: leaf
            for key, leaf in (space.items() if isinstance(space, spaces.Dict) else ())
            if isinstance(leaf, spaces.Box) and image_of(leaf) is None
        }
        for key in set(named) - boxes.keys():
            raise InputError(
                f"learner.privileged: the observation has no key {key!r} that holds a vector. "
                f"{suggest(key, boxes)}"
            )
        follows = (tasks.goal_sources[tasks.practiced] >= tasks.goal_size).any()
        if named and follows:
            raise InputError(
                "learner.privileged: a task whose goal follows another part would show the actor "
                "where that part is. Leave out one of the two."
            )
        self.keys = [*named, *(boxes.keys() & {GOAL_KEYS[0]})] if named else []
        self._zeros = {key: np.zeros(boxes[key].shape, boxes[key].dtype) for key in self.keys}

    def filled(self, observation: Any) -> Any:
        """Return an observation with zeros under these keys, in place of any values."""
        if not (self.keys and isinstance(observation, Mapping)):
            return observation
        return {**observation, **self._zeros}
