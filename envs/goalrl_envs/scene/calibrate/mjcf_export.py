"""A scene is written as MJCF, which other versions of MuJoCo open, unlike the binary format."""

import hashlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco

from goalrl_envs.scene.calibrate.assembly import build
from goalrl_envs.scene.calibrate.robot_model import open_robot
from goalrl_envs.scene.inspect.actuators import hold_pose
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.load.spec_loader import LoadedModel, file_assets
from goalrl_envs.scene.settings import SceneSettings

_ACTUATOR_FIELDS = ("gainprm", "biasprm", "biastype", "ctrlrange", "forcerange")
_ACTUATOR_FLAGS = ("ctrllimited", "forcelimited", "actlimited")


def scene_as_mjcf(settings: SceneSettings, assets_folder: str) -> tuple[str, dict[str, bytes]]:
    """Return the XML of a complete scene, and the content of each file that it names.

    The files' paths are relative to the XML, and lie in `assets_folder`.
    """
    with open_robot(settings) as (robot, plain):
        scene = SceneModel(build(robot, plain, settings), settings)
        _apply_settings(robot.spec, scene)
        files = _move_assets(robot, assets_folder)
        return _for_older_versions(robot.spec.to_xml()), files


def _apply_settings(spec: Any, scene: SceneModel) -> None:
    """Give the spec what the settings changed in its compiled model, and the start pose."""
    model = scene.model
    spec.option.integrator = model.opt.integrator
    for number, actuator in enumerate(spec.actuators):
        for field in (*_ACTUATOR_FIELDS, *_ACTUATOR_FLAGS):
            setattr(actuator, field, getattr(model, f"actuator_{field}")[number].tolist())
        actuator.inheritrange = 0
    for joint in spec.joints:
        number = model.joint(joint.name).id
        joint.armature = model.dof_armature[model.jnt_dofadr[number]]
        joint.actfrclimited = int(model.jnt_actfrclimited[number])
        joint.actfrcrange = model.jnt_actfrcrange[number] if joint.actfrclimited else [0, 0]
    for site in (model.site(keypoint.site) for keypoint in scene.keypoints.values()):
        spec.site(site.name).pos = site.pos
    for body in map(model.body, scene.fixed_bodies.values()):
        spec.body(body.name).pos, spec.body(body.name).quat = body.pos, body.quat
    for added in scene.added:
        spec.body(added.name).pos = scene.start[scene.tree.positions(added.joints[0])][:3]
    data = mujoco.MjData(model)
    data.qpos = scene.start
    hold_pose(scene.actuators, model, data)
    spec.add_key(name="start", qpos=data.qpos, ctrl=data.ctrl, act=data.act)


def _for_older_versions(xml: str) -> str:
    """Return the XML without the attributes that MuJoCo always writes, and only recently knows."""
    root = ElementTree.fromstring(xml)
    for texture in root.iter("texture"):
        if texture.get("colorspace") == "auto":
            del texture.attrib["colorspace"]
    for light in root.iter("light"):
        if light.get("type") in ("spot", "directional"):
            light.set("directional", str(light.attrib.pop("type") == "directional").lower())
    return ElementTree.tostring(root, encoding="unicode")


def _move_assets(robot: LoadedModel, folder: str) -> dict[str, bytes]:
    """Point the spec's assets into `folder`, and return their content by their new paths."""
    files: dict[str, bytes] = {}

    def moved(file: str) -> str:
        if not file:
            return file
        content = (robot.folder / file).read_bytes()
        # With the digest in its name, a file of an earlier export is never mistaken for it.
        path = f"{folder}/{hashlib.sha256(content).hexdigest()[:8]}-{Path(file).name}"
        files[path] = content
        # MuJoCo compiles the spec once more in order to write it.
        (robot.folder / folder).mkdir(exist_ok=True)
        (robot.folder / path).write_bytes(content)
        return path

    for asset in file_assets(robot.spec):
        asset.name = asset.name or Path(asset.file).stem
        asset.file = moved(asset.file)
    for texture in robot.spec.textures:
        texture.cubefiles = [moved(file) for file in texture.cubefiles]
    return files
