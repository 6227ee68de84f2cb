"""Distances between geoms show what is near to something avoided, and overlaps without a force."""

from functools import reduce
from itertools import combinations, product
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.handle import JointPath
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.inspect.workspace import Box
from goalrl_envs.scene.runtime.contact_sensors import avoided_geoms
from goalrl_envs.scene.settings import SceneSettings

# A start pose that is nearer than the margin to something avoided may come this much nearer still.
_OF_THE_START = 0.9
# Links pass through each other when they overlap by this many meters.
_DEPTH = 0.002


class GeomPairs:
    """This finds which of some pairs of geoms are nearer than a distance that each has."""

    def __init__(self, model: Any, pairs: list[tuple[int, int]], distances: list[float]) -> None:
        self._model, self._distances = model, distances
        self._pairs = np.array(pairs, int).reshape(-1, 2)
        # A plane has no bounding sphere.
        radii = np.where(model.geom_rbound > 0, model.geom_rbound, np.inf)
        self._reaches = radii[self._pairs].sum(axis=1) + distances

    def near(self, data: Any) -> list[tuple[int, int]]:
        """Return the pairs that are too near in the pose that `data` has."""
        if not self._distances:
            return []
        centers = data.geom_xpos[self._pairs]
        apart = np.linalg.norm(centers[:, 0] - centers[:, 1], axis=1)
        found = []
        for index in np.flatnonzero(apart < self._reaches).tolist():
            (first, second), least = self._pairs[index].tolist(), self._distances[index]
            if _distance(self._model, data, first, second, least) < least:
                found.append((first, second))
        return found


def pairs_to_keep_apart(scene: SceneModel, bodies: list[int], margin: float) -> GeomPairs:
    """Return the pairs of an avoided geom and one of the `bodies`, to be `margin` apart.

    What lies on an avoided table in the start pose may stay there.
    """
    model, avoided = scene.model, avoided_geoms(scene.model)
    geoms = set(np.flatnonzero(scene.tree.solid & np.isin(model.geom_bodyid, bodies)).tolist())
    data = IKSolver(scene, 1).forward(scene.start) if avoided else None
    pairs, distances = [], []
    for obstacle, geom in product(sorted(avoided), sorted(geoms - avoided)):
        if scene.tree.solid[obstacle]:
            touches = _distance(model, data, obstacle, geom, _DEPTH) < _DEPTH
            if not touches or scene.tree.robot[model.geom_bodyid[geom]]:
                distance = _distance(model, data, obstacle, geom, margin / _OF_THE_START)
                pairs.append((obstacle, geom))
                distances.append(max(_OF_THE_START * distance, 0 if touches else _DEPTH / 2))
    return GeomPairs(model, pairs, distances)


def links_that_never_collide(scene: SceneModel) -> GeomPairs:
    """Return the pairs of the robot's geoms that `contype` and `conaffinity` keep from colliding.

    Left out are neighboring links, pairs that the model excludes by name, and links that overlap
    in the start pose, since all of those may overlap by design.
    """
    model, tree = scene.model, scene.tree
    data, welds = IKSolver(scene, 1).forward(scene.start), model.body_weldid
    parents = welds[model.body_parentid[welds]]
    is_link = np.isin(model.body_rootid, model.body_rootid[tree.robot])
    paired = set(zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True))
    by_bodies: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for pair in combinations(np.flatnonzero(tree.solid & is_link[model.geom_bodyid]).tolist(), 2):
        geoms = list(pair)
        first, second = sorted(model.geom_bodyid[geoms].tolist())
        collides = (model.geom_contype[geoms] & model.geom_conaffinity[geoms[::-1]]).any()
        adjacent = welds[first] in (welds[second], parents[second])
        excluded = (first << 16) + second in model.exclude_signature
        if not (collides or adjacent or excluded or pair in paired or pair[::-1] in paired):
            by_bodies.setdefault((first, second), []).append(pair)
    pairs = [
        pair
        for listed in by_bodies.values()
        if all(_distance(model, data, *pair, _DEPTH) > 0 for pair in listed)
        for pair in listed
    ]
    return GeomPairs(model, pairs, [-_DEPTH] * len(pairs))


