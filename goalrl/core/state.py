"""What a component hands to a checkpoint."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, ClassVar

StateDict = dict[str, Any]


class Stateful:
    """`saved` names the attributes that change during a run.

    Each is plain data (numbers, text, arrays, and lists and dictionaries of them), or has a
    `state_dict` of its own. The names, less a leading underscore, are part of the stored format.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> StateDict:
        values = {name.lstrip("_"): getattr(self, name) for name in self._saved_names()}
        return {
            key: value.state_dict() if hasattr(value, "state_dict") else value
            for key, value in values.items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name in self._saved_names():
            present, key = getattr(self, name), name.lstrip("_")
            # The part of an option that is off may be newer than the checkpoint.
            stored = state.get(key) if present is None else state[key]
            if hasattr(present, "load_state_dict"):
                present.load_state_dict(stored)
            else:
                setattr(self, name, deepcopy(stored))

    def _saved_names(self) -> list[str]:
        """A subclass adds to those of its bases."""
        return [name for kind in type(self).__mro__ for name in vars(kind).get("saved", ())]
