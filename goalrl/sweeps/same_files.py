"""These checks tell by content whether a stored run used the files that a sweep names now."""

from collections.abc import Callable, Mapping
from pathlib import Path

from goalrl.config.schema import Config
from goalrl.core.errors import InputError
from goalrl.datasets.reader import dataset_files
from goalrl.runs.input_files import input_digests
from goalrl.runs.stored_run import StoredRun
from goalrl.storage.files import joint_digest

_KINDS = {"demos.dataset": "other demonstrations", "init.run": "another --init run"}


def current_file_digests(
    config: Config, digest_of_files: Callable[[tuple[Path, ...]], str] = joint_digest
) -> dict[str, str]:
    """Return the current digests of the files that the config names, by config key."""
    digests = input_digests(config)
    if config.demos.dataset is not None:
        files = dataset_files(Path(config.demos.dataset), config.demos.fields)
        digests["demos.dataset"] = digest_of_files(files)
    if config.scene is not None:
        digests |= dict.fromkeys(config.scene.model_paths, str(config.scene.sha256))
    return digests


def stored_paths(stored: StoredRun, digests: Mapping[str, str]) -> dict[str, str]:
    """Return the run's paths for the files with these digests, or raise if its files differed."""
    known = [key for key in digests if key in stored.digests]
    for key in known:
        if stored.digests[key] != digests[key]:
            raise changed_file_error(stored, key)
    return {key: stored.settings[key] for key in known}


def changed_file_error(stored: StoredRun, key: str) -> InputError:
    """Return the error for a run that was trained on a different file than the one at `key`."""
    return InputError(
        f"{stored.folder} has {_KINDS.get(key, 'another model')}: {stored.settings.get(key)}, as "
        f"that was then. Choose another folder, or compare them with --grid {key}=A,B."
    )
