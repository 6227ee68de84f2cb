"""`goalrl train` proves a scene once for a run: on one rank, and not again on resuming.

A scene is an environment that is built from a MuJoCo model file. Its proof is the checks and the
scripted trial that show that it can be solved.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from goalrl.config.schema import Config
from goalrl.config.tables import Table
from goalrl.core.protocols import Communicator
from goalrl.core.stdout_redirect import output_to_stderr
from goalrl.parallel.communicator import sharing_input_errors
from goalrl.runs.formats.checkpoint import POINTER
from goalrl.runs.formats.description import holds_run, read_config_table
from goalrl.runs.load_config import load_with_size


def load_on_all_ranks(
    target: str | None,
    overrides: Mapping[str, Any],
    expert: bool,
    communicator: Communicator,
    resumed: Path | None,
) -> Config:
    """Return the config that `load_config` does. `resumed` is the folder of a run to go on with.

    Only a proof that took a cure is repeated, since the other settings follow from the cure.
    """
    with sharing_input_errors(communicator), output_to_stderr():
        stored = _stored_scene(resumed)
        prove = communicator.rank == 0 and (stored is None or stored.get("proof") == "cured")
        config, _ = load_with_size(target, overrides, expert, prove=prove)
    if config.scene is None:
        return config
    first = communicator.gather(config.scene)[0]
    with sharing_input_errors(communicator), output_to_stderr():
        if first.proof == "cured" and not prove:
            config, _ = load_with_size(target, overrides, expert)
    assert config.scene is not None
    record = first.to_table() if stored is None else stored
    verdict = {"proof": record.get("proof"), "notes": tuple(record.get("notes", ())) or None}
    return config.with_env(config.env.with_scene(config.scene.model_copy(update=verdict)))


def _stored_scene(folder: Path | None) -> Table | None:
    """Return the `scene` table of the run that is saved in a folder, or None if there is none."""
    if folder is None or not (holds_run(folder) and (folder / POINTER).exists()):
        return None
    scene: Table | None = read_config_table(folder).get("scene")
    return scene
