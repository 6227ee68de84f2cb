"""The registry finds the tasks in this folder, and chooses one for each moved body."""

import pkgutil
from importlib import import_module

from goalrl_envs.scene import tasks
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.task import Task


def make_tasks(scene: SceneModel, settings: SceneSettings) -> list[Task]:
    """Return the task of each moved body: of those that apply, that with the highest priority."""
    names = (module.name for module in pkgutil.iter_modules(tasks.__path__, f"{tasks.__name__}."))
    classes = [module.TASK for module in map(import_module, names) if hasattr(module, "TASK")]
    classes.sort(key=lambda task: task.priority, reverse=True)
    found = []
    for keypoint in scene.moved:
        kind = keypoint.task if isinstance(settings.task, tuple) else settings.task
        asked = (
            task for task in classes if kind in task.kinds or not (kind or task.drives_gripper)
        )
        if (
            task := next((task for task in asked if task.applies(keypoint, settings)), None)
        ) is None:
            raise SceneError(
                f'scene.task "{kind}" cannot move {keypoint.name!r}, which is '
                f"{_describe(keypoint)}. Leave out scene.task or scene.move."
            )
        found.append(task(keypoint))
    return found


def _describe(keypoint: Keypoint) -> str:
    """Return what kind of thing a keypoint is on, for a message."""
    if keypoint.kind != "object":
        return "a part of the robot"
    return "an object that is loose" if keypoint.freedom > 2 else "an object on a joint"