def obstacles(scene: SceneModel, settings: SceneSettings) -> list[Box]:
    """Return a box around each avoided geom that stands between the starts and the goals."""
    data, corners = IKSolver(scene, 1).forward(scene.start), box_corners(scene, settings)
    boxes = (geom_bounds(scene.model, data, geom) for geom in sorted(avoided_geoms(scene.model)))
    low, high = corners.min(axis=0), corners.max(axis=0)
    # Whatever rises above the bottom of an object is in its way, and the table under it is not.
    for keypoint in (keypoint for keypoint in scene.moved if keypoint.kind == "object"):
        bottom = scene.tree.outline(data, [keypoint.body])[:, 2].min()
        low[2] = min(low[2], bottom + _DEPTH)
    return [box for box in boxes if ((box.low < high) & (box.high > low)).all()]


def box_corners(scene: SceneModel, settings: SceneSettings) -> Array:
    """Return the lower and the upper corner of every start box and goal box, as rows."""
    boxes = (
        world_box(scene, settings, key, point) for key in ("start", "goal") for point in scene.moved
    )
    return np.concatenate(list(boxes))


def world_box(scene: SceneModel, settings: SceneSettings, key: str, keypoint: Keypoint) -> Array:
    """Return the corners of a task's "start" or "goal" box. A joint's is around its handle."""
    corners = np.array([settings.of(f"{key}_{end}", keypoint.task) for end in ("low", "high")])
    if keypoint.goal_joint is None:
        return corners
    path = JointPath(IKSolver(scene, 1), scene.start, keypoint)
    return np.sort([path.point(position) for (position,) in corners], axis=0)


def geom_bounds(model: Any, data: Any, geom: int) -> Box:
    """Return a box around a geom, along the world's axes."""
    frame, (offset, half) = data.geom_xmat[geom].reshape(3, 3), model.geom_aabb[geom].reshape(2, 3)
    center, half = data.geom_xpos[geom] + frame @ offset, np.abs(frame) @ half
    return Box(center - half, center + half)


def bounds_of(model: Any, data: Any, geoms: list[int]) -> Box:
    """Return a box around several geoms, along the world's axes."""
    return reduce(Box.joined, (geom_bounds(model, data, geom) for geom in geoms))


def surface_heights(solver: IKSolver, qpos: Array, at: Array | None = None) -> list[float]:
    """Return the heights of the fixed surfaces below the tool in a pose, highest first.

    With `at`, only those count that lie under the x and y of that point.
    """
    model, data, tree = solver.model, solver.forward(qpos), solver.scene.tree
    added = [model.body(name).id for name in solver.scene.fixed_bodies.values()]
    is_surface = tree.solid & tree.static[model.geom_bodyid] & ~np.isin(model.geom_bodyid, added)
    tops = set()
    for geom in np.flatnonzero(is_surface).tolist():
        is_flat = model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_PLANE.value
        low, high = geom_bounds(model, data, geom)
        if is_flat or at is None or ((low <= at) & (at <= high))[:2].all():
            tops.add(round(float(data.geom_xpos[geom, 2] if is_flat else high[2]), 5))
    tool = data.site_xpos[solver.scene.tool.site, 2]
    return sorted([top for top in tops if top <= tool] or sorted(tops)[:1], reverse=True)


def _distance(model: Any, data: Any, first: int, second: int, most: float) -> float:
    """Return the distance between two geoms, up to `most`. It is negative if they overlap.

    With a wide search, MuJoCo gives zero for some boxes that are far apart, so keep `most` small.
    """
    return float(mujoco.mj_geomDistance(model, data, first, second, max(most, _DEPTH), None))
