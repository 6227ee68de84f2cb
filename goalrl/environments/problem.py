"""This module describes the learning problem of an environment: its spaces, tasks and rewards."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gymnasium import wrappers

from goalrl.core.data import TEAM
from goalrl.environments.config import BorrowedVector, EnvConfig
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.environments.trial import TrialStep
from goalrl.environments.vector.slot_environment import SlotEnvironment
from goalrl.environments.wrappers.user_wrappers import layers_of
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.environment_goal import EnvironmentGoal
from goalrl.goals.task_spec import TaskSpec
from goalrl_envs.common import UnlistedWrapper

# These wrappers change neither rewards nor goals.
_PASSIVE = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    UnlistedWrapper,
    SlotEnvironment,
    BorrowedVector,
)


class EnvironmentProblem:
    """This problem holds the copy of the environment that computes rewards for relabeled goals.

    Creating it neither resets nor steps the environment. Until `learn_from` has seen some steps,
    its spec can score only the tasks that have parts.
    """

    def __init__(self, config: EnvConfig, environment: GoalEnvironment) -> None:
        self.config = config
        self.environment = environment
        self.env_spec = environment.env_spec
        self.horizon = environment.step_limit
        self.spec = self._spec(None, ends_on_success=False)
        self.steps: list[TrialStep] = []

    def with_declared(
        self, parts: Mapping[str, PartConfig], tasks: Mapping[str, TaskConfig]
    ) -> "EnvironmentProblem":
        """Return a problem with the same environment and trial steps, but other parts and tasks."""
        environment = GoalEnvironment(self.environment.gymnasium, parts, tasks)
        problem = EnvironmentProblem(self.config, environment)
        problem.learn_from([self.steps])
        return problem

    def learn_from(self, episodes: list[list[TrialStep]]) -> None:
        """Infer from trial episodes how `compute_reward` and `compute_terminated` behave."""
        self.steps = [step for episode in episodes for step in episode]
        if self.env_spec.goal_space is None:
            return
        tasks, samples, environment_goal = (
            self.env_spec.tasks,
            [step.sample for step in self.steps],
            None,
        )
        if any(task.parts is None for task in tasks.configs):
            environment_goal = EnvironmentGoal(
                self.published("compute_reward"), self.env_spec, samples
            )
        ends_on_success = False
        # The abstract method of gymnasium-robotics' GoalEnv raises.
        with suppress(NotImplementedError):
            if (compute_terminated := self.published("compute_terminated")) is not None:
                _, goal, info = samples[-1]
                ends_on_success = bool(compute_terminated(goal, goal, info))
        self.spec = self._spec(environment_goal, ends_on_success)

    def _spec(self, environment_goal: EnvironmentGoal | None, ends_on_success: bool) -> TaskSpec:
        """Return the goal spec for the tasks, with the environment's reward if that is known."""
        spec = TaskSpec(
            self.env_spec.tasks, environment_goal, self.environment.native, ends_on_success
        )
        spec.info_keys = spec.info_keys + [TEAM] * (self.env_spec.team is not None)
        return spec

    def published(self, name: str) -> Any:
        """Return an attribute of the environment or its wrappers, or None if there is none."""
        return self.environment.attribute(name)

    def close(self) -> None:
        """Close the environment."""
        self.environment.close()

    def describe(self) -> dict[str, Any]:
        """Return the settings that affect an episode, and for a factory also what it made."""
        table = self.config.describe() | {"max_episode_steps": self.horizon}
        if self.config.factory:
            spec = self.environment.gymnasium.unwrapped.spec
            made = "" if spec is None else f" ({spec.id} with {spec.kwargs})"
            table["made"] = self.describe_layers() + made
        return table

    def describe_layers(self) -> str:
        """Name the environment and those of its wrappers that could change rewards or goals."""
        *outer, inner = (
            type(layer).__name__
            for layer in layers_of(self.environment.gymnasium)
            if not isinstance(layer, _PASSIVE)
        )
        return f"{inner}, wrapped in {' and '.join(outer[::-1])}" if outer else inner
