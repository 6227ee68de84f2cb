"""From a checkpoint back to a trainer, if the two are the same run."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

from goalrl.core.errors import InputError
from goalrl.core.protocols import Communicator
from goalrl.core.state import StateDict
from goalrl.runs.formats.checkpoint import Checkpoint, reading
from goalrl.storage.tables import dotted
from goalrl.config.schema import Config
from goalrl.training.trainer import Trainer
from goalrl.config.validation import validate

# What says how long a run goes on, or where and how it is watched, but not what it learns.
FREE_KEYS = frozenset(
    {
        "demos.dataset",
        "env.check",
        "env.subprocesses",
        "eval.interval",
        "train.base_steps",
        "train.checkpoint_interval",
        "train.device",
        "train.stall_seconds",
        "train.steps",
        "train.threads",
        "train.until_return",
        "train.until_success",
    }
)


def continuing(config: Config, checkpoint: Checkpoint, shared: StateDict) -> Config:
    """`config`, with the stored budget if it has none. Refuses one that is another run's."""
    table, run = shared["config"], checkpoint.folder.parent
    # Validating imports the learner, so only one that the user's config names too.
    if table["learner"]["name"] == config.learner.name:
        table = validate(table).to_table()
    stored, given = _identity(table), _identity(config.to_table())
    for key in ("learner.name", *stored, *given):
        if stored.get(key) != given.get(key):
            was, now = (json.dumps(one.get(key), default=str) for one in (stored, given))
            raise InputError(
                f"{run} holds another run: it has {key} = {was}, not {now}. "
                "Set that as it was, or choose another folder."
            )
    if (dataset := table["demos"].get("dataset")) != config.demos.dataset:
        warnings.warn(
            f"the run goes on with the demonstrations it has from {dataset}.", stacklevel=1
        )
    budget = table["train"]["steps"]
    steps = config.train.steps or budget
    if steps < min(budget, checkpoint.env_steps):
        raise InputError(
            f"{run} has taken {checkpoint.env_steps:,} steps, so it cannot end at {steps:,}. "
            "--steps is the run's total."
        )
    return config.with_train(steps=steps)


def restore(
    trainer: Trainer, checkpoint: Checkpoint, shared: StateDict, communicator: Communicator
) -> None:
    found = json.loads(json.dumps(trainer.components.policy.interface.describe()))
    for key, stored in shared["interface"].items():
        if found[key] != stored:
            raise InputError(
                f"the environment has changed: the run has other {key.replace('_', ' ')} "
                "settings. Restore the environment, or train in a new folder."
            )
    try:
        with reading(checkpoint.folder):
            trainer.load_shared_state(shared["trainer"])
    except RuntimeError as error:
        raise InputError(f"the learner has changed since the run was saved: {error}") from error
    rank, size = communicator.rank, communicator.size
    if checkpoint.ranks == size:
        trainer.load_state_dict(checkpoint.read(f"rank-{rank}"))
        return
    # Fewer ranks each take several old ones' experience. More ranks share one's among them.
    groups = min(checkpoint.ranks, size)
    sources = range(rank % groups, checkpoint.ranks, groups)
    share = slice(rank // groups, None, len(range(rank % groups, size, groups)))
    trainer.inherit([checkpoint.read(f"rank-{source}") for source in sources], share)


def _identity(table: Mapping[str, Any]) -> dict[str, Any]:
    identity = dict(dotted(table))
    # Only whether there was a dataset, since its episodes are in the checkpoint.
    identity["demos.dataset given"] = "demos.dataset" in identity
    identity["env.id"] = "a factory" if identity.get("env.factory") else identity["env.id"]
    identity["env.id"] = identity["env.id"].rpartition(":")[2]
    return {key: value for key, value in identity.items() if key not in FREE_KEYS}
