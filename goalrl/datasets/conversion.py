"""Conversion of logged demonstrations to the episodes that the replay buffer stores."""

from collections.abc import Iterable, Iterator

import numpy as np
from gymnasium import spaces

from goalrl.core.data import (
    NO_TASK,
    Array,
    Episode,
    Experience,
    GoalOutcome,
    Info,
    State,
    ending_of,
    row_of,
)
from goalrl.datasets.blocks import in_blocks, joined
from goalrl.datasets.demonstration import Demonstration, action_fields, fields
from goalrl.datasets.masks import logged_masks
from goalrl.datasets.problem import DatasetProblem
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.trial import goal_rewards
from goalrl.replay.useful_steps import met_tasks
from goalrl.spaces.nested import nested

_PRECISION = 1e-6


def has_extra_reward(problem: EnvironmentProblem) -> bool:
    """Return whether the environment's reward has terms that `compute_reward` does not give.

    This is judged from the steps that were tried. Without goals, the whole reward is such a term.
    """
    if all(task.parts is not None for task in problem.env_spec.tasks.configs):
        return False
    if problem.env_spec.goal_space is None:
        return True
    environment = problem.environment.gymnasium
    return any(
        min(abs(step.reward - reward) for reward in goal_rewards(environment, step))
        > _PRECISION * max(abs(step.reward), 1)
        for step in problem.steps
    )


