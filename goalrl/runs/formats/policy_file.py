"""Saves and loads a policy as one safetensors file.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from goalrl.config.schema import Config
from goalrl.config.validation import learner_modules, validate
from goalrl.core.errors import InputError
from goalrl.core.state import StateDict
from goalrl.core.user_code.imports import refuse_untrusted
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.nn.policies.behavior import MOST_SIMULATIONS
from goalrl.rollout.policy import Policy
from goalrl.runs.formats.migrations import FORMAT_VERSION, check_version, migrate
from goalrl.runs.formats.policy_digest import (
    DIGEST,
    check_digest,
    check_without_digest,
    policy_digest,
)
from goalrl.runs.formats.policy_paths import with_paths_from, without_paths
from goalrl.storage.files import replace_file
from goalrl.storage.links import require_inside
from goalrl.storage.paths import user_path
from goalrl.training.factories.policy_factory import build_policy


def policy_path(folder: Path, *, best: bool) -> Path:
    """Return the path of a run's best or latest policy file."""
    return folder / f"policy-{'best' if best else 'latest'}.safetensors"


def save_policy(
    path: Path,
    weights: StateDict,
    env_spec: EnvironmentSpec,
    config: Config,
    env_steps: int,
    versions: dict[str, str],
) -> None:
    """Replace a policy file atomically. It gets the weights and all that it takes to use them."""
    description = {
        "format_version": FORMAT_VERSION,
        "env_steps": env_steps,
        "versions": versions,
        "config": without_paths(config.to_table()),
        "interface": env_spec.describe(),
    }
    # safetensors refuses weights that are tied or transposed.
    copies = {name: tensor.contiguous().clone() for name, tensor in weights.items()}
    description[DIGEST] = policy_digest(description, copies)
    replace_file(path, safetensors.torch.save(copies, {"goalrl": json.dumps(description)}))


def load_policy(
    run: str | os.PathLike[str],
    *,
    best: bool = False,
    trust_code: bool = False,
    simulations: int | None = None,
) -> Policy:
    """Load a trained policy from a run's folder or from a policy file.

    This imports neither MuJoCo nor MPI.

    Args:
        run: A run's folder, or the path of a policy file.
        best: Whether to load the policy with the best evaluation in place of the latest. This needs
            a run's folder.
        trust_code: Whether the policy, and any evaluation of it, may import the modules that the
            run names. Pass True only for a run that you trust.
        simulations: The number of simulations for each step of a policy that searches, such as
            MuZero's. The default is the number from training.

    Returns:
        The policy. Call it with an observation to get an action.

    Raises:
        InputError: There is no such policy, its file is damaged or of a newer format, it needs
            `trust_code`, or `simulations` is out of range or the policy does not search.
    """
    return read_policy(run, best, trust_code, None, simulations)


def read_policy(
    run: str | os.PathLike[str],
    best: bool,
    trust_code: bool,
    env: str | None,
    simulations: int | None = None,
) -> Policy:
    """Load a policy as `load_policy` does. The module of the user's `env` is trusted."""
    path = locate_policy(run, best, trust_code)
    with reading_policy(path) as (description, weights):
        if not trust_code:
            refuse_untrusted(learner_modules(description["config"]), env)
        config = validate(description["config"]).with_model_in(path.parent)
        if config.scene is not None and not trust_code:
            require_inside(path.parent, path.parent / config.scene.stored_name)
        policy = build_policy(config, EnvironmentSpec.from_description(description["interface"]))
        policy.versions = dict(description["versions"])
    try:
        policy.weights.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the network that it names: {error}") from error
    policy.check_weights()
    if simulations is not None:
        if not (isinstance(simulations, Integral) and 0 <= simulations <= MOST_SIMULATIONS):
            raise InputError(
                f"simulations are from 0 to {MOST_SIMULATIONS:,}, not {simulations!r}."
            )
        policy.behavior.search_with(int(simulations))
    policy.trusted = trust_code
    return policy


def locate_policy(run: str | os.PathLike[str], best: bool, trust_code: bool) -> Path:
    """Return the policy file that `run` names or holds. Only a trusted run may hold a link."""
    path = user_path(run)
    if not path.exists():
        raise InputError(f"there is no run folder at {path}. Name the folder that train wrote.")
    if best and path.is_file():
        raise InputError(f"{path} is one policy. To choose the best, name its run folder.")
    if path.is_dir():
        path = policy_path(folder := path, best=best)
        if not trust_code:
            require_inside(folder, path)
        if not path.exists():
            raise InputError(f"{run} holds no policy. A run saves one at its first evaluation.")
    return path


@contextmanager
def reading_policy(path: Path) -> Iterator[tuple[dict[str, Any], StateDict]]:
    """Yield a policy file's description and weights, checked and migrated to the present format.

    If the block finds a key missing or a value malformed, the file is reported as damaged.
    """
    try:
        with safetensors.safe_open(path, "pt") as file:
            description = json.loads(file.metadata()["goalrl"])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version = check_version(path, description["format_version"])
        check_digest(description, weights)
        description = migrate("policy", description | {"weights": dict(weights)}, version)
        if DIGEST not in description:
            check_without_digest(path, description, weights)
        description["config"] = with_paths_from(path.parent, description["config"])
        yield description, description["weights"]
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a goalrl policy: {error}") from error
