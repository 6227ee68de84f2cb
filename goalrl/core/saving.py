"""Checkpointing the attributes that a user's class lists in `saved`."""

from collections import deque
from collections.abc import Container, Mapping
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np

from goalrl.core.errors import InputError
from goalrl.core.state import StateDict


class Saving:
    saved: ClassVar[tuple[str, ...]] = ()
    """The attributes that change during a run. A subclass's add to those of its bases."""


def saved_state(owner: Saving, without: Container[str] = ()) -> StateDict:
    """A copy, in the plain forms that a checkpoint holds."""
    return {key: _plain(getattr(owner, name)) for key, name in _keys(owner, without)}


def restore_saved(
    owner: Saving, state: StateDict, called: str, without: Container[str] = ()
) -> None:
    for key, name in _keys(owner, without):
        if key not in state:
            raise InputError(
                f"{called} has changed since the run was saved: it now saves {name!r}, which the "
                "checkpoint lacks."
            )
        present, value = getattr(owner, name), _rich(state[key])
        if hasattr(present, "load_state_dict"):
            present.load_state_dict(value)
        elif isinstance(present, dict) and isinstance(value, dict):
            # In place, so that a Counter or a defaultdict stays one.
            present.clear()
            present.update(value)
        else:
            setattr(owner, name, value)


def _keys(owner: Saving, without: Container[str]) -> list[tuple[str, str]]:
    listed = (vars(kind).get("saved", ()) for kind in type(owner).__mro__)
    # ("counts") is an easy slip for ("counts",).
    names = [name for own in listed for name in ([own] if isinstance(own, str) else own)]
    if missing := [name for name in names if not hasattr(owner, name)]:
        raise InputError(
            f"{type(owner).__name__} lists {missing[0]!r} in `saved`, and has no such attribute. "
            "Give it a first value."
        )
    return [(name.lstrip("_"), name) for name in names if name not in without]


def _plain(value: Any) -> Any:
    match value:
        case int() | float() | str() | None:
            return value
        case np.generic():
            return {"$scalar": np.array([value])}
        case bytes():
            return {"$bytes": value.hex()}
        case np.random.Generator():
            return {"$generator": _plain(value.bit_generator.state)}
        case list():
            return list(map(_plain, value))
        case tuple() | set():
            return {"$set" if isinstance(value, set) else "$tuple": list(map(_plain, value))}
        case deque():
            return {"$deque": list(map(_plain, value)), "most": value.maxlen}
        case Mapping() if all(isinstance(key, str) for key in value):
            return {key: _plain(item) for key, item in value.items()}
        case Mapping():
            return {"$pairs": [[_plain(_native(key)), _plain(one)] for key, one in value.items()]}
    return _plain(value.state_dict()) if hasattr(value, "state_dict") else deepcopy(value)


def _native(key: Any) -> Any:
    """An equal key without NumPy's scalars, each of which would be stored as an array."""
    if isinstance(key, tuple):
        return tuple(map(_native, key))
    return key.item() if isinstance(key, np.generic) else key


def _rich(value: Any) -> Any:
    match value:
        case list():
            return list(map(_rich, value))
        case {"$scalar": values}:
            return values[0]
        case {"$bytes": digits}:
            return bytes.fromhex(digits)
        case {"$generator": state}:
            bits = getattr(np.random, state["bit_generator"])()
            bits.state = state
            return np.random.Generator(bits)
        case {"$tuple": items}:
            return tuple(map(_rich, items))
        case {"$set": items}:
            return set(map(_rich, items))
        case {"$deque": items, "most": most}:
            return deque(map(_rich, items), most)
        case {"$pairs": pairs}:
            return dict(map(_rich, pairs))
        case dict():
            return {key: _rich(item) for key, item in value.items()}
    return deepcopy(value)
