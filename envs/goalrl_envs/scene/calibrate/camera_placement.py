"""Calibration places the cameras where they see the objects, and refuses those that do not."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.calibrate.rounding import round_point
from goalrl_envs.scene.inspect.scene_model import Assembly, Keypoint, SceneModel
from goalrl_envs.scene.runtime.pinhole import DRAWN_GROUPS, Pinhole, looking, parent_of
from goalrl_envs.scene.runtime.work_area import objects_of, work_area
from goalrl_envs.scene.settings import SceneError, SceneSettings, list_names
from goalrl_envs.scene.tasks.registry import make_tasks
from goalrl_envs.scene.tasks.reset_sampler import ResetSampler
from goalrl_envs.scene.tasks.task import sample_episode
from goalrl_envs.scene.vision_settings import CameraSettings

_DEFAULT_CAMERA = "front"
_FOVY, _FOVY_ON_THE_ARM = 45.0, 80.0
# These degrees are tried in this order, from across the work as the robot sees it.
_AZIMUTHS, _ELEVATIONS = (0, 30, -30, 60, -60, 90, -90), (40, 30, 55)
_AROUND_THE_WRIST = range(0, 360, 45)
# A later place has to see this much more than an earlier one.
_CLEARLY_MORE = 0.05
_EPISODES = 12
_FRAMED = 0.75
_LEAST_AT_THE_START, _LEAST_EVER, _FEWEST_PIXELS = 0.7, 0.25, 1.5
_UP = np.array([0.0, 0, 1])
_CORNERS = np.array(list(product((0, 1), repeat=3)), bool)


def with_cameras(assembly: Assembly, settings: SceneSettings) -> SceneSettings:
    """Return otherwise complete settings with the observed cameras placed and checked."""
    if (vision := settings.vision) is None:
        return settings
    cameras = dict(settings.cameras or {})
    if not (cameras or vision.cameras):
        cameras[_DEFAULT_CAMERA] = CameraSettings()
    names = vision.cameras or tuple(cameras)
    unplaced = [name for name in names if name in cameras and not cameras[name].is_complete]
    if vision.cameras and vision.visibility is not None and not unplaced:
        return settings
    sight = _Sight(SceneModel(assembly, settings), settings)
    cameras |= {name: sight.placed(name, cameras[name]) for name in unplaced}
    settings = settings.model_copy(update={"cameras": cameras or None})
    visibility = sight.check({name: Pinhole.named(sight.model, settings, name) for name in names})
    vision = vision.model_copy(update={"cameras": names, "visibility": round(visibility, 2)})
    return settings.model_copy(update={"vision": vision})


class _Sight:
    """This measures how much of the objects a camera sees, in typical states of some episodes."""

    def __init__(self, scene: SceneModel, settings: SceneSettings) -> None:
        self._scene, self._settings, self.model = scene, settings, scene.model
        self._work = work_area(scene, settings)
        self._watched = objects_of(scene) or [scene.tool]
        sampler, tasks = ResetSampler(scene, settings), make_tasks(scene, settings)
        assert settings.vision is not None
        for task in tasks:
            if task.has_one_goal and settings.vision.goal_picture:
                raise SceneError(
                    f"the goal of {task.name!r} is the same in every episode, so it needs no "
                    "picture. Leave out --goal-picture, or scene.vision.goal_picture."
                )
        random, self._starts, self._later = np.random.default_rng(0), [], []
        for number in range(_EPISODES):
            task = tasks[number % len(tasks)]
            start, goals = sample_episode(tasks, sampler, random, task)
            self._starts.append(self._state(start))
            for pose in (start, task.goal_pose(sampler, start, goals[task.name])):
                point = self._state(pose).site_xpos[task.keypoint.site]
                self._later.append(self._state(sampler.posed(pose, scene.tool, point)))

    def placed(self, name: str, given: CameraSettings) -> CameraSettings:
        """Return a camera's complete settings, with the place that sees most if it has none."""
        body, data = parent_of(self.model, name, given.parent), self._state(self._scene.start)
        origin, frame = data.xpos[body], data.xmat[body].reshape(3, 3)
        is_fixed = self._scene.tree.static[body]
        fovy = given.fovy or (_FOVY if is_fixed else _FOVY_ON_THE_ARM)
        target = self._work.center if is_fixed else data.site_xpos[self._scene.tool.site]
        if given.look_at is not None:
            target = origin + frame @ given.look_at
        if given.position is not None:
            places: Iterator[Array] = iter([origin + frame @ given.position])
        else:
            places = self._around_the_work(target, fovy) if is_fixed else self._on_the_wrist(target)
        best, most = given, -math.inf
        for place in places:
            # Straight down, the far side of the work is up.
            is_vertical = np.linalg.norm(np.cross(target - place, _UP)) < 1e-3
            up = self._outward() if is_vertical else _UP
            table = {
                "position": round_point((place - origin) @ frame),
                "look_at": round_point((target - origin) @ frame),
                "up": round_point(up @ frame),
                "fovy": fovy,
            }
            found = CameraSettings.model_validate(table | given.model_dump(exclude_none=True))
            settings = self._settings.model_copy(update={"cameras": {name: found}})
            camera = Pinhole.named(self.model, settings, name)
            share = self._shares(camera, [*self._starts, *self._later]).mean()
            if share > most + _CLEARLY_MORE:
                best, most = found, share
        return best

    def check(self, cameras: dict[str, Pinhole]) -> float:
        """Return the share of starts in which the objects are seen, and refuse a blind camera."""
        for name, camera in cameras.items():
            states = [*self._starts, *self._later]
            if (self._shares(camera, states) > 0).any(axis=1).mean() < _LEAST_EVER:
                raise self._refusal({name: camera}, self._watched[0], states)
        shares = np.max([self._shares(camera, self._starts) for camera in cameras.values()], axis=0)
        seen = (shares > 0).mean(axis=0)
        if seen.min() < _LEAST_AT_THE_START:
            raise self._refusal(cameras, self._watched[seen.argmin()], self._starts)
        return float(seen.min())

    def _refusal(
        self, cameras: dict[str, Pinhole], keypoint: Keypoint, states: list[Any]
    ) -> SceneError:
        """Return the error that says why the first of the cameras misses an object."""
        camera = next(iter(cameras.values()))
        obstacles = [self._obstacles(camera, data, keypoint)[0] for data in states]
        missed = [obstacle for obstacle in obstacles if obstacle is not None]
        cause = max(missed, key=missed.count)
        return SceneError(
            f"the camera {list_names(list(cameras))} cannot see {keypoint.name!r}, which is "
            f"{cause} in {missed.count(cause)} of {len(states)} sampled states. The work lies "
            f"around {list(round_point(self._work.center))}. Under scene.cameras, change the "
            "camera's position, look_at or fovy, or leave those out to have it placed. Or use "
            "another camera beside it."
        )

    def _shares(self, camera: Pinhole, states: list[Any]) -> Array:
        """Return how much of each object the camera sees, with a row for each state."""
        return np.array(
            [
                [
                    np.mean([found is None for found in self._obstacles(camera, data, keypoint)])
                    for keypoint in self._watched
                ]
                for data in states
            ]
        )

    def _obstacles(self, camera: Pinhole, data: Any, keypoint: Keypoint) -> list[str | None]:
        """Return what keeps each of some points of an object from being seen, or None."""
        assert self._settings.vision is not None
        tree, camera = self._scene.tree, camera.in_world(data)
        bodies = tree.subtree(self.model.jnt_bodyid[keypoint.joints[-1]])
        center, outline = data.site_xpos[keypoint.site], tree.outline(data, bodies)
        points = np.vstack([center, (center + outline[:: max(len(outline) // 8, 1)]) / 2])
        pixels = np.ptp(camera.project(outline), axis=0) * self._settings.vision.sides[::-1] / 2
        found, hit = [], np.zeros(1, np.int32)
        for point, place in zip(points, camera.project(points), strict=True):
            way = point - camera.position
            reach = mujoco.mj_ray(self.model, data, camera.position, way, DRAWN_GROUPS, 1, -1, hit)
            body = self.model.geom_bodyid[hit[0]]
            obstacles = {
                "outside the image": np.abs(place).max() > 1,
                f"hidden by {self.model.body(body).name!r}": 0 <= reach < 1 and body not in bodies,
                "too small for scene.vision.size": pixels.max() < _FEWEST_PIXELS,
            }
            found.append(next((cause for cause, holds in obstacles.items() if holds), None))
        return found

    def _around_the_work(self, target: Array, fovy: float) -> Iterator[Array]:
        """Yield places from which the work just fills the image, even if the camera is off."""
        vision = self._settings.vision
        assert vision is not None
        # Objects are seldom in a corner of the work, and every pixel makes their positions finer.
        corners = self._work.center + _FRAMED * np.where(_CORNERS, 1, -1) * self._work.half - target
        height, width = vision.sides
        half_angles = np.arctan(math.tan(math.radians(fovy) / 2) * np.array([width / height, 1]))
        slopes = np.tan(np.maximum(half_angles - vision.angle_error / 2, half_angles / 2))
        outward = math.atan2(*self._outward()[1::-1])
        for elevation, azimuth in product(np.radians(_ELEVATIONS), np.radians(_AZIMUTHS) + outward):
            level = math.cos(elevation) * np.array([math.cos(azimuth), math.sin(azimuth), 0])
            backward = level + math.sin(elevation) * _UP
            local = corners @ looking(-backward, _UP)
            sideways = np.abs(local[:, :2]) + vision.position_error / 2
            yield target + backward * (local[:, 2:] + sideways / slopes).max()

    def _on_the_wrist(self, target: Array) -> Iterator[Array]:
        """Yield places above and beside the end effector, at the distance of the work's size."""
        distance = float(np.linalg.norm(self._work.half))
        outward = math.atan2(*self._outward()[1::-1])
        for azimuth in np.radians(_AROUND_THE_WRIST) + outward:
            yield target + distance * np.array([math.cos(azimuth) / 2, math.sin(azimuth) / 2, 0.6])

    def _outward(self) -> Array:
        """Return the horizontal direction from the robot's base to the work."""
        scene = self._scene
        base = self._starts[0].xanchor[scene.tree.chain(scene.tool.body)[0]]
        way = (self._work.center - base) * (1 - _UP)
        return way / length if (length := np.linalg.norm(way)) > 1e-3 else np.array([1.0, 0, 0])

    def _state(self, qpos: Array) -> Any:
        """Return an `MjData` in which all bodies and geoms have their poses."""
        data = mujoco.MjData(self.model)
        data.qpos = qpos
        mujoco.mj_kinematics(self.model, data)
        return data
