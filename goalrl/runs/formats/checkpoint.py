"""Writes and reads checkpoints, which count only once `checkpoint.json` points to their files.

A chunk is a large piece of state, such as replay buffer rows, that is saved in a separate file and
reused by later checkpoints.
"""

import json
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError

from goalrl.core.errors import InputError, TrainingError
from goalrl.core.protocols import Communicator
from goalrl.core.state import Chunk, ChunkFile, StateDict
from goalrl.runs.formats.description import last_ranks, read_description
from goalrl.runs.formats.migrations import FORMAT_VERSION, check_version, migrate
from goalrl.storage.files import file_digest, flush, replace_file, writing_into
from goalrl.storage.links import require_inside
from goalrl.storage.lock import check_still_held
from goalrl.storage.trees import load_tree, save_tree

POINTER = "checkpoint.json"
CHUNKS = "checkpoint-chunks"
_FOLDER_NAME = re.compile(r"checkpoint-\d+-[0-9a-f]{8}")
_DIGEST = re.compile(r"[0-9a-f]{64}")


class _Written(NamedTuple):
    """The digests of the files that one rank has written, and of the chunks that they refer to."""

    digests: dict[str, str]
    chunks: list[str]


def save_checkpoint(
    run: Path, env_steps: int, shared: StateDict, local: StateDict, communicator: Communicator
) -> None:
    """Write a checkpoint into the folder `run`, and then remove the previous one.

    All ranks call this. `shared` is the same on all of them, and `local` is this rank's state.
    """
    is_leader = communicator.rank == 0
    folder = run / f"checkpoint-{env_steps}-{secrets.token_hex(4)}"
    if is_leader:
        with writing_into(run):
            folder.mkdir()
            (run / CHUNKS).mkdir(exist_ok=True)
    folder = communicator.gather(folder)[0]
    trees = {f"rank-{communicator.rank}": local} | ({"shared": shared} if is_leader else {})
    written: _Written | TrainingError
    try:
        with writing_into(run):
            written = _write(folder, trees, communicator.rank)
    except TrainingError as error:
        written = error
    outcomes = communicator.gather(written)
    if is_leader:
        _commit(folder, env_steps, outcomes)
    communicator.gather(None)


def _write(folder: Path, trees: dict[str, StateDict], rank: int) -> _Written:
    """Write each state tree as a file, and each of its chunks that is not on the disk yet."""
    chunks = []

    def write(name: str, tree: StateDict) -> str:
        path = folder / f"{name}.safetensors"
        save_tree(path, tree, save_chunk)
        # safetensors makes its files private, which would keep a group from resuming the run.
        # Some file systems, such as CIFS, have no modes to change.
        with suppress(OSError):
            path.chmod(folder.stat().st_mode & 0o666)
        flush(path)
        return file_digest(path)

    def save_chunk(chunk: Chunk) -> str:
        if chunk.file is None or chunk.file != _chunk_file(folder.parent, chunk.file.digest):
            # The file gets its final name only once it is complete.
            digest = write(draft := f"draft-{rank}", chunk.read())
            (folder / f"{draft}.safetensors").replace(_chunk_path(folder.parent, digest))
            chunk.file = _chunk_file(folder.parent, digest)
        chunks.append(chunk.file.digest)
        return chunk.file.digest

    digests = {name: write(name, tree) for name, tree in trees.items()}
    flush(folder.parent / CHUNKS)
    return _Written(digests, chunks)


def _commit(folder: Path, env_steps: int, outcomes: list[_Written | TrainingError]) -> None:
    """Point `checkpoint.json` to the new files, or remove them and raise if any rank failed."""
    run, digests, chunks = folder.parent, {}, set()
    for outcome in outcomes:
        if isinstance(outcome, TrainingError):
            # The write may have failed for lack of disk space, so free what it took.
            shutil.rmtree(folder, ignore_errors=True)
            if (run / POINTER).exists():
                Checkpoint(run).remove_others()
            raise outcome
        digests.update(outcome.digests)
        chunks.update(outcome.chunks)
    pointer = {
        "format_version": FORMAT_VERSION,
        "folder": folder.name,
        "env_steps": env_steps,
        "ranks": len(outcomes),
        "sha256": digests,
        "chunks": sorted(chunks),
    }
    with writing_into(run):
        flush(folder)
        replace_file(run / POINTER, json.dumps(pointer, indent=2).encode())
    Checkpoint(run).remove_others()


