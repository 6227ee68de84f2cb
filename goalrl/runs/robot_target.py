"""With `--init`, a robot file is a target: the earlier run's scene, on that robot."""

import os
from collections.abc import Mapping
from typing import Any

from goalrl.config.draft import Draft, read_draft
from goalrl.config.tables import Table
from goalrl.config.value_sources import TARGET
from goalrl.core.errors import InputError
from goalrl.environments.config import ROBOT
from goalrl.environments.robots.robot_file import is_robot_file, read_robot_file
from goalrl.runs.formats.policy_file import load_policy
from goalrl.storage.paths import user_path
from goalrl.storage.toml_tables import read_toml


def read_robot_draft(target: object, overrides: Mapping[str, Any]) -> Draft | None:
    """Return the draft of a run on a robot, or None without a robot file and an earlier run."""
    if "init.run" not in overrides or not isinstance(target, str | os.PathLike):
        return None
    path = user_path(target)
    if not (path.suffix.lower() == ".toml" and is_robot_file(read_toml(path))):
        return None
    trusted = overrides.get("init.trust_code") is True
    earlier = load_policy(overrides["init.run"], trust_code=trusted).env_config
    if earlier.scene is None:
        raise InputError(f"a robot runs a scene's policy, and this one learned on {earlier.id}.")
    env: Table = {"id": earlier.id, "kwargs": {ROBOT: str(path.resolve())}, "one_instance": True}
    if (robot := read_robot_file(path)).twin is None:
        env["control_period"] = robot.ticks_in(earlier.scene.control_period or 0) / robot.rate
    scene = {"file": earlier.scene.file, "sha256": earlier.scene.sha256}
    table = {"env": env, "scene": scene, "exploration": {"random_actions": 0.0}}
    draft = read_draft(None, overrides, (table, TARGET))
    with_model = draft.config.with_env(earlier.with_settings_of(draft.config.env))
    return Draft(draft.table, with_model, draft.sources)
