"""The `evaluate` function scores a trained policy, and writes its CSV file, map and video.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import product
from typing import Any

from goalrl.config.schema import MOST_EPISODES
from goalrl.config.targets import changed_env_config, named_environment
from goalrl.core.errors import InputError, prefixing_errors
from goalrl.core.extras import require_extra
from goalrl.core.figures import FIGURE_SUFFIXES
from goalrl.core.random_streams import Stream
from goalrl.core.user_code.error_origin import attributing_user_errors
from goalrl.environments.camera import Camera
from goalrl.environments.config import EnvConfig, Source
from goalrl.environments.trust import check_stored_environment
from goalrl.environments.versions import warn_of_other_versions
from goalrl.evaluation.breakdowns import (
    Goals,
    chosen_goals,
    success_by_goal,
    success_by_randomization,
)
from goalrl.evaluation.evaluator import Evaluator
from goalrl.evaluation.perturbations import Perturbations
from goalrl.evaluation.report import (
    EvaluatedEpisode,
    Report,
    describe_environment,
    with_failures_scored,
)
from goalrl.evaluation.video import VideoOptions, recording
from goalrl.parallel.cores import available_cores
from goalrl.rollout.policy import Policy
from goalrl.storage.outputs import FilePath, csv_text, output_file
from goalrl.storage.paths import user_path

_DEFAULT_EPISODES, _DEFAULT_EPISODES_PER_GOAL = 100, 10


@attributing_user_errors()
def evaluate(
    policy: Policy,
    env: Source | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    task: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
    do_nothing: bool = False,
    observation_noise: float = 0.0,
    action_noise: float = 0.0,
    action_delay: int = 0,
    csv: FilePath | None = None,
    video: FilePath | None = None,
    video_episodes: int = 5,
    frame_width: int | None = None,
    live: bool = False,
    failures_only: bool = False,
    goals: Goals | None = None,
    success_map: FilePath | None = None,
) -> Report:
    """Evaluate a policy without exploration noise, on episodes that training has not seen.

    Args:
        policy: A policy from `load_policy`.
        env: An environment's id, a factory or an environment. The default is the one on which the
            policy was trained. It gets the run's arguments, wrappers and step limit, unless
            `overrides` changes them.
        episodes: The number of episodes for each task, by default 100, or at each of the `goals`,
            by default 10.
        seed: The seed from which the episodes' seeds are drawn.
        task: The name of one task to evaluate. The default is all tasks that were trained.
        overrides: Values for dotted `env` and `scene` keys.
        trust_code: Whether to import the modules that the stored run names.
        do_nothing: Whether to take the idle action in place of the policy's, as a baseline.
        observation_noise: The standard deviation of Gaussian noise on observations and achieved
            goals. For images it is a fraction of the pixel range.
        action_noise: The standard deviation of noise on continuous actions, scaled to [-1, 1], or
            the probability of a random discrete action.
        action_delay: The number of steps by which each action is delayed.
        csv: A CSV file to write, with a row for each episode.
        video: An MP4 or GIF file to write.
        video_episodes: The number of episodes of each task in the video.
        frame_width: The width of the rendered frames in pixels.
        live: Whether to show the episodes in a window.
        failures_only: Whether the video and the window show only the episodes that fail.
        goals: The goals to evaluate, as an array with a row for each, or a CSV or .npy file.
        success_map: A PNG, SVG or PDF file to write, which shows where goals were reached.

    Returns:
        The report over all episodes, with a report for each task.

    Raises:
        InputError: An argument is invalid, the environment does not match the policy, the run names
            code that is not trusted, or an output cannot be written.
    """
    if not isinstance(policy, Policy):
        raise InputError("evaluate takes a policy from load_policy.")
    if episodes is None:
        episodes = _DEFAULT_EPISODES if goals is None else _DEFAULT_EPISODES_PER_GOAL
    if not 1 <= episodes <= MOST_EPISODES or seed < 0:
        raise InputError(
            f"episodes must be from 1 to {MOST_EPISODES:,} and seed at least 0, "
            f"not {episodes}, {seed}."
        )
    perturbations = Perturbations(observation_noise, action_noise, action_delay, do_nothing)
    perturbations.check(policy)
    options = VideoOptions(video, video_episodes, frame_width, live, failures_only)
    config = changed_env_config(policy.env_config, overrides or {})
    config = config if env is None else config.with_source(env)
    untrusted = None if trust_code or policy.trusted else policy.env_config
    check_stored_environment(config, untrusted, named_environment(env, overrides))
    policy.check_weights()
    warn_of_other_versions(policy.versions)
    _check_outputs(policy, goals, csv, success_map)
    tasks = policy.tasks if task is None else [task]
    with ExitStack() as stack:
        csv_path = None if csv is None else stack.enter_context(output_file(csv, [".csv"]))
        map_path = (
            None
            if success_map is None
            else stack.enter_context(output_file(success_map, FIGURE_SUFFIXES))
        )
        # This stack is entered first, so that the camera is closed after the environment.
        cameras = stack.enter_context(ExitStack())
        evaluator = stack.enter_context(
            closing(_make_evaluator(policy, config, perturbations, options))
        )
        environment = evaluator.problem.environment
        chosen = [] if goals is None else chosen_goals(goals, environment, tasks)
        if chosen and options.wanted and config.scene is None:
            raise InputError(
                f"{config.id} would show its own goals, so chosen ones cannot be rendered."
            )
        seeds, goal_of = _plan_episodes(evaluator, seed, episodes, chosen)
        if options.wanted:
            camera = Camera(environment.gymnasium, frame_width, draft=True)
            cameras.callback(camera.close)
            evaluator.recorder = stack.enter_context(recording(evaluator.problem, camera, options))
        report = evaluator.run(tasks, seeds)
        attempts, evaluator.recorder = with_failures_scored(evaluator.attempts), None
        description = _describe_evaluated(evaluator, config, overrides or {})
        planned = evaluator.planned_seeds
        goal_of |= {redrawn: goal_of[first] for redrawn, first in planned.items()}
        if csv_path is not None:
            by_seed = {
                (attempt.task, planned.get(attempt.seed, attempt.seed)): attempt
                for attempt in attempts
            }
            rows = [
                _csv_row(by_seed[key], description, bool(chosen)) for key in product(tasks, seeds)
            ]
            csv_path.write_text(csv_text(rows), encoding="utf-8")
        if map_path is not None:
            from goalrl.evaluation.success_map import draw_map

            draw_map(attempts, config.name, environment, map_path)
        by_goal = success_by_goal(attempts, chosen, goal_of) if chosen else None
        ranges = None if do_nothing else success_by_randomization(evaluator, tasks, seeds)
    return replace(report, environment=description, goals=by_goal, ranges=ranges)


def _check_outputs(
    policy: Policy, goals: Goals | None, csv: FilePath | None, success_map: FilePath | None
) -> None:
    """Raise InputError if no map can be drawn, or if the CSV file would overwrite the goals."""
    if success_map is not None:
        require_extra("plot", "a map")
        if not policy.env_spec.tasks.goal_size or policy.env_spec.goal_image is not None:
            raise InputError("a map needs goals that are numbers.")
    is_file = isinstance(goals, str | os.PathLike)
    if is_file and csv and user_path(str(goals)).resolve() == user_path(csv).resolve():
        raise InputError(f"--csv would overwrite the goals in {csv}. Choose another name.")


def _plan_episodes(
    evaluator: Evaluator, seed: int, episodes: int, chosen: list[list[float]]
) -> tuple[list[int], dict[int, int]]:
    """Set each episode's reset options, and return the seeds and each seed's goal index."""
    if (count := episodes * max(len(chosen), 1)) > MOST_EPISODES:
        raise InputError(f"that makes {count:,} episodes, and the limit is {MOST_EPISODES:,}.")
    seeds = evaluator.seeds(seed, Stream.FINAL_EPISODES, count)
    goal_of = {
        episode_seed: number // episodes for number, episode_seed in enumerate(seeds) if chosen
    }
    watch = {} if evaluator.problem.config.scene is None else {"watch": True}
    evaluator.options = {
        episode_seed: watch | ({"goal": chosen[goal_of[episode_seed]]} if chosen else {})
        for episode_seed in seeds
    }
    return seeds, goal_of


def _describe_evaluated(
    evaluator: Evaluator, config: EnvConfig, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the description of the evaluated environment, for the report.

    A scene has too many keys to print, so the overridden ones are listed separately.
    """
    description = evaluator.problem.describe() | {"kwargs": config.describe()["kwargs"]}
    changed = {
        key.removeprefix("scene."): value
        for key, value in overrides.items()
        if key.startswith("scene.") and not key.startswith(("scene.randomize", "scene.file"))
    }
    return description | {"changed": changed} if changed else description


