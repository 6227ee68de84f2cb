"""Checks that refuse a config whose tables do not fit each other, or its problem.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import torch

from goalrl.config.image_checks import check_image_settings
from goalrl.config.rank_share import imitated_rows
from goalrl.config.schema import Config
from goalrl.core.errors import InputError
from goalrl.core.protocols import Problem
from goalrl.core.settings import Settings
from goalrl.discovery.mirrors import find_axes
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.learners.base import AnyLearner
from goalrl.learners.families.base import Family
from goalrl.learners.families.registry import make_family
from goalrl.learners.needs import Inputs, Needs
from goalrl.learners.registry import LEARNERS, find_learner, only_clones
from goalrl.storage.toml_tables import dotted

_MOST_ENVIRONMENTS = 1024
_GUIDE_KEYS = ("guide_probability", "replay_share", "fade_steps", "return_share")


def check_config(config: Config, problem: Problem[EnvironmentSpec]) -> None:
    """Raise InputError if the config cannot train on this problem, and warn of unused keys."""
    env_spec, learner = problem.env_spec, find_learner(config.learner.name)
    family = make_family(config, env_spec)
    family.check_agents(config.learner.name, config.env.id, env_spec, config.agents)
    _check_actions(config, env_spec)
    _check_one_instance(config)
    _check_meaningless_keys(config, learner.needs)
    family.check_config(problem)
    if config.learner.remembers:
        _check_memory(config, learner.needs, env_spec)
    if env_spec.goal_image is not None:
        _require(config, {"learner.sees_achieved_goal": True}, "with images as goals")
    if not config.eval.episodes and {config.train.until_success, config.train.until_return} != {
        None
    }:
        raise InputError("a threshold is judged by evaluations, so eval.episodes cannot be 0.")
    if config.offline:
        _check_offline(config)
    else:
        _check_capacities(config, problem.horizon)
        if config.train.updates or not config.env.exists:
            raise InputError(
                "--updates, and training without an environment, need --offline. Add that flag, "
                "or name an environment and set the budget with --steps."
            )
    _check_imitation(config, learner.needs)
    check_image_settings(config, family)
    _check_plugins(config, family)
    if config.replay.mirror_steps and (obstacle := mirror_obstacle(config, env_spec)):
        raise InputError(f"replay.mirror_steps must be 0 {obstacle}.")
    if config.replay.prioritized and not learner.gives_errors:
        raise InputError(
            f"replay.prioritized needs each row's error, and {config.learner.name} gives none."
        )
    config.learner.check_inputs(
        Inputs(
            config.replay.history * env_spec.observation_size,
            has_images=bool(env_spec.images or env_spec.goal_image),
            every_task_has_a_goal=bool(env_spec.tasks.masks.any(axis=1).all()),
        )
    )
    _require(config, learner.needs.required_settings, f"with {config.learner.name}")
    for name in config.eval.tasks or ():
        env_spec.tasks.index(name)
    _check_device(config.train.device)
    _warn_of_unused_keys(config, family)


def check_ranks(config: Config, ranks: int) -> None:
    """Raise InputError unless so many ranks, learners and actors together, suit the config."""
    if (actors := config.train.actors) >= ranks:
        raise InputError(
            f"{actors} actors leave none of the {ranks} rank(s) to learn. Start {actors + 1}, as "
            f"with mpirun -n {actors + 1}."
        )
    if actors % (ranks - actors):
        raise InputError(
            f"{actors} actors cannot be shared evenly among {ranks - actors} learners."
        )
    if config.train.environments > (most := _MOST_ENVIRONMENTS * (1 if actors else ranks)):
        raise InputError(
            f"train.environments must be at most {most:,}, since a rank holds no more than "
            f"{_MOST_ENVIRONMENTS:,}."
        )
    if config.env.one_instance and ranks > 1:
        raise InputError(f"{config.env.id} exists once, so it cannot serve {ranks} ranks. Use one.")


def mirror_obstacle(config: Config, env_spec: EnvironmentSpec) -> str | None:
    """Return why the run's steps cannot be replayed as mirror images, or None if they can."""
    if obstacle := make_family(config, env_spec).find_mirror_obstacle():
        return obstacle
    actions = env_spec.actions
    obstacles = {
        "with discrete actions": actions.discrete or actions.counts,
        "with images": env_spec.images or env_spec.goal_image,
        "with a memory or a history": config.learner.remembers or config.replay.history > 1,
        "offline": config.offline,
        "unless the goal, or a part, is a position of up to three entries": (
            not find_axes(env_spec.tasks).size
        ),
    }
    return next((reason for reason, holds in obstacles.items() if holds), None)


