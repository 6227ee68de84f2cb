"""Evaluating a trained policy, and what is kept of its episodes."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from goalrl.config.reading import changed_env_config
from goalrl.config.schema import MOST_EPISODES
from goalrl.core.blame import blaming_own_code
from goalrl.core.errors import InputError
from goalrl.core.importing import refuse_untrusted
from goalrl.core.seeding import Stream
from goalrl.environments.config import EnvConfig, Source
from goalrl.environments.rendering import Camera
from goalrl.environments.versions import warn_of_other_versions
from goalrl.evaluation.evaluator import Evaluator, evaluation_seeds
from goalrl.evaluation.perturbations import Perturbations
from goalrl.evaluation.report import Attempt, Report, count_every_attempt, describe_environment
from goalrl.evaluation.video import VideoOptions, filming
from goalrl.rollout.policy import Policy
from goalrl.storage.outputs import FilePath, csv_text, output_file


@blaming_own_code()
def evaluate(
    policy: Policy,
    env: Source | None = None,
    *,
    episodes: int = 100,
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
) -> Report:
    """Run `episodes` episodes of each task, from seeds that no training run ever sees.

    `env` is an id, a factory or an environment, by default the one that the policy learned on.
    It gets the run's arguments, wrappers and step limit, unless `overrides` has other `env` keys.
    The other arguments are the flags of `goalrl eval`, and `do_nothing` gives its floor.
    """
    if not isinstance(policy, Policy):
        raise InputError("evaluate takes a policy from load_policy.")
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
    if not trust_code:
        refuse_untrusted(config.modules & policy.untrusted, env)
    warn_of_other_versions(policy.versions)
    seeds = evaluation_seeds(seed, Stream.FINAL_EPISODES, episodes)
    tasks = policy.tasks if task is None else [task]
    with ExitStack() as stack:
        sheet = None if csv is None else stack.enter_context(output_file(csv, [".csv"]))
        # Closed after the environment.
        cameras = stack.enter_context(ExitStack())
        evaluator = stack.enter_context(closing(_evaluator(policy, config, perturbations, options)))
        if options.wanted:
            camera = Camera(evaluator.problem.environment.gymnasium, frame_width)
            cameras.callback(camera.close)
            evaluator.watcher = stack.enter_context(filming(evaluator.problem, camera, options))
        report = evaluator.run(tasks, seeds)
        scored = evaluator.problem.describe() | {"kwargs": config.describe()["kwargs"]}
        if sheet is not None:
            counted = {(one.task, one.seed): one for one in count_every_attempt(evaluator.attempts)}
            rows = [_row(counted[name, one], scored) for name in tasks for one in seeds]
            sheet.write_text(csv_text(rows), encoding="utf-8")
    return replace(report, environment=scored)


def _evaluator(
    policy: Policy, config: EnvConfig, perturbations: Perturbations, options: VideoOptions
) -> Evaluator:
    """Copies might be clients of one robot, and only training has tried whether they are."""
    if not options.wanted:
        tried = config.subprocesses and config.check and config == policy.env_config
        return Evaluator(policy, config, perturbations, several=tried)
    rendering = config.rendering().model_copy(update={"subprocesses": False})
    try:
        return Evaluator(policy, rendering, perturbations, several=False)
    except InputError as error:
        raise InputError(
            f"a video needs an environment that takes render_mode='rgb_array'. {error}"
        ) from error


def _row(attempt: Attempt, environment: dict[str, Any]) -> dict[str, Any]:
    total, last, ever = attempt.score
    return {
        "task": attempt.task,
        "seed": attempt.seed,
        "steps": attempt.steps,
        "return": total,
        "success": None if last is None else int(last),
        "success_any_step": None if ever is None else int(ever),
        "dropped": int(attempt.lost_steps > 0),
        "environment": describe_environment(environment),
    }
