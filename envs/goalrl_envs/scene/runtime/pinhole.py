"""This is the geometry of a pinhole camera. As in MuJoCo, it looks along its own negative z."""

import math
from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.settings import SceneSettings, unknown_name_error

DRAWN_GROUPS = np.array([1, 1, 1, 0, 0, 0], np.uint8)
"""These groups of geoms are drawn, as in MuJoCo's viewer."""
# A camera's real field of view is seldom known better than to this fraction.
_FOVY_ERROR = 0.03


class Pinhole(NamedTuple):
    """A camera's pose in the frame of the `body` that carries it, and its field of view."""

    body: int
    position: Array
    axes: Array
    """The columns are the camera's right, up and backward directions."""
    fovy: float
    aspect: float
    """This is the image's width over its height."""

    @classmethod
    def named(cls, model: Any, settings: SceneSettings, name: str) -> "Pinhole":
        """Return a complete camera of `scene.cameras`, or else the model's camera of that name."""
        assert settings.vision is not None
        height, width = settings.vision.sides
        if (added := settings.of("cameras", name)) is not None:
            assert added.fovy is not None
            position = np.array(added.position)
            axes = looking(np.array(added.look_at) - position, np.array(added.up))
            return cls(
                parent_of(model, name, added.parent), position, axes, added.fovy, width / height
            )
        known = [model.camera(camera).name for camera in range(model.ncam)]
        if name not in filter(None, known):
            names = filter(None, (*(settings.cameras or ()), *known))
            raise unknown_name_error("vision.cameras", "camera", name, names)
        camera, axes = model.camera(name), np.zeros((3, 3))
        mujoco.mju_quat2Mat(axes.ravel(), camera.quat)
        return cls(
            camera.bodyid.item(), camera.pos.copy(), axes, camera.fovy.item(), width / height
        )

    def in_world(self, data: Any) -> "Pinhole":
        """Return the camera with its pose in the world's frame, in the state that `data` has."""
        if self.body == 0:
            return self
        frame = data.xmat[self.body].reshape(3, 3)
        position = data.xpos[self.body] + frame @ self.position
        return self._replace(body=0, position=position, axes=frame @ self.axes)

    def project(self, points: Array) -> Array:
        """Return how far right and down the points are in the image, from -1 to 1 across it."""
        local = (points - self.position) @ self.axes
        # What is behind the camera lands far outside the image.
        depth = np.maximum(-local[..., 2:], 1e-6) * math.tan(math.radians(self.fovy) / 2)
        return np.asarray(local[..., :2] / depth * [1 / self.aspect, -1])

    def misplaced(self, random: np.random.Generator, meters: float, radians: float) -> "Pinhole":
        """Return the camera shifted and turned at random, by up to so much."""
        shift, turn = (_in_ball(random, radius) for radius in (meters, radians))
        quaternion, rotation = np.array([1.0, 0, 0, 0]), np.zeros((3, 3))
        mujoco.mju_quatIntegrate(quaternion, turn, 1)
        mujoco.mju_quat2Mat(rotation.ravel(), quaternion)
        zoom = 1 + _FOVY_ERROR * random.uniform(-1, 1) * bool(meters or radians)
        return self._replace(
            position=self.position + shift, axes=self.axes @ rotation, fovy=zoom * self.fovy
        )


def looking(forward: Array, up: Array) -> Array:
    """Return the axes of a camera that looks `forward`, and is as upright as it can be."""
    right = np.cross(forward, up)
    axes = np.column_stack([right, np.cross(right, forward), -forward])
    return np.asarray(axes / np.linalg.norm(axes, axis=0))


def parent_of(model: Any, camera: str, parent: str | None) -> int:
    """Return the number of the body that carries an added camera."""
    bodies = [model.body(body).name for body in range(model.nbody)]
    if parent is not None and parent not in bodies:
        raise unknown_name_error(f"cameras.{camera}.parent", "body", parent, bodies)
    return 0 if parent is None else bodies.index(parent)


def _in_ball(random: np.random.Generator, radius: float) -> Array:
    """Return a point that is drawn uniformly from a ball."""
    direction = random.standard_normal(3)
    return np.asarray(direction * radius * random.random() ** (1 / 3) / np.linalg.norm(direction))
