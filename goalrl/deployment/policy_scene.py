"""A stored policy brings the scene that it runs in on a robot."""

from collections.abc import Mapping
from typing import Any

from goalrl.config.targets import changed_env_config
from goalrl.core.errors import InputError
from goalrl.environments.config import EnvConfig
from goalrl.environments.trust import check_stored_environment
from goalrl.rollout.policy import Policy


def scene_config(policy: Policy, overrides: Mapping[str, Any] | None = None) -> EnvConfig:
    """Return a policy's scene in simulation, and refuse a policy that has none."""
    if not isinstance(policy, Policy):
        raise InputError("give a policy from load_policy.")
    if not (stored := policy.env_config.simulated()).exists:
        raise InputError(
            "this policy learned from a dataset alone, so it has no scene to run in. Name the "
            "scene too, as in goalrl train MODEL --set scene.task=pick --offline --demos DATASET."
        )
    if stored.scene is None:
        raise InputError(
            f"a robot runs the policy of a scene, and this one learned on {stored.id}. Use goalrl "
            "eval with that environment."
        )
    check_stored_environment(stored, None if policy.trusted else stored)
    return changed_env_config(stored, overrides or {})
