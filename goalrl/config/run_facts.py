"""The facts about a run that the conditions and values in `presets.py` depend on.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from statistics import median
from typing import Any

from goalrl.config.draft import Draft
from goalrl.config.limits import row_bytes
from goalrl.config.presets import ENOUGH_DEMONSTRATIONS, default_learner
from goalrl.config.schema import Config
from goalrl.config.tables import Table, merge
from goalrl.config.teams import agent_tables
from goalrl.core.errors import InputError
from goalrl.core.protocols import Problem
from goalrl.environments.make_env import find_spec
from goalrl.environments.state_keys import state_keys
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.learners.base import Learner
from goalrl.learners.families.registry import find_family
from goalrl.learners.registry import TEAM_LEARNERS, find_learner, only_clones
from goalrl.replay.her_buffer import ReplayConfig

_MEASURED_EPISODES = 50


class RunFacts:
    """What is known about a run before its defaults are chosen.

    Args:
        draft: What the user has stated. Its config is the attribute `given`.
        problem: The environment, or the dataset that stands in for one.
        expert: Whether the run is for `goalrl expert`.
        episode_lengths: A function that reads the lengths of up to so many of the dataset's first
            episodes. It is called only where a preset depends on them.
    """

    def __init__(
        self,
        draft: Draft,
        problem: Problem[EnvironmentSpec],
        expert: bool,
        episode_lengths: Callable[[int], list[int]],
    ) -> None:
        self._table, self._episode_lengths = draft.table, episode_lengths
        self._env_spec = env_spec = problem.env_spec
        self.given: Config = draft.config
        self.expert: bool = expert
        self.step_limit: int = problem.horizon
        self.sub_environments: int | None = problem.published("goalrl_num_envs")
        self.is_team: bool = env_spec.team is not None
        self.discrete: bool = env_spec.actions.discrete
        self.has_goals: bool = env_spec.tasks.goal_size > 0
        self.has_goal_space: bool = env_spec.goal_space is not None
        self.has_dataset: bool = self.given.demos.dataset is not None
        self.has_threshold: bool = expert or self.given.train.has_threshold
        self.evaluated_tasks: int = len(self.given.eval.tasks or env_spec.tasks.practiced_names)

        stated = draft.table.get("learner", {})
        self.has_memory: bool = stated.get("memory", "none") != "none"
        self.has_images: bool = bool(env_spec.images or env_spec.goal_image)
        self.has_goal_coordinates: bool = bool(env_spec.tasks.goal_size and not env_spec.goal_image)
        self.has_frozen_encoder: bool = "image_encoder" in stated and stated.get(
            "freeze_encoder", True
        )
        self.state_keys: list[str] = state_keys(problem)
        self.privileged: bool = bool(stated.get("privileged", self.state_keys))
        self.learner_name: str = stated.get("name", default_learner(self))
        self.learner: type[Learner[Any]] = find_learner(self.learner_name)
        self.family = find_family(self.learner_name)
        self.offline: bool = self.given.train.offline or only_clones(self.learner)
        self.only_clones: bool = self.given.demos.cloning_only or only_clones(self.learner)
        self.expert_defaults: Table = dict(self.learner.needs.expert_defaults) if expert else {}

    def suits_family(self, name: str) -> bool:
        """Return whether the learner's family takes the defaults that it knows by this name."""
        return name in self.family.presets

    @property
    def agent_defaults(self) -> Table:
        """Return the merged `defaults` of the learners of all agents that have a table."""
        names = [
            table.get("name", self.learner_name) for table in agent_tables(self._table).values()
        ]
        tables = [find_learner(name).defaults for name in names if name in TEAM_LEARNERS]
        return reduce(merge, tables, {})

    @property
    def stops_at_success(self) -> bool:
        """Return whether an expert's threshold is a success rate, and not only a return."""
        train = self.given.train
        return train.until_success is not None if train.has_threshold else self.has_goals

    @property
    def has_only_vector_goals(self) -> bool:
        """Return whether every task has a goal, and neither goals nor observations are images."""
        return not self.has_images and bool(self._env_spec.tasks.masks.any(1).all())

    @cached_property
    def has_few_demonstrations(self) -> bool:
        """Return whether the run may explore at random beside a dataset that is too small."""
        given = self.given
        learns_online = not (self.only_clones or given.train.offline)
        # A robot that was given demonstrations should not move at random.
        may_explore = not (self.discrete or given.env.one_instance or given.init.run)
        return (
            self.has_dataset
            and learns_online
            and self.has_goal_space
            and may_explore
            and len(self._episode_lengths(ENOUGH_DEMONSTRATIONS)) < ENOUGH_DEMONSTRATIONS
        )

    @cached_property
    def needs_stitching(self) -> bool:
        """Return whether an offline critic must join episodes far below the step limit."""
        has_critic = self.offline and self.has_dataset and not self.only_clones
        return (
            has_critic
            and self.has_goals
            and self.given.env.exists
            and 3 * median(self._episode_lengths(_MEASURED_EPISODES)) <= self.step_limit
        )

    def replay_capacity(self, most_bytes: int) -> int:
        """Return the default capacity, lowered to fit in the bytes, but not below two episodes."""
        fitting = max(most_bytes // row_bytes(self._env_spec), 2 * self.step_limit)
        return min(ReplayConfig().capacity, fitting)

    def registered_threshold(self) -> float:
        """Return the environment's `reward_threshold`, which holds only as it was registered.

        Raises:
            InputError: If it registers none, or the config changes the environment.
        """
        env = self.given.env
        registered = None if env.factory else find_spec(env.id)
        if (
            registered is None
            or registered.reward_threshold is None
            or env.kwargs
            or env.wrappers
            or self.step_limit != registered.max_episode_steps
        ):
            raise InputError(
                f"an expert needs a threshold, and {env.id} as set up here registers none. "
                "Give --until-return or --until-success."
            )
        return registered.reward_threshold
