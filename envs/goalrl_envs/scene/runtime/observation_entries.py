"""These are the named entries that `scene.observe` can list, and where their values come from."""

from itertools import permutations
from typing import Any, NamedTuple

import mujoco
import numpy as np

from goalrl_envs.scene.inspect.kinematic_tree import BALL, FREE, HINGE, SLIDE
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.runtime.controller import action_size, other_actuators
from goalrl_envs.scene.settings import SceneError, SceneSettings, unknown_name_error

_RESERVED = ("tool", "joints", "all_joints")
_GEOM = mujoco.mjtGeom
_ROUND = (_GEOM.mjGEOM_CYLINDER.value, _GEOM.mjGEOM_CAPSULE.value, _GEOM.mjGEOM_ELLIPSOID.value)
# A geom stands upright if the cosine between one of its axes and the vertical is above this.
_UPRIGHT = 0.99
_OBJECT = mujoco.mjtObj
_BODY_FIELDS = {
    _OBJECT.mjOBJ_JOINT.value: "jnt_bodyid",
    _OBJECT.mjOBJ_GEOM.value: "geom_bodyid",
    _OBJECT.mjOBJ_SITE.value: "site_bodyid",
    _OBJECT.mjOBJ_CAMERA.value: "cam_bodyid",
}


class Block(NamedTuple):
    """A block of the observation is some numbers of a flattened field of `MjData`, in some form.

    Attributes:
        entry: The name of the entry that the block belongs to.
        field: The field of `MjData`. It may also be "actions", which is the last action followed by
            the one before it, or "tool_move", which is how far the tool moved in the last step.
        indices: The numbers' indices in the field.
        form: What is made of them. They are taken as they are ("plain"), as cosines ("cos") or
            sines ("sin"), or relative to the tool's position ("from_tool"). "difference" is the
            first half minus the second. "yaw1", "yaw2" and "yaw4" take pairs x, y of horizontal
            axes, and give the real and imaginary part of the sum of (x + iy) to that power.
            "relative_yaw1", and so on, take a last pair too, whose yaw is subtracted. "quaternion"
            takes a rotation matrix. "distance" is that from the tool, up to the release distance.
        names: The joint, body or sensor that each number belongs to.
    """

    entry: str
    field: str
    indices: list[int]
    form: str
    names: list[str]


def label_of(scene: SceneModel, keypoint: Keypoint) -> str:
    """Return the word before the dot in the names of a keypoint's entries."""
    if keypoint.site == scene.tool.site:
        return "tool"
    return f"body.{keypoint.name}" if keypoint.name in _RESERVED else keypoint.name


def keypoints_of(scene: SceneModel) -> list[Keypoint]:
    """Return the tool, the moved bodies their bases and the other added objects, each once."""
    points: dict[int, Keypoint] = {}
    for point in (scene.tool, *scene.moved, *scene.bases, *scene.added):
        points.setdefault(point.site, point)
    return list(points.values())


def observed_blocks(scene: SceneModel, settings: SceneSettings) -> list[Block]:
    """Return the blocks that `scene.observe` lists, and refuse unknown or repeated entries."""
    known, blocks = known_entries(scene, settings), []
    for name in settings.observe or ():
        if name not in known:
            raise unknown_name_error("observe", "entry", name, known)
        if repeated := [block for block in known[name] if block in blocks]:
            raise SceneError(f"scene.observe has {repeated[0].entry!r} twice.")
        blocks += known[name]
    return blocks