def _make_evaluator(
    policy: Policy, config: EnvConfig, perturbations: Perturbations, options: VideoOptions
) -> Evaluator:
    """Return an evaluator, with several copies of the environment only where that is safe.

    Copies might all be clients of one robot, and only training has checked whether they are. A
    video is rendered from a single copy in this process.
    """
    if not options.wanted:
        copies_checked = config.subprocesses and config.check and config == policy.env_config
        return Evaluator(policy, config, perturbations, copies_checked, available_cores())
    rendering = config.rendering().model_copy(update={"subprocesses": False})
    with prefixing_errors("a video needs an environment that takes render_mode='rgb_array'. "):
        return Evaluator(policy, rendering, perturbations, several=False)


def _csv_row(
    attempt: EvaluatedEpisode, environment: dict[str, Any], chosen: bool
) -> dict[str, Any]:
    """Return one episode's row of the CSV file."""
    total, last, ever = attempt.score
    row: dict[str, Any] = {
        "task": attempt.task,
        "seed": attempt.seed,
        "steps": attempt.steps,
        "return": total,
        "success": None if last is None else int(last),
        "success_any_step": None if ever is None else int(ever),
        "dropped": int(attempt.lost_steps > 0),
        "environment": describe_environment(environment),
    }
    row |= {f"return/{name}": agent_return for name, agent_return in attempt.agents.items()}
    if "scene" in environment:
        motion = attempt.motion or {}
        row["final_distance"] = motion.get("distance")
        row["peak_joint_speed"] = max(motion.get("joint_speeds", {}).values(), default=None)
        row |= {key: motion.get(key) for key in ("floor_force", "self_force", "object_force")}
        row["peak_tool_speed"] = motion.get("tool_speed")
        row["broken_limits"] = " ".join(motion.get("broken_limits", ()))
    if chosen or "scene" in environment:
        row |= {f"goal_{entry}": value for entry, value in enumerate(attempt.goal)}
    return row
