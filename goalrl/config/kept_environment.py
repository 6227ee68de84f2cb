"""Carries a stored run's environment settings over to a target that the user names.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

from copy import deepcopy
from functools import reduce
from itertools import product

from goalrl.config.recipes import recipe_files
from goalrl.config.tables import Table, merge, nested
from goalrl.environments.config import NO_ENVIRONMENT, EnvConfig
from goalrl.storage.toml_tables import dotted, read_toml

# An action means the same only under the same arguments, wrappers, period and bounds.
_KEPT_KEYS = {
    "kwargs",
    "wrappers",
    "inner_wrappers",
    "max_episode_steps",
    "global_state",
    "one_instance",
    "control_period",
    "action_low",
    "action_high",
}
_EMPTY: list[tuple[str, object]] = [
    *((key, {}) for key in ("kwargs", "objects", "randomize")),
    *((key, []) for key in ("wrappers", "inner_wrappers")),
    ("one_instance", False),
]


def with_kept_environment(table: Table, stored: EnvConfig, by_recipe: frozenset[str]) -> Table:
    """Return the table with all settings of the `stored` environment that the user has not named.

    `by_recipe` has the keys that only a recipe sets. An empty table, as in `env.kwargs={}`,
    clears the stored one.
    """
    identifier = table.get("env", {}).get("id", stored.id)
    # Checks that were mistaken about one environment may be right about another.
    keys = _KEPT_KEYS | ({"check"} if identifier == stored.id else set())
    keys -= {"max_episode_steps"} if identifier == NO_ENVIRONMENT else set()
    kept: Table = {"env": stored.model_dump(mode="json", include=keys, exclude_defaults=True)}
    if stored.scene is not None and "scene" in table:
        scene = stored.scene.model_dump(mode="json", exclude={"file", "sha256"}, exclude_none=True)
        kept["scene"] = merge(without_stale_heights(scene, table["scene"]), stored.kept_parts)
    for name, settings in kept.items():
        for key, value in table.get(name, {}).items():
            if value == {}:
                settings.pop(key, None)
    # A recipe must not undo what the user had changed in it, but may replace another recipe.
    changed = {
        key: value
        for key, value in dotted(kept)
        if key in by_recipe and not _is_from_a_recipe(stored.id, key, value)
    }
    return reduce(merge, [kept, table, nested(changed)])


def without_empty_settings(table: Table) -> Table:
    """Return a target's table without the empty environment keys that any full config has.

    Such keys are only defaults, and must not clear a stored run's settings. In a config with
    `init.run` they are deliberate, and stay.
    """
    if "init.run" in dict(dotted(table)):
        return table
    return table | {
        name: {key: value for key, value in table[name].items() if (key, value) not in _EMPTY}
        for name in ("env", "scene")
        if isinstance(table.get(name), dict)
    }


def without_stale_heights(scene: Table, changes: Table) -> Table:
    """Return a measured scene without the resting heights of the objects that `changes` resizes.

    Those are measured again, or a larger object would start inside the floor. An object that
    gets a mesh also loses its old shape and size.
    """
    before, after = dict(dotted(scene)), dict(dotted(merge(scene, changes)))
    scene = deepcopy(scene)
    moved, kinds = scene.get("move", []), scene.get("task")
    # Where `task` is a list, the boxes go by its items, and not by the moved bodies.
    listed = (
        [kind for kind in kinds if kind not in ("reach", "open")] if isinstance(kinds, list) else []
    )
    for name, added in scene.get("objects", {}).items():
        keys = [f"objects.{name}.{key}" for key in ("size", "shape", "mesh", "scale")]
        if all(before.get(key) == after.get(key) for key in (*keys, "floor_height")):
            continue
        added.pop("position", None)
        if f"objects.{name}.mesh" in after:
            for key in ("shape", "size"):
                added.pop(key, None)
        is_moved = name in ([moved] if isinstance(moved, str) else moved)
        for box, task in product(("start", "goal") * is_moved, listed or [name]):
            corners = [scene[f"{box}_{end}"] for end in ("low", "high")]
            low, high = (corner[task] if isinstance(corner, dict) else corner for corner in corners)
            # A box that spans a range of heights is in the air, where nothing rests.
            if low[2:] == high[2:]:
                del low[2:], high[2:]
    return scene


def _is_from_a_recipe(identifier: str, key: str, value: object) -> bool:
    """Return whether some recipe for this environment id gives the key this value."""
    recipes = (dict(dotted(read_toml(path))) for path in recipe_files().values())
    return any(recipe["env.id"] == identifier and recipe.get(key) == value for recipe in recipes)