def known_entries(scene: SceneModel, settings: SceneSettings) -> dict[str, list[Block]]:
    """Return the blocks of every entry. One that does not apply to the model may have none."""
    model, keypoints = scene.model, keypoints_of(scene)
    size, gripper = action_size(scene, settings), list(map(scene.actuator, settings.grip or ()))
    gripper += other_actuators(scene, settings) if settings.control == "tool" else []
    sensors = scene.file_sensors if settings.sensors is None else settings.sensors
    readings = [
        (int(sensor.adr[0]) + at, sensor.name)
        for sensor in map(model.sensor, sensors)
        for at in range(sensor.dim[0])
    ]

    def plain(entry: str, field: str, numbers: list[tuple[int, str]]) -> Block:
        return Block(entry, field, [at for at, _ in numbers], "plain", [of for _, of in numbers])

    joints = _moving_joints(scene, settings)
    blocks = [
        *_joint_blocks(scene, "joints", sorted({*joints} & {*scene.tree.robot_joints})),
        *_joint_blocks(scene, "all_joints", joints),
        plain("activations", "act", [(at, "activation") for at in range(model.na)]),
        plain("tool.move", "tool_move", [(at, scene.tool.name) for at in range(3)]),
        plain("gripper.opening", "actuator_length", [(part.number, part.name) for part in gripper]),
        plain("action.last", "actions", [(at, "action") for at in range(size)]),
        plain("action.before_last", "actions", [(size + at, "action") for at in range(size)]),
        plain("sensors", "sensordata", readings),
    ]
    data = mujoco.MjData(model)
    data.qpos = scene.start
    mujoco.mj_kinematics(model, data)
    for keypoint in keypoints:
        blocks += _keypoint_blocks(scene, keypoint, data)
        if settings.release_distance is not None:
            entry, labels = f"{label_of(scene, keypoint)}.distance", [keypoint.name] * 3
            blocks.append(Block(entry, "site_xpos", _point(keypoint), "distance", labels))
        if keypoint.goal_joint is not None:
            joint = model.joint(keypoint.goal_joint)
            entry = f"{label_of(scene, keypoint)}.joint"
            blocks.append(plain(entry, "qpos", [(int(joint.qposadr[0]), joint.name)]))
    for point, origin in permutations(keypoints[1:], 2):
        entry = f"{label_of(scene, point)}.from_{label_of(scene, origin)}"
        indices, labels = _point(point) + _point(origin), [point.name] * 3 + [origin.name] * 3
        blocks.append(Block(entry, "site_xpos", indices, "difference", labels))
    known: dict[str, list[Block]] = {block.entry: [] for block in blocks}
    for block in blocks:
        known[block.entry] += [block] * bool(block.indices)
    for keypoint in keypoints:
        label, kinds = label_of(scene, keypoint), ["position"]
        kinds += ["from_tool"] * (keypoint.kind == "object")
        kinds += ["orientation"] * turns_freely(scene, keypoint)
        known[f"{label}.pose"] = [block for kind in kinds for block in known[f"{label}.{kind}"]]
    return known


def turns_freely(scene: SceneModel, keypoint: Keypoint) -> bool:
    """Return whether a free joint or a ball joint carries the keypoint."""
    kinds = scene.model.jnt_type[scene.tree.chain(keypoint.body)]
    return bool(np.isin(kinds, (FREE, BALL)).any())


def sensors_of_the_robot(scene: SceneModel) -> tuple[str, ...]:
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


def _point(keypoint: Keypoint) -> list[int]:
    """Return the indices of a keypoint's position in `site_xpos`."""
    return list(range(3 * keypoint.site, 3 * keypoint.site + 3))


def _keypoint_blocks(scene: SceneModel, keypoint: Keypoint, data: Any) -> list[Block]:
    """Return a block for each thing that can be observed of a keypoint."""
    matrix, symmetry = 9 * keypoint.site + np.arange(9), _symmetry(scene, keypoint, data)
    # A square has two horizontal axes on whichever face it lies, and the third adds nothing.
    level = np.abs(data.site_xmat[keypoint.site, 6:]).argmin()
    axes = {0: [], 4: [0, 1, 2]}.get(symmetry, [level])
    pairs = matrix.reshape(3, 3)[:2, axes].T.ravel().tolist()
    heading = 9 * scene.tool.site + np.abs(data.site_xmat[scene.tool.site, 6:]).argmin()
    relative = [*pairs, int(heading), int(heading) + 3] if pairs else []
    sources = {
        "position": ("site_xpos", _point(keypoint), "plain"),
        "from_tool": ("site_xpos", _point(keypoint), "from_tool"),
        "orientation": ("site_xmat", matrix[:6].tolist(), "plain"),
        "quaternion": ("site_xmat", matrix.tolist(), "quaternion"),
        "yaw": ("site_xmat", pairs, f"yaw{symmetry}"),
        "yaw_from_tool": ("site_xmat", relative, f"relative_yaw{symmetry}"),
    }
    label = label_of(scene, keypoint)
    return [
        Block(f"{label}.{kind}", field, indices, form, [keypoint.name] * len(indices))
        for kind, (field, indices, form) in sources.items()
    ]


