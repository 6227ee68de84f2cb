"""One episode while it happens."""

import zlib
from typing import Self

import numpy as np

from goalrl.core.data import Array, Ending, Episode, State
from goalrl.core.state import StateDict
from goalrl.environments.goal_environment import Step
from goalrl.environments.pool import Member
from goalrl.environments.stability import UnstableError
from goalrl.goals.spec import TaskSpec
from goalrl.rollout.policy import latest, stack_states


class Recording:
    """Resets an environment and steps it. Nothing else does, so no step spans two episodes."""

    def __init__(self, environment: Member, spec: TaskSpec, task: int, seed: int) -> None:
        self.environment = environment
        self.task = task
        self.state = environment.reset(seed, task)
        self.seed = seed
        self._spec = spec
        self._states = [self.state]
        self._actions: list[Array] = []
        self._steps: list[Step] = []

    def state_dict(self) -> StateDict:
        """A simulator's state cannot be stored, but how it came about can."""
        actions = np.array(self._actions)
        return {"task": self.task, "seed": self.seed, "actions": actions, "digest": self._digest()}

    @classmethod
    def rebuilt(cls, environment: Member, spec: TaskSpec, state: StateDict) -> Self | None:
        """None if the environment does not repeat itself."""
        recording = cls(environment, spec, state["task"], state["seed"])
        try:
            ended = any(recording.step(action) is not None for action in state["actions"])
        except UnstableError:
            return None
        return None if ended or recording._digest() != state["digest"] else recording

    @property
    def starts_met(self) -> bool:
        """False if the reward needs `info`, which only a step gives."""
        if (
            self._spec.info_keys
            and self.environment.interface.tasks.configs[self.task].parts is None
        ):
            return False
        _, achieved, desired, _ = stack_states(self._states[:1])
        tasks = np.array([self.task])
        goals = self._spec.task_goals(achieved, desired, tasks)
        return bool(self._spec.evaluate(achieved, goals, tasks, {}).success[0])

    @property
    def ended(self) -> bool:
        return self._steps[-1].terminated or self._steps[-1].truncated

    def seen(self, history: int) -> State:
        return latest(self._states, history)

    def step(self, action: Array, limit: int | None = None) -> Episode | None:
        """The episode, if this step finished it or reached the `limit`."""
        step = self.environment.step(action)
        if limit is not None and len(self._steps) + 1 >= limit:
            step = step._replace(truncated=True)
        # Copies, because an environment may reuse its arrays.
        info = {key: np.array(step.info[key], np.float64) for key in self._spec.info_keys}
        self.state = step.state
        self._states.append(step.state)
        self._actions.append(action)
        self._steps.append(step._replace(info=info))
        return self.finish() if self.ended else None

    def finish(self, most: int | None = None) -> Episode:
        """The steps so far, or the last `most` of them, as an episode."""
        first = 0 if most is None else max(len(self._steps) - most, 0)
        steps, last = self._steps[first:], self._steps[-1]
        observations, achieved, _, images = stack_states(self._states[first:])
        desired = np.array([step.goal for step in steps])
        info = {key: np.array([step.info[key] for step in steps]) for key in self._spec.info_keys}
        rewards, extra_rewards, successes = np.array(
            [(step.reward, step.extra_reward, step.success) for step in steps]
        ).T
        tasks = np.full(len(steps), self.task)
        goals = self._spec.task_goals(achieved[:-1], desired, tasks)
        outcome = self._spec.evaluate(achieved[1:], goals, tasks, info)
        has_goals = self.environment.interface.goal_space is not None
        if not self.environment.judged[self.task]:
            # Without goals of its own, all of an environment's reward is for some other purpose.
            extra_rewards = extra_rewards * has_goals
            rewards, successes = outcome.reward + extra_rewards, outcome.success.astype(float)
        return Episode(
            task=self.task,
            observations=observations,
            achieved=achieved,
            desired=desired,
            actions=np.array(self._actions[first:]),
            rewards=rewards,
            extra_rewards=extra_rewards,
            successes=successes,
            info=info,
            terminated=last.terminated,
            ending=ending_of(last.terminated, last.success, has_goals, outcome.success[-1]),
            images=images,
        )

    def _digest(self) -> int:
        rewards = np.array([step.reward for step in self._steps])
        parts = (*stack_states(self._states), rewards)
        return zlib.crc32(b"".join(part.tobytes() for part in parts if part is not None))


def ending_of(
    terminated: bool, success: float, has_goals: bool, goal_met: bool | np.bool
) -> Ending:
    """`success` is the environment's word on the last step, or NaN."""
    if not terminated:
        return Ending.OPEN
    if not has_goals:
        return Ending.FAILURE if success == 0 else Ending.NEUTRAL
    succeeded = goal_met if np.isnan(success) else success
    return Ending.OPEN if succeeded else Ending.FAILURE
