"""The commands `goalrl demos record` and `goalrl demos show` make and inspect datasets."""

import json
import sys
from contextlib import closing, suppress
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from goalrl.cli import options
from goalrl.cli.output import aligned, counting_display
from goalrl.core.errors import InputError
from goalrl.core.signals import STOPPED_AND_SAVED, StopRequestedError, stop_requests
from goalrl.core.stdout_redirect import output_to_stderr, print_last
from goalrl.parallel.communicator import connect


def record(
    env: options.Environment,
    expert: Annotated[
        str, Option(metavar="scripted|DIR", help="The environment's script, or a run folder.")
    ],
    episodes: Annotated[int, options.whole_option(least=1, help="How many episodes to keep.")],
    out: Annotated[
        str, Option(metavar="DATASET", help="A new folder, or a Minari id such as pick/expert-v0.")
    ],
    task: Annotated[
        list[str] | None, Option(metavar="NAME", help="Record only this task. Several take turns.")
    ] = None,
    seed: Annotated[int, options.whole_option(help="The seed of the episodes and the noise.")] = 0,
    noise: Annotated[
        float,
        Option(
            help="Add noise of this standard deviation to actions scaled to [-1, 1]. For "
            "discrete actions, it is the probability of a random one."
        ),
    ] = 0.0,
    successful_only: Annotated[
        bool, Option("--successful-only", help="Keep only episodes that end in success.")
    ] = False,
    frames: Annotated[bool, Option("--frames", help="Store a rendered image per step.")] = False,
    frame_width: Annotated[
        int | None,
        options.whole_option(least=1, metavar="PIXELS", help="Store frames, scaled to this width."),
    ] = None,
    best: options.Best = False,
    settings: options.Settings = None,
    trust_code: options.TrustCode = False,
) -> None:
    """Record an expert's episodes as a Minari dataset."""
    from goalrl.config.targets import read_env_config
    from goalrl.environments.trust import check_stored_environment
    from goalrl.imitation.recorder import Recorder, RecordingPlan

    if connect().size > 1:
        raise InputError("recording runs in a single process. Run it without mpirun.")
    policy = None
    if expert != "scripted":
        from goalrl.runs.formats.policy_file import read_policy

        policy = read_policy(expert, best, trust_code, env)
    overrides = options.parse_settings(settings)
    config = read_env_config(env, overrides, policy.env_config if policy else None)
    if policy is not None:
        named = read_env_config(env, overrides, None, measure=False)
        check_stored_environment(config, None if policy.trusted else policy.env_config, named)
    frames = frames or frame_width is not None
    plan = RecordingPlan(episodes, task or (), seed, noise, successful_only, frames, frame_width)
    recorder = Recorder(config, policy, plan, out)
    with (
        stop_requests() as stop,
        counting_display(episodes, "episodes") as count,
        closing(recorder.record()) as attempts,
        suppress(StopRequestedError),
    ):
        for _ in attempts:
            count(recorder.kept)
            if stop.is_set():
                break
    place = f", saved in {recorder.writer.folder}" if recorder.kept else ""
    print(f"recorded {recorder.kept} episodes in {recorder.attempts} attempts{place}")
    if recorder.kept < episodes:
        print("stopped early by a signal", file=sys.stderr)
        raise Exit(STOPPED_AND_SAVED)


def show(
    dataset: Annotated[str, Argument(help="An .npz or HDF5 file, a folder, or a Minari id.")],
    as_json: options.AsJson = False,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Set a key such as demos.fields.actions=acs."),
    ] = None,
) -> None:
    """Check a dataset, and print its counts, success, returns and columns."""
    from goalrl.config.demos_table import read_demos_config
    from goalrl.datasets.summary import summarize_dataset

    demos = read_demos_config(options.parse_settings(settings))
    with output_to_stderr():
        summary = summarize_dataset(dataset, demos)
    if as_json:
        print_last(json.dumps(asdict(summary)))
        return
    success, mean = summary.success_rate, summary.mean_return
    lengths = " to ".join(map(str, sorted({summary.shortest, summary.longest})))
    rows = [
        ("episodes", f"{summary.episodes:,}"),
        ("steps", f"{summary.steps:,} ({lengths} per episode)"),
        ("success rate", "not recorded" if success is None else f"{success:.3f}"),
        (
            "mean return",
            "not recorded" if mean is None else f"{mean:.2f} ± {summary.return_deviation:.2f}",
        ),
        *summary.spaces.items(),
        *summary.other_columns.items(),
        *([("not used", ", ".join(summary.unused))] if summary.unused else []),
        *(("repaired", repair) for repair in summary.repairs),
    ]
    print("\n".join(aligned(rows)))
