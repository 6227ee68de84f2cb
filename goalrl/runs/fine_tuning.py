"""Fine-tuning from the run that `--init` names. Only tensors are read, so none of its code runs."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from goalrl.config.schema import Config
from goalrl.config.tables import Table
from goalrl.core.errors import InputError
from goalrl.core.state import StateDict
from goalrl.environments.config import NO_ENVIRONMENT
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.learners.base import Learner
from goalrl.nn.optimizer import Optimizer
from goalrl.nn.targets import TargetNetwork
from goalrl.rollout.compatibility import compared_spaces
from goalrl.rollout.policy import Policy
from goalrl.runs.formats.checkpoint import POINTER, Checkpoint, reading_checkpoint
from goalrl.runs.formats.policy_file import locate_policy, reading_policy


def start_from_policy(config: Config, policy: Policy) -> None:
    """Load the `--init` run's weights into a policy. Refuse other spaces, tasks or networks."""
    path = locate_policy(str(config.init.run), False, config.init.trust_code)
    with reading_policy(path) as (description, weights):
        stored, stored_spec = (
            description["config"],
            EnvironmentSpec.from_description(description["interface"]),
        )
        _check_same_spaces(path, stored_spec, policy, stored["env"]["id"] != NO_ENVIRONMENT)
        learner_name = stored["learner"]["name"]
        keys = config.learner.architecture_keys(stored["learner"])
        _check_same_settings(path, "learner", config, stored, keys)
        _check_same_settings(path, "replay", config, stored, ["history"])
        for agent in policy.agents:
            agent_learner = config.agents.get(agent, config.learner)
            stored_learner = stored.get("agents", {}).get(agent, stored["learner"])
            _check_same_settings(
                path,
                "learner",
                config.model_copy(update={"learner": agent_learner}),
                {"learner": stored_learner},
                agent_learner.architecture_keys(stored_learner),
            )
    if _shapes(weights) != _shapes(policy.weights.state_dict()):
        raise InputError(
            f"--init: the actor of {path}, from {learner_name}, does not fit this "
            f"{config.learner.name}. Set the learner and its options as they were."
        )
    policy.weights.load_state_dict(weights)
    policy.check_weights()


def start_learner(config: Config, policy: Policy, learner: Learner[Any]) -> None:
    """Give the learner the policy's actor and, from a run folder, its checkpoint's critics.

    The optimizers start anew, and the target networks become copies of the loaded networks.
    """
    folder = Path(str(config.init.run))
    if (folder / POINTER).exists():
        checkpoint = Checkpoint(folder)
        shared = checkpoint.read()
        with reading_checkpoint(checkpoint.folder):
            stored, name = shared["trainer"]["learner"], shared["config"]["learner"]["name"]
        if name == config.learner.name and _shapes(stored) == _shapes(learner.state_dict()):
            skipped = tuple(
                f"{part_name}."
                for part_name, part in learner.named_modules()
                if isinstance(part, Optimizer)
            )
            skipped += config.learner.fixed_parameters()
            kept = {key: value for key, value in stored.items() if not key.startswith(skipped)}
            learner.load_state_dict(kept, strict=False)
        else:
            warnings.warn(f"{folder} has other critics, so these start anew.", stacklevel=1)
    learner.acting.load_state_dict(policy.acting.state_dict())
    for part in learner.modules():
        if isinstance(part, TargetNetwork):
            part.hard_update()


def _check_same_settings(
    path: Path, table: str, config: Config, stored: Table, keys: list[str]
) -> None:
    """Refuse a config that differs from the `stored` one in these keys of a table."""
    present, fields = config.to_table()[table], type(getattr(config, table)).model_fields
    for key in keys:
        # The stored table lacks the keys that its kind of learner does not have.
        before, now = stored[table].get(key, fields[key].default), present.get(key)
        if before != now:
            before, now = ("none" if value is None else value for value in (before, now))
            raise InputError(
                f"--init: {path} has {table}.{key} = {before}, not {now}. Set that as it was."
            )


def _shapes(tensors: StateDict) -> dict[str, Any]:
    """Return the shape of each tensor, by name."""
    return {name: np.shape(tensor) for name, tensor in tensors.items()}


def _check_same_spaces(
    path: Path, stored_spec: EnvironmentSpec, policy: Policy, exact: bool
) -> None:
    """Refuse a stored policy with other agents, spaces or tasks than the new one.

    Rewards, tolerances and dynamics may differ. The new policy also takes over the order of the
    dataset's fields, to be checked against the environment.
    """
    env_spec = policy.env_spec
    pairs: dict[str, tuple[Any, ...]] = {
        "agents": tuple(spec.team and spec.team.agents for spec in (stored_spec, env_spec)),
        **compared_spaces(stored_spec, env_spec.observation_space, env_spec.actions.space, exact),
        "tasks": (stored_spec.tasks.names, env_spec.tasks.names),
        "goal entries": (stored_spec.tasks.entries, env_spec.tasks.entries),
        "observed goal entries": (stored_spec.tasks.observed, env_spec.tasks.observed),
    }
    for kind, (old, new) in pairs.items():
        if old != new:
            raise InputError(f"--init: {path} learned on other {kind}: {old}, not {new}.")
    before, after = stored_spec.logged_fields, env_spec.logged_fields
    if before and after and before.names != after.names and set(before.names) == set(after.names):
        raise InputError(
            f"--init: {path} observes its fields in another order. Set demos.fields.observation "
            f"to {before.names}."
        )
    env_spec.expected_fields = before
