"""This module defines the config's `scene` table, and stores a scene's model with its run.

A scene is an environment that is built from a MuJoCo model file.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from goalrl.core.errors import InputError
from goalrl.core.settings import Settings
from goalrl.storage.files import flush, link_or_copy
from goalrl.storage.outputs import FilePath
from goalrl.storage.paths import user_path
from goalrl_envs.scene.load.menagerie import is_menagerie_name
from goalrl_envs.scene.settings import (
    UNITS,
    Limits,
    ObjectSettings,
    Randomization,
    SceneError,
    SceneSettings,
)
from goalrl_envs.scene.vision_settings import CameraSettings, VisionSettings

MODEL_SUFFIXES = (".xml", ".mjcf", ".urdf", ".xacro")
MODEL_KEYS = ("file", "gripper")
"""These keys of a scene name models, which `sha256` identifies wherever they lie."""
_MESH_KEY = "scene.objects.{}.mesh"
STORED_MODELS = "model-*.zip"
_VERDICTS = {
    "passed": "the task's script solves it",
    "cured": "it passes with the change that is noted below",
    "unscripted": "it passes the checks at rest, and has no script to try",
    "doubtful": "in doubt, as noted below. goalrl check-env shows more",
    "off": "off",
}


class ObjectConfig(Settings, ObjectSettings):
    """This config table describes an object that is added to a scene."""


class RandomizationConfig(Settings, Randomization):
    """This config table sets a scene's domain randomization."""


class LimitsConfig(Settings, Limits):
    """This config table sets a scene's limits of speed and contact force."""


class CameraConfig(Settings, CameraSettings):
    """This config table describes a camera that is added to a scene."""


class VisionConfig(Settings, VisionSettings):
    """This config table lets a scene's policy see through cameras."""


class SceneConfig(Settings, SceneSettings):
    """This config table turns a MuJoCo model file into an environment."""

    objects: Mapping[str, ObjectConfig] = Field(default_factory=dict)
    limits: LimitsConfig = LimitsConfig()
    cameras: Mapping[str, CameraConfig] | None = None
    vision: VisionConfig | None = None
    randomize: RandomizationConfig = RandomizationConfig()

    @model_validator(mode="before")
    @classmethod
    def _check_lifted_limits(cls, table: Any) -> Any:
        """Refuse other words for "off", since "none" would quietly give a limit its default."""
        limits = table.get("limits") if isinstance(table, dict) else None
        values = limits.values() if isinstance(limits, dict) else [limits]
        if any(value is False or value == "none" for value in values):
            raise ValueError('to lift one of the limits, or all, set it to "off"')
        return table

    @model_validator(mode="before")
    @classmethod
    def _read_vision_switch(cls, table: Any) -> Any:
        """Read a boolean in place of the table `vision`, before booleans are refused."""
        switch = table.get("vision") if isinstance(table, dict) else None
        return table | {"vision": {} if switch else None} if isinstance(switch, bool) else table

    @property
    def stored_name(self) -> str:
        """Return the file name of the model's copy in a run's folder."""
        return STORED_MODELS.replace("*", str(self.sha256)[:16])

    @property
    def is_new(self) -> bool:
        """Return whether the scene is to be proved: it has no verdict, or none for this model."""
        return self.proof is None or (self.sha256 is None and self.proof != "off")

    @property
    def model_paths(self) -> dict[str, str]:
        """Return the path of each file that `sha256` identifies, by its dotted config key."""
        paths = {f"scene.{key}": getattr(self, key) for key in MODEL_KEYS}
        paths |= {_MESH_KEY.format(name): mesh for name, mesh in self.meshes.items()}
        return {key: path for key, path in paths.items() if path is not None}

    def to_table(self) -> dict[str, Any]:
        """Return the settings that have a value, as plain data."""
        return self.model_dump(mode="json", exclude_none=True)


def is_model_key(key: str) -> bool:
    """Return whether a dotted config key names a scene's model, its gripper or an object's mesh."""
    is_mesh = fnmatchcase(key, _MESH_KEY.format("*"))
    return is_mesh or key in (f"scene.{name}" for name in MODEL_KEYS)


def is_model_file(target: object) -> bool:
    """Return whether a target is `menagerie:NAME`, or a path with a model file's suffix."""
    return isinstance(target, str) and (
        target.lower().endswith(MODEL_SUFFIXES) or is_menagerie_name(target)
    )


def absolute_model_path(source: FilePath, folder: Path = Path()) -> str:
    """Return a model's path as an absolute one, from `folder`. `menagerie:NAME` stays as it is."""
    if is_menagerie_name(source):
        return str(source)
    return os.path.normpath((folder / user_path(source)).absolute())


@contextmanager
def refusing_bad_scenes() -> Iterator[None]:
    """Turn a SceneError from `goalrl_envs` into an InputError, within the block."""
    try:
        yield
    except SceneError as error:
        raise InputError(str(error)) from error


