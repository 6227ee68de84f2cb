"""The problem that an environment poses."""

from functools import cached_property
from typing import Any

from goalrl.environments.config import EnvConfig
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.goals.spec import TaskSpec


class EnvironmentProblem:
    """Holds the copy of the environment that scores relabelled goals."""

    def __init__(self, config: EnvConfig, environment: GoalEnvironment) -> None:
        self.config = config
        self.environment = environment
        self.interface = environment.interface
        self.horizon = environment.step_limit

    @cached_property
    def spec(self) -> TaskSpec:
        """The first use steps the environment, so it must come between episodes."""
        return self.environment.make_spec()

    def published(self, name: str) -> Any:
        return self.environment.attribute(name)

    def close(self) -> None:
        self.environment.close()
