"""The interface through which the collector and the evaluator step their environments.

Unstable means that the physics simulation diverged, which ends the episode.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from goalrl.core.data import Array, State, stack_masks, stack_states
from goalrl.environments.goal_environment import Step
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.task_spec import TaskSpec

Scalars = Array | Sequence[float]
"""A few plain numbers are cheaper than an array to gather, and to send to another process."""


class BatchStep(NamedTuple):
    """The result of stepping a batch, with a row for each environment that completed its step.

    The fields from `states` to `infos` are those of `Step`, in the same order.
    """

    indices: Sequence[int]
    """Row i belongs to the environment `indices[i]`."""
    states: State
    """In `states.allowed`, a row of zeros stands for a state that has no action mask."""
    goals: Array
    rewards: Scalars
    extra_rewards: Scalars
    successes: Scalars
    terminated: Scalars
    truncated: Scalars
    infos: Sequence[dict[str, Any]]
    unstable: Sequence[int] = ()
    """These environments' simulators went unstable. They have no row, and need a reset."""
    error: BaseException | None = None
    """This exception kept some environments from completing their step.

    It is returned and not raised, so that the steps of the others are not lost.
    """
    starts: Mapping[int, tuple[State, dict[str, Any]]] = {}
    """These environments could not be reset at once, and have only now given their first state.

    Until then they have no row, and what their reset returned was a stand-in.
    """

    @classmethod
    def stack(
        cls, steps: Mapping[int, Step], unstable: Sequence[int], error: BaseException | None
    ) -> Self:
        """Return the batch of the given steps, which are keyed by their environments' indices."""
        if not steps:
            nothing = np.zeros((0, 0))
            return cls._make(
                [(), State(nothing, nothing, nothing), *[nothing] * 6, (), unstable, error, {}]
            )
        states, goals, *scalars, infos = zip(*steps.values(), strict=True)
        stacked = stack_states(states)
        if stacked.allowed is not None:
            stacked = stacked._replace(allowed=stack_masks([state.allowed for state in states]))
        return cls._make(
            [list(steps), stacked, np.array(goals), *scalars, infos, unstable, error, {}]
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return the steps of batches with different environments as one, with the first error."""
        if len(parts) == 1:
            return parts[0]
        unstable = [index for part in parts for index in part.unstable]
        error = next((part.error for part in parts if part.error is not None), None)
        if any(not part.indices or part.states.allowed is not None for part in parts):
            steps = {index: step for part in parts for index, step in part.unstack().items()}
            return cls.stack(steps, unstable, error)
        indices, states, goals, *others, _, _, _ = zip(*parts, strict=True)
        arrays = State.combine(np.concatenate, states), np.concatenate(goals)
        joined_indices, *joined = (list(chain(*column)) for column in (indices, *others))
        return cls._make([joined_indices, *arrays, *joined, unstable, error, {}])

    def renumbered(self, new_indices: Mapping[int, int]) -> Self:
        """Return the same steps, with each environment's index replaced by its new one."""
        return self._replace(
            indices=[new_indices[index] for index in self.indices],
            unstable=[new_indices[index] for index in self.unstable],
        )

    def unstack(self) -> dict[int, Step]:
        """Return each environment's step by its index. The arrays are views of this batch's."""
        return {
            self.indices[row]: Step(
                state,
                self.goals[row],
                float(self.rewards[row]),
                float(self.extra_rewards[row]),
                float(self.successes[row]),
                bool(self.terminated[row]),
                bool(self.truncated[row]),
                self.infos[row],
            )
            for row, state in enumerate(self.states.unstack())
        }


class EnvironmentBatch(Protocol):
    """Copies of one environment, numbered from 0, that take a step together.

    Whether they are a list, subprocesses or one vectorized simulator is hidden from the caller.
    No environment resets by itself: the caller chooses each episode's seed and task.
    """

    @property
    def env_spec(self) -> EnvironmentSpec:
        """Return the spaces and tasks, which all environments share."""

    @property
    def spec(self) -> TaskSpec:
        """Return the goal spec, which computes rewards and successes without a simulator."""

    def __len__(self) -> int: ...

    def grow(self, count: int) -> None:
        """Make environments until there are at least `count`."""

    def reset(
        self, index: int, seed: int, task: int, options: Mapping[str, Any] | None = None
    ) -> tuple[State, dict[str, Any]]:
        """Start an episode in one environment, and return its first state and its `info`.

        Resets come singly, since the next seed may depend on the state that this one gives.
        """

    def step(self, indices: Sequence[int], actions: Array) -> BatchStep:
        """Step the given environments, each with its row of `actions` in the learner's units.

        An environment that is left out is reset before its next step. A simulator that can only
        step all at once may therefore give it any action. The returned arrays must not be reused,
        except for those in `infos`.
        """

    def gymnasium_environment(self, index: int) -> Any:
        """Return the object that a callback gets, to set up the next episode of an environment."""

    def close(self) -> None:
        """Close all environments."""
