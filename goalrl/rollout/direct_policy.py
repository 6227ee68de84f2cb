"""A policy's action for one observation, computed in preallocated memory.

This is the fast twin of a behavior's `act`, for a policy that is one MLP on vectors. On a single
row, that spends most of its time on building batches and tensors.
"""

from copy import copy
from typing import Self

import numpy as np
import torch

from goalrl.core.data import Array, State
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.encoders.normalizer import CLIP
from goalrl.nn.native.kernels import acting_kernels
from goalrl.nn.networks.mlp import MLP
from goalrl.nn.policies.actors import GaussianActor, TanhActor, ValueActor
from goalrl.nn.policies.behavior import ActorBehavior, StochasticBehavior
from goalrl.nn.policies.stochastic_actors import CategoricalActor, NormalActor

# These actors and goalrl's subclasses of them call their network once, on the features alone.
_ACTORS = (TanhActor, GaussianActor, ValueActor, CategoricalActor, NormalActor)


class DirectPolicy:
    """Encodes one state and runs the actor. It sees any change of the behavior's weights."""

    def __init__(self, behavior: ActorBehavior, network: MLP, env_spec: EnvironmentSpec) -> None:
        encoder, tasks = behavior.encoder, env_spec.tasks
        self._network, self._tasks = network.direct(1), tasks
        self._sensed_goal = encoder.sensed_goal
        self._origins = encoder.observation_origin.numpy(), encoder.goal_origin.numpy()
        self._shift, self._scale = (
            encoder.normalizer.shift.numpy(),
            encoder.normalizer.scale.numpy(),
        )
        self._masks = encoder.input_masks.astype(np.float32)
        self._task_codes = np.eye(len(tasks), dtype=np.float32)
        self._values, self._task_code = np.split(self._network.inputs[0], [len(self._shift)])
        edges = env_spec.observation_size + np.array([0, tasks.goal_size])
        self._parts = np.split(self._values, edges)
        self._limits = [np.full_like(self._values, limit) for limit in (-CLIP, CLIP)]
        self._features = torch.from_numpy(self._network.inputs)
        # The copy of the actor reads the outputs that the direct pass has left here.
        outputs, self._head = torch.from_numpy(self._network()), copy(behavior.actor)
        vars(self._head)["network"] = lambda _: outputs

    @classmethod
    def of(cls, behavior: ActorBehavior, env_spec: EnvironmentSpec) -> Self | None:
        """Return the direct form of a behavior, or None if it has none."""
        encoder, network = behavior.encoder, behavior.actor.network
        plain = (
            type(behavior) in (ActorBehavior, StochasticBehavior)
            and (behavior.history, behavior.memory, behavior.generator) == (1, None, None)
            and type(encoder) is Encoder
            and encoder.normalizing
            and not encoder.image_features
            and isinstance(behavior.actor, _ACTORS)
            and type(behavior.actor).__module__.startswith("goalrl.")
        )
        if plain and type(network) is MLP and acting_kernels() is not None:
            return cls(behavior, network, env_spec)
        return None

    def act(self, state: State, task: int) -> Array:
        """Return the noise-free action for a state without an action mask."""
        observation, achieved, desired = state[:3]
        if sensed := self._sensed_goal:
            achieved = np.concatenate([observation[sensed], achieved[len(sensed) :]])
        if task in self._tasks.toward:
            desired = np.concatenate([desired, achieved])[self._tasks.goal_sources[task]]
        values, (seen, goal, gap) = self._values, self._parts
        np.subtract(observation, self._origins[0], out=seen)
        np.subtract(desired, self._origins[1], out=goal)
        np.subtract(achieved, self._origins[1], out=gap)
        np.subtract(goal, gap, out=gap)
        values -= self._shift
        values *= self._scale
        np.maximum(values, self._limits[0], out=values)
        np.minimum(values, self._limits[1], out=values)
        values *= self._masks[task]
        self._task_code[:] = self._task_codes[task]
        self._network()
        action: Array = self._head.forward(self._features).numpy()[0]
        return action
