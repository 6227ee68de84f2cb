"""What can be said about a scene. Whatever is left as None gets measured."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

Point = tuple[float, float, float]
Corner = Annotated[tuple[float, ...], Field(min_length=2, max_length=3)]
"""x, y and z. Without z, the height at which the body starts."""
Range = tuple[float, float]
Factors = tuple[PositiveFloat, PositiveFloat]
Names = Annotated[tuple[str, ...], Field(min_length=1)]

BY_BODY = ("goal_low", "goal_high", "start_low", "start_high", "tolerance")
"""One value for all that is moved, or a table with one for each."""
_SIZES = {"box": 3, "cylinder": 2, "sphere": 1}
_MOST_LISTED = 12


class SceneError(ValueError):
    """The model or its settings cannot make a scene."""


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ObjectSettings(_Table):
    shape: Literal["box", "cylinder", "sphere"] = "box"
    size: PositiveFloat | tuple[PositiveFloat, ...]
    """Half sizes, as MuJoCo has them."""
    mass: PositiveFloat | None = None
    friction: PositiveFloat = 0.5
    position: Point | None = None

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if isinstance(self.size, tuple) and len(self.size) not in (1, _SIZES[self.shape]):
            raise ValueError(f"a {self.shape}'s size is one number, or {_SIZES[self.shape]}")
        return self


class Randomization(_Table):
    """Ranges of factors on the model's own values."""

    mass: Factors | None = None
    friction: Factors | None = None
    damping: Factors | None = None
    gain: Factors | None = None

    @property
    def ranges(self) -> dict[str, Range]:
        return {name: ends for name, ends in self if ends is not None}

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        for name, (low, high) in self.ranges.items():
            if low > high:
                raise ValueError(f"{name} runs from {low} to {high}. Put the lower factor first")
        return self


class SceneSettings(_Table):
    file: str
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    move: str | Names | None = None
    tool: str | None = None
    tool_offset: Point | None = None
    objects: Mapping[str, ObjectSettings] = Field(default_factory=dict)
    floor: bool | None = None
    floor_height: float | None = None
    gravity_compensation: bool = True

    goal_low: Corner | Mapping[str, Corner] | None = None
    goal_high: Corner | Mapping[str, Corner] | None = None
    start_low: Corner | Mapping[str, Corner] | None = None
    start_high: Corner | Mapping[str, Corner] | None = None
    tolerance: PositiveFloat | Mapping[str, PositiveFloat] | None = None
    orientation: bool = False
    turn: Annotated[float, Field(gt=0, le=3.1416)] = 0.8
    angle_tolerance: PositiveFloat = 0.25
    start_pose: Mapping[str, float | tuple[float, ...]] | None = None

    control: Literal["tool", "joints"] | None = None
    control_period: Annotated[float, Field(gt=0, le=10)] | None = None
    actuators: Names | None = None
    control_ranges: Mapping[str, Range] | None = None
    joint_steps: PositiveFloat | Mapping[str, PositiveFloat] | None = None
    tool_step: PositiveFloat | None = None
    tool_low: Point | None = None
    tool_high: Point | None = None
    upright: bool | None = None
    servos: Mapping[str, Factors] | None = None
    armature: Mapping[str, PositiveFloat] | None = None
    sensors: tuple[str, ...] | None = None
    randomize: Randomization = Randomization()

    @property
    def moved(self) -> tuple[str, ...]:
        return (self.move,) if isinstance(self.move, str) else self.move or ()

    def of(self, key: str, name: str) -> Any:
        """For a key that takes one value, or a table of them by name."""
        value = getattr(self, key)
        return value.get(name) if isinstance(value, Mapping) else value

    def filled(self, **values: Any) -> Self:
        """With those of the values that nobody has set."""
        unset = {key: value for key, value in values.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)


def unknown(key: str, kind: str, name: str, known: Iterable[str]) -> SceneError:
    known = list(dict.fromkeys(known))
    alike = [one for one in known if name.lower() in one.lower()]
    near = list(dict.fromkeys([*get_close_matches(name, known, n=5, cutoff=0.5), *alike]))
    hint = f"Near names: {listed(near)}" if near else f"There is: {listed(known) or 'none'}"
    return SceneError(f"scene.{key}: unknown {kind} {name!r}. {hint}.")


def listed(names: list[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(map(repr, names[:_MOST_LISTED])) + f" and {rest} more" * (rest > 0)
