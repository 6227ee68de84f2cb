"""`load_config`, which turns a target and overrides into a config that fits its environment."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import torch

from goalrl.config.combinations import check_config
from goalrl.config.defaults import with_defaults
from goalrl.config.draft import Draft, asks_for_cloning, read_draft
from goalrl.config.limits import check_memory, estimate_memory
from goalrl.config.rank_share import share_of_rank
from goalrl.config.schema import Config
from goalrl.config.tables import merge
from goalrl.config.value_sources import ENVIRONMENT
from goalrl.core.user_code.error_origin import attributing_user_errors
from goalrl.curriculum.registry import make_curriculum
from goalrl.datasets.provenance import open_dataset_for
from goalrl.environments.checks.suite import check_at_rest
from goalrl.environments.config import Source
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.environments.make_env import make_gymnasium
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.wrappers.inner_wrappers import with_inner_wrappers
from goalrl.imitation.tutor import choose_taught_tasks, find_expert
from goalrl.learners.registry import LEARNERS
from goalrl.parallel.communicator import SingleProcess
from goalrl.parallel.launcher import launched_as
from goalrl.runs.callback_list import CallbackList
from goalrl.runs.dataset_settings import (
    frame_memory,
    with_checked_dataset,
    with_fields,
    with_logged_observation,
    with_published_fields,
)
from goalrl.runs.fine_tuning import start_from_policy
from goalrl.runs.inherited_settings import with_inherited_settings
from goalrl.runs.pretrained_weights import with_encoder_architecture
from goalrl.runs.robot_target import read_robot_draft
from goalrl.runs.teacher import TEACHER_KEY, read_student_draft
from goalrl.training.datasets import AnyProblem
from goalrl.training.factories.policy_factory import build_learner, build_policy, learner_kernels
from goalrl.training.factories.trainer_factory import dataset_problem
from goalrl.training.plugins import Plugins


def load_config(
    target: Source | os.PathLike[str] | None,
    overrides: Mapping[str, Any] | None = None,
    *,
    expert: bool = False,
) -> Config:
    """Return a run's complete config, with defaults filled in and checked against its environment.

    The environment is made in order to read its spaces and horizon, but it is not reset or stepped.
    A new scene is calibrated and proved first, in a simulation of its own.

    Args:
        target: A recipe's name, a TOML, MJCF or URDF file, a Gymnasium id, a factory or an
            environment. With `init.run` it may be a robot file. It may be None for an offline run,
            or with a `learner.teacher`.
        overrides: Values by dotted key, such as `{"learner.name": "sac"}`, which replace the
            target's. Keys that neither sets get defaults that suit the environment.
        expert: Whether to use the defaults of `goalrl expert`.

    Returns:
        The config, for `train`. Some keys may be left for the run's discovery to set.

    Raises:
        InputError: The target cannot be found or read, a key or value is invalid, the settings do
            not fit each other, the environment or the dataset, or the run would not fit in memory.
    """
    return load_with_size(target, overrides or {}, expert)[0]


@attributing_user_errors()
def load_with_size(
    target: Source | os.PathLike[str] | None,
    overrides: Mapping[str, Any],
    expert: bool = False,
    *,
    prove: bool = True,
) -> tuple[Config, float]:
    """Return the config that `load_config` does, and the bytes of memory that each rank needs."""
    is_student = target is None and TEACHER_KEY in overrides
    if is_student:
        draft = read_student_draft(overrides)
    else:
        draft = read_robot_draft(target, overrides) or read_draft(target, overrides)
    if draft.config.init.run is not None:
        draft = with_inherited_settings(draft)
    draft = with_encoder_architecture(draft)
    # An earlier run's scene has been trained on, and the user has not set its keys.
    is_new = draft.config.init.run is None and not is_student
    draft = draft.with_calibrated_scene(prove=prove and is_new)
    only_clones = asks_for_cloning(draft.table)
    draft = replace(draft, config=with_logged_observation(draft.config, only_clones))
    with closing(_open_without_stepping(draft.config)) as problem:
        if isinstance(problem, EnvironmentProblem):
            draft = _with_critic_indices(draft, problem)
            draft = replace(draft, config=with_published_fields(draft.config, problem))
        config = with_defaults(
            draft, problem, expert, partial(_episode_lengths, draft.config, problem)
        )
        config = with_fields(config, draft.config.demos.fields)
        if isinstance(problem, EnvironmentProblem):
            config = config.with_env(with_inner_wrappers(config.env, problem.environment.gymnasium))
            config = config.with_value_sources(
                {"env.inner_wrappers": ENVIRONMENT} | config.value_sources
            )
        check_config(config, problem)
        learners = max(launched_as().min_size - config.train.actors, 1)
        share = share_of_rank(config, learners, problem.horizon)
        frames = frame_memory(config, problem)
        check_memory(estimate_memory(share, problem.env_spec) | frames, local_ranks=1)
        config = with_checked_dataset(config, problem)
        _try_named_parts(config, problem)
    return config, sum((estimate_memory(config, problem.env_spec) | frames).values())


def _open_without_stepping(config: Config) -> AnyProblem:
    """Open the environment, or the dataset in its place, without a reset or a step."""
    if not config.env.exists:
        return dataset_problem(config)
    with ExitStack() as close_on_error:
        environment = close_on_error.enter_context(
            closing(make_gymnasium(config.env, training=False))
        )
        if config.env.check:
            check_at_rest(environment)
        problem = EnvironmentProblem(
            config.env, GoalEnvironment(environment, config.parts, config.tasks)
        )
        close_on_error.pop_all()
    return problem


def _with_critic_indices(draft: Draft, problem: EnvironmentProblem) -> Draft:
    """Return the draft with indices for the entries that `learner.critic_groups` names."""
    groups = draft.table.get("learner", {}).get("critic_groups")
    # Any other form is refused when the table is validated.
    if not (isinstance(groups, list) and all(isinstance(group, list) for group in groups)):
        return draft
    names = problem.environment.entries.observation
    indices = [list(names.indices(group, "learner.critic_groups")) for group in groups]
    return replace(draft, table=merge(draft.table, {"learner": {"critic_groups": indices}}))


def _episode_lengths(config: Config, problem: AnyProblem, most: int) -> list[int]:
    """Return the lengths of the first `most` demonstrations, or the horizon if one terminated."""
    with open_dataset_for(config.demos, problem, decodes=False) as (_, episodes):
        return [
            problem.horizon if episode.terminated else len(episode)
            for episode in islice(episodes, most)
        ]


def _try_named_parts(config: Config, problem: AnyProblem) -> None:
    """Build the plug-ins, callbacks and other parts that the config names, and discard them.

    Only using the user's files and code shows their faults, which a dry run should find too.
    """
    tasks = problem.env_spec.tasks
    learner_kernels(config.with_train(device="cpu"))
    make_curriculum(config.curriculum, tasks.names)
    Plugins(config, problem.env_spec)
    CallbackList(config)
    if config.tutor.kind != "none" and isinstance(problem, EnvironmentProblem):
        choose_taught_tasks(config.tutor, find_expert(problem.environment.gymnasium), tasks)
    if config.init.run is not None:
        start_from_policy(config, build_policy(config, problem.env_spec))
    learners = config.learner, *config.agents.values()
    if any(learner.network is not None or learner.name not in LEARNERS for learner in learners):
        policy = build_policy(config, problem.env_spec)
        build_learner(config.with_train(device="cpu"), policy, SingleProcess(), torch.Generator())
