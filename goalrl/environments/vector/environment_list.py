"""The two kinds of batch that hold a list of environments, and step them in this process.

Unstable means that the physics simulation diverged, which ends the episode.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from goalrl.core.data import Array, State
from goalrl.core.errors import InputError
from goalrl.environments.config import EnvConfig
from goalrl.environments.goal_environment import GoalEnvironment, Step
from goalrl.environments.make_env import find_spec, make_gymnasium, registered_ids
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.vector.batch import BatchStep
from goalrl.environments.wrappers.stability import UnstableError
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.task_spec import TaskSpec


class Member(Protocol):
    """One environment of a batch: a `GoalEnvironment`, or a proxy with the same methods."""

    env_spec: EnvironmentSpec

    def reset(
        self, seed: int, task: int, options: Mapping[str, Any] | None = None
    ) -> tuple[State, dict[str, Any]]:
        """Start an episode, and return its first state and its `info`."""

    def step(self, action: Array) -> Step:
        """Take one step with an action in the learner's units."""


Result = TypeVar("Result")


class SequentialBatch:
    """Steps environments one after another in this process, like Stable-Baselines3's DummyVecEnv.

    The first is the problem's environment. Each is asked for its `compute_reward` separately,
    right after its step, since a user's reward may depend on the state of that very environment.
    """

    def __init__(self, problem: EnvironmentProblem, *, training: bool) -> None:
        self.env_spec = problem.env_spec
        self._problem = problem
        self._members = [problem.environment]
        self._training = training

    def __len__(self) -> int:
        return len(self._members)

    @property
    def spec(self) -> TaskSpec:
        """Return the problem's goal spec."""
        return self._problem.spec

    def grow(self, count: int) -> None:
        """Make environments until there are at least `count`."""
        while len(self._members) < count:
            assert not self._problem.config.one_instance
            self._members.append(self._new_member())

    @contextmanager
    def pair(self) -> Iterator[Sequence[Member]]:
        """Yield two environments. If there is only one, a spare stands for those of evaluation."""
        if len(self._members) > 1:
            yield self._members[:2]
        else:
            with closing(self._new_member()) as spare:
                yield [*self._members, spare]

    def reset(
        self, index: int, seed: int, task: int, options: Mapping[str, Any] | None = None
    ) -> tuple[State, dict[str, Any]]:
        """Start an episode in one environment, and return its first state and its `info`."""
        return self._members[index].reset(seed, task, options)

    def step(self, indices: Sequence[int], actions: Array) -> BatchStep:
        """Step the given environments in order, up to the first that raises an exception."""
        steps, unstable = dict[int, Step](), []
        members = [self._members[index] for index in indices]
        try:
            for index, step in zip(indices, self._step_members(members, actions), strict=True):
                if step is None:
                    unstable.append(index)
                else:
                    steps[index] = step
        except BaseException as error:  # A request to stop must not lose any steps either.
            return BatchStep.stack(steps, unstable, error)
        return BatchStep.stack(steps, unstable, None)

    def gymnasium_environment(self, index: int) -> Any:
        """Return one Gymnasium environment."""
        return self._members[index].gymnasium

    def close(self) -> None:
        """Close all environments."""
        for environment in self._members:
            environment.close()

    def recipe(self, count: int) -> Callable[[], "SequentialBatch"]:
        """Return a function that makes such a batch of `count` environments, in any process."""
        config = self._problem.config
        return partial(_make_batch, type(self), config, self._factory(), self._training, count)

    def _factory(self) -> Callable[[], GoalEnvironment]:
        """Return a function that makes a copy of the problem's environment, in any process."""
        config, declared = self._problem.config, self._problem.environment.declared
        ids = [] if config.factory else [config.id, *(task.id for task in config.tasks.values())]
        specs = [find_spec(identifier) for identifier in ids if ":" not in identifier]
        registered = [spec for spec in specs if gymnasium.registry.get(spec.id) is spec]
        return partial(_make_copy, config, registered, *declared, self._training)

    def _new_member(self) -> GoalEnvironment:
        """Make one more environment."""
        member = self._factory()()
        if member.gymnasium.unwrapped is self._problem.environment.gymnasium.unwrapped:
            raise InputError(
                f"{self._problem.config.id} returns the same environment each time. goalrl steps "
                "several in turn, so make a new one on every call. If it exists only once, give "
                "goalrl the object itself."
            )
        return member

    def _step_members(
        self, members: list[GoalEnvironment], actions: Array
    ) -> Iterator[Step | None]:
        """Yield each environment's step, or None where its simulator went unstable."""
        scaled = self.env_spec.actions.all_to_environment(actions)
        for member, action, scaled_action in zip(members, actions, scaled, strict=True):
            yield unless_unstable(member.step, action, scaled_action)


class FusedBatch(SequentialBatch):
    """Steps goalrl's fast versions of stock MuJoCo environments, with one pass of physics for all.

    Their `compute_reward` depends on the two goals alone, so it is called once for the batch.
    """

    def _step_members(
        self, members: list[GoalEnvironment], actions: Array
    ) -> Iterator[Step | None]:
        scaled = np.asarray(self.env_spec.actions.all_to_environment(actions))
        simulators: list[Any] = [member.gymnasium.unwrapped for member in members]
        simulators[0].step_together(simulators, scaled)
        results = {
            member: unless_unstable(member.gymnasium.step, action)
            for member, action in zip(members, scaled, strict=True)
        }
        goal_rewards = GoalEnvironment.compute_goal_rewards(
            {member: result[0] for member, result in results.items() if result}
        )
        for member, result in results.items():
            yield result and member.read_step(result, goal_rewards.get(member))


def unless_unstable(step: Callable[..., Result], *arguments: Any) -> Result | None:
    """Return the result of `step(*arguments)`, or None if the simulator went unstable."""
    try:
        return step(*arguments)
    except UnstableError:
        return None


def _make_batch(
    kind: type[SequentialBatch],
    config: EnvConfig,
    make: Callable[[], GoalEnvironment],
    training: bool,
    count: int,
) -> SequentialBatch:
    """Make a batch of `count` new environments."""
    batch = kind(EnvironmentProblem(config, make()), training=training)
    batch.grow(count)
    return batch


def _make_copy(
    config: EnvConfig,
    registered: list[EnvSpec],
    parts: Mapping[str, PartConfig],
    tasks: Mapping[str, TaskConfig],
    training: bool,
) -> GoalEnvironment:
    """Make another environment from a config, with the same declared parts and tasks."""
    # A subprocess has not run the script that may have registered the id.
    for spec in registered:
        if spec.id not in gymnasium.registry:
            registered_ids()
            gymnasium.registry.setdefault(spec.id, spec)
    return GoalEnvironment(make_gymnasium(config, training=training, another=True), parts, tasks)