@refusing_bad_scenes()
def measured(scene: SceneConfig, model: Path, horizon: int | None = None) -> SceneConfig:
    """Return the scene with its unset settings calibrated on `model`, its file or a copy of it.

    With a `horizon`, a new scene also has to pass its proof, in episodes of so many steps.
    """
    # MuJoCo takes a while to import.
    from goalrl_envs.scene.calibrate.calibration import calibrate
    from goalrl_envs.scene.prove.proof import proven_settings

    settings = scene_settings(scene, model)
    found = proven_settings(settings, horizon) if horizon and scene.is_new else calibrate(settings)
    return SceneConfig.model_validate(found.model_dump(exclude_none=True) | {"file": scene.file})


@refusing_bad_scenes()
def store_model(scene: SceneConfig, model: Path, folder: Path) -> None:
    """Store the model as an archive in `folder`, as a hard link where possible to save space."""
    from goalrl_envs.scene.load import model_files
    from goalrl_envs.scene.load.object_meshes import mesh_sources

    if (stored := folder / scene.stored_name).exists():
        return
    partial = folder / f"{stored.stem}.partial.zip"
    partial.unlink(missing_ok=True)
    try:
        if model.suffix == ".zip":
            link_or_copy(model, partial)
        else:
            model_files.write_archive(model, partial, scene.gripper, mesh_sources(scene))
            if model_files.digest(partial) != scene.sha256:
                raise InputError(f"{model} has changed since the config was loaded. Load it again.")
        flush(partial)
        partial.replace(stored)
    finally:
        partial.unlink(missing_ok=True)


@refusing_bad_scenes()
def scene_notes(scene: SceneConfig, model: Path) -> tuple[str, ...]:
    """Return the sentences that say what the scene changed in `model`, or left out of it."""
    from goalrl_envs.scene.calibrate.assembly import assemble

    return (*assemble(scene_settings(scene, model))[0].notes, *(scene.notes or ()))


def scene_settings(scene: SceneConfig, model: Path) -> SceneSettings:
    """Return the settings that build the scene from `model`, its file or a copy of it."""
    return SceneSettings.model_validate(scene.to_table() | {"file": str(model)})


def describe_scene(scene: SceneConfig) -> str:
    """Return a summary of a scene's main settings for the user, each under its config key."""

    def key_and_value(key: str, name: str) -> str:
        return f"{key} {list(scene.of(key, name))}"

    actuation = f"{len(scene.actuators or ())} actuators"
    if scene.control == "tool":
        actuation += f", tool_step {scene.tool_step}"
        actuation += f", yaw_step {scene.yaw_step}" * bool(scene.yaw_step)
        actuation += ", upright" * bool(scene.upright)
    lines = [
        f"scene {Path(scene.file).name}: tool {scene.tool!r}, control {scene.control!r} "
        f"({actuation}), control_period {scene.control_period} s"
        + f", floor_height {scene.floor_height}"
        * bool(scene.floor)
    ]
    amounts = (
        f"{name} {f'{low:g} to ' * (low < high)}{high:g} {UNITS[name]}"
        for name, (low, high) in scene.randomize.ranges.items()
        if name in UNITS
    )
    lines.append(f"  randomize: {', '.join(amounts) or 'no delay and no noise'}")
    speeds = scene.limits.joint_speed
    by_joint = sorted(set(speeds.values()), key=str) if isinstance(speeds, Mapping) else [speeds]
    lines.append(
        f"  limits, in SI units: tool_speed {scene.limits.tool_speed}, joint_speed "
        f"{' or '.join(map(str, by_joint))}, contact_force {scene.limits.contact_force}"
        + f"; avoid {list(scene.avoid or ())}"
        * bool(scene.avoid)
    )
    for name in scene.task_names:
        regions = (
            key_and_value(key, name) for key in ("start_low", "start_high", "goal_low", "goal_high")
        )
        task = name if name in scene.kinds else f"{scene.task if scene.grasps else 'move'} {name!r}"
        task += f" on {scene.of('on', name)!r}" * bool(scene.of("on", name))
        lines.append(f"  {task}: tolerance {scene.of('tolerance', name)}, {', '.join(regions)}")
    if (vision := scene.vision) is not None:
        lines.append(
            f"  vision: {vision.sides[0]}x{vision.sides[1]} images, each camera off by up to "
            f"{vision.position_error} m and {vision.angle_error} rad"
        )
        for name in vision.cameras or ():
            table = scene.to_table().get("cameras", {}).get(name, {})
            keys = ", ".join(f"{key} {value!r}" for key, value in table.items())
            lines.append(f"  camera {name!r}: {keys or 'as in the model'}")
    if scene.proof is not None:
        lines.append(f"  proof: {_VERDICTS[scene.proof]}")
    lines.append("  Set any of these as scene.KEY. config.toml has them all, with the start_pose.")
    return "\n".join(lines)
