"""These help to set a robot up, and never send it a command: a preview, and a calibration."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

import tomli_w
from PIL import Image, ImageDraw, ImageFont

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.core.log import log_info
from goalrl.deployment.policy_scene import scene_config
from goalrl.environments.camera import Camera
from goalrl.environments.robots.opening import make_robot, open_robot_scene
from goalrl.environments.robots.operator import TerminalOperator
from goalrl.environments.robots.robot_file import read_robot_file
from goalrl.environments.scenes import refusing_bad_scenes
from goalrl.rollout.policy import Policy
from goalrl.storage.outputs import FilePath, output_file
from goalrl.storage.paths import user_path
from goalrl_envs.scene.hardware.motor_calibration import MotorCalibration
from goalrl_envs.scene.hardware.overlay import overlay
from goalrl_envs.scene.hardware.robot_checks import check_units, motors_of
from goalrl_envs.scene.hardware.robot_link import readings_in
from goalrl_envs.scene.hardware.robot_scene import connect, disconnect
from goalrl_envs.scene.hardware.robot_settings import RobotFaultError, RobotSettings
from goalrl_envs.scene.hardware.shadow_scene import ShadowScene
from goalrl_envs.scene.settings import SceneError

_COLUMNS = 4


@refusing_bad_scenes()
def preview(
    policy: Policy, robot: FilePath, out: FilePath, overrides: Mapping[str, Any], yes: bool
) -> list[str]:
    """Draw the model as the robot reads now, also over any camera's image. Return its joints."""
    config, robot_config = scene_config(policy, overrides), read_robot_file(robot)
    operator = TerminalOperator(asks=robot_config.ask and not yes)
    with ExitStack() as stack:
        draft = stack.enter_context(output_file(out, [".png", ".jpg"]))
        scene = open_robot_scene(config.scene_settings(), robot_config, operator)
        stack.enter_context(closing(scene))
        frames = scene.look()
        overlays = [overlay(scene, name, frame) for name, frame in frames.items()]
        _save_side_by_side(_views(scene, [scene.link.positions]) + overlays, draft)
    motors, positions = scene.motors, scene.link.positions
    return [f"{name}: {motors.describe(at, positions[at])}" for at, name in enumerate(motors.names)]


@refusing_bad_scenes()
def calibrate(policy: Policy, file: FilePath) -> str:
    """Find each motor's joint, sign and offset, add them to the robot file, and return them."""
    config, path, operator = read_robot_file(file), user_path(file), TerminalOperator(asks=True)
    if config.twin is not None:
        raise InputError("the twin counts as its model does, so it needs no calibration.")
    if config.motors is not None:
        raise InputError(f"{file} already has [motors]. Remove them to calibrate again.")
    robot, picture = make_robot(config), path.with_suffix(".poses.png")
    with closing(ShadowScene(scene_config(policy).scene_settings(), RobotSettings())) as scene:
        calibration, names = MotorCalibration(scene, config.units), motors_of(robot)
        if len(names) != len(scene.motors.names):
            raise InputError(
                f"the robot has the motors {names}, and the model {scene.motors.names}."
            )
        _draw_poses(scene, calibration, picture)
    log_info(f"Open {picture}, which shows the poses to set by hand.")
    has_connected = connect(robot, operator)
    try:
        _read_poses(robot, calibration, operator)
        check_units(robot, [name for name, at in calibration.found.items() if at.joint], config)
    finally:
        log_info("If the motors are off, rest the arm before you let go.")
        if has_connected:
            disconnect(robot)
    tables = {
        name: motor.model_dump(exclude_unset=True, exclude_none=True)
        for name, motor in calibration.found.items()
    }
    text = tomli_w.dumps({"motors": tables})
    with path.open("a", encoding="utf-8") as stream:
        stream.write(f"\n\n{text}")
    return text


def _read_poses(robot: Any, calibration: MotorCalibration, operator: TerminalOperator) -> None:
    """Lead the operator through the poses. One that does not show its joint is asked for again."""
    operator.confirm("The motors will be switched off, and the arm will go slack.", "Is it held?")
    if hasattr(getattr(robot, "bus", None), "disable_torque"):
        robot.bus.disable_torque()

    def read(instruction: str) -> dict[str, float]:
        log_info(instruction)
        operator.answer("Then press Enter.")
        try:
            readings = readings_in(robot.get_observation(), list(robot.action_features))
        except RobotFaultError as fault:
            raise InputError(f"{fault}.") from fault
        return dict(zip(motors_of(robot), readings.tolist(), strict=True))

    at_base = read(calibration.poses[0].instruction)
    for index, pose in enumerate(calibration.poses[1:]):
        while len(calibration.found) == index:
            try:
                log_info(
                    f"That is {calibration.identify(index, at_base, read(pose.instruction))!r}."
                )
            except SceneError as error:
                log_info(str(error))


def _draw_poses(scene: ShadowScene, calibration: MotorCalibration, out: FilePath) -> None:
    """Save one picture with all poses, each under its number."""
    views = _views(scene, [pose.positions for pose in calibration.poses])
    style = {"font": ImageFont.load_default(40), "stroke_width": 2, "stroke_fill": "black"}
    for number, view in enumerate(views, 1):
        ImageDraw.Draw(view).text((12, 6), str(number), "white", **style)  # type: ignore[arg-type]
    with output_file(out, [".png"]) as draft:
        _save_side_by_side(views, draft)


def _views(scene: ShadowScene, poses: list[Array]) -> list[Image.Image]:
    """Return a picture of the model with its motors in each of these positions."""
    return list(map(Image.fromarray, scene.pictures(poses, Camera(scene, None).frame)))


def _save_side_by_side(pictures: list[Image.Image], path: FilePath) -> None:
    """Save pictures as the cells of one grid."""
    width, height = map(max, zip(*(picture.size for picture in pictures), strict=True))
    rows = -(-len(pictures) // _COLUMNS)
    sheet = Image.new("RGB", (width * min(len(pictures), _COLUMNS), height * rows), "white")
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (number % _COLUMNS * width, number // _COLUMNS * height))
    sheet.save(path)
