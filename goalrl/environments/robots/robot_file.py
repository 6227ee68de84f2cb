"""A robot file says how to open a robot, what its readings mean, and who reports the objects."""

import os
from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from goalrl.core.errors import prefixing_errors
from goalrl.core.settings import Settings
from goalrl.core.validation import validate_as
from goalrl.storage.outputs import FilePath
from goalrl.storage.paths import user_path
from goalrl.storage.toml_tables import read_toml
from goalrl_envs.scene.hardware.robot_settings import MotorSettings, RobotSettings, TwinSettings

SIMULATED = "sim"
"""In place of a robot file, this stands for the twin with its default faults."""


class MotorConfig(Settings, MotorSettings):
    """This table of a robot file says what one motor's reading means."""


class TwinConfig(Settings, TwinSettings):
    """This table of a robot file gives a simulated robot the faults of a real one."""


class RobotConfig(Settings, RobotSettings):
    """These are the keys of a robot file.

    Attributes:
        robot: LeRobot's config of the robot, such as its `type`, `port` and `cameras`. With the key
            `factory`, as `module:function`, that function makes the robot from the other keys.
        tracker: The function that reports the objects' poses, as `module:function`.
        ask: Whether to ask before the robot moves. `false` does what `--yes` does.
    """

    motors: Mapping[str, MotorConfig] | None = None
    twin: TwinConfig | None = None
    robot: dict[str, Any] | None = None
    tracker: str | None = None
    ask: bool = True

    @model_validator(mode="after")
    def _check_robot_table(self) -> Self:
        """Refuse a file that leaves it open whether a real arm is to move, or misplaces a key."""
        if self.robot is not None and self.twin is not None:
            raise ValueError("it has both [robot] and [twin]. Keep one of them")
        ours = type(self).model_fields.keys() - {"cameras", "motors", "timeout"}
        if misplaced := ours.intersection(self.robot or ()):
            raise ValueError(f"{min(misplaced)} has to come above the line [robot]")
        return self


def is_robot_file(table: Mapping[str, Any]) -> bool:
    """Return whether a TOML file's table describes a robot, and not a run."""
    return "robot" in table or "twin" in table


def read_robot_file(source: FilePath | Mapping[str, Any]) -> RobotConfig:
    """Return the settings of a robot file, of a table with such a file's keys, or of "sim"."""
    if isinstance(source, Mapping):
        return validate_as(RobotConfig, dict(source))
    if source == SIMULATED:
        return RobotConfig(twin=TwinConfig())
    table = read_toml(user_path(source))
    with prefixing_errors(f"{os.fspath(source)}: "):
        return validate_as(RobotConfig, table)
