"""Translucent markers show the goals in a video."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.scene.inspect.scene_model import GOAL_SITE, MARKER_OPACITY, SceneModel

POSITION_SIZE = 3
# Three different sides show which way a box is turned.
_BOX_SIDES = np.array([1, 0.6, 0.3])


class Mark(NamedTuple):
    """A mark says where the tool or a body should be, and within what tolerance."""

    values: Mapping[int, float]
    """This maps axes (x, y, z, then a quaternion) to values. A missing x, y or z is the body's."""
    tolerance: float


def show_marks(scene: SceneModel, data: Any, marks: Mapping[str, Mark]) -> None:
    """Put a marker of the size of its tolerance at each mark, and hide all other markers."""
    for name, keypoint in scene.keypoints.items():
        marker = scene.model.site(GOAL_SITE.format(name))
        marker.rgba[3] = MARKER_OPACITY * (name in marks)
        if name not in marks:
            continue
        values, tolerance = marks[name]
        pose = np.append(data.site_xpos[keypoint.site], [1, 0, 0, 0])
        pose[list(values)] = list(values.values())
        data.site_xpos[marker.id] = pose[:POSITION_SIZE]
        mujoco.mju_normalize4(quaternion := pose[POSITION_SIZE:])
        mujoco.mju_quat2Mat(data.site_xmat[marker.id], quaternion)
        turned = max(values) >= POSITION_SIZE
        marker.type = mujoco.mjtGeom.mjGEOM_BOX if turned else mujoco.mjtGeom.mjGEOM_SPHERE
        marker.size = tolerance * _BOX_SIDES if turned else tolerance
