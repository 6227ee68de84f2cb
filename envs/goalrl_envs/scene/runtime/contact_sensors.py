"""Contact sensors let MuJoCo measure the robot's contacts at every physics step, without Python.

Each gives the net force between two groups of geoms. The forces of two fingers on what they hold
cancel, so a firm grasp counts for no more than the object's weight.
"""

from collections.abc import Iterator
from itertools import combinations, product
from typing import Any, Literal, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.mujoco_versions import HAS_CONTACT_SENSORS
from goalrl_envs.scene.inspect.kinematic_tree import KinematicTree
from goalrl_envs.scene.inspect.scene_model import TOOL_SITE, fixed_bodies
from goalrl_envs.scene.settings import SUPPORTS, SceneError, SceneSettings, unknown_name_error

Contact = Literal["floor", "self", "object", "avoid"]
"""The robot touches the floor or a fixture, itself, or an object. Or something avoided is hit."""
_GEOM, _BODY, _SUBTREE = (
    mujoco.mjtObj.mjOBJ_GEOM,
    mujoco.mjtObj.mjOBJ_BODY,
    mujoco.mjtObj.mjOBJ_XBODY,
)
_ALL_BITS = 2**31 - 1
_GROUNDS = (mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD)


class _Group(NamedTuple):
    """A group is a geom, the geoms of a body, or those of a body and all of its descendants."""

    kind: Any
    name: str


def add_motion_sensors(
    spec: Any, tree: KinematicTree, settings: SceneSettings, tool_body: int
) -> None:
    """Add a sensor for the tool's velocity, and then the contact sensors, after all others.

    The `tree` is that of the spec before the scene added its floor and objects.
    """
    spec.add_sensor(
        name=TOOL_SITE,
        type=mujoco.mjtSensor.mjSENS_FRAMELINVEL,
        objtype=mujoco.mjtObj.mjOBJ_SITE,
        objname=TOOL_SITE,
    )
    groups = _Groups(spec, tree, settings)
    avoided = [group for name in settings.avoid or () for group in groups.avoided(name)]
    unavoided = [group for group in groups.objects if group.name not in (settings.avoid or ())]
    pairs: dict[Contact, Any] = {
        "floor": groups.robot_and_fixtures(),
        "self": groups.links(tool_body),
        "object": product(groups.robots, groups.objects),
        "avoid": product(groups.robots + unavoided, avoided),
    }
    for contact, listed in pairs.items():
        for number, (first, second) in enumerate(listed):
            spec.add_sensor(
                name=f"goalrl/{contact}/{number}",
                objtype=first.kind,
                objname=first.name,
                reftype=second.kind,
                refname=second.name,
                **_net_force_sensor(),
            )


def _net_force_sensor() -> dict[str, Any]:
    """Return the keywords of a sensor for the net force between two groups."""
    if not HAS_CONTACT_SENSORS:
        # This has the same sides and size, and `ContactForces` writes over what it reads.
        return {"type": mujoco.mjtSensor.mjSENS_FRAMEPOS}
    # It reports only the force, reduced to the net force, in one slot.
    settings = (1 << mujoco.mjtConDataField.mjCONDATA_FORCE.value, 3, 1)
    return {"type": mujoco.mjtSensor.mjSENS_CONTACT, "intprm": settings}


def avoided_geoms(model: Any) -> set[int]:
    """Return the geoms of a compiled scene that `scene.avoid` names, or that are on its bodies."""
    geoms = set()
    for sensor in map(model.sensor, range(model.nsensor)):
        if sensor.name.startswith("goalrl/avoid/"):
            named = int(sensor.refid[0])
            is_geom = sensor.reftype[0] == _GEOM.value
            geoms |= (
                {named} if is_geom else set(np.flatnonzero(model.geom_bodyid == named).tolist())
            )
    return geoms


