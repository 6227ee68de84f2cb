"""One sub-environment of a user's vector environment, as an ordinary Gymnasium environment."""

from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from goalrl.core.errors import InputError
from goalrl.environments.vector.autoreset import vector_layers
from goalrl.environments.vector.slots import Slots

_STEP_LIMIT_NAMES = ("_max_episode_steps", "max_episode_steps")


class SlotEnvironment(gymnasium.Env[Any, Any]):
    """This has the attributes of the vector environment, and else those of the sub-environment.

    Its `step` steps all sub-environments, unless a batch has just done that.
    """

    def __init__(self, slots: Slots, index: int) -> None:
        # This comes first, so that a search for the simulator finds this slot's before any other.
        self.sub_environment = slots.copies[index] if slots.copies else None
        self.slots, self.index, vector = slots, index, slots.vector
        self.goalrl_num_envs = slots.count
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata, self.render_mode = vector.metadata, vector.render_mode
        self.spec = vector.spec if self.sub_environment is None else self.sub_environment.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.slots.reset(self.index, seed, options)

    def step(self, action: Any) -> Any:
        if self.index not in self.slots.results:
            self.slots.step({self.index: action})
        return self.slots.results.pop(self.index)

    def render(self) -> Any:
        """Return this sub-environment's frame."""
        if self.slots.are_local and self.sub_environment is not None:
            return self.sub_environment.render()
        frames = self.slots.vector.render()
        return None if frames is None else frames[self.index]

    def close(self) -> None:
        """Close the whole vector environment, if this is its first sub-environment."""
        if self.index == 0:
            self.slots.close()

    def has_wrapper_attr(self, name: str) -> bool:
        return any(hasattr(layer, name) for layer in (self, *self.layers))

    def get_wrapper_attr(self, name: str) -> Any:
        holder = next((layer for layer in (self, *self.layers) if hasattr(layer, name)), self)
        return getattr(holder, name)

    @property
    def layers(self) -> list[Any]:
        """Return the user's wrappers and environments that lie beneath, outermost first."""
        layers: list[Any] = vector_layers(self.slots.vector)
        if (layer := self.sub_environment) is None:
            return layers
        # A list of environments adds nothing to them.
        layers[-1] = layer
        while isinstance(layer, gymnasium.Wrapper):
            layers.append(layer := layer.env)
        return layers

    def with_time_limit(self, wanted: int | None, default: int) -> gymnasium.Env[Any, Any]:
        """Return it under the `wanted` step limit, or else under its own or the default."""
        names = filter(self.has_wrapper_attr, _STEP_LIMIT_NAMES)
        inner = next(map(self.get_wrapper_attr, names), self.spec and self.spec.max_episode_steps)
        if inner and wanted and wanted > inner:
            raise InputError(
                f"{self.slots.name} ends its episodes after {inner} steps, which goalrl cannot "
                f"raise to {wanted}. Make it with the longer limit."
            )
        return TimeLimit(self, int(wanted or inner or default))