class DemonstrationConverter:
    """A converter from demonstrations to episodes with a problem's layout, goals and rewards."""

    def __init__(self, problem: EnvironmentProblem | DatasetProblem) -> None:
        self._env_spec = env_spec = problem.env_spec
        self._spec = problem.spec
        self._has_goals = env_spec.goal_space is not None
        environment_tasks = [
            task for task, config in enumerate(env_spec.tasks.configs) if config.parts is None
        ]
        self._environment_task = environment_tasks[0] if environment_tasks else None
        self._always_extra = isinstance(problem, EnvironmentProblem) and has_extra_reward(problem)
        # Only an environment with one kind of goal leaves no doubt what a demonstration pursued.
        with_goals = np.flatnonzero(~self._spec.follows_a_part).tolist()
        self._unnamed_task: int = (
            with_goals[0] if len(with_goals) == 1 else next(iter(environment_tasks), NO_TASK)
        )

    def experiences(
        self, demonstrations: Iterable[Demonstration], for_any_task: bool
    ) -> Iterator[Experience]:
        """Yield each demonstration as experience, with a mask of the tasks that it may train.

        Unless `for_any_task` is set, that excludes the tasks that share some goal entries with the
        recorded task but not all, since its goal would mean something else to them.
        """
        tasks = self._env_spec.tasks
        allowed = {
            name: (tasks.masks == mask).all(axis=1) | ~(tasks.masks & mask).any(axis=1)
            for name, mask in zip(tasks.names, tasks.masks, strict=True)
            if not for_any_task
        }
        for block in in_blocks(demonstrations):
            for logged, episode in zip(block, self._convert_block(block), strict=True):
                marks = None if logged.task is None else allowed.get(logged.task)
                yield Experience(episode, marks, demonstrated=True)

    def convert(self, demonstration: Demonstration) -> Episode:
        """Return a demonstration as an episode, with its goal rewards recomputed."""
        return next(self._convert_block([demonstration]))

    def _convert_block(self, block: list[Demonstration]) -> Iterator[Episode]:
        """Yield an episode for each demonstration of a block, as views of the block's arrays."""
        whole, actions = joined(block, self._spec.info_keys), self._env_spec.actions
        states = self._states(whole)
        observations, achieved, desired = states[:3]
        sizes = np.array([len(demonstration) + 1 for demonstration in block])
        # The dataset has no goals for parts of the observation, so use their final values.
        observed, ends = self._env_spec.environment_goal_size, sizes.cumsum() - 1
        desired[:, observed:] = achieved[ends, observed:].repeat(sizes, axis=0)
        info = {key: whole.step_info(key).astype(float) for key in self._spec.info_keys}
        outcome = self._outcome(achieved, desired, whole.rewards, info)
        taken = actions.from_columns([whole.actions[name] for name in action_fields(actions.space)])
        successes, images = whole.successes, states.packed_images()
        for demonstration, end in zip(block, ends.tolist(), strict=True):
            steps = slice(end - len(demonstration), end)
            rows, logged = slice(steps.start, end + 1), demonstration.rewards
            rewards, extra_rewards = outcome.reward[steps], np.zeros(len(demonstration))
            terms = None
            if self._trusts_rewards(logged, rewards, outcome.success[steps]):
                extra_rewards = logged - rewards
                terms = np.column_stack([rewards, successes[steps] == 1])
            terminated, last = demonstration.terminated, end - 1
            goal_met = terminated and self._ends_well(
                achieved[end], desired[last], row_of(info, last)
            )
            yield Episode(
                task=self._intended_task(demonstration),
                observations=observations[rows],
                achieved=achieved[rows],
                desired=desired[steps],
                actions=taken[steps],
                rewards=rewards + extra_rewards,
                extra_rewards=extra_rewards,
                successes=successes[steps],
                info={key: values[steps] for key, values in info.items()},
                terminated=terminated,
                ending=ending_of(terminated, successes[last], self._has_goals, goal_met),
                images=None if images is None else images[rows],
                goal_terms=terms,
                allowed=logged_masks(demonstration, taken[steps], self._env_spec),
            )

    def _outcome(
        self, achieved: Array, desired: Array, logged: Array | None, info: Info
    ) -> GoalOutcome:
        """Score each step, after putting into `desired` the goal that its logged reward was for."""
        task = (
            int(self._env_spec.tasks.practiced.argmax())
            if self._environment_task is None
            else self._environment_task
        )
        tasks = np.full(len(achieved) - 1, task)
        outcome = self._spec.evaluate(achieved[1:], desired[:-1], tasks, info)
        if logged is None or self._environment_task is None:
            return outcome
        # Some environments move the goal before they compute the reward, and some after.
        later = self._spec.evaluate(achieved[1:], desired[1:], tasks, info).reward
        moved = np.abs(logged - later) < np.abs(logged - outcome.reward)
        desired[:-1][moved] = desired[1:][moved]
        return self._spec.evaluate(achieved[1:], desired[:-1], tasks, info)

    def _ends_well(self, achieved: Array, desired: Array, info: Info) -> bool:
        """Return whether a final state meets a practiced task's goal, or may do so."""
        met = met_tasks(self._spec, achieved, desired, info) & self._env_spec.tasks.practiced
        # A dense reward cannot identify a crash, so an unexplained end is not penalized as one.
        return bool(met.any() or self._spec.dense)

    def _intended_task(self, demonstration: Demonstration) -> int:
        """Return the index of the task that a demonstration pursued, or `NO_TASK` if unknown."""
        tasks = self._env_spec.tasks
        if demonstration.task in tasks.names:
            return tasks.names.index(demonstration.task)
        return self._unnamed_task

    def _trusts_rewards(self, logged: Array | None, rewards: Array, met: Array) -> bool:
        """Return whether the logged rewards are on this environment's scale.

        The dataset may come from a dense-reward variant of the environment, or from a robot with
        another reward. Its rewards are trusted if they ever equal the computed ones short of the
        goal. If the environment adds a term to every reward they never can, and are trusted without
        that test.
        """
        if logged is None or self._environment_task is None:
            return False
        agreeing = np.abs(logged - rewards)[~met] < _PRECISION
        return self._always_extra or bool(agreeing.any())

    def _states(self, demonstration: Demonstration) -> State:
        """Return a demonstration's observations as flat states, stacked along the first axis."""
        space = self._env_spec.observation_space
        columns = [
            _cast_to_space(leaf, demonstration.observations[name])
            for name, leaf in fields(space).items()
        ]
        return self._env_spec.read_rows(nested(space, iter(columns)), len(demonstration) + 1)


def _cast_to_space(space: spaces.Space[object], values: Array) -> Array:
    """Return a column with a space's dtype, and with its shape in each row."""
    return values.astype(space.dtype).reshape(len(values), *(space.shape or ()))
