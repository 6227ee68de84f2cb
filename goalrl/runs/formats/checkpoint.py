"""A checkpoint's files. It counts once `checkpoint.json` points to them, and not before."""

import hashlib
import json
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from goalrl.core.errors import InputError, TrainingError
from goalrl.core.protocols import Communicator
from goalrl.core.state import StateDict
from goalrl.storage.files import check_version, flush, replace_file, writing_into
from goalrl.storage.trees import load_tree, save_tree

FORMAT_VERSION = 1
POINTER = "checkpoint.json"
_FOLDER_NAME = re.compile(r"checkpoint-\d+-[0-9a-f]{8}")


def save_checkpoint(
    run: Path, env_steps: int, shared: StateDict, own: StateDict, communicator: Communicator
) -> None:
    """All ranks call this. `shared` is the same on all of them."""
    leading = communicator.rank == 0
    folder = run / f"checkpoint-{env_steps}-{secrets.token_hex(4)}"
    if leading:
        with writing_into(run):
            folder.mkdir()
    folder = communicator.gather(folder)[0]
    trees = {f"rank-{communicator.rank}": own} | ({"shared": shared} if leading else {})
    written: dict[str, str] | TrainingError
    try:
        with writing_into(run):
            written = {name: _write(folder, name, tree) for name, tree in trees.items()}
    except TrainingError as error:
        written = error
    answers = communicator.gather(written)
    if leading:
        _commit(folder, env_steps, answers)
    communicator.gather(None)


def _write(folder: Path, name: str, tree: StateDict) -> str:
    path = folder / f"{name}.safetensors"
    save_tree(path, tree)
    # safetensors makes its files private, which would keep a group from resuming the run.
    path.chmod(folder.stat().st_mode & 0o666)
    flush(path)
    return _digest(path)


def _commit(folder: Path, env_steps: int, answers: list[dict[str, str] | TrainingError]) -> None:
    run, digests = folder.parent, {}
    for answer in answers:
        if isinstance(answer, TrainingError):
            shutil.rmtree(folder, ignore_errors=True)
            raise answer
        digests.update(answer)
    pointer = {
        "format_version": FORMAT_VERSION,
        "folder": folder.name,
        "env_steps": env_steps,
        "ranks": len(answers),
        "sha256": digests,
    }
    with writing_into(run):
        flush(folder)
        replace_file(run / POINTER, json.dumps(pointer, indent=2).encode())
    remove_other_checkpoints(folder)


def remove_other_checkpoints(kept: Path) -> None:
    for other in kept.parent.iterdir():
        if other != kept and _FOLDER_NAME.fullmatch(other.name):
            shutil.rmtree(other, ignore_errors=True)


class Checkpoint:
    """The last complete checkpoint of a run, for reading."""

    def __init__(self, run: Path) -> None:
        path = run / POINTER
        with reading(path):
            pointer = json.loads(path.read_bytes())
            check_version(path, pointer["format_version"], FORMAT_VERSION)
            if not _FOLDER_NAME.fullmatch(pointer["folder"]):
                raise ValueError(f"it points to {pointer['folder']!r}")
            self.folder: Path = run / pointer["folder"]
            self.env_steps, self.ranks = int(pointer["env_steps"]), int(pointer["ranks"])
            self._digests = dict(pointer["sha256"])
            if self.ranks != len(self._digests) - 1:
                raise ValueError(f"its files are not those of {self.ranks} ranks")

    def read(self, name: str) -> StateDict:
        """`shared`, or one rank's, such as `rank-0`."""
        path = self.folder / f"{name}.safetensors"
        with reading(path):
            if _digest(path) != self._digests[name]:
                raise ValueError("its content is not what was written")
            return load_tree(path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"the checkpoint is damaged: {path}: {getattr(error, 'strerror', None) or cause}. "
            "Restore it from a copy, or train in a new folder. The policy files do not need it."
        ) from error


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
