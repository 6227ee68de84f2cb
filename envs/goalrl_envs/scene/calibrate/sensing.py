"""Calibration chooses what the policy observes, from what a real robot and a tracker can give."""

from itertools import combinations

import mujoco

from goalrl_envs.scene.inspect.scene_model import Assembly, SceneModel
from goalrl_envs.scene.runtime.observation_entries import (
    keypoints_of,
    known_entries,
    label_of,
    turns_freely,
)
from goalrl_envs.scene.settings import SceneSettings

_OBJECT = mujoco.mjtObj
_BODY_FIELDS = {
    _OBJECT.mjOBJ_JOINT.value: "jnt_bodyid",
    _OBJECT.mjOBJ_GEOM.value: "geom_bodyid",
    _OBJECT.mjOBJ_SITE.value: "site_bodyid",
    _OBJECT.mjOBJ_CAMERA.value: "cam_bodyid",
}


def with_sensing(assembly: Assembly, settings: SceneSettings) -> SceneSettings:
    """Return otherwise complete settings with the observed entries and sensors filled in."""
    if settings.observe is not None:
        return settings
    scene = SceneModel(assembly, settings)
    sensors = () if settings.control == "tool" else _sensors_of_the_robot(scene)
    settings = settings.filled(sensors=sensors)
    return settings.filled(observe=_default_entries(scene, settings))


def _default_entries(scene: SceneModel, settings: SceneSettings) -> tuple[str, ...]:
    """Return the entries that describe the task and, if actions move them, the robot's joints.

    No object's velocity is among them, since a tracker does not measure it.
    """
    at_the_tool = settings.control == "tool"
    entries = [] if at_the_tool else ["joints.position", "joints.velocity", "activations"]
    objects = []
    for keypoint in keypoints_of(scene):
        label, kinds = label_of(scene, keypoint), ["position"]
        kinds += ["move"] * (at_the_tool and label == "tool")
        if keypoint.kind == "object":
            objects.append(label)
            kinds.append("from_tool")
        if settings.orientation and keypoint.name in settings.moved:
            kinds.append("quaternion")
        # A hand or a vehicle may turn a body about any axis.
        if not at_the_tool and turns_freely(scene, keypoint):
            kinds.append("orientation")
        elif keypoint.kind == "object":
            kinds.append("yaw")
        entries += [f"{label}.{kind}" for kind in kinds]
    entries += [f"{second}.from_{first}" for first, second in combinations(objects, 2)]
    entries += ["gripper.opening", "action.last", "action.before_last"]
    known = known_entries(scene, settings)
    # The sensors are always listed, so that setting `scene.sensors` in a full config has an effect.
    return (*(entry for entry in entries if known[entry]), "sensors")


def _sensors_of_the_robot(scene: SceneModel) -> tuple[str, ...]:
    """Return the sensors that read nothing from an object, whose true state they would reveal."""
    model = scene.model

    def is_on_an_object(kind: int, number: int) -> bool:
        if kind in _BODY_FIELDS:
            number = getattr(model, _BODY_FIELDS[kind])[number]
        elif kind not in (_OBJECT.mjOBJ_BODY.value, _OBJECT.mjOBJ_XBODY.value):
            return False
        return scene.tree.kind(number) == "object"

    return tuple(
        model.sensor(sensor).name
        for sensor in scene.file_sensors
        if not is_on_an_object(model.sensor_objtype[sensor], model.sensor_objid[sensor])
        and not is_on_an_object(model.sensor_reftype[sensor], model.sensor_refid[sensor])
    )
