"""One torch module expresses a whole policy, from raw observations to environment actions.

A behavior is an object that chooses actions for a batch of episodes, with or without exploration.
"""

import math
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from goalrl.core.data import Array, State
from goalrl.core.errors import InputError
from goalrl.exporting.masks import GraphMasks
from goalrl.exporting.outputs import as_outputs
from goalrl.goals.layout import GOAL_KEYS
from goalrl.nn.policies.behavior import ActorBehavior
from goalrl.rollout.policy import Policy
from goalrl.spaces.actions import Choices
from goalrl.spaces.flattener import LARGEST, key_of
from goalrl.spaces.images import image_of
from goalrl.spaces.nested import leaves


class Input(NamedTuple):
    """This record describes a graph input that is a part of the observation."""

    name: str
    path: tuple[Any, ...]
    """These keys lead to the part within an observation."""
    space: spaces.Space[Any]
    precise: bool
    """This is true if float32 has too few digits for the values, as for map coordinates."""

    @property
    def dtype(self) -> Any:
        """Return the NumPy type in which the graph takes this input."""
        if isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete):
            return np.int64
        if image_of(self.space) is not None:
            return np.uint8
        return np.float64 if self.precise else np.float32


class PolicyGraph(nn.Module):
    """This module runs a policy with tensor operations only, so that it can be traced.

    It takes batches in the order of `names`: the parts of the observation, the goals, and where
    needed `task`, `goal`, the action mask and the memory. With a history, each part of the
    observation has a second axis, with the newest step first. What is privileged has no input.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._env_spec = env_spec = policy.env_spec
        self._behavior, self._history = policy.behavior, policy.behavior.history
        # The weights are a submodule, so that the exporter finds the behavior's networks.
        self.weights = policy.weights
        self.memory_names = _memory_names(policy.behavior)
        self.masks = GraphMasks(policy)
        tasks, space = env_spec.tasks, env_spec.goal_space
        coarse, start = policy.encoder.needs_float64(), 0
        self.observed = []
        for path, leaf, image in env_spec.flattener.leaves:
            entries = slice(start, start := start + spaces.flatdim(leaf) * (image is None))
            self.observed.append(Input(key_of(path), path, leaf, bool(coarse[entries].any())))
        precise_goals = bool(coarse[self._history * start :].any())
        # With nothing else to observe, the achieved goal is the observation.
        self.goals = [
            Input(key_of((key, *path)), (key, *path), leaf, precise_goals)
            for key in GOAL_KEYS
            if space is not None and self.observed[0].path[0] != key
            for path, leaf in leaves(space)
        ]
        self.goal_dtype = np.float64 if precise_goals else np.float32
        self._real = torch.float64 if coarse.any() else torch.float32
        self.tasks = np.flatnonzero(tasks.practiced).tolist()
        self.boxed = [task for task in self.tasks if tasks.configs[task].low is not None]
        self.goal_size = max((len(tasks.entries[task]) for task in self.boxed), default=0)
        self.names = [graph_input.name for graph_input in (*self.observed, *self.goals)]
        unseen = policy.privileged.keys
        self._unseen = [item for item in (*self.observed, *self.goals) if item.name in unseen]
        self.names = [name for name in self.names if name not in unseen]
        self.names += ["task"] * (len(self.tasks) > 1) + ["goal"] * bool(self.boxed)
        self.outputs = ["/".join(map(str, ("action", *path))) for path in env_spec.actions.paths]
        self.names += self.masks.names + self.memory_names
        self.outputs += [f"next_{name}" for name in self.memory_names]
        if len({*self.names, *self.outputs}) < len(self.names) + len(self.outputs):
            raise InputError(f"the inputs {self.names} and outputs {self.outputs} share a name.")

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Return the actions and the next memory, in the order of `outputs`."""
        given, env_spec = dict(zip(self.names, tensors, strict=True)), self._env_spec
        rows = tensors[0].shape[0]
        for unseen in self._unseen:
            steps = self._history if unseen in self.observed else 1
            given[unseen.name] = torch.zeros(rows, steps, math.prod(unseen.space.shape or ()))
        numbers = [torch.zeros(rows, self._history, 0, dtype=self._real)]
        images = {}
        for observed in self.observed:
            values = given[observed.name]
            if image_of(observed.space) is None:
                flat = _flattened(values.reshape(rows, self._history, -1), observed.space)
                numbers.append(flat.to(self._real))
            else:
                images[observed.name] = values
        observation = torch.cat(numbers, dim=2)
        chosen = given["task"] if "task" in given else torch.zeros(rows, dtype=torch.int64)
        tasks = torch.tensor(self.tasks)[chosen]
        achieved, desired = self._goals(given, observation[:, 0], tasks)
        # ONNX cannot reshape to a width of 0, which an observation of only images has.
        stacked = torch.cat(observation.unbind(1), dim=1)
        fields = stacked, achieved, desired, images or None, None, env_spec.layout
        state = State._make(fields)
        features = self._behavior.features(state, cast(Array, tasks))
        allowed, leaves_a_choice = self.masks.read(given) or (None, None)
        memory = {name: given[name] for name in self.memory_names}
        actions, after = self._behavior.step(features, memory, allowed)
        # A graph cannot raise an error, and clipping would turn an infinite input into a maximal
        # action. So such a row gets an invalid action.
        given_numbers = torch.cat([stacked, achieved, desired], dim=1)
        usable = (given_numbers.abs() <= LARGEST).sum(dim=1) == given_numbers.shape[1]
        if leaves_a_choice is not None:
            usable = usable & leaves_a_choice
        # An invalid row keeps its memory, so that it does not spoil the rest of the episode.
        kept = (
            torch.where(usable.view(-1, *[1] * (before.dim() - 1)), after[name], before)
            for name, before in memory.items()
        )
        return *as_outputs(env_spec.actions, actions, usable, allowed), *kept

    def _goals(self, given: dict[str, Tensor], newest: Tensor, tasks: Tensor) -> list[Tensor]:
        """Return the achieved and desired goals, using the `goal` input for tasks with a box."""
        layout, size = self._env_spec.tasks, self._env_spec.environment_goal_size
        if not layout.goal_size:
            return [newest[:, :0]] * 2
        derived = [newest[:, layout.observed]] if layout.observed else []
        goals = [[self._goal(given, key)] if size else [] for key in GOAL_KEYS]
        for part in layout.mapped:
            sources = [newest[:, part.observation]]
            sources += [goals[0][0][:, part.goal]] if part.goal else []
            weights, offset = (torch.tensor(values, dtype=self._real) for values in part[2:])
            derived.append(torch.cat(sources, dim=1) @ weights + offset)
        achieved, desired = (torch.cat([*goal, *derived], dim=1) for goal in goals)
        for task in self.boxed:
            changed = desired.clone()
            changed[:, layout.entries[task]] = given["goal"][:, : len(layout.entries[task])].to(
                self._real
            )
            desired = torch.where((tasks == task).unsqueeze(1), changed, desired)
        return [achieved, desired]

    def _goal(self, given: dict[str, Tensor], key: str) -> Tensor:
        """Return the environment's achieved or desired goal, as `key` says, in flat rows."""
        parts = [
            graph_input
            for graph_input in (*self.observed, *self.goals)
            if graph_input.path[:1] == (key,)
        ]
        flat = (
            given[graph_input.name].reshape(-1, math.prod(graph_input.space.shape or ()))
            for graph_input in parts
        )
        return torch.cat([part.to(self._real) for part in flat], dim=1)


def _memory_names(behavior: ActorBehavior) -> list[str]:
    """Return the names of the behavior's memory, or raise InputError if a file cannot carry it."""
    memory = behavior.step_memory()
    untraced = [name for name in behavior.initial_memory() if name not in memory]
    if missing := [*untraced, *behavior.info_keys]:
        raise InputError(f"the policy acts on {missing[0]!r}, for which the file has no input.")
    for name, values in memory.items():
        if np.any(values):
            raise InputError(f"a file's memory starts as zeros, unlike the policy's {name!r}.")
    return list(memory)


def _flattened(values: Tensor, space: spaces.Space[Any]) -> Tensor:
    """Return the values flattened as Gymnasium does, with discrete values one-hot encoded."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return values
    choices = Choices(space)
    codes = [
        values[:, :, index : index + 1] == torch.arange(int(start), int(start + count))
        for index, (start, count) in enumerate(zip(choices.starts, choices.counts, strict=True))
    ]
    return torch.cat(codes, dim=2)
