"""Refusing options from different tables that make no sense together."""

import warnings

from goalrl.config.schema import Config
from goalrl.core.errors import InputError
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.goals.interface import Interface
from goalrl.imitation.feedback import FeedbackConfig
from goalrl.learners.continuous.actor_critic import ActorCriticConfig
from goalrl.learners.registry import find_learner
from goalrl_envs.playroom import Playroom

_OF_PRIORITIES = ("priority_exponent", "importance_exponent", "importance_updates")
_OF_SCHEDULES = ("schedule_updates", "schedule_end")
_OF_GUIDES = ("guide_probability", "replay_share", "fade_steps")
_OF_NETWORKS = ("hidden_sizes", "learning_rate", "schedule_warmup")
_OF_TARGETS = ("target_critics",)


def check_combinations(config: Config, environment: GoalEnvironment) -> None:
    learner, name = find_learner(config.learner.name), config.learner.name
    if config.replay.prioritized and not learner.gives_errors:
        raise InputError(f"replay.prioritized needs each row's error, and {name} gives none.")
    if name == "tabular" and config.train.device != "cpu":
        raise InputError("tabular runs only with train.device = 'cpu'.")
    _check_noops(config, environment.interface)
    if isinstance(config.learner, ActorCriticConfig):
        _check_critic(config.learner, environment.interface)
    if learner.takes_feedback:
        _check_feedback(config, environment)
    elif config.feedback != FeedbackConfig():
        raise InputError(
            f"{name} takes no feedback, and the recipe or config has a feedback table. Set "
            "learner.name to tamer, or train one without."
        )
    _warn_of_idle_keys(config, environment.interface)


def _warn_of_idle_keys(config: Config, interface: Interface) -> None:
    """Not refused, so that a sweep can switch an option off and leave its settings."""
    learner, name = config.learner, config.learner.name
    unguided = all(guide is None for guide in interface.tasks.guides)
    idle = [
        (unguided, "without a task that has a guide", "relay", _OF_GUIDES),
        (not config.replay.prioritized, "without replay.prioritized", "replay", _OF_PRIORITIES),
        (learner.schedule == "constant", "with a constant schedule", "learner", _OF_SCHEDULES),
        (name == "tabular", "in a table", "learner", _OF_NETWORKS),
        (name in ("tabular", "tamer"), f"in {name}", "learner", ("target_rate", "target_interval")),
        (getattr(learner, "value_network", False), "with a value network", "learner", _OF_TARGETS),
        (getattr(learner, "critics", 1) == 1, "with one critic", "learner", _OF_TARGETS),
        (
            not getattr(learner, "learn_temperature", True),
            "at a fixed temperature",
            "learner",
            ("entropy_share",),
        ),
    ]
    for applies, reason, table_name, keys in idle:
        table = getattr(config, table_name)
        for key, field in type(table).model_fields.items() if applies else ():
            if key in keys and getattr(table, key) != field.default:
                warnings.warn(f"{table_name}.{key} does nothing {reason}.", stacklevel=1)


def _check_noops(config: Config, interface: Interface) -> None:
    exploration, actions = config.exploration, interface.actions
    if exploration.noop_starts and not actions.discrete:
        raise InputError("exploration.noop_starts needs discrete actions.")
    if exploration.noop_starts and exploration.noop_action >= actions.size:
        raise InputError(
            f"exploration.noop_action is {exploration.noop_action}, but the actions count from "
            f"0 to {actions.size - 1}."
        )


def _check_critic(learner: ActorCriticConfig, interface: Interface) -> None:
    if learner.critic != "plain" and (interface.images or interface.goal_image):
        raise InputError(f"learner.critic = {learner.critic!r} takes no images.")
    if learner.critic == "metric-residual" and not interface.tasks.masks.any(axis=1).all():
        raise InputError("learner.critic = 'metric-residual' needs a goal for every task.")


def _check_feedback(config: Config, environment: GoalEnvironment) -> None:
    if not isinstance(environment.gymnasium.unwrapped, Playroom):
        raise InputError(f"{config.learner.name}'s tutors know only goalrl/Playroom-v0.")
    replay = config.replay
    # A label is the worth of one step, toward the goal that the tutor saw.
    required = {
        "learner.discount": (config.learner.discount, 0),
        "replay.history": (replay.history, 1),
        "replay.n_step": (replay.n_step, 1),
        "replay.absorbing_endings": (replay.absorbing_endings, False),
        **{f"replay.relabel.{source}": (share, 0) for source, share in replay.relabel},
    }
    if config.feedback.tutor == "keyboard":
        required["train.environments"] = config.train.environments, 1
    for key, (value, needed) in required.items():
        if value != needed:
            raise InputError(f"with a tutor's feedback, {key} must be {str(needed).lower()}.")
