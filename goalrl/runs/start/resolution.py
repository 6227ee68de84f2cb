"""Step 1 of a start: resolve the arguments of `train` or `resume` to a config."""

from pathlib import Path
from typing import Any

import gymnasium

from goalrl.config.schema import Config
from goalrl.config.tables import merge
from goalrl.config.targets import named_environment
from goalrl.config.validation import learner_modules, validate_whole
from goalrl.core.errors import InputError
from goalrl.core.user_code.imports import refuse_untrusted
from goalrl.environments.config import Environment, Source
from goalrl.environments.trust import check_stored_environment
from goalrl.environments.vector.autoreset import Vector
from goalrl.runs.formats.description import holds_run, read_config_table
from goalrl.runs.load_config import load_config


def resolve_config(config: Config | Environment | Vector) -> Config:
    """Return the config that `train` was given, or the default one for an environment."""
    if isinstance(config, gymnasium.Env | gymnasium.vector.VectorEnv):
        return load_config(config)
    if not isinstance(config, Config):
        raise InputError(f"train takes a config: goalrl.train(goalrl.load_config({config!r})).")
    return config


def resolve_stored_config(
    folder: Path, changes: dict[str, Any], env: Source | None, trust_code: bool
) -> Config:
    """Return a run's stored config, with those `changes` to its train table that are not None."""
    if not holds_run(folder):
        raise InputError(f"{folder} holds no run to resume. Name the folder that train wrote.")
    given = {key: value for key, value in changes.items() if value is not None}
    table = merge(read_config_table(folder), {"train": given})
    if not trust_code:
        # Validation imports the learner, so this check comes first.
        refuse_untrusted(learner_modules(table), env)
    config = validate_whole(table).with_model_in(folder).with_source(env)
    if (wrong_unit := "steps" if config.offline else "updates") in given:
        kind = (
            "is offline, so give --updates" if config.offline else "is not offline, so give --steps"
        )
        raise InputError(f"{folder} {kind} in place of --{wrong_unit}.")
    if not trust_code:
        refuse_untrusted(config.training_modules, env)
        check_stored_environment(config.env, config.env, named_environment(env))
    return config
