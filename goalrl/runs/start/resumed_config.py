"""The config with which a saved run resumes, and the checks that it describes that same run."""

import json
import warnings
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from goalrl.config.schema import Config
from goalrl.config.tables import Table
from goalrl.config.validation import validate_whole
from goalrl.core.errors import InputError
from goalrl.datasets.reader import dataset_digest, locate
from goalrl.environments.scenes import is_model_key
from goalrl.evaluation.thresholds import StoppingRule
from goalrl.runs.dataset_settings import with_stored_dataset_settings
from goalrl.runs.formats.checkpoint import Checkpoint
from goalrl.runs.formats.description import read_description
from goalrl.runs.formats.missing_records import stored_dataset_digest, with_unrecorded_settings
from goalrl.runs.input_files import input_digests
from goalrl.storage.toml_tables import dotted

# These may change on resuming. They say how long a run goes on, or where it runs and how it is
# watched, but not what it learns. The paths of a scene's files may change too.
_CHANGEABLE_KEYS = frozenset(
    {
        "demos.allow_mismatch",
        "demos.dataset",
        "env.check",
        "env.subprocesses",
        "eval.interval",
        "eval.most_share",
        "init.trust_code",
        "learner.teacher",
        "scene.vision.backgrounds",
        "scene.notes",
        "scene.proof",
        "train.base_steps",
        "train.checkpoint_interval",
        "train.cores",
        "train.device",
        "train.label",
        "train.stall_seconds",
        "train.steps",
        "train.threads",
        "train.updates",
        "train.until_return",
        "train.until_success",
    }
)
# These never come from the stored config, since only the user may name code to run.
_KEYS_THAT_NAME_CODE = frozenset({"learner.name", "learner.network", "curriculum.name"})
_DEFAULTED_TABLES = ("learner", "replay", "exploration", "relay", "curriculum", "train", "eval")


def resumed_config(config: Config, checkpoint: Checkpoint, stored: Table) -> Config:
    """Return the config to resume with, which has the stored budget unless it sets another.

    Raises:
        InputError: The config describes another run than the `stored` one, or lowers the budget
            below what the run has already used.
    """
    folder, stated = checkpoint.run, config.stated
    # Validation imports the learner, which is safe only if the user's config names it too.
    if stored["learner"]["name"] == config.learner.name:
        stored_config = validate_whole(stored)
        stored = stored_config.to_table()
        config = with_stored_dataset_settings(config, stored_config)
        config = with_stored_defaults(config, stored, read_description(folder))
    _check_same_settings(folder, config, stored)
    rule = StoppingRule.of(stored)
    requested = (
        getattr(config.train, rule.unit)
        if f"train.{rule.unit}" in stated or not config.offline
        else None
    )
    if (total := requested or rule.budget) < min(rule.budget, checkpoint.env_steps):
        raise InputError(
            f"{folder} has taken {checkpoint.env_steps:,} {rule.unit}, so it cannot end at "
            f"{total:,}. --{rule.unit} is the run's total, not an amount to add."
        )
    return config.with_train(**{rule.unit: total})


def with_stored_defaults(config: Config, stored: Table, description: Table) -> Config:
    """Return the config with the stored values of the defaults that a run keeps on resuming.

    Those are the keys that discovery measured, and all keys of the `kept_tables` that the run's
    `description` lists. A key that the user has set stays as it is, unless a migration has restated
    its value.
    """
    measured = description["measured"] if config.discovers else {}
    # The default number of evaluation episodes follows from keys that may change.
    kept = {"eval.episodes", *measured, *description["kept_tables"]}
    restated = description["restated_keys"]
    fixed, table = config.typed | _CHANGEABLE_KEYS | _KEYS_THAT_NAME_CODE, config.to_table()
    fixed |= {key for key, _ in (*dotted(table), *dotted(stored)) if is_model_key(key)}

    def restore(prefix: str, values: Table, stored_values: Table) -> None:
        for name in {*values, *stored_values}:
            key, stored_value = f"{prefix}.{name}", stored_values.get(name)
            if name in stored_values and any(fnmatchcase(key, pattern) for pattern in restated):
                if key in config.typed and values.get(name) != stored_value:
                    warnings.warn(
                        f"the run goes on with {key} = {stored_value}. It was stored when that key "
                        "counted for each rank, and it now counts for all together.",
                        stacklevel=1,
                    )
                values[name] = stored_value
            elif isinstance(stored_value, dict) and isinstance(values.setdefault(name, {}), dict):
                restore(key, values[name], stored_value)
            elif key not in fixed and (key in kept or key.partition(".")[0] in kept):
                values[name] = stored_value
                # A scene has tables by name, in which nothing may be None.
                if stored_value is None and key.startswith("scene."):
                    del values[name]

    # Another model has other measurements, and is refused for its digest.
    digest = stored.get("scene", {}).get("sha256")
    scene = ["scene"] if config.scene is not None and config.scene.sha256 == digest else []
    for name in (*_DEFAULTED_TABLES, "agents", "self_imitation", *scene):
        restore(name, table.setdefault(name, {}), stored.get(name, {}))
    # Tasks refer to parts, so the two are kept together or not at all.
    if (measured or "tasks" in kept) and not (config.parts or config.tasks):
        table |= {name: stored[name] for name in ("parts", "tasks") if name in stored}
    whole = validate_whole(table)
    return whole.with_env(config.env.with_scene(whole.scene))


def check_same_dataset(folder: Path, config: Config, stored: Table) -> None:
    """Refuse a config that names other demonstrations than the run has learned from.

    The checkpoint holds the demonstrations, so the config may also name where they used to be.
    """
    before, now = stored["demos"].get("dataset"), config.demos.dataset
    if now is None or (now == before and not Path(now).exists()):
        return
    sources = config.demos.fields
    if stored_dataset_digest(folder, Path(before), sources) != dataset_digest(locate(now), sources):
        raise InputError(
            f"{folder} learns from the demonstrations that were at {before}, and those at {now} "
            "are not known to be the same. Name the old ones, or train in a new folder with --init."
        )


def _check_same_settings(folder: Path, config: Config, stored: Table) -> None:
    """Refuse a config that differs from the stored one in a key that may not change."""
    now = _identifying_settings(config.to_table())
    before = with_unrecorded_settings(_identifying_settings(stored), now)
    if before.get("init.run") != now.get("init.run") and _has_same_init_run(config, folder):
        before["init.run"] = now["init.run"]
    for key in ("learner.name", *before, *now):
        # A NaN equals itself only as text.
        if before.get(key) != now.get(key) and repr(before.get(key)) != repr(now.get(key)):
            old, new = (json.dumps(settings.get(key), default=str) for settings in (before, now))
            raise InputError(
                f"{folder} holds another run: it has {key} = {old}, not {new}. "
                "Set that as it was, or choose another folder."
            )


def _has_same_init_run(config: Config, folder: Path) -> bool:
    """Return whether `--init` names the files that the run began from, wherever they lie now."""
    digest = read_description(folder)["input_sha256"].get("init.run")
    return digest is not None and digest == input_digests(config).get("init.run")


def _identifying_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return, by dotted key, the settings that must not change on resuming."""
    settings = dict(dotted(table))
    # The dataset may move, since the checkpoint holds its episodes.
    settings["demos.dataset given"] = "demos.dataset" in settings
    settings["env.id"] = "a factory" if settings.get("env.factory") else settings["env.id"]
    settings["env.id"] = settings["env.id"].rpartition(":")[2]
    return {
        key: value
        for key, value in settings.items()
        if key not in _CHANGEABLE_KEYS and not is_model_key(key)
    }