class Checkpoint:
    """The last complete checkpoint of a run.

    Attributes:
        run: The run's folder.
        folder: The checkpoint's folder within it.
        version: The format that the checkpoint was written in.
        env_steps: The step at which it was saved. In an offline run this counts updates.
        ranks: The number of learner ranks that saved it.
    """

    def __init__(self, run: Path) -> None:
        self.run, path = run, require_inside(run, run / POINTER)
        with reading_checkpoint(path):
            pointer = json.loads(path.read_bytes())
            self.version = check_version(path, pointer["format_version"])
            if not _FOLDER_NAME.fullmatch(pointer["folder"]):
                raise ValueError(f"it points to {pointer['folder']!r}")
            self.folder: Path = run / pointer["folder"]
            self.env_steps, self.ranks = int(pointer["env_steps"]), int(pointer["ranks"])
            self._digests = dict(pointer["sha256"])
            self._chunks = set(pointer["chunks"] if self.version > 1 else ())
            if self.ranks != len(self._digests) - 1:
                raise ValueError(f"its files are not those of {self.ranks} ranks")

    @property
    def has_earlier_format(self) -> bool:
        """Return whether reading this checkpoint migrates it."""
        return self.version < FORMAT_VERSION

    def read(self, ranks: Iterable[int] = ()) -> StateDict:
        """Return the shared state in the present format, with the states of the given `ranks`."""
        with reading_checkpoint(self.folder):
            shared, *rank_states = (
                self._load(self.folder / f"{name}.safetensors", self._digests[name])
                for name in ("shared", *(f"rank-{rank}" for rank in ranks))
            )
            # This number migrates config.toml too, and the two configs must stay alike.
            job_ranks = last_ranks(read_description(self.run)) if self.has_earlier_format else 1
            return migrate("checkpoint", shared | {"ranks": rank_states}, self.version, job_ranks)

    def remove_others(self) -> None:
        """Remove earlier and half-written checkpoints, and the chunks that only they used."""
        check_still_held(self.run)
        for other in self.run.iterdir():
            if other != self.folder and _FOLDER_NAME.fullmatch(other.name):
                shutil.rmtree(other, ignore_errors=True)
        for path in (self.run / CHUNKS).glob("*.safetensors"):
            if _DIGEST.fullmatch(path.stem) and path.stem not in self._chunks:
                with suppress(OSError):
                    path.unlink()

    def _load(self, path: Path, digest: str) -> StateDict:
        """Return the state tree in a file, after checking the file against its digest."""
        with reading_checkpoint(path):
            if file_digest(require_inside(self.run, path)) != digest:
                raise ValueError("its content is not what was written")
            return load_tree(path, self._open_chunk)

    def _open_chunk(self, digest: str) -> Chunk:
        """Return a chunk of this checkpoint, whose file is read only when it is needed."""
        if digest not in self._chunks or not _DIGEST.fullmatch(digest):
            raise ValueError(f"{POINTER} does not list its chunk {digest}")
        read = partial(self._load, _chunk_path(self.run, digest), digest)
        return Chunk(read, _chunk_file(self.run, digest))


@contextmanager
def reading_checkpoint(path: Path) -> Iterator[None]:
    """Turn an error from reading or using a checkpoint into an InputError that calls it damaged."""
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


def _chunk_file(run: Path, digest: str) -> ChunkFile:
    """Return a chunk's digest and present size, so that a removed or cut file is written again."""
    path = _chunk_path(run, digest)
    return ChunkFile(digest, path.stat().st_size if path.exists() else 0)


def _chunk_path(run: Path, digest: str) -> Path:
    """Return the path of a chunk's file."""
    return run / CHUNKS / f"{digest}.safetensors"