def _symmetry(scene: SceneModel, keypoint: Keypoint, data: Any) -> int:
    """Return in how many yaws the body looks the same, or 0 if its yaw tells nothing."""
    model, tree = scene.model, scene.tree
    if (model.jnt_type[tree.chain(keypoint.body)] == SLIDE).all():
        return 0
    geoms = np.flatnonzero(np.isin(model.geom_bodyid, tree.subtree(keypoint.body)) & tree.solid)
    if len(geoms) != 1:
        return 1
    kind, size = model.geom_type[geoms[0]], model.geom_aabb[geoms[0], 3:]
    aside = data.geom_xpos[geoms[0], :2] - data.site_xpos[keypoint.site, :2]
    if np.linalg.norm(aside) > 0.01 * size.max():
        return 1
    if kind == _GEOM.mjGEOM_SPHERE.value:
        return 0
    heights = np.abs(data.geom_xmat[geoms[0], 6:])
    if heights.max() < _UPRIGHT or kind not in (_GEOM.mjGEOM_BOX.value, *_ROUND):
        return 1
    width, depth = np.delete(size, heights.argmax())
    if not np.isclose(width, depth, rtol=0.01):
        return 2
    if kind in _ROUND:
        return 0 if heights.argmax() == 2 else 2
    return 4


def _moving_joints(scene: SceneModel, settings: SceneSettings) -> list[int]:
    """Return the joints of the robot and of the keypoints, except for those that are held."""
    tree = scene.tree
    carrying = _carrying_joints(scene)
    driven = (
        tree.joints_of_actuators[scene.actuator(name).number] for name in settings.actuators or ()
    )
    held = tree.driven_joints - carrying.union(*driven)
    return sorted(carrying.union(tree.robot_joints) - held)


def _carrying_joints(scene: SceneModel) -> set[int]:
    """Return the joints that carry any keypoint."""
    return {joint for point in keypoints_of(scene) for joint in scene.tree.chain(point.body)}


def _joint_blocks(scene: SceneModel, label: str, joints: list[int]) -> list[Block]:
    """Return the blocks of some joints' positions and velocities."""
    model, tree, carrying = scene.model, scene.tree, _carrying_joints(scene)
    names = {joint: model.joint(joint).name for joint in joints}

    def positions(selected: list[int], form: str) -> Block:
        spans = {joint: range(model.nq)[tree.positions(joint)] for joint in selected}
        indices = [index for span in spans.values() for index in span]
        labels = [names[joint] for joint, span in spans.items() for _ in span]
        return Block(f"{label}.position", "qpos", indices, form, labels)

    unlimited = [
        joint for joint in joints if model.jnt_type[joint] == HINGE and not model.jnt_limited[joint]
    ]
    # How far a wheel has turned says nothing.
    turning = [
        joint
        for joint in unlimited
        if joint in carrying or not tree.base_joints(model.jnt_bodyid[joint])
    ]
    plain = [joint for joint in joints if joint not in unlimited and model.jnt_type[joint] != FREE]
    dofs = tree.dofs(joints).tolist()
    speeds = [names[model.dof_jntid[dof]] for dof in dofs]
    return [
        positions(plain, "plain"),
        positions(turning, "cos"),
        positions(turning, "sin"),
        Block(f"{label}.velocity", "qvel", dofs, "plain", speeds),
    ]
