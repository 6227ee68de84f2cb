"""The added loose objects may have another shape and size in each episode."""

from collections.abc import Mapping

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.settings import SceneSettings

_LENGTHS = ("geom_size", "geom_rbound", "geom_aabb")


class ObjectVariation:
    """This changes the objects' geoms in the compiled model."""

    def __init__(self, scene: SceneModel, settings: SceneSettings) -> None:
        self._model = model = scene.model
        self._tree = scene.tree
        self._objects = [
            (
                keypoint,
                int(model.body_geomadr[keypoint.body]),
                settings.objects[keypoint.name].shapes,
            )
            for keypoint in scene.added
        ]
        has_shapes = any(len(shapes) > 1 for *_, shapes in self._objects)
        self._varies = has_shapes or "object_size" in settings.randomize.ranges
        fields = (*_LENGTHS, "geom_type", "bvh_aabb") * self._varies
        self._nominal = {field: getattr(model, field).copy() for field in fields}

    def restore(self) -> None:
        """Give the objects their usual shape and size, with which starts and goals are drawn."""
        for field, nominal in self._nominal.items():
            getattr(self._model, field)[:] = nominal

    def vary(
        self, random: np.random.Generator, factors: Mapping[str, float], qpos: Array
    ) -> dict[str, float]:
        """Draw shapes, apply the size, and return by how much each object is raised in `qpos`."""
        model, factor, growth = self._model, factors.get("object_size", 1), {}
        for keypoint, geom, shapes in self._objects if self._varies else ():
            shape = shapes[random.integers(len(shapes))]
            model.geom_type[geom] = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}")
            growth[keypoint.name] = (factor - 1) * model.geom_aabb[geom, 5]
            qpos[self._tree.positions(keypoint.joints[0])][2] += growth[keypoint.name]
            for field in _LENGTHS:
                getattr(model, field)[geom] *= factor
            model.bvh_aabb[model.body_bvhadr[keypoint.body]] *= factor
        return growth
