"""This script comes down on an object, closes the gripper, carries the object, and may let go."""

import math
from typing import Any, NamedTuple

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.object_shape import Shape, bodies_of
from goalrl_envs.scene.inspect.part_lookup import geoms_named
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.runtime.grip import Touch
from goalrl_envs.scene.runtime.proximity import bounds_of
from goalrl_envs.scene.settings import SceneSettings
from goalrl_envs.scene.tasks.staged_script import CLOSE, OPEN, Stage, StagedScript

# The tool comes down within this fraction of the object's width from its middle, and this many
# radians from its narrow side.
_CENTERED, _ALIGNED = 0.15, 0.12
# These are fractions of the object's height: how far the tool and the object pass above things, and
# how near they have to be before the gripper closes or opens.
_HOVER, _LIFT, _DOWN, _SET_DOWN = 0.75, 0.4, 0.25, 0.15


class _Object(NamedTuple):
    """This is what the script knows of an object that it moves."""

    keypoint: Keypoint
    touch: Touch
    outline: Array
    """These points span it, in the frame of its site."""
    width: float
    height: float
    tolerance: float


class CarryScript(StagedScript):
    """This moves objects one after another. The goal has a point for each, the last one's first."""

    def __init__(
        self,
        scene: SceneModel,
        settings: SceneSettings,
        controller: Controller,
        data: Any,
        keypoints: list[Keypoint],
        lets_go: bool,
    ) -> None:
        super().__init__(scene, controller, data)
        self.levels, self._lets_go = len(keypoints), lets_go
        self._objects = [self._measured(scene, keypoint) for keypoint in keypoints]
        self._growth, self._retreat = (
            settings.size_factors[1],
            1.2 * (settings.release_distance or 0),
        )
        self._sites = [point.site for point in scene.keypoints.values() if point.kind == "object"]
        fixed = [settings.of("on", point.task) for point in scene.moved if point.base is None]
        geoms = [geom for name in filter(None, fixed) for geom in geoms_named(scene.tree, name)]
        start = self._solver.forward(scene.start)
        self._rim = bounds_of(scene.model, start, geoms).high[2] if geoms else -math.inf
        self._ground = start.site_xpos[keypoints[0].site, 2] - self._objects[0].height / 2

    def __call__(self, goal: Array) -> Array:
        sites = self._data.site_xpos
        for level, moved in enumerate(self._objects):
            point, base = sites[moved.keypoint.site], moved.keypoint.base
            target = goal[3 * (self.levels - 1 - level) :][:3] + (
                0 if base is None else sites[base.site]
            )
            is_placed = self._lets_go and math.dist(point, target) < moved.tolerance
            if not is_placed or math.dist(point, self._tool) < 0.7 * moved.height:
                break
        stage, action = self._move(moved, point, target, is_placed)
        self.progress = level, stage
        return action

    def _move(
        self, moved: _Object, point: Array, target: Array, is_placed: bool
    ) -> tuple[Stage, Array]:
        """Return the stage and the action for one object, which is at `point`."""
        aim, aside = self._diff_ik.point, math.dist(point[:2], target[:2])
        # An object may ride up between the fingers, whose tips are then what is lowest.
        lowest = min(point[2], self._tool[2])
        is_down = aside < moved.tolerance / 3 and lowest - target[2] < _SET_DOWN * moved.height
        if (is_placed and self._opening > 0) or (is_down and self._lets_go):
            is_free = self._opening == 1 and not moved.touch.holds(self._data)
            return Stage.FINISHING, self._action(
                self._at(aim, point[2] + self._retreat) if is_free else aim, None, OPEN
            )
        if self._opening > 0 or not moved.touch.holds(self._data):
            return self._take(moved, point)
        is_near = not self._lets_go and math.dist(point, target) < 2 * moved.tolerance
        clear = self._highest_top(moved) + (0.5 * self._growth + _LIFT) * moved.height
        if aside > moved.tolerance / 3:
            is_low = lowest < clear - _LIFT * moved.height * 0.75
            target = self._at(point if is_low else target, max(clear, target[2]))
        destination = target + self._tool - self._at(point, lowest)
        return Stage.FINISHING if is_near else Stage.MOVING, self._action(destination, None, CLOSE)

    def _take(self, moved: _Object, point: Array) -> tuple[Stage, Array]:
        """Return the stage and the action that get an object into the gripper."""
        tool, aim = self._tool, self._diff_ik.point
        frame = self._data.site_xmat[moved.keypoint.site].reshape(3, 3)
        yaw, aside = self._aligned_yaw(moved.outline @ frame.T), math.dist(tool[:2], point[:2])
        # A single jaw pushes the object off center as it closes.
        is_around = aside < moved.width * (_CENTERED * 2 if self._opening == 1 else 0.5)
        if is_around and tool[2] - point[2] < _DOWN * moved.height:
            return Stage.CLOSING, self._action(self._at(aim, point[2]), None, CLOSE)
        is_lined_up = math.dist(aim[:2], point[:2]) < _CENTERED * moved.width and is_around
        if is_lined_up and abs(yaw - self._diff_ik.yaw) < _ALIGNED and self._opening == 1:
            return Stage.APPROACHING, self._action(point, yaw, OPEN)
        top = point[2] + self._growth * moved.height / 2
        hover = (
            max(top, self._highest_top(moved) if aside > moved.width else top)
            + _HOVER * moved.height
        )
        is_low = tool[2] < hover - _HOVER * moved.height / 2
        return Stage.APPROACHING, self._action(self._at(aim if is_low else point, hover), yaw, OPEN)

    def _highest_top(self, moved: _Object) -> float:
        """Return the height of the highest thing in the way, if all objects are as tall as one."""
        others = [site for site in self._sites if site != moved.keypoint.site]
        tops = self._data.site_xpos[others, 2] + self._growth * moved.height / 2
        return float(max(self._rim, self._ground, *tops))

    def _measured(self, scene: SceneModel, keypoint: Keypoint) -> _Object:
        """Return an object's size and outline."""
        solver = self._solver
        shape = Shape.of(solver, scene.start, keypoint)
        site = solver.data.site(keypoint.site)
        points = scene.tree.outline(
            solver.data, np.flatnonzero(bodies_of(solver, keypoint)).tolist()
        )
        outline = (points - site.xpos) @ site.xmat.reshape(3, 3)
        tolerance = scene.tolerances[keypoint.task]
        return _Object(
            keypoint,
            Touch(scene, keypoint),
            outline,
            shape.width,
            shape.top - shape.bottom,
            tolerance,
        )

    @staticmethod
    def _at(level: Array, height: float) -> Array:
        """Return the point with the x and y of `level`, at a height."""
        return np.append(level[:2], height)
