"""The policy: a trained actor with all that it needs to act in the environment.

A behavior is an object that chooses actions for a batch of episodes, with or without exploration.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from goalrl.core.data import Array, Columns, State
from goalrl.core.errors import InputError
from goalrl.environments.config import EnvConfig
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.nn.policies.behavior import ActorBehavior
from goalrl.rollout.direct_policy import DirectPolicy
from goalrl.rollout.episode_context import EpisodeContext, act_on_contexts
from goalrl.rollout.masks import MaskRecord, missing_mask
from goalrl.rollout.privileged_keys import PrivilegedKeys
from goalrl.spaces.flattener import ValueCheck, are_usable


class Policy:
    """A trained policy, which maps observations to actions without noise, on the CPU.

    Observations and actions are in the environment's form and units. `goalrl.load_policy` returns a
    policy, and so does training. Call it to get an action.
    """

    def __init__(
        self,
        env_config: EnvConfig,
        env_spec: EnvironmentSpec,
        behavior: ActorBehavior,
        noop_action: int = 0,
        export_obstacle: str | None = None,
    ) -> None:
        self.env_config = env_config
        self.env_spec = env_spec
        self.behavior = behavior
        self.encoder, self.actor = behavior.encoder, behavior.actor
        self.weights = nn.ModuleDict({"encoder": self.encoder, "actor": self.actor})
        shared = {"memory": behavior.memory, "image_encoder": behavior.image_encoder}
        self.weights.update({name: part for name, part in shared.items() if part is not None})
        self.acting = nn.ModuleList(filter(None, (self.actor, *shared.values())))
        """These modules are the policy's copy of a learner's networks."""
        self.goal_moves = torch.tensor(False)
        """This is true if the environment changed its goal within any training episode."""
        self.weights.register_buffer("goal_moves", self.goal_moves)
        self.weights["masks"] = self.masks = MaskRecord(env_spec)
        self.idle_action = env_spec.actions.idle(noop_action)
        self.export_obstacle = export_obstacle
        self.declared: tuple[Mapping[str, PartConfig], Mapping[str, TaskConfig]] = {}, {}
        """These parts and tasks come from the run's config, and not from the environment."""
        self.privileged = PrivilegedKeys(env_spec, ())
        self.trusted = True
        """This is false for a stored policy whose environment the user has not vouched for."""
        self.versions: dict[str, str] = {}
        """These are the versions of the packages that a stored policy was trained with."""
        self._task_indices: dict[str | None, int] = {}
        self._values = ValueCheck(env_spec.observation_space)
        self.reset()
        self._remembers = behavior.history > 1 or bool(behavior.initial_memory())
        # Only the very first observation is known to begin an episode without a call of `reset`.
        self._steps_left: float = 1

    @property
    def tasks(self) -> list[str]:
        """Return the names of the tasks that the policy was trained on."""
        return self.env_spec.tasks.practiced_names

    @property
    def agents(self) -> list[str]:
        """Return the names of a team's agents. The list is empty for a single agent."""
        return [] if self.env_spec.team is None else self.env_spec.team.names

    @property
    def carried(self) -> Columns:
        """Return the behavior's memory of this episode, which does not include its history."""
        return dict(self._context.memory)

    def reset(self, max_steps: int | None = None) -> None:
        """Start an episode, so that a policy with a history or a memory forgets the last one.

        Args:
            max_steps: The number of steps for which such a policy then acts. By default it is the
                step limit that the policy was trained with.
        """
        self._context = EpisodeContext(self.behavior, self.behavior.initial_memory())
        self._first_goal: Array | None = None
        self._steps_left = max_steps or self.env_config.max_episode_steps or math.inf

    def __call__(
        self,
        observation: Any,
        task: str | None = None,
        goal: ArrayLike | None = None,
        *,
        info: Mapping[str, Any] | None = None,
    ) -> Any:
        """Return the action for one observation.

        Args:
            observation: One observation, as the environment gives it. It may lack the keys that the
                actor does not see: those of `learner.privileged`, and with them the achieved goal.
            task: The name of the task to pursue. It is needed if the policy has several.
            goal: Values that replace the environment's goal for the task's parts, in their declared
                order.
            info: The `info` of the last reset or step, which may hold an action mask.

        Returns:
            One action, in the environment's form and units.

        Raises:
            InputError: The observation, task or goal is invalid, a required action mask is missing,
                the weights are damaged, or a policy that remembers was not reset.
        """
        if (index := self._task_indices.get(task)) is None:
            index = self._task_indices[task] = self._index_of(task)
        state = self._read(observation := self.privileged.filled(observation))
        if (allowed := self._allowed(observation, info)) is not None:
            state = state._replace(allowed=allowed)
        entries = self.env_spec.tasks.entries[index]
        if goal is not None:
            state.desired[entries] = _checked_goal(goal, len(entries))
        elif self.env_spec.tasks.configs[index].low is not None:
            raise InputError("the environment sets no goal for this task. Pass goal=[...].")
        if self._remembers:
            given_goal = state.desired[: self.env_spec.environment_goal_size]
            self._check_same_episode(given_goal if goal is None else None)
        if allowed is None and self._direct is not None:
            action = self._direct.act(state, index)
        else:
            self._context.observe(state, index, info or {})
            (action,) = act_on_contexts(self.behavior.act, [self._context]).actions
        if not math.isfinite(sum(action.ravel().tolist())):
            raise InputError("the policy's action is not finite, since its weights are damaged.")
        return self.env_spec.actions.to_environment(action, state.allowed)

    def check_weights(self) -> None:
        """Raise InputError if a weight is not finite, as after training that has diverged."""
        stored = self.weights.state_dict().values()
        learned = self.weights.parameters()
        if any(values.isnan().any() for values in stored) or any(
            values.isinf().any() for values in learned
        ):
            raise InputError("the policy is damaged: some of its weights are not finite numbers.")

    def move_toward(self, acting: nn.Module, rate: float) -> None:
        """Move the weights `rate` of the way to those of a learner."""
        with torch.no_grad():
            for weight, source in zip(self.acting.parameters(), acting.parameters(), strict=True):
                weight.lerp_(source.cpu(), rate)
            for buffer, present in zip(self.acting.buffers(), acting.buffers(), strict=True):
                buffer.copy_(present)

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes for a copy, without the views of this policy's weights."""
        return {name: value for name, value in vars(self).items() if name != "_direct"}

    @cached_property
    def _direct(self) -> DirectPolicy | None:
        """Return the fast way to one action, if the behavior has one."""
        return DirectPolicy.of(self.behavior, self.env_spec)

    def _index_of(self, task: str | None) -> int:
        """Return the index of the named task, or for None that of the policy's only one."""
        if task is None and len(self.tasks) > 1:
            raise InputError(
                f"this policy has several tasks. Name one of: {', '.join(self.tasks)}."
            )
        return self.env_spec.tasks.index(self.tasks[0] if task is None else task)

    def _check_same_episode(self, goal: Array | None) -> None:
        """Raise InputError if the step count or a changed `goal` shows that `reset` was missed."""
        cure = "this policy remembers its episode, so call policy.reset() as each one starts."
        if self._steps_left <= 0:
            raise InputError(f"{cure} To go beyond its step limit, give that a max_steps.")
        if goal is not None and not self.goal_moves:
            if self._first_goal is not None and not np.array_equal(goal, self._first_goal):
                raise InputError(f"{cure} To change the goal within one, pass it as goal=[...].")
            self._first_goal = goal.copy()
        self._steps_left -= 1

    def _allowed(self, observation: Any, info: Mapping[str, Any] | None) -> Array | None:
        """Return the action mask of this call, and refuse one that should have had a mask."""
        allowed = self.env_spec.masks.read(observation, checked_info(info))
        may_need_one = allowed is None and self.env_spec.masks.choices
        if may_need_one and self.masks.required and (info is None or not self.masks.optional):
            raise missing_mask()
        return allowed

    def _read(self, observation: Any) -> State:
        """Return an observation as a `State`, and refuse one that does not fit the space."""
        env_spec = self.env_spec
        try:
            if fault := self._values.fault(observation):
                raise InputError(f"the policy cannot act: {fault}.")
            state = env_spec.read(observation)
            sizes: tuple[int, ...] = len(state.observation), len(state.achieved), len(state.desired)
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"the policy cannot act: its observation lacks {error}.") from None
        except (IndexError, TypeError, ValueError):
            sizes = ()
        if sizes != (env_spec.observation_size, *[env_spec.tasks.goal_size] * 2):
            raise InputError(f"the policy takes one observation from {env_spec.observation_space}.")
        return state


def checked_info(info: object) -> Mapping[Any, Any]:
    """Return the `info` that a caller has passed, or an empty one for None."""
    if info is not None and not isinstance(info, Mapping):
        raise InputError(f"info is the dictionary of the last reset or step, not {info!r}.")
    return info or {}


def _checked_goal(goal: ArrayLike, size: int) -> Array:
    """Return a caller's goal as a vector, and refuse it unless it has `size` finite numbers."""
    try:
        values = np.ravel(np.asarray(goal, np.float64))
    except (TypeError, ValueError) as error:
        raise InputError(f"a goal is numbers, not {goal!r}.") from error
    if len(values) != size:
        raise InputError(f"this task's goal has {size} numbers, not {len(values)}.")
    if not are_usable(values):
        raise InputError(f"a goal must be finite numbers, not {goal!r}.")
    return values
