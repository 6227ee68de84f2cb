"""The commands `goalrl deploy` and `goalrl calibrate` work with a real arm."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

import goalrl
from goalrl.cli import options
from goalrl.core.errors import InputError, Stopped
from goalrl.core.signals import STOPPED_AND_SAVED, StopRequestedError, stop_requests
from goalrl.core.stdout_redirect import output_to_stderr


def deploy(
    run: options.Run,
    robot: Annotated[str, Option(metavar="FILE", help="A robot file, or sim for the twin.")],
    episodes: Annotated[int, options.whole_option(least=1, help="How many episodes to run.")] = 1,
    task: Annotated[str | None, Option(metavar="NAME", help="Run only this task.")] = None,
    goal: Annotated[
        str | None, Option(metavar="X,Y,Z", help="The goal. By default each episode draws one.")
    ] = None,
    seed: Annotated[
        int, options.whole_option(help="The seed of the goals, and of the twin's starts and noise.")
    ] = 0,
    out: Annotated[
        str | None,
        Option(metavar="DIR", help="The folder to record in. By default, a new one in demos/."),
    ] = None,
    preview: Annotated[
        Path | None,
        Option(metavar="FILE", help="Move nothing, and draw the model over the camera's image."),
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Move the robot without asking.")] = False,
    settings: options.Settings = None,
    best: options.Best = False,
    as_json: options.AsJson = False,
    trust_code: options.TrustCode = False,
) -> None:
    """Run a scene's policy on a real arm or on its twin, and record the episodes."""
    overrides, numbers = options.parse_settings(settings), _numbers(goal)
    policy = goalrl.load_policy(run, best=best, trust_code=trust_code)
    if preview is not None:
        from goalrl.deployment import setup_aids

        with output_to_stderr(), _ending_when_stopped():
            joints = setup_aids.preview(policy, robot, preview, overrides, yes)
        print(*joints, f"saved {preview}", sep="\n")
        return
    with output_to_stderr(), _ending_when_stopped():
        done = goalrl.deploy(
            policy,
            robot,
            episodes=episodes,
            task=task,
            goal=numbers,
            seed=seed,
            out=out,
            overrides=overrides,
            yes=yes,
        )
    rate = "unknown without a tracker" if done.success_rate is None else f"{done.success_rate:.3f}"
    lines = (
        f"success rate {rate}, {done.episodes} episode{'s' * (done.episodes > 1)}",
        f"{done.late_commands:,} of {done.commands:,} commands were late",
        f"saved in {done.dataset}",
    )
    print(json.dumps(asdict(done), default=str) if as_json else "\n".join(lines))


def calibrate(
    run: options.Run,
    robot: Annotated[Path, Option(metavar="FILE", help="The robot file to add the motors to.")],
    trust_code: options.TrustCode = False,
) -> None:
    """Find each motor's joint, sign and offset, from poses that you set by hand."""
    from goalrl.deployment import setup_aids

    if not sys.stdin.isatty():
        raise InputError("calibrate asks you to move the arm by hand, so it needs a terminal.")
    with output_to_stderr(), _ending_when_stopped():
        text = setup_aids.calibrate(goalrl.load_policy(run, trust_code=trust_code), robot)
    print(f"{text}\nadded to {robot}")


@contextmanager
def _ending_when_stopped() -> Iterator[None]:
    """Exit as a stopped run does, but without its advice on resuming."""
    try:
        with stop_requests():
            yield
    except (Stopped, StopRequestedError):
        raise SystemExit(STOPPED_AND_SAVED) from None


def _numbers(goal: str | None) -> list[float] | None:
    """Return the numbers of `--goal`, which may be in brackets."""
    try:
        return None if goal is None else list(map(float, goal.strip(" []()").split(",")))
    except ValueError:
        raise InputError(f"--goal takes numbers with commas between them, not {goal!r}.") from None
