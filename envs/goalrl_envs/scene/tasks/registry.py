"""The registry finds the tasks in this folder, and chooses one for each moved body."""

import pkgutil
from importlib import import_module

from goalrl_envs.scene import tasks
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.settings import SceneError, SceneSettings
from goalrl_envs.scene.tasks.task import Task


def make_tasks(scene: SceneModel, settings: SceneSettings) -> list[Task]:
    """Return the task of each moved body: of those that apply, that with the highest priority."""
    names = (module.name for module in pkgutil.iter_modules(tasks.__path__, f"{tasks.__name__}."))
    classes = [module.TASK for module in map(import_module, names) if hasattr(module, "TASK")]
    classes.sort(key=lambda task: task.priority, reverse=True)
    classes = [task for task in classes if settings.task in (None, task.name)]
    found = []
    for keypoint in scene.moved:
        if (
            task := next((task for task in classes if task.applies(keypoint, settings)), None)
        ) is None:
            kind = "an object" if keypoint.kind == "object" else "a part of the robot"
            raise SceneError(
                f'scene.task "{settings.task}" cannot move {keypoint.name!r}, which is {kind}. '
                "Leave out scene.task or scene.move."
            )
        found.append(task(keypoint))
    return found