class _Groups:
    """This sorts a spec's geoms into the robot's, those of objects, and fixed ones."""

    def __init__(self, spec: Any, tree: KinematicTree, settings: SceneSettings) -> None:
        self._spec, self._tree, self._settings = spec, tree, settings
        model = tree.model
        self._names = [model.body(body).name for body in range(model.nbody)]
        self._paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
        roots = np.flatnonzero(~tree.static & tree.static[model.body_parentid]).tolist()
        self._roots = [root for root in roots if tree.robot[root]]
        self.robots = [_Group(_SUBTREE, self._names[root]) for root in self._roots]
        loose = [self._names[root] for root in roots if not tree.robot[root]]
        added = [name for name, added in settings.objects.items() if added.shape not in SUPPORTS]
        self.objects = [_Group(_SUBTREE, name) for name in (*loose, *added)]
        fixed = [body for body in np.flatnonzero(tree.static).tolist() if self._solid_geoms(body)]
        # An arm's pedestal has no joints, and yet is part of it.
        self._pedestal = [
            body for body in fixed if model.body_rootid[body] in model.body_rootid[self._roots]
        ]
        self._fixtures = [body for body in fixed if body not in self._pedestal]

    def robot_and_fixtures(self) -> Iterator[tuple[_Group, _Group]]:
        """Yield the pairs in which the robot touches the floor or a fixture.

        A mobile robot's are split by geom, to tell its wheels on the floor from a collision.
        """
        for root, robot in zip(self._roots, self.robots, strict=True):
            yield from (
                (robot, _Group(_BODY, name)) for name in fixed_bodies(self._settings).values()
            )
            if self._tree.kind(root) != "roaming":
                yield from ((robot, _Group(_BODY, self._names[body])) for body in self._fixtures)
                continue
            parts = [geom for body in self._tree.subtree(root) for geom in self._solid_geoms(body)]
            for fixed in (geom for body in self._fixtures for geom in self._solid_geoms(body)):
                groups = list(map(self._geom_group, parts)) if fixed.type in _GROUNDS else [robot]
                yield from product(groups, [self._geom_group(fixed)])

    def links(self, tool_body: int) -> Iterator[tuple[_Group, _Group]]:
        """Yield pairs that cover any two of the robot's links once, except within the gripper."""
        tree, parents = self._tree, self._tree.model.body_parentid
        gripper = []
        if tree.kind(tool_body) == "driven":
            gripper = tree.subtree(tree.model.jnt_bodyid[tree.placing_joints(tool_body)[-1]])
        yield from product(
            [_Group(_BODY, self._names[body]) for body in self._pedestal], self.robots
        )
        yield from combinations(self.robots, 2)
        for body in (body for body in tree.robot_bodies if body not in gripper):
            children = np.flatnonzero(parents == body).tolist()
            solid = [
                child for child in children if any(map(self._solid_geoms, tree.subtree(child)))
            ]
            branches = [_Group(_SUBTREE, self._names[child]) for child in solid]
            link = [_Group(_BODY, self._names[body])] if self._solid_geoms(body) else []
            yield from combinations(link + branches, 2)

    def avoided(self, name: str) -> list[_Group]:
        """Return the groups of a body or geom to avoid, and make them collide with everything.

        A geom that was only drawn thus marks a zone to keep out of.
        """
        spec, tree = self._spec, self._tree
        if name in self._settings.moved:
            raise SceneError(f"scene.avoid: {name!r} is to be moved, so it cannot be avoided.")
        if name in self._settings.objects:
            return [_Group(_BODY, name)]
        if name in self._names:
            bodies = [0] if name == self._names[0] else tree.subtree(self._names.index(name))
            bodies = [body for body in bodies if not tree.robot[body]]
            geoms = [geom for body in bodies for geom in self._solid_geoms(body)] or [
                geom for body in bodies for geom in spec.body(self._names[body]).geoms
            ]
            owners = dict.fromkeys(geom.parent.name for geom in geoms)
            groups = [_Group(_BODY, owner) for owner in owners]
        else:
            known = {geom.name: geom for geom in spec.geoms if geom.name}
            if name not in known:
                names = [*self._settings.objects, *known, *self._names]
                raise unknown_name_error("avoid", "body or geom", name, names)
            on_robot = tree.robot[self._names.index(known[name].parent.name)]
            geoms, groups = [] if on_robot else [known[name]], [_Group(_GEOM, name)]
        if not geoms:
            raise SceneError(f"scene.avoid: {name!r} is part of the robot, or has no geoms.")
        for geom in geoms:
            geom.contype = geom.conaffinity = _ALL_BITS
        return groups

    def _solid_geoms(self, body: int) -> list[Any]:
        """Return those of a body's geoms that can collide."""
        return [
            geom
            for geom in self._spec.body(self._names[body]).geoms
            if geom.contype or geom.conaffinity or geom.name in self._paired
        ]

    def _geom_group(self, geom: Any) -> _Group:
        """Return the group of one geom, which gets a name if it has none."""
        geom.name = geom.name or f"{geom.parent.name} geom {geom.parent.geoms.index(geom)}"
        return _Group(_GEOM, geom.name)
