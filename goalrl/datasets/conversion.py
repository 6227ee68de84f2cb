"""From logged demonstrations to the episodes that replay stores."""

import warnings

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array, Episode, Outcome, State, ending_of, stack_states
from goalrl.core.errors import InputError
from goalrl.datasets.checks import field_out_of_bounds, info_fault
from goalrl.datasets.demonstration import Demonstration, Spaces, assemble, fields, origin_of
from goalrl.datasets.reading import checked_episodes, reading
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.environments.problem import EnvironmentProblem
from goalrl.replay.usefulness import info_row, met_tasks

_PROBE_STEPS = 10
_PRECISION = 1e-6


class Converter:
    """Probes the environment with a few steps, so give it one that is not mid-episode."""

    def __init__(self, problem: EnvironmentProblem) -> None:
        environment = problem.environment
        self._interface = interface = problem.interface
        self._spec = problem.spec
        self._has_goals = interface.goal_space is not None
        configs = interface.tasks.configs
        own = [task for task, config in enumerate(configs) if config.parts is None]
        self._own_task = own[0] if own else None
        self._always_extra = bool(own) and (not self._has_goals or _pays_extra(environment, own[0]))
        self._origin = origin_of(environment.gymnasium.spec)

    def read(self, name: str, needs_rewards: bool) -> list[Episode]:
        wanted = Spaces(self._interface.observation_space, self._interface.actions.space)
        episodes = []
        with reading(name, fields(wanted.observations)) as dataset:
            for index, demonstration in enumerate(checked_episodes(dataset, wanted)):
                if fault := info_fault(demonstration, self._spec.info_keys):
                    raise InputError(f"episode {index}: {fault}")
                if demonstration.rewards is None and needs_rewards and self._always_extra:
                    raise InputError(
                        "'rewards' is missing, and this environment's cannot be worked out from "
                        "goals. Add it, or set demos.cloning_only = true."
                    )
                episodes.append(self.convert(demonstration))
                if field := field_out_of_bounds(demonstration, wanted):
                    message = f"{name}: {field!r} leaves the environment's bounds. Check its units."
                    warnings.warn(message, stacklevel=1)
        if dataset.origin and self._origin and dataset.origin != self._origin:
            message = f"{name} was recorded on {dataset.origin}, and this is {self._origin}."
            warnings.warn(message, stacklevel=1)
        return episodes

    def convert(self, demonstration: Demonstration) -> Episode:
        """The demonstrator's intention is unknown, so the episode's `task` means nothing."""
        steps, tasks = len(demonstration), self._interface.tasks
        observations, achieved, desired, images = self._states(demonstration)
        # The log has no goals for observed entries. Where they ended up will do.
        observed = self._interface.environment_goal_size
        desired[:, observed:] = achieved[-1, observed:]
        info = {key: demonstration.step_info(key).astype(float) for key in self._spec.info_keys}
        task = int(tasks.practiced.argmax()) if self._own_task is None else self._own_task
        outcome = self._spec.evaluate(achieved[1:], desired[:-1], np.full(steps, task), info)
        extra_rewards = self._extra_rewards(demonstration.rewards, outcome)
        successes = demonstration.successes
        met = met_tasks(self._spec, achieved[-1], desired[-2], info_row(info, -1)) & tasks.practiced
        # A dense reward cannot tell a crash, so an unexplained end is not punished as one.
        goal_met = met.any() or self._spec.dense
        return Episode(
            task=task,
            observations=observations,
            achieved=achieved,
            desired=desired[:-1],
            actions=self._interface.actions.from_environment(demonstration.actions),
            rewards=outcome.reward + extra_rewards,
            extra_rewards=extra_rewards,
            successes=successes,
            info=info,
            terminated=demonstration.terminated,
            ending=ending_of(demonstration.terminated, successes[-1], self._has_goals, goal_met),
            images=images,
        )

    def _extra_rewards(self, logged: Array | None, outcome: Outcome) -> Array:
        """A log may come from a dense twin of the environment, or a robot that pays otherwise.

        Its rewards are on this environment's scale if they ever agree short of the goal. Where
        every step pays a term of its own, they never can, and are taken on trust.
        """
        if logged is not None and self._own_task is not None:
            extra: Array = logged - outcome.reward
            if self._always_extra or (np.abs(extra[~outcome.success]) < _PRECISION).any():
                return extra
        return np.zeros(len(outcome.reward))

    def _states(self, demonstration: Demonstration) -> State:
        space, rows = self._interface.observation_space, len(demonstration) + 1
        columns = {
            name: _as_in(leaf, demonstration.observations[name])
            for name, leaf in fields(space).items()
        }
        steps = ({name: values[row] for name, values in columns.items()} for row in range(rows))
        return stack_states([self._interface.read(assemble(space, step)) for step in steps])


def _as_in(space: spaces.Space[object], values: Array) -> Array:
    return values.astype(space.dtype).reshape(len(values), *(space.shape or ()))


def _pays_extra(environment: GoalEnvironment, task: int) -> bool:
    environment.reset(seed=0, task=task)
    for action in environment.interface.actions.uniform(np.random.default_rng(0), _PROBE_STEPS):
        step = environment.step(action)
        if abs(step.extra_reward) > _PRECISION:
            return True
        if step.terminated or step.truncated:
            environment.reset(seed=1, task=task)
    return False
