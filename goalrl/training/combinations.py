"""Refusing options from different tables that make no sense together."""

from goalrl.core.errors import InputError
from goalrl.goals.environment import GoalEnvironment
from goalrl.goals.interface import Interface
from goalrl.imitation.feedback import FeedbackConfig
from goalrl.learners.actor_critic import ActorCriticConfig
from goalrl.learners.registry import find_learner
from goalrl.training.config import Config
from goalrl_envs.playroom import Playroom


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
        raise InputError(f"{name} takes no feedback. Set learner.name to tamer, or leave it out.")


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
        "replay.n_step": (replay.n_step, 1),
        "replay.absorbing_endings": (replay.absorbing_endings, False),
        **{f"replay.relabel.{source}": (share, 0) for source, share in replay.relabel},
    }
    if config.feedback.tutor == "keyboard":
        required["train.environments"] = config.train.environments, 1
    for key, (value, needed) in required.items():
        if value != needed:
            raise InputError(f"with a tutor's feedback, {key} must be {str(needed).lower()}.")
