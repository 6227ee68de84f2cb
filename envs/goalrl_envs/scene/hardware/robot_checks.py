"""These checks compare what a robot says of itself with what a policy needs, before it connects."""

from collections.abc import Collection
from typing import Any

from goalrl_envs.scene.hardware.motor_map import MotorMap
from goalrl_envs.scene.hardware.robot_settings import RobotSettings
from goalrl_envs.scene.settings import SceneError, list_names

_INTERFACE = ("get_observation", "send_action", "observation_features", "action_features")
# These are the names of LeRobot's MotorNormMode.
_UNITS = {"DEGREES": "degrees", "RANGE_M100_100": "normalized"}


def motors_of(robot: Any) -> list[str]:
    """Return the names of a robot's motors, and refuse an object that is no robot."""
    if lacking := [name for name in _INTERFACE if not hasattr(robot, name)]:
        raise SceneError(
            f"{type(robot).__name__} lacks {list_names(lacking)}, of LeRobot's Robot interface."
        )
    if others := [key for key in robot.action_features if not key.endswith(".pos")]:
        raise SceneError(f"the robot takes {list_names(others)}, and goalrl sends only positions.")
    return [key.removesuffix(".pos") for key in robot.action_features]


def check_motors(robot: Any, motors: MotorMap, settings: RobotSettings) -> None:
    """Refuse a robot whose motors or units are not those of the map."""
    names = motors_of(robot)
    if unknown := [name for name in motors.names if name not in names]:
        raise SceneError(
            f"the robot has no motor {list_names(unknown)}. It has {list_names(names)}."
        )
    if unmapped := [name for name in names if name not in motors.names]:
        raise SceneError(f"motors does not say which joint the robot's {list_names(unmapped)} is.")
    if unread := [key for key in motors.keys if key not in robot.observation_features]:
        raise SceneError(f"the robot does not report {list_names(unread)}.")
    joints = zip(motors.names, motors.is_joint, strict=True)
    check_units(robot, [name for name, is_joint in joints if is_joint], settings)


def check_units(robot: Any, joints: Collection[str], settings: RobotSettings) -> None:
    """Refuse a robot whose bus says that these motors count in other units than the settings'."""
    for name, motor in getattr(getattr(robot, "bus", None), "motors", {}).items():
        mode = getattr(getattr(motor, "norm_mode", None), "name", None)
        if name in joints and mode and (units := _UNITS.get(mode, mode)) != settings.units:
            raise SceneError(
                f"the robot's {name!r} counts in {units} units, and the robot file has units = "
                f'"{settings.units}". Change one of them, and calibrate again.'
            )


def camera_keys(
    robot: Any, cameras: Collection[str], sides: tuple[int, int], settings: RobotSettings
) -> dict[str, str]:
    """Return the robot's key for each of the policy's cameras, and refuse one that does not fit."""
    shapes = {
        key: tuple(shape)
        for key, shape in robot.observation_features.items()
        if isinstance(shape, tuple | list)
    }
    keys = {name: settings.cameras.get(name, name) for name in cameras}
    for name, key in keys.items():
        if (shape := shapes.get(key)) is None:
            has = f"It has {list_names(list(shapes))}" if shapes else "It has no camera"
            raise SceneError(
                f"the policy sees through {name!r}, and the robot has no camera {key!r}. {has}. "
                f'To use another name, write cameras.{name} = "NAME" in the robot file.'
            )
        if shape[2:] != (3,):
            raise SceneError(f"the camera {key!r} gives {shape}, and not height, width and 3.")
        if shape[0] < sides[0] or shape[1] * sides[0] < shape[0] * sides[1]:
            raise SceneError(
                f"the camera {key!r} is {shape[1]} wide and {shape[0]} high. The policy needs at "
                f"least {sides[0]} rows, and a shape as wide as {sides[1]} by {sides[0]}."
            )
        mode = getattr(getattr(robot, "cameras", {}).get(key), "color_mode", "rgb")
        if str(getattr(mode, "value", mode)).lower() != "rgb":
            raise SceneError(f'the camera {key!r} gives BGR. Set its color_mode to "rgb".')
    return keys
