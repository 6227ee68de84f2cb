"""The records that each job leaves in run.json and config.toml: its ranks, versions and code."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from goalrl.config.schema import Config
from goalrl.config.validation import learner_modules
from goalrl.datasets.reader import dataset_digest, locate
from goalrl.environments.make_env import defining_modules
from goalrl.environments.versions import package_versions, warn_of_other_versions
from goalrl.runs.formats.description import read_description, write_description
from goalrl.runs.input_files import input_digests
from goalrl.runs.user_code import Code, changed_modules, describe_change, describe_code
from goalrl.storage.files import replace_file, writing_into
from goalrl.storage.toml_tables import dotted
from goalrl.training.factories.policy_factory import learner_kernels


def record_first_job(folder: Path, config: Config, ranks: int, code: Code, given: Config) -> None:
    """Write a new run's run.json and config.toml. `given` is the config from before discovery."""
    before, dataset = dict(dotted(given.to_table())), config.demos.dataset
    measured = {
        key: before.get(key) for key, now in dotted(config.to_table()) if before.get(key) != now
    }
    digest = None if dataset is None else dataset_digest(locate(dataset), config.demos.fields)
    description: dict[str, Any] = _describe_job(config, ranks, code) | {
        "resumed": [],
        "dataset_sha256": digest,
        "stopped": False,
        "measured": measured,
        "kept_tables": [],
        "restated_keys": [],
        "ended": False,
        "input_sha256": input_digests(config),
    }
    with writing_into(folder):
        # run.json comes first, since it is what makes the folder a run that may be resumed.
        write_description(folder, description)
        replace_file(folder / "config.toml", config.to_toml().encode())


def record_resumed_job(
    folder: Path, config: Config, ranks: int, code: Code | None, resumed_at: int
) -> None:
    """Add a job to run.json, and rewrite config.toml. A job that takes no step has no `code`."""
    description = read_description(folder)
    warn_of_other_versions(description["versions"])
    earlier_jobs = [description, *description["resumed"]]
    if code is None:
        code = earlier_jobs[-1]["code"]
    elif resumed_at == 0 and not config.demos.dataset:
        # The run keeps nothing that the code of the earlier jobs did.
        for job in earlier_jobs:
            job["code"] = code
    description["resumed"].append({"env_steps": resumed_at, **_describe_job(config, ranks, code)})
    with writing_into(folder):
        # run.json comes last, since it says which format config.toml has.
        replace_file(folder / "config.toml", config.to_toml().encode())
        write_description(folder, description | {"stopped": False, "ended": False})


def record_early_end(folder: Path, how: Literal["stopped", "ended"]) -> None:
    """Record that a signal stopped the run or a callback ended it, so that it is not a crash."""
    with writing_into(folder):
        write_description(folder, read_description(folder) | {how: True})


def describe_run_code(config: Config, callback_modules: Iterable[str] = ()) -> Code:
    """Return the record of the user's code in a run, which loading the config has imported."""
    named = learner_modules(config.to_table()) | config.env.modules | config.training_modules
    return describe_code(named, [*callback_modules, *defining_modules(config.env)])


def warn_of_changed_code(folder: Path, code: Code) -> None:
    """Warn if any of the user's modules has changed since the run's last job."""
    description = read_description(folder)
    before = [description, *description["resumed"]][-1]["code"]
    if changed := changed_modules(before, code):
        warnings.warn(
            f"your code has changed since {folder} was trained: "
            f"{describe_change(before, changed)}. What it has learned so far is from the old code.",
            stacklevel=1,
        )


def _describe_job(config: Config, ranks: int, code: Code) -> dict[str, Any]:
    """Return what run.json records of every job."""
    kernels = learner_kernels(config)
    return {
        "ranks": ranks,
        "products": kernels.name if kernels else "plain autograd",
        "versions": package_versions(config.env),
        "code": code,
    }
