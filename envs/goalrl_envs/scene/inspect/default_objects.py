"""This module finds the objects that tasks need in the settings or the model, or adds them."""

from collections.abc import Mapping
from typing import Any

import mujoco

from goalrl_envs.scene.inspect.kinematic_tree import FREE, HINGE, SLIDE
from goalrl_envs.scene.inspect.object_sizer import ObjectSizer
from goalrl_envs.scene.inspect.part_lookup import find_place
from goalrl_envs.scene.settings import (
    MECHANISMS,
    SUPPORTS,
    ObjectSettings,
    SceneError,
    SceneSettings,
    list_names,
)

CUBE = "cube"
_BASE, _PLATFORM, _DRAWER = "base_cube", "platform", "drawer"
# This is about that of rubber pads on wood.
_FRICTION = 0.8
_PARTS = [getattr(mujoco.mjtObj, f"mjOBJ_{kind}") for kind in ("BODY", "SITE", "GEOM", "JOINT")]


def objects_for_tasks(
    sizer: ObjectSizer, settings: SceneSettings, loose: list[str]
) -> dict[str, Any]:
    """Return the settings `task`, `move`, `tool`, `objects` and `on`, for grasping or a list.

    `loose` names the bodies of the model that only contact can move.
    """
    search = _ObjectSearch(sizer, settings, loose)
    kinds, is_list = settings.kinds, isinstance(settings.task, tuple)
    carried = search.carried() if settings.lifts or "push" in kinds else []
    opened = search.opened() if "open" in kinds else []
    named = [*[sizer.tool] * ("reach" in kinds), *carried, *opened]
    move = tuple(dict.fromkeys([*named, *settings.moved]))
    on: dict[str, str] = {}
    if "place" in kinds:
        on |= {name: search.support(name) for name in (["place"] if is_list else carried)}
    if "stack" in kinds:
        names = ["stack"] if is_list else carried
        on |= dict(zip(names, [search.base(names[0], carried), *carried], strict=False))
    on |= settings.on if isinstance(settings.on, Mapping) else {}
    objects = {name: sizer.sized(added) for name, added in search.objects.items()}
    if settings.lifts:
        objects = {name: sizer.weighed(added) for name, added in objects.items()}
    return {
        "task": settings.task,
        "move": move if len(move) > 1 else move[0],
        "tool": sizer.tool,
        "objects": objects,
        "on": on if is_list or len(on) > 1 else next(iter(on.values()), None),
    }


class _ObjectSearch:
    """This gives each role an object, and collects in `objects` all that are to be added."""

    def __init__(self, sizer: ObjectSizer, settings: SceneSettings, loose: list[str]) -> None:
        self._sizer, self._settings, self._model = sizer, settings, sizer.tree.model
        self.objects = dict(settings.objects)
        self._loose = loose
        self._named = [name for name in settings.moved if name != sizer.tool]
        given = settings.on
        self._supports = list(given.values()) if isinstance(given, Mapping) else [given]

    def carried(self) -> list[str]:
        """Return the loose objects to move. To be stacked, all but the lowest are moved."""
        if self._named == [CUBE] and not self._exists(CUBE):
            return [self._add_cube(CUBE)]
        has_both = "open" in self._settings.kinds
        if named := [name for name in self._named if not (has_both and self._has_a_joint(name))]:
            return named
        free = self._free_objects()
        if "stack" in self._settings.kinds and len(free) > 1:
            has_base = any(name in self._settings.loose_objects for name in self._supports)
            return free if has_base else free[1:]
        if len(free) > 1 and not self._settings.loose_objects:
            raise SceneError(f"set scene.move to the object to move, one of: {list_names(free)}.")
        return free or [self._add_cube(CUBE)]

    def opened(self) -> list[str]:
        """Return what has a joint to move. A ready-made object is added by its name."""
        for name in self._named:
            if name in MECHANISMS and not self._exists(name):
                self._add(name, ObjectSettings.model_validate({"shape": name}))
        is_alone = self._settings.task == "open"
        if named := [name for name in self._named if is_alone or self._has_a_joint(name)]:
            return named
        if added := [name for name, added in self.objects.items() if added.shape in MECHANISMS]:
            return added
        if len(found := list(filter(self._has_a_joint, self._loose))) > 1:
            raise SceneError(f"set scene.move to the thing to open, one of: {list_names(found)}.")
        return found or [self._add(_DRAWER, ObjectSettings(shape="drawer"))]

    def support(self, task: str) -> str:
        """Return what a task is to place its object on. A ready-made one is added by its name."""
        added = (name for name, added in self.objects.items() if added.shape in SUPPORTS)
        name: str = self._settings.of("on", task) or next(added, _PLATFORM)
        if name in SUPPORTS and not self._exists(name):
            self._add(name, ObjectSettings.model_validate({"shape": name}))
        return name

    def base(self, task: str, carried: list[str]) -> str:
        """Return the lowest object of a stack."""
        is_for_placing = "place" in self._settings.kinds and isinstance(self._settings.on, str)
        if (name := self._settings.of("on", task)) and not is_for_placing:
            return str(name)
        others = [name for name in self._free_objects() if name not in carried]
        twin = self.objects.get(carried[0])
        # A mesh or a sphere may have no level top to stack on.
        if others or twin is None or {"mesh", "sphere"} & {*twin.shapes}:
            return others[0] if others else self._add_cube(_BASE)
        return self._add(_BASE, twin.model_copy(update={"position": None}))

    def _free_objects(self) -> list[str]:
        """Return the loose objects that the user added, or else the model's, except supports."""
        model = self._model
        free = [name for name in self._loose if model.jnt_type[model.body(name).jntadr[0]] == FREE]
        names = list(self._settings.loose_objects) or free
        return [name for name in names if name not in self._supports]

    def _has_a_joint(self, name: str) -> bool:
        """Return whether one hinge or slide carries a part, as it does a drawer or a door."""
        if name in self.objects:
            return self.objects[name].shape in MECHANISMS
        if name in MECHANISMS and not self._exists(name):
            return True
        chain = self._sizer.tree.chain(find_place(self._model, "move", name, []).body)
        return len(chain) == 1 and self._model.jnt_type[chain[0]] in (SLIDE, HINGE)

    def _exists(self, name: str) -> bool:
        """Return whether an added object or a part of the model has this name."""
        found = (mujoco.mj_name2id(self._model, kind, name) >= 0 for kind in _PARTS)
        return name in self.objects or any(found)

    def _add_cube(self, name: str) -> str:
        """Add a cube that fits the gripper, and return its name."""
        friction = _FRICTION if self._settings.grasps else ObjectSettings().friction
        return self._add(name, self._sizer.cube(friction))

    def _add(self, name: str, added: ObjectSettings) -> str:
        """Add an object, under another name if this one is taken, and return its name."""
        name += "_2" * self._exists(name)
        self.objects[name] = added
        return name
