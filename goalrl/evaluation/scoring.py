"""Evaluating a trained policy, and what is kept of its episodes."""

from contextlib import ExitStack, closing
from typing import Any

from goalrl.config.schema import MOST_EPISODES
from goalrl.core.data import Episode, Score
from goalrl.core.errors import InputError
from goalrl.core.importing import refuse_untrusted
from goalrl.core.seeding import Stream
from goalrl.environments.config import Factory
from goalrl.environments.versions import warn_of_other_versions
from goalrl.evaluation.evaluator import Evaluator, evaluation_seeds
from goalrl.evaluation.perturbations import Perturbations
from goalrl.evaluation.report import Report
from goalrl.evaluation.video import Film, VideoOptions, filming
from goalrl.rollout.policy import Policy
from goalrl.storage.outputs import FilePath, csv_text, output_file


def evaluate(
    policy: Policy,
    env: str | Factory | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    task: str | None = None,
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

    `env` is an id or a factory with the same spaces, by default the one that the policy learned on.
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
    config = policy.env_config if env is None else policy.env_config.with_source(env)
    if not trust_code:
        refuse_untrusted(config.modules & policy.untrusted, env)
    warn_of_other_versions(policy.versions)
    seeds = evaluation_seeds(seed, Stream.FINAL_EPISODES, episodes)
    tasks = policy.tasks if task is None else [task]
    rows: dict[tuple[str, int], dict[str, Any]] = {}
    film: Film | None = None

    def watch(name: str, reset_seed: int, episode: Episode | None) -> None:
        if csv is not None:
            rows[name, reset_seed] = {"task": name, "seed": reset_seed, **_figures(episode)}
        if film is not None and episode is not None:
            film.offer(reset_seed, episode)

    with ExitStack() as stack:
        sheet = None if csv is None else stack.enter_context(output_file(csv, [".csv"]))
        evaluator = stack.enter_context(closing(Evaluator(policy, config, perturbations, watch)))
        if video is not None or live:
            film = stack.enter_context(filming(policy, config, options, seeds))
        report = evaluator.run(tasks, seeds)
        if sheet is not None:
            ordered = [rows[name, one] for name in tasks for one in seeds]
            sheet.write_text(csv_text(ordered), encoding="utf-8")
    return report


def _figures(episode: Episode | None) -> dict[str, Any]:
    total, last, ever = (None, None, None) if episode is None else Score.of(episode)
    return {
        "steps": None if episode is None else len(episode),
        "return": total,
        "success": None if last is None else int(last),
        "success_any_step": None if ever is None else int(ever),
        "dropped": int(episode is None),
    }
