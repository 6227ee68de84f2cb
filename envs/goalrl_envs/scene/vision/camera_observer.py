"""The camera observer turns a scene's state into images and the robot's own readings.

What a real robot could not know stays in the observation under keys of its own. It is *privileged*:
a learner may train on it, but its policy may not act on it.
"""

from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces
from PIL import Image

from goalrl_envs.common import Array, Observation, unbounded
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.observation_entries import label_of, sensors_of_the_robot
from goalrl_envs.scene.runtime.observer import Observer
from goalrl_envs.scene.runtime.pinhole import Pinhole
from goalrl_envs.scene.runtime.work_area import objects_of
from goalrl_envs.scene.settings import SceneError, SceneSettings

STATE, POINTS = "privileged_state", "image_points"
GOAL_PICTURE = "{}_goal"
_OTHER_KEYS = ("observation", STATE, POINTS, "achieved_goal", "desired_goal")
# A point that is far outside the image, or behind the camera, is held at this edge.
_FARTHEST_POINT = 2


class CameraObserver:
    """This adds the images to an observation, and splits its vector in two.

    Attributes:
        names: The indices of each entry in the robot's own readings, followed by the privileged.
        privileged_keys: The keys of the observation that the policy may not act on.
        spaces: The space of each key, but for the goals.
        frames: The latest image of each camera, which a real robot supplies.
    """

    def __init__(self, scene: SceneModel, settings: SceneSettings, observer: Observer) -> None:
        vision = settings.vision
        assert vision is not None
        assert vision.cameras is not None
        self._vision, self._model = vision, scene.model
        self._mounts = {name: Pinhole.named(scene.model, settings, name) for name in vision.cameras}
        self._cameras = self._mounts
        self._sites = [keypoint.site for keypoint in (scene.tool, *objects_of(scene))]
        hidden = _privileged_entries(scene, settings, observer)
        self._readings, self._state = (
            [
                at
                for name, indices in observer.names.items()
                for at in indices
                if (name in hidden) == kept
            ]
            for kept in (False, True)
        )
        self._places = np.argsort(self._readings + self._state)
        self.names = {
            name: self._places[indices].tolist() for name, indices in observer.names.items()
        }
        images = list(vision.cameras)
        images += [GOAL_PICTURE.format(name) for name in images if vision.goal_picture]
        if taken := [key for key in images if [*images, *_OTHER_KEYS].count(key) > 1]:
            raise SceneError(f"a camera cannot be named {taken[0]!r}, as another observed key is.")
        self.spaces: dict[str, spaces.Space[Any]] = {"observation": unbounded(len(self._readings))}
        self.spaces |= {STATE: unbounded(len(self._state))} if self._state else {}
        shape = len(images), len(self._sites), 2
        self.spaces[POINTS] = spaces.Box(-_FARTHEST_POINT, _FARTHEST_POINT, shape, np.float64)
        self.privileged_keys = list(self.spaces)[1:] + ["desired_goal"] * vision.goal_picture
        self.spaces |= {key: spaces.Box(0, 255, (*vision.sides, 3), np.uint8) for key in images}
        self.frames: Observation = {}
        self._at_goal = mujoco.MjData(scene.model)
        self._goal_views: dict[str, tuple[Array, Array]] = {}
        self._images: Observation = {}

    def reset(self, random: np.random.Generator) -> None:
        """Start an episode."""

    def picture_goal(self, qpos: Array) -> None:
        """Take the pictures of the episode's goal, with the scene in this pose."""
        self._at_goal.qpos = qpos
        mujoco.mj_kinematics(self._model, self._at_goal)
        views = self._views(self._at_goal)
        self._goal_views = {GOAL_PICTURE.format(name): view for name, view in views.items()}

    def observe(self, vector: Array, data: Any) -> Observation:
        """Return all keys but the goals, from the whole observed `vector` and the true state."""
        views = self._views(data) | self._goal_views
        self._images = {key: image.copy() for key, (image, _) in views.items()}
        return {
            "observation": vector[self._readings],
            **({STATE: vector[self._state]} if self._state else {}),
            POINTS: np.array([points for _, points in views.values()]),
            **self._images,
        }

    def index_in_vector(self, index: int) -> int:
        """Return where an entry of the flat observation lies in the vector of a scene's state."""
        order = self._readings + self._state
        return order[index] if index < len(order) else -1

    def beside(self, frame: Array) -> Array:
        """Return a video's frame with the last observed images enlarged to the right of it."""
        height, width = self._vision.sides
        # Video encoders need even sides.
        size = 2 * round(len(frame) * width / height / 2), len(frame)
        enlarged = (
            Image.fromarray(image).resize(size, Image.Resampling.NEAREST)
            for image in self._images.values()
        )
        return np.hstack([frame, *map(np.asarray, enlarged)])

    def describe(self) -> dict[str, Any]:
        """Return each camera's nominal pose in its body's frame, and its images' size."""
        return {
            name: {
                "body": self._model.body(camera.body).name,
                "position": camera.position.tolist(),
                "axes": camera.axes.tolist(),
                "fovy": camera.fovy,
                "size": list(self._vision.sides),
            }
            for name, camera in self._mounts.items()
        }

    def _views(self, data: Any) -> dict[str, tuple[Array, Array]]:
        """Return each camera's image, and where the tool and the objects are in it."""
        views = {}
        for name, mounted in self._cameras.items():
            camera = mounted.in_world(data)
            points = camera.project(data.site_xpos[self._sites])
            image = self._image(name, camera, data)
            views[name] = image, points.clip(-_FARTHEST_POINT, _FARTHEST_POINT)
        return views

    def _image(self, name: str, camera: Pinhole, data: Any) -> Array:
        """Return what a camera sees."""
        return self.frames[name]


def _privileged_entries(scene: SceneModel, settings: SceneSettings, observer: Observer) -> set[str]:
    """Return the observed entries that tell anything about an object."""
    prefixes = [f"{label_of(scene, keypoint)}." for keypoint in objects_of(scene)]
    prefixes += ["all_joints."] * bool(prefixes)
    prefixes += ["sensors"] * any(
        name not in sensors_of_the_robot(scene)
        for block in observer.blocks
        if block.entry == "sensors"
        for name in block.names
    )
    endings = tuple(f".from_{label_of(scene, keypoint)}" for keypoint in objects_of(scene))
    return {
        name
        for name in observer.names
        if name.startswith(tuple(prefixes)) or name.endswith(endings)
    }
