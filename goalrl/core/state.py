"""What a component hands to a checkpoint.

Each component spells out its own keys, which are the stored format. Adding, renaming or dropping
one needs a migration.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

StateDict = dict[str, Any]
"""Numbers, text, arrays, tensors and chunks, in lists and in dictionaries with text keys."""


class Stateful(Protocol):
    def state_dict(self) -> StateDict: ...

    def load_state_dict(self, state: StateDict) -> None: ...


class ChunkFile(NamedTuple):
    digest: str
    size: int


@dataclass
class Chunk:
    """A large piece of a state, which is written once and shared by all later checkpoints."""

    read: Callable[[], StateDict]
    file: ChunkFile | None = None
