"""Names for the entries of an environment's flat observation and goal, such as `tool.position`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from goalrl.core.errors import InputError, suggest

Entries = Iterable[int | str]
"""Each item is an index, a name, or a name with an index or a slice, as in `tool.position[0:2]`."""
_SELECTION = re.compile(r"(?P<name>.+)\[(?:(?P<index>\d+)|(?P<start>\d*):(?P<stop>\d*))\]")


class EntryNames(NamedTuple):
    """This translates between the names and the indices of one vector's entries."""

    vector: str
    """This is what messages call the vector: "observation" or "goal"."""
    indices_by_name: Mapping[str, Sequence[int]] = {}

    def indices(self, entries: Entries, where: str) -> tuple[int, ...]:
        """Return the indices of the entries. An error's message begins with `where`."""
        groups = (self._named(item, where) if isinstance(item, str) else [item] for item in entries)
        return tuple(index for group in groups for index in group)

    def label(self, index: int) -> str:
        """Return the words for an entry in a message: its index, and its name if it has one."""
        name = self.name_of(index)
        return f"entry {index}" + f" ({name})" * (name is not None)

    def name_of(self, index: int) -> str | None:
        """Return the name and selection that stand for one entry, or None if it has no name."""
        for name, indices in self.indices_by_name.items():
            if index in indices:
                return f"{name}[{list(indices).index(index)}]"
        return None

    def _named(self, text: str, where: str) -> Sequence[int]:
        """Return the indices that a name stands for, with any selection after it."""
        known = self.indices_by_name
        if text in known:
            return known[text]
        selection = _SELECTION.fullmatch(text)
        name = selection["name"] if selection else text
        if selection is None or name not in known:
            hint = suggest(name, known) if known else "Its entries have no names, so give indices."
            raise InputError(f"{where}: the {self.vector} has no entry {name!r}. {hint}")
        size = len(known[name])
        start = int(selection["index"] or selection["start"] or 0)
        stop = start + 1 if selection["index"] else int(selection["stop"] or size)
        if not start < stop <= size:
            raise InputError(f"{where}: {text!r} is not among the {size} entries of {name!r}.")
        return known[name][start:stop]
