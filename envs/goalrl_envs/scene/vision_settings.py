"""These settings give a scene cameras, and let its policy see through them."""

import os
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from goalrl_envs.scene.frozen_settings import FrozenSettings, Point

_Side = Annotated[int, Field(ge=16, le=512)]


class CameraSettings(FrozenSettings):
    """These settings describe a camera that the scene adds to the model.

    Attributes:
        parent: The body that carries the camera, such as the gripper's. The other keys are in that
            body's frame. By default the camera is fixed in the world.
        position: Where the camera is. By default calibration finds a place that sees the work.
        look_at: The point in the middle of the image. By default it is the middle of the work, or
            for a camera on the arm the end effector.
        up: The direction that is up in the image. By default it is the world's, in the start pose.
        fovy: The vertical field of view, in degrees as in MuJoCo. By default it is 45, or 80 for a
            camera on the arm.
    """

    parent: str | None = None
    position: Point | None = None
    look_at: Point | None = None
    up: Point | None = None
    fovy: Annotated[float, Field(ge=5, le=150)] | None = None

    @property
    def is_complete(self) -> bool:
        """Return whether calibration has nothing left to choose."""
        return None not in (self.position, self.look_at, self.up, self.fovy)

    @model_validator(mode="after")
    def _check_direction(self) -> Self:
        """Refuse a pose that leaves the camera's orientation open."""
        if self.position is not None and self.look_at is not None:
            forward = np.subtract(self.look_at, self.position)
            if not forward.any():
                raise ValueError("look_at has to differ from position")
            if self.up is not None and not np.cross(forward, self.up).any():
                raise ValueError("up cannot be the direction in which the camera looks")
        return self


class VisionSettings(FrozenSettings):
    """With these settings, a policy sees images in place of the objects' positions.

    Attributes:
        cameras: The cameras that the policy sees through, from `scene.cameras` or the model. By
            default they are all of `scene.cameras`. If there are none, one named "front" is added.
        size: The side of the square images in pixels, or their height and width.
        goal_picture: Whether the policy gets a picture of the scene as it should be, in place of
            the goal's numbers.
        rendering: With "fast", meshes lose their smallest triangles, and only some episodes have
            shadows. With "full", every triangle and shadow is drawn, which is slow without a GPU.
        backgrounds: A folder of your photographs, to cover the floor and the backdrop. They are
            used in half of the training episodes and in all others. By default patterns are drawn.
        position_error: The most by which a camera is out of place in an episode, in meters.
        angle_error: The most by which it is turned, in radians.
        hue_error: The most by which an object's hue differs from its color, as a fraction of the
            color wheel. With 0.5 it may have any hue.
        clutter: The most things that lie around the work in an episode. They are only drawn.
        look_steps: In training, the look and the cameras' errors are drawn again after so many
            steps, which keeps a network from memorizing episodes. By default they last an episode.
        visibility: This is calibration's record of the share of starts in which the cameras see
            the objects. The cameras are not checked again while it is set.
    """

    cameras: Annotated[tuple[str, ...], Field(min_length=1, max_length=8)] | None = None
    size: _Side | tuple[_Side, _Side] = 64
    goal_picture: bool = False
    rendering: Literal["fast", "full"] = "fast"
    backgrounds: str | None = None
    position_error: Annotated[float, Field(ge=0, le=0.5)] = 0.02
    angle_error: Annotated[float, Field(ge=0, le=0.5)] = 0.055
    hue_error: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    clutter: Annotated[int, Field(ge=0, le=20)] = 4
    look_steps: Annotated[int, Field(ge=1)] | None = None
    visibility: Annotated[float, Field(ge=0, le=1)] | None = None

    @property
    def sides(self) -> tuple[int, int]:
        """Return the images' height and width, however they were given."""
        return self.size if isinstance(self.size, tuple) else (self.size, self.size)

    @field_validator("cameras", mode="before")
    @classmethod
    def _read_one_name(cls, given: Any) -> Any:
        """Read a single name as a list of one, and a name that is given twice as one."""
        names = [given] if isinstance(given, str) else given
        is_names = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        return tuple(dict.fromkeys(names)) if is_names else given

    @field_validator("backgrounds", mode="before")
    @classmethod
    def _read_path(cls, given: Any) -> Any:
        """Read a path as text, and "none" as no folder."""
        return None if given == "none" else given and os.fspath(given)
