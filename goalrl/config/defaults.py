"""Defaults that follow from an environment's spaces and horizon."""

from typing import Any

from goalrl.config.limits import row_bytes
from goalrl.config.schema import Config
from goalrl.core.errors import InputError
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.environments.making import find_spec
from goalrl.goals.interface import Interface
from goalrl.replay.replay import ReplayConfig

# A cloned policy explores better than uniform actions do.
DEMONSTRATION_DEFAULTS = {"train": {"warmup_steps": 0}}
_EXPERT_SAC = {
    "hidden_sizes": [256, 256],
    "learning_rate": 3e-4,
    "target_rate": 0.005,
    "target_interval": 1,
}
_EXPERT_SUCCESS = 0.9
_MOST_REPLAY_BYTES = 4 * 10**9


def default_learner(interface: Interface, expert: bool) -> str:
    if interface.actions.discrete:
        return "dqn"
    return "ddpg" if interface.tasks.goal_size and not expert else "sac"


def environment_defaults(environment: GoalEnvironment) -> dict[str, Any]:
    horizon = environment.step_limit
    # A goal as far off as a whole episode should still be worth something.
    discount = round(min(max(1 - 1 / horizon, 0.9), 0.99), 3)
    fitting = max(_MOST_REPLAY_BYTES // row_bytes(environment.interface), 2 * horizon)
    return {
        "env": {"max_episode_steps": horizon},
        "learner": {"discount": discount if environment.interface.tasks.goal_size else 0.99},
        "replay": {"capacity": min(ReplayConfig().capacity, fitting)},
    }


def expert_defaults(draft: Config, environment: GoalEnvironment, sac: bool) -> dict[str, Any]:
    """A threshold and, with `sac`, the settings with which that learner is known to be steady."""
    train = _default_threshold(draft, environment)
    if not sac:
        return {"train": train}
    train |= {"base_steps": 1_000_000, "updates_per_step": 1.0}
    # Ten episodes tell a mean return well enough, but not a success rate.
    by_success = "until_success" in train or draft.train.until_success is not None
    return {"learner": _EXPERT_SAC, "train": train, "eval": {"episodes": 50 if by_success else 10}}


def _default_threshold(draft: Config, environment: GoalEnvironment) -> dict[str, Any]:
    if draft.train.until_return is not None or draft.train.until_success is not None:
        return {}
    if environment.interface.tasks.goal_size:
        return {"until_success": _EXPERT_SUCCESS}
    registered = None if draft.env.factory else find_spec(draft.env.id)
    changed = draft.env.kwargs or draft.env.wrappers
    if (
        registered is None
        or registered.reward_threshold is None
        or changed
        or environment.step_limit != registered.max_episode_steps
    ):
        raise InputError(
            f"an expert needs a threshold, and {draft.env.id} as set up here registers none. "
            "Give --until-return or --until-success."
        )
    return {"until_return": registered.reward_threshold}
