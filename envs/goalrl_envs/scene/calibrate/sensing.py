"""Calibration chooses what the policy observes, and the delay and noise that it trains for."""

from itertools import combinations

import numpy as np

from goalrl_envs.scene.calibrate.rounding import round_value
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.object_shape import Shape
from goalrl_envs.scene.inspect.scene_model import Assembly, SceneModel
from goalrl_envs.scene.runtime.imperfections import noisy_sites, offset_joints
from goalrl_envs.scene.runtime.observation_entries import (
    keypoints_of,
    known_entries,
    label_of,
    sensors_of_the_robot,
    turns_freely,
)
from goalrl_envs.scene.settings import UNITS, SceneSettings

# These seconds, meters and radians are typical of a webcam's tracker and a calibrated arm.
_DELAY, _NOISE, _OFFSET = 0.1, 0.005, 0.005
# The policy observes its last two actions, so it knows all that are still on their way.
_PERIODS = 2
# A speed or a torque is corrected once a period, and swings ever wider if it comes a period late.
_PERIODS_IN_A_LOOP = 0.3
# A finer task needs finer sensors. These are the shares of its tolerance that their errors get.
_NOISE_SHARE, _OFFSET_SHARE = 1 / 3, 0.1


def with_sensing(assembly: Assembly, settings: SceneSettings) -> SceneSettings:
    """Return otherwise complete settings with the observation, delay and noise filled in."""
    unset = [name for name in UNITS if getattr(settings.randomize, name) is None]
    if settings.observe is not None and not unset:
        return settings
    scene = SceneModel(assembly, settings)
    sensors = () if settings.control == "tool" else sensors_of_the_robot(scene)
    settings = settings.filled(sensors=sensors)
    if settings.observe is None:
        settings = settings.filled(observe=_default_entries(scene, settings))
    largest = _default_amounts(scene, settings)
    ranges = {name: (0.0, round_value(largest[name])) if largest[name] else 0.0 for name in unset}
    return settings.model_copy(update={"randomize": settings.randomize.model_copy(update=ranges)})


def _default_amounts(scene: SceneModel, settings: SceneSettings) -> dict[str, float]:
    """Return the largest delay, noise and joint offset to train for. Zero means none."""
    assert settings.control_period is not None
    solver = IKSolver(scene, 1)
    tolerance = min(scene.tolerances.values())
    objects = (keypoint for keypoint in scene.moved if keypoint.kind == "object")
    # The tool passes close to the floor beside a low object, whatever the tolerance.
    shapes = [Shape.of(solver, scene.start, keypoint) for keypoint in objects]
    size = min([tolerance, *(shape.top - shape.bottom for shape in shapes)])
    columns = np.isin(solver.dofs(scene.tool), scene.model.jnt_dofadr[offset_joints(scene)])
    lever = float(np.linalg.norm(solver.jacobian(scene.start, scene.tool)[:3, columns]))
    has_only_servos = all(
        scene.actuator(name).kind == "position" for name in settings.actuators or ()
    )
    periods = _PERIODS if has_only_servos else _PERIODS_IN_A_LOOP
    return {
        "delay": min(periods * settings.control_period, _DELAY),
        "position_noise": min(_NOISE_SHARE * tolerance, _NOISE) if noisy_sites(scene) else 0.0,
        "joint_offset": min(_OFFSET_SHARE * size / lever, _OFFSET) if lever else 0.0,
    }


def _default_entries(scene: SceneModel, settings: SceneSettings) -> tuple[str, ...]:
    """Return the entries that describe the task and, if actions move them, the robot's joints.

    No object's velocity is among them, since a tracker does not measure it.
    """
    at_the_tool = settings.control == "tool"
    entries = [] if at_the_tool else ["joints.position", "joints.velocity", "activations"]
    objects = []
    set_down = [point.name for point in scene.moved if settings.of("on", point.task)]
    stacked = [
        (label_of(scene, point.base), label_of(scene, point))
        for point in scene.moved
        if point.base is not None
    ]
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
        elif keypoint.kind == "object" and not settings.yaw_step:
            kinds.append("yaw")
        elif settings.yaw_step:
            kinds.append("yaw" if label == "tool" else "yaw_from_tool")
        kinds += ["joint"] * (keypoint.goal_joint is not None)
        kinds += ["distance"] * (keypoint.name in set_down)
        entries += [f"{label}.{kind}" for kind in kinds]
    pairs = [pair[::-1] if pair[::-1] in stacked else pair for pair in combinations(objects, 2)]
    entries += [f"{second}.from_{first}" for first, second in pairs]
    entries += ["gripper.opening", "action.last", "action.before_last"]
    known = known_entries(scene, settings)
    # The sensors are always listed, so that setting `scene.sensors` in a full config has an effect.
    return (*(entry for entry in entries if known[entry]), "sensors")
