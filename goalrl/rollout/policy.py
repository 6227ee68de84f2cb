"""A trained actor with all it needs to drive the environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from goalrl.core.data import State
from goalrl.core.errors import InputError
from goalrl.environments.config import EnvConfig
from goalrl.goals.interface import Interface
from goalrl.nn.actors import Actor
from goalrl.nn.behavior import ActorBehavior
from goalrl.rollout.acting import Context, decide


class Policy:
    """Maps the environment's own observation to its own action, without noise, on the CPU."""

    def __init__(
        self,
        env_config: EnvConfig,
        interface: Interface,
        behavior: ActorBehavior,
        noop_action: int = 0,
        export_obstacle: str | None = None,
    ) -> None:
        self.env_config = env_config
        self.interface = interface
        self.behavior = behavior
        self.encoder, self.actor = behavior.encoder, behavior.actor
        self.weights = nn.ModuleDict({"encoder": self.encoder, "actor": self.actor})
        self.idle_action = interface.actions.idle(noop_action)
        self.export_obstacle = export_obstacle
        self.untrusted: set[str] = set()
        """Modules that only a stored run vouches for."""
        self.versions: dict[str, str] = {}
        """Those that a stored policy learned with."""
        self.reset()

    @property
    def tasks(self) -> list[str]:
        """The names of the tasks that it practiced."""
        return self.interface.tasks.practiced_names

    def reset(self) -> None:
        """Call it as an episode starts, so that a policy with a history forgets the last one."""
        self._context = Context(self.behavior, self.behavior.initial_memory())

    def __call__(
        self,
        observation: Any,
        task: str | None = None,
        goal: ArrayLike | None = None,
        *,
        info: Mapping[str, Any] | None = None,
    ) -> Any:
        """`goal` replaces the environment's goal for the task's parts, in their declared order.

        `info` is that of the last reset or step, for a policy that acts on some of it.
        """
        if task is None and len(self.tasks) > 1:
            raise InputError(
                f"this policy has several tasks. Name one of: {', '.join(self.tasks)}."
            )
        index = self.interface.tasks.index(self.tasks[0] if task is None else task)
        state = self._read(observation)
        entries = self.interface.tasks.entries[index]
        if goal is not None:
            if np.size(goal) != len(entries):
                raise InputError(
                    f"this task's goal has {len(entries)} numbers, not {np.size(goal)}."
                )
            state.desired[entries] = np.ravel(goal)
        elif self.interface.tasks.configs[index].low is not None:
            raise InputError("the environment sets no goal for this task. Pass goal=[...].")
        self._context.observe(state, index, info or {})
        (action,) = decide(self.behavior.act, [self._context]).actions
        return self.interface.actions.to_environment(action)

    def move_toward(self, actor: Actor, rate: float) -> None:
        """Move the weights `rate` of the way to those of a learner's actor."""
        with torch.no_grad():
            for own, source in zip(self.actor.parameters(), actor.parameters(), strict=True):
                own.lerp_(source.cpu(), rate)
            for buffer, present in zip(self.actor.buffers(), actor.buffers(), strict=True):
                buffer.copy_(present)

    def _read(self, observation: Any) -> State:
        interface = self.interface
        try:
            state = interface.read(observation)
            sizes = tuple(0 if values is None else len(values) for values in state)
        except (KeyError, IndexError, TypeError):
            sizes = ()
        pixels = sum(image.size for image in interface.images)
        if sizes != (interface.observation_size, *[interface.tasks.goal_size] * 2, pixels):
            raise InputError(
                f"the policy takes one observation from {interface.observation_space}."
            )
        return state
