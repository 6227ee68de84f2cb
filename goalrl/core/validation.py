"""Validates a table into settings, or into an error that names the faulty key."""

from typing import Any, TypeVar

from pydantic import ValidationError

from goalrl.core.errors import InputError
from goalrl.core.settings import Settings

Kind = TypeVar("Kind", bound=Settings)


def validate_as(kind: type[Kind], table: dict[str, Any]) -> Kind:
    """Return the settings that a table describes, or raise an InputError that names a key."""
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        first, key = _most_informative_error(error, table)
        if first["type"] == "missing" and isinstance(first["loc"][-1], int):
            message = f"{key} = {first['input']!r}: that is too few numbers."
        elif first["type"] == "missing":
            message = f"{'env.id' if key == 'env' else key} is missing. Add it to the config."
        elif first["type"] == "value_error":
            cause = first["ctx"]["error"]
            message = str(cause) if isinstance(cause, InputError) else f"{key}: {cause}"
        elif first["type"] == "tuple_type":
            message = f"{key} = {first['input']!r}: write a list, in square brackets."
        elif first["type"] in ("model_type", "dict_type"):
            message = f"{key} must be a table of keys, as in [{key}], not {first['input']!r}."
        else:
            message = f"{key} = {first['input']!r}: {first['msg'][0].lower()}{first['msg'][1:]}."
        raise InputError(message) from error


def _most_informative_error(error: ValidationError, table: dict[str, Any]) -> tuple[Any, str]:
    """Return the most informative of pydantic's errors, and its dotted key.

    Where a key accepts several types, that is the error of the type which came nearest.
    """

    def key_of(fault: Any) -> list[str]:
        """Return the keys in an error's location, which also names the types that were tried."""
        found: Any = table
        keys = []
        for part in fault["loc"]:
            if part in (
                found
                if isinstance(found, dict)
                else range(len(found) if isinstance(found, list | tuple) else 0)
            ):
                found = found[part]
                keys.append(str(part))
        last = fault["loc"][-1:]
        lacking = fault["type"] == "missing" and not isinstance(last[0], int)
        return [*keys, *last] if lacking else keys

    faults = error.errors()
    first = key_of(faults[0])
    forms = [fault for fault in faults if key_of(fault)[: len(first)] == first]
    best = next((fault for fault in forms if not fault["type"].endswith("_type")), faults[0])
    best = best if faults[0]["type"].endswith("_type") else faults[0]
    return best, ".".join(key_of(best)) or "config"
