"""This module makes the robot that a robot file names, and puts a scene on it. Nothing connects."""

import pkgutil
from contextlib import suppress
from importlib import import_module
from inspect import signature
from typing import Any

from goalrl.core.errors import InputError, suggest
from goalrl.core.extras import require_extra
from goalrl.core.user_code.imports import import_named
from goalrl.environments.robots.operator import TerminalOperator
from goalrl.environments.robots.robot_file import RobotConfig, read_robot_file
from goalrl.environments.scenes import refusing_bad_scenes
from goalrl_envs.scene.hardware.object_poses import Tracker
from goalrl_envs.scene.hardware.robot_scene import RobotScene
from goalrl_envs.scene.hardware.twin import Twin
from goalrl_envs.scene.settings import SceneSettings

_KEEPS_TORQUE = "disable_torque_on_disconnect"


@refusing_bad_scenes()
def open_robot_scene(
    settings: SceneSettings,
    config: RobotConfig,
    operator: TerminalOperator,
    robot: Any = None,
    tracker: Tracker | None = None,
) -> RobotScene:
    """Return a scene on the config's robot and tracker, or on those that are given instead."""
    if robot is None and config.twin is not None:
        robot = Twin(settings, config)
    if config.motors is None and not isinstance(robot, Twin):
        raise InputError(
            "the robot file has no [motors], and a robot's zero is seldom its model's. Run goalrl "
            "calibrate RUN --robot FILE, which adds them."
        )
    if robot is None:
        robot = make_robot(config)
    # LeRobot would switch the motors off as it disconnects, and the arm would fall.
    is_chosen = _KEEPS_TORQUE in (config.robot or {})
    if hasattr(getattr(robot, "config", None), _KEEPS_TORQUE) and not is_chosen:
        setattr(robot.config, _KEEPS_TORQUE, False)
    if tracker is None and config.tracker is not None:
        tracker = import_named("tracker", config.tracker)
    if tracker is None and isinstance(robot, Twin):
        tracker = robot.track
    return RobotScene(settings, robot, config, tracker, operator)


def make_robot_scene(robot: str, render_mode: str | None = None, **keywords: Any) -> RobotScene:
    """Return a scene on a robot file's robot, to learn on. This is a Gymnasium entry point."""
    config, known = read_robot_file(robot), SceneSettings.model_fields
    settings = SceneSettings(**{key: value for key, value in keywords.items() if key in known})
    scene = open_robot_scene(settings, config, TerminalOperator(asks=config.ask))
    scene.render_mode = render_mode
    # Such a run has no discovery to measure the noise, which should be within that of training.
    noise = settings.randomize.ranges.get("position_noise", (0, 0))[1]
    for point in scene.poses.objects if noise else ():
        scene.goal_parts.get(point.name, {})["noise"] = noise / scene.stages[0].lever(point)
    if not scene.knows_objects:
        raise InputError(f"rewards need the objects' positions. Name a tracker in {robot}.")
    return scene


def make_robot(config: RobotConfig) -> Any:
    """Return the real robot of the `robot` table, without connecting it."""
    if config.robot is None:
        raise InputError("the robot file has no table [robot], which says how to open the robot.")
    keywords = dict(config.robot)
    if (factory := keywords.pop("factory", None)) is not None:
        make = import_named("robot.factory", factory)
        try:
            signature(make).bind(**keywords)
        except TypeError as error:
            raise InputError(f"{factory} does not take the keys of [robot]: {error}.") from error
        return make(**keywords)
    require_extra("hardware", "a LeRobot robot, under Python 3.12 or later,")
    # Each type of robot or camera registers itself as its package is imported.
    for package in map(import_module, ("lerobot.cameras", "lerobot.robots")):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            with suppress(ImportError):
                import_module(module.name)
    import_module("lerobot.utils.import_utils").register_third_party_plugins()
    robots = import_module("lerobot.robots")
    if (kind := keywords.get("type")) not in (known := robots.RobotConfig.get_known_choices()):
        raise InputError(f"robot.type: LeRobot has no robot {kind!r}. {suggest(str(kind), known)}")
    try:
        decoded = import_module("draccus").decode(robots.RobotConfig, keywords)
        return robots.make_robot_from_config(decoded)
    except Exception as error:  # draccus and each robot have errors of their own.
        raise InputError(f"LeRobot refuses [robot]: {error}") from error
