"""This is what all of a scene's tables of settings have in common."""

from pydantic import BaseModel, ConfigDict

Point = tuple[float, float, float]


class FrozenSettings(BaseModel):
    """This is the base of immutable settings that refuse unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
