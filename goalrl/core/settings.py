"""The base of every component's config."""

import json
from collections.abc import Iterator, Sequence
from types import NoneType
from typing import Annotated, Any, get_args

import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from goalrl.core.errors import suggest


def _storable(keywords: dict[str, Any]) -> dict[str, Any]:
    try:
        tomli_w.dumps(keywords)
        # Policies and checkpoints have them as JSON, which has no dates.
        json.dumps(keywords)
    except TypeError as error:
        raise ValueError(f"a run stores these as TOML, so use plain values. {error}") from error
    return keywords


Share = Annotated[float, Field(ge=0, le=1)]
Keywords = Annotated[dict[str, Any], AfterValidator(_storable)]
"""Arguments for the user's own code."""


class Settings(BaseModel):
    """A frozen group of config keys that refuses unknown ones."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, ser_json_inf_nan="constants"
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        cleared: dict[str, None] = {}
        for key, value in data.items():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}")
            kind = cls.model_fields[key].annotation
            # pydantic would read `true` as the number 1.
            if isinstance(value, bool) and kind not in (bool, bool | None):
                raise ValueError(f"{key} is not a switch, so it cannot be {str(value).lower()}")
            # TOML has no null. Where a key takes text, such as a folder's name, the word is text.
            optional = NoneType in get_args(kind) and str not in get_args(kind)
            if optional and isinstance(value, str) and value.lower() == "none":
                cleared[key] = None
        return data | cleared

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        """Keys that have no effect beside its other values, each group after the reason."""
        yield from ()
