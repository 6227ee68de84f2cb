"""The base of every component's config."""

from typing import Annotated, Any

import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from goalrl.core.errors import suggest


def _storable(keywords: dict[str, Any]) -> dict[str, Any]:
    try:
        tomli_w.dumps(keywords)
    except TypeError as error:
        raise ValueError(f"a run stores these as TOML, so use plain values. {error}") from error
    return keywords


Share = Annotated[float, Field(ge=0, le=1)]
Keywords = Annotated[dict[str, Any], AfterValidator(_storable)]
"""Arguments for the user's own code."""


class Settings(BaseModel):
    """A frozen group of config keys that refuses unknown ones."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        for key, value in data.items() if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}")
            # pydantic would read `true` as the number 1.
            if isinstance(value, bool) and cls.model_fields[key].annotation not in (
                bool,
                bool | None,
            ):
                raise ValueError(f"{key} is not a switch, so it cannot be {str(value).lower()}")
        return data
