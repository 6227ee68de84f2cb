"""A policy as one safetensors file."""

import json
import os
from pathlib import Path

import safetensors
import safetensors.torch

from goalrl.core.errors import InputError
from goalrl.goals.interface import Interface
from goalrl.rollout.policy import Policy
from goalrl.training.building import build_policy
from goalrl.training.config import Config

FORMAT_VERSION = 1


def policy_path(folder: Path, *, best: bool) -> Path:
    return folder / f"policy-{'best' if best else 'latest'}.safetensors"


def save_policy(
    path: Path, policy: Policy, config: Config, env_steps: int, versions: dict[str, str]
) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        "env_steps": env_steps,
        "versions": versions,
        "config": config.to_table(),
        "interface": policy.interface.describe(),
    }
    content = safetensors.torch.save(
        policy.weights.state_dict(), {"goalrl": json.dumps(description)}
    )
    # Renamed into place, so that a reader never meets half a file.
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    partial.replace(path)


def load_policy(run: str | os.PathLike[str], *, best: bool = False) -> Policy:
    """The latest policy of a run folder, or its best. `run` may also be a policy file."""
    path = Path(run)
    if not path.exists():
        raise InputError(f"there is no run folder at {path}. Name the folder that train wrote.")
    if best and path.is_file():
        raise InputError(f"{path} is one policy. To choose the best, name its run folder.")
    if path.is_dir():
        path = policy_path(path, best=best)
        if not path.exists():
            raise InputError(f"{run} holds no policy. A run saves one at its first evaluation.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            description = json.loads(file.metadata()["goalrl"])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version = description["format_version"]
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a goalrl policy: {error}") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this goalrl reads up to {FORMAT_VERSION}. "
            "Upgrade goalrl."
        )
    config = Config.model_validate(description["config"])
    policy = build_policy(config, Interface.from_description(description["interface"]))
    policy.weights.load_state_dict(weights)
    return policy