def _check_offline(config: Config) -> None:
    """Refuse an offline run without a dataset or a budget, or with settings for collecting."""
    if config.demos.dataset is None:
        raise InputError("an offline run needs --demos DATASET.")
    if not config.budget:
        raise InputError("cloning needs --updates, or demos.cloning_updates above 0.")
    unused = {"tutor.kind": "none", "self_imitation.share": 0, "replay.prioritized": False}
    _require(config, {"train.actors": 0}, "offline")
    if config.train.offline:
        _require(config, unused, "offline")
        if "train.steps" in config.typed and "train.updates" not in config.typed:
            raise InputError("an offline run takes no steps. Give --updates in place of --steps.")
    if not config.env.exists:
        _require(config, {"eval.episodes": 0}, "without an environment")


def _check_one_instance(config: Config) -> None:
    """Refuse settings that need copies of an environment that exists only once."""
    if config.env.one_instance:
        alone = {"train.environments": 1, "env.subprocesses": False, "tutor.kind": "none"}
        _require(config, alone, "with one instance")


def _check_meaningless_keys(config: Config, needs: Needs) -> None:
    """Refuse a key that the user has set and the learner never reads."""
    name = config.learner.name
    for key in sorted(config.typed):
        if any(f"{key}.".startswith(f"{prefix}.") for prefix in needs.meaningless_keys):
            raise InputError(f"{key} has no meaning for {name}. Leave it out.")


def _check_memory(config: Config, needs: Needs, env_spec: EnvironmentSpec) -> None:
    """Refuse an LSTM with a learner, with data or with observations that it cannot work with."""
    if not needs.takes_memory:
        takers = [name for name, learner in LEARNERS.items() if learner.needs.takes_memory]
        raise InputError(
            f"{config.learner.name} takes no learner.memory. These do: {', '.join(takers)}."
        )
    if config.demos.dataset or config.tutor.kind != "none" or config.self_imitation.share:
        raise InputError("learner.memory does not go with imitation. Use replay.history there.")
    if not (env_spec.observation_size or env_spec.images):
        raise InputError("learner.memory sees only the observation, and that is empty.")


def _check_actions(config: Config, env_spec: EnvironmentSpec) -> None:
    """Refuse a learner or no-op settings that do not fit the action space."""
    exploration, actions = config.exploration, env_spec.actions
    several = len(actions.heads) > 1

    def fits(learner: type[AnyLearner]) -> bool:
        of_its_kind = learner.needs.any_actions or learner.discrete == actions.discrete
        return of_its_kind and (learner.multi_discrete or not several)

    if not fits(find_learner(config.learner.name)):
        kind = "mixed" if actions.counts else "continuous"
        kind = f"{'multi-' * several}discrete" if actions.discrete else kind
        fitting = [
            name
            for name, learner in LEARNERS.items()
            if fits(learner)
            and learner.family not in ("team", "distillation")
            and (learner.needs.takes_demonstrations or not config.offline)
        ]
        source = config.env.id if config.env.exists else "the dataset"
        cloning = " To clone with one, set demos.cloning_only = true." * config.demos.cloning_only
        raise InputError(
            f"learner {config.learner.name!r} does not fit the {kind} actions of {source}. "
            f"Set learner.name to one of: {', '.join(fitting)}.{cloning}"
        )
    if exploration.noop_starts and not actions.discrete:
        raise InputError("exploration.noop_starts needs discrete actions.")
    if actions.counts and exploration.noop_action >= min(actions.counts):
        raise InputError(
            f"exploration.noop_action is {exploration.noop_action}, but the actions count from "
            f"0 to {min(actions.counts) - 1}."
        )


