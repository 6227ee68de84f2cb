"""`deploy`, which runs a scene's policy on a robot and records what happens."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from goalrl.core.errors import InputError, LostConnectionError, Stopped, suggest
from goalrl.core.log import log_info
from goalrl.core.random_streams import Stream, episode_seed, random_stream
from goalrl.core.signals import StopRequestedError, stop_requests
from goalrl.core.user_code.error_origin import attributing_user_errors
from goalrl.deployment.policy_scene import scene_config
from goalrl.deployment.recording import Recording
from goalrl.environments.make_env import make_gymnasium
from goalrl.environments.robots.opening import open_robot_scene
from goalrl.environments.robots.operator import TerminalOperator
from goalrl.environments.robots.robot_file import read_robot_file
from goalrl.environments.scenes import refusing_bad_scenes
from goalrl.imitation.expert_rollout import demonstrate
from goalrl.rollout.compatibility import check_same_spaces
from goalrl.rollout.policy import Policy
from goalrl_envs.scene.hardware.robot_scene import RobotScene


@dataclass(frozen=True)
class Deployment:
    """This is what came of running a policy on a robot.

    Attributes:
        episodes: The number of episodes that were run.
        success_rate: The share of them that ended at their goal. The twin judges by the true
            positions, and a real robot by its tracker. Without a tracker it is None.
        dataset: The folder in which they are recorded.
        commands: The number of commands that the robot was sent.
        late_commands: How many of those came more than half of their interval late.
    """

    episodes: int
    success_rate: float | None
    dataset: Path
    commands: int
    late_commands: int


@attributing_user_errors()
def deploy(
    policy: Policy,
    robot: Any,
    *,
    settings: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    tracker: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None,
    episodes: int = 1,
    task: str | None = None,
    goal: ArrayLike | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    yes: bool = False,
) -> Deployment:
    """Run a scene's policy on a robot, and record its episodes as a dataset.

    Before each episode the arm moves slowly to its start pose. Whatever ends the call leaves the
    arm holding its pose, and the steps so far recorded.

    Args:
        policy: A policy from `load_policy`, which learned in a scene.
        robot: A robot file, "sim" for the simulated twin, or an object with LeRobot's `Robot`
            interface. An object that is already connected stays so.
        settings: For such an object, a robot file or a dictionary with its keys.
        tracker: The function that reports the objects' poses, in place of the robot file's.
        episodes: How many episodes to run.
        task: The task of all episodes. By default they take the policy's tasks in turn.
        goal: The goal of all episodes. By default each draws one, as in training.
        seed: The seed of the goals, and of the twin's starts and noise.
        out: The dataset's folder. The default is a new one below `demos/`.
        overrides: Changes to the scene by dotted key, such as `{"scene.limits.tool_speed": 0.1}`.
        yes: Whether to move the robot without asking at the terminal.

    Returns:
        The success rate, and where the episodes are.

    Raises:
        InputError: The robot's motors, units or cameras do not fit the policy, or there is no
            terminal to ask on. Nothing has been sent.
        TrainingError: A reading was stale, missing or absurd, or a joint did not follow.
        Stopped: Ctrl-C, another signal or the answer to a question stopped it.
    """
    config, is_file = scene_config(policy, overrides), isinstance(robot, str | os.PathLike)
    if is_file == (settings is not None):
        raise InputError("give a robot file alone, or a robot object with its settings.")
    if episodes < 1:
        raise InputError(f"episodes has to be at least 1, not {episodes}.")
    policy.check_weights()
    robot_config = read_robot_file(robot if settings is None else settings)
    operator = TerminalOperator(asks=robot_config.ask and not yes)
    operator.require_terminal()
    given = None if is_file else robot
    scene = open_robot_scene(config.scene_settings(), robot_config, operator, given, tracker)
    with closing(scene), stop_requests():
        tasks = _checked_tasks(policy, scene, task, goal)
        on_robot = config.model_copy(update={"max_episode_steps": config.scene_horizon})
        environment = make_gymnasium(on_robot.with_source(scene), training=False)
        check_same_spaces(policy, environment, "the robot")
        folder = out or Path("demos", f"{Path(config.name).stem}-{time.strftime('%Y%m%d-%H%M%S')}")
        recording = Recording(folder, config, environment, scene)
        random = random_stream(seed, Stream.DEMONSTRATIONS)
        log_info(_describe(scene, episodes, config.scene_horizon, recording.folder))
        try:
            for name in islice(cycle(tasks), episodes):
                start = episode_seed(random, Stream.TRAINING_EPISODES)
                options = {"task": name} | ({} if goal is None else {"goal": goal})
                keep = partial(recording.add, seed=start, task=name)
                policy.reset(config.scene_horizon)
                act = partial(policy, task=name)
                keep(demonstrate(environment, act, start, options, keep_unfinished=keep))
                log_info(recording.describe_last())
        except LostConnectionError as error:
            raise LostConnectionError(f"{error} {recording.describe()}") from error.__cause__
        except StopRequestedError:
            log_info(f"stopped. {recording.describe()}")
            raise Stopped(recording.folder, recording.steps) from None
        finally:
            recording.close()
    link = scene.link
    return Deployment(
        episodes, recording.success_rate, recording.folder, link.commands, link.late_commands
    )


@refusing_bad_scenes()
def _checked_tasks(
    policy: Policy, scene: RobotScene, task: str | None, goal: ArrayLike | None
) -> list[str]:
    """Return the tasks to take in turn, and refuse one that the policy or the goal does not fit."""
    known = [name for name in policy.tasks if name in scene.goal_tasks]
    if not known:
        raise InputError("a robot runs its scene's own tasks, and this policy has declared others.")
    if task is not None and task not in known:
        raise InputError(f"the policy has no task {task!r}. {suggest(task, known)}")
    tasks = known if task is None else [task]
    if goal is not None and len(tasks) > 1:
        raise InputError(f"a goal is for one task. Name one of: {', '.join(tasks)}.")
    if goal is not None:
        scene.checked_goal(tasks[0], goal)
    return tasks


def _describe(scene: RobotScene, episodes: int, steps: int, folder: Path) -> str:
    """Return what the robot is about to do."""
    limits, rate = scene.settings.limits, 1 / scene.tick
    seconds = steps * len(scene.tick_weights) * scene.tick
    speed = "no limit" if limits.tool_speed == "off" else f"a limit of {limits.tool_speed} m/s"
    count = f"{episodes} episode{'s' * (episodes > 1)}"
    return (
        f"The policy will run {count} of {seconds:.3g} s, with {rate:.3g} commands a "
        f"second and {speed} on the tool's speed. Ctrl-C holds the arm. It records to {folder}."
    )
