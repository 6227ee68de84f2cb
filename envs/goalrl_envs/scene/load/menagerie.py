"""This module finds a model of MuJoCo Menagerie, through Menagerie's Python package."""

from pathlib import Path

from goalrl_envs.scene.settings import SceneError, name_hint

PREFIX = "menagerie:"


def is_menagerie_name(source: object) -> bool:
    """Return whether a model is named as `menagerie:NAME`, and not by a path."""
    return str(source).startswith(PREFIX)


def locate(source: Path, *, gripper: bool = False) -> Path:
    """Return the file that `menagerie:NAME` or `menagerie:NAME/FILE` means, or else the path.

    Without FILE, a robot comes in Menagerie's scene for it, and a gripper comes alone. Menagerie's
    package downloads the model on first use.
    """
    if not is_menagerie_name(source):
        return source
    try:
        import mujoco_menagerie
    except ImportError as error:
        raise SceneError(
            f'{source} needs an extra. Run pip install ".[menagerie]" in goalrl\'s folder, or '
            "anywhere: pip install mujoco-menagerie"
        ) from error
    name, _, entry = source.as_posix().removeprefix(PREFIX).partition("/")
    if name not in (names := mujoco_menagerie.names()):
        raise SceneError(f"Menagerie has no model {name!r}. {name_hint(name, names)}.")
    robot = mujoco_menagerie.get(name)
    try:
        default = robot.default_model if gripper else None
        chosen = robot.entry(entry.removesuffix(".xml") or default)
        return Path(robot.xml(chosen.name))
    except (mujoco_menagerie.MenagerieError, OSError) as error:
        raise SceneError(f"cannot get {source}: {str(error).rstrip('.')}.") from error
