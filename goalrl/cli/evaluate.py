"""The commands `goalrl eval` and `goalrl export` work on a trained policy."""

import gc
import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import goalrl
from goalrl.cli import options
from goalrl.cli.output import describe_details, describe_evaluated_environment, describe_report
from goalrl.core.stdout_redirect import output_to_stderr, print_last
from goalrl.environments.vector.worker_process import standing_by
from goalrl.parallel.cores import available_cores

_MOST_WORKERS_AHEAD = 5


def evaluate(
    run: options.Run,
    episodes: Annotated[
        int | None,
        options.whole_option(
            least=1,
            help="How many episodes to run. By default, 100 for each task or 10 for each goal.",
        ),
    ] = None,
    seed: Annotated[
        int, options.whole_option(help="The seed of the episodes, which training never sees.")
    ] = 0,
    env: Annotated[
        str | None,
        Option(metavar="ID", help="Evaluate on this environment, with the run's settings."),
    ] = None,
    task: Annotated[str | None, Option(metavar="NAME", help="Evaluate only this task.")] = None,
    goals: Annotated[
        Path | None, Option(metavar="FILE", help="Evaluate on the goals in this CSV or .npy file.")
    ] = None,
    success_map: Annotated[
        Path | None, Option("--map", metavar="FILE", help="Draw a map of where goals were reached.")
    ] = None,
    settings: options.Settings = None,
    best: options.Best = False,
    simulations: Annotated[
        int | None,
        options.whole_option(help="MuZero's simulations for each action. 0 turns search off."),
    ] = None,
    floor: Annotated[
        bool, Option("--floor", help="Also score doing nothing, as a baseline.")
    ] = False,
    observation_noise: Annotated[
        float,
        Option(metavar="X", help="Add Gaussian noise of this standard deviation to observations."),
    ] = 0,
    action_noise: Annotated[
        float,
        Option(
            metavar="X",
            help="Add noise of this standard deviation to actions scaled to [-1, 1]. For "
            "discrete actions, it is the probability of a random one.",
        ),
    ] = 0,
    action_delay: Annotated[
        int, options.whole_option(metavar="STEPS", help="Delay each action by this many steps.")
    ] = 0,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write a CSV file with a row for each episode.")
    ] = None,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="Record an .mp4 or .gif file.")
    ] = None,
    video_episodes: Annotated[
        int, options.whole_option(least=1, help="How many episodes of each task to record.")
    ] = 5,
    frame_width: Annotated[
        int | None,
        options.whole_option(metavar="PIXELS", help="The width of the video and the window."),
    ] = None,
    live: Annotated[bool, Option("--live", help="Show the episodes in a window.")] = False,
    failures_only: Annotated[
        bool, Option("--failures-only", help="Record or show only the episodes that fail.")
    ] = False,
    as_json: options.AsJson = False,
    trust_code: options.TrustCode = False,
) -> None:
    """Measure a trained policy's success, without exploration noise."""
    overrides = options.parse_settings(settings)
    chosen: dict[str, Any] = {
        "episodes": episodes,
        "seed": seed,
        "task": task,
        "goals": goals,
        "overrides": overrides,
    }
    # Workers take as long to start as torch takes to load, so the two happen at the same time.
    workers = 0 if video or live else min(available_cores() - 1, _MOST_WORKERS_AHEAD)
    with ExitStack() as stack:
        stack.enter_context(standing_by(workers))
        from goalrl.environments.wrappers.shared_environment import sharing_single_instances
        from goalrl.runs.formats.policy_file import read_policy

        # Otherwise Python searches all of torch's objects for garbage as it exits.
        gc.freeze()
        stack.enter_context(output_to_stderr())
        stack.enter_context(sharing_single_instances())
        policy = read_policy(run, best, trust_code, env, simulations)
        evaluation = partial(goalrl.evaluate, policy, env, **chosen)
        report = evaluation(
            observation_noise=observation_noise,
            action_noise=action_noise,
            action_delay=action_delay,
            csv=csv,
            success_map=success_map,
            video=video,
            video_episodes=video_episodes,
            frame_width=frame_width,
            live=live,
            failures_only=failures_only,
        )
        idle = evaluation(do_nothing=True) if floor else None
    figures, text = report.to_dict(), describe_report(report)
    if idle is not None:
        figures["floor"], text = idle.to_dict(), f"{text}\ndoing nothing: {describe_report(idle)}"
    lines = [text, *describe_details(report), describe_evaluated_environment(report)]
    if (searched := policy.behavior.simulations) is not None:
        figures["simulations"] = searched
        lines.append(f"with {searched:,} simulations for each action")
    print_last(json.dumps(figures) if as_json else "\n".join(lines))


def export(
    run: options.Run,
    out: Annotated[Path, Option(metavar="FILE", help="The .onnx file to write.")],
    best: options.Best = False,
    trust_code: options.TrustCode = False,
    without_wrappers: Annotated[
        bool, Option("--without-wrappers", help="Leave the run's wrappers for you to apply.")
    ] = False,
    robot: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Give a scene's whole graph this robot file's motors and units."
        ),
    ] = None,
) -> None:
    """Write a policy as ONNX, in one file for each agent, and check it through onnxruntime."""
    from goalrl.exporting.controller import controller_paths
    from goalrl.exporting.onnx_file import export_paths
    from goalrl.exporting.robot_graph import robot_graph_path

    policy = goalrl.load_policy(run, best=best, trust_code=trust_code)
    difference = goalrl.export(policy, out, without_wrappers=without_wrappers, robot=robot)
    saved = ", ".join(map(str, export_paths(policy, out))) if policy.agents else out
    print(f"saved {saved}; its actions differ from the policy's by at most {difference:.2g}")
    if policy.env_config.scene is not None:
        print(
            "saved its controller in {} and its scene in {} and {}".format(*controller_paths(out))
        )
        if (whole := robot_graph_path(out)).exists():
            print(f"saved the whole graph, from a robot's readings to its commands, in {whole}")