def _check_capacities(config: Config, horizon: int) -> None:
    """Refuse a replay buffer that cannot hold one episode."""
    capacities = {"replay.capacity": config.replay.capacity}
    if config.self_imitation.share:
        capacities["self_imitation.capacity"] = config.self_imitation.capacity
    for key, capacity in capacities.items():
        if capacity <= horizon:
            raise InputError(
                f"{key} = {capacity} cannot hold one episode. Make it larger than {horizon}."
            )


def _check_imitation(config: Config, needs: Needs) -> None:
    """Refuse imitation that the learner lacks, or that would fill whole batches."""
    size = config.learner.batch_size
    imitated = imitated_rows(config, size)
    if (config.demos.dataset or imitated) and not needs.takes_demonstrations:
        raise InputError(f"{config.learner.name} takes no demonstrations, so it cannot imitate.")
    if imitated >= size:
        raise InputError(
            f"demos.share and self_imitation.share leave none of a batch's {size} rows for the "
            "agent's own experience. Lower one."
        )


def _check_plugins(config: Config, family: Family) -> None:
    """Refuse a plug-in that would never be called, lest it pass for one that does not help."""
    obstacles = []
    if not family.env_spec.tasks.goal_size:
        obstacles += [("relabeling", "without goals"), ("goal_choice", "without goals")]
    if config.offline:
        obstacles.append(("goal_choice", "offline"))
    if config.demos.cloning_only or only_clones(family.learner_type):
        obstacles.append(("bonus", "for cloning"))
    for table, reason in (*obstacles, *family.find_plugin_obstacles()):
        plugin = getattr(config, table)
        if plugin.name != type(plugin)().name:
            raise InputError(f"{table}.name = {plugin.name} has no meaning {reason}.")


def _require(config: Config, required: Mapping[str, Any], reason: str) -> None:
    """Raise InputError with the `reason` unless each dotted key or table has its value."""
    for name, needed in required.items():
        for key, value in dotted(config.to_table()):
            if f"{key}.".startswith(f"{name}.") and value != needed:
                raise InputError(f"{reason}, {key} must be {str(needed).lower()}.")


def _check_device(name: str) -> None:
    """Refuse a torch device that is unknown, or that this machine lacks."""
    kind, _, index = name.partition(":")
    if name != "cpu" and not (name == "cuda" or (kind == "cuda" and index.isdigit())):
        raise InputError(f"unknown device {name!r}. Use cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"device {name!r} is not there: torch sees {count} GPUs. Use cpu.")


def _warn_of_unused_keys(config: Config, family: Family) -> None:
    """Warn of each key that was set and has no effect.

    It is not refused, so that a sweep can switch an option off and leave its settings.
    """
    env_spec = family.env_spec
    tables = dict(config) | {f"agents.{agent}": learner for agent, learner in config.agents.items()}
    unused = [
        (name, reason, keys)
        for name, table in tables.items()
        if isinstance(table, Settings)
        for reason, keys in table.find_unused_keys()
    ]
    if not config.discovers and not any(env_spec.tasks.guides):
        unused.append(("relay", "without a task that has a guide", _GUIDE_KEYS))
    unused += [("learner", reason, keys) for reason, keys in family.find_unused_keys()]
    if env_spec.team is None:
        unused.append(("env", "without a team", ["global_state"]))
    if not config.train.actors:
        unused.append(("train", "without actors", ["weights_interval"]))
        unused.append(("exploration", "without actors", ["actor_spread"]))
    for name, reason, keys in unused:
        table = tables[name]
        for key in keys:
            changed = getattr(table, key) != type(table).model_fields[key].default
            if changed and f"{name}.{key}" in config.stated:
                warnings.warn(f"{name}.{key} does nothing {reason}.", stacklevel=1)
