"""The batch that steps the sub-environments of a user's Gymnasium vector environment."""

from collections.abc import Mapping, Sequence
from typing import Any

from goalrl.core.data import Array, State
from goalrl.core.errors import InputError
from goalrl.environments.goal_environment import GoalEnvironment, Step
from goalrl.environments.make_env import make_slot
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.vector.batch import BatchStep
from goalrl.environments.vector.environment_list import unless_unstable
from goalrl.environments.vector.slots import Slots
from goalrl.environments.wrappers.api_guard import reraise
from goalrl.goals.task_spec import TaskSpec


class SlotBatch:
    """Steps a vector environment once for all, and reads each slot as any other environment.

    A slot is one of its sub-environments. The first is the problem's environment.
    """

    def __init__(self, problem: EnvironmentProblem, slots: Slots) -> None:
        self.env_spec = problem.env_spec
        self._problem, self._slots = problem, slots
        self._members = [problem.environment]
        self._requests: dict[int, tuple[int, int, Mapping[str, Any] | None]] = {}

    def __len__(self) -> int:
        return len(self._members)

    @property
    def spec(self) -> TaskSpec:
        """Return the problem's goal spec."""
        return self._problem.spec

    @property
    def was_interrupted(self) -> bool:
        """Return whether an evaluation has used the vector environment since the last step."""
        return self._slots.were_taken

    def grow(self, count: int) -> None:
        """Take slots into use until there are at least `count`."""
        if count > self._slots.count:
            raise InputError(
                f"train.environments asks for {count} on this rank, and {self._slots.name} has "
                f"{self._slots.count}. Leave the key out, or raise its num_envs."
            )
        limit, declared = self._problem.horizon, self._problem.environment.declared
        self._members += [
            GoalEnvironment(make_slot(self._slots, index, limit), *declared)
            for index in range(len(self), count)
        ]

    def reset(
        self, index: int, seed: int, task: int, options: Mapping[str, Any] | None = None
    ) -> tuple[State, dict[str, Any]]:
        """Start an episode in one slot. If it has to wait, a later step gives its first state."""
        self._requests[index] = seed, task, options
        return self._members[index].reset(seed, task, options)

    def step(self, indices: Sequence[int], actions: Array) -> BatchStep:
        """Step all slots, and return the steps of the given ones, or the starts they waited for."""
        steps, unstable, starts = dict[int, Step](), [], {}
        slots, failure = self._slots, None
        try:
            # A reset of all slots may have begun the waiting episodes, which must miss no step.
            if not slots.ready.intersection(indices):
                self._step_slots(indices, actions)
            for index, action in zip(indices, actions, strict=True):
                if index in slots.waiting:
                    if index in slots.ready:
                        starts[index] = self.reset(index, *self._requests[index])
                elif index in slots.results:
                    if (step := unless_unstable(self._members[index].step, action, ())) is None:
                        unstable.append(index)
                    else:
                        steps[index] = step
        except BaseException as error:  # A request to stop must not lose any steps either.
            failure = error
        return BatchStep.stack(steps, unstable, failure)._replace(starts=starts)

    def gymnasium_environment(self, index: int) -> Any:
        """Return a sub-environment of a SyncVectorEnv, and refuse any other kind."""
        if not self._slots.are_local:
            raise InputError(
                f"a callback's on_episode_start gets one environment, which {self._slots.name} "
                "cannot hand out. Use a SyncVectorEnv, or set the episode up in its reset()."
            )
        return self._slots.copies[index]

    def close(self) -> None:
        """Close the vector environment, unless it is the user's object."""
        self._members[0].close()

    def _step_slots(self, indices: Sequence[int], actions: Array) -> None:
        """Send each slot's action, in the environment's units. The slots keep the results."""
        scaled = self.env_spec.actions.all_to_environment(actions)
        sent = {
            index: self._members[index].action_to_send(action, scaled_action)
            for index, action, scaled_action in zip(indices, actions, scaled, strict=True)
        }
        try:
            self._slots.step(sent)
        except (Exception, SystemExit) as error:
            reraise(error, "step")
