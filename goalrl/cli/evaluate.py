"""`goalrl eval`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import goalrl
from goalrl.cli import options
from goalrl.cli.output import describe_report


def evaluate(
    run: Annotated[Path, Argument(help="A run folder, or a policy file.")],
    episodes: Annotated[int, Option(min=1, help="Episodes for each task.")] = 100,
    seed: Annotated[int, Option(min=0, help="Chooses the episodes; training sees none.")] = 0,
    env: Annotated[
        str | None, Option(metavar="ID", help="Another environment with the same spaces.")
    ] = None,
    task: Annotated[str | None, Option(metavar="NAME", help="Only this task.")] = None,
    best: Annotated[bool, Option("--best", help="The best policy, not the latest.")] = False,
    as_json: options.AsJson = False,
    trust_code: options.TrustCode = False,
) -> None:
    """Measure a trained policy's success, without exploration noise."""
    from goalrl.training.policy_file import read_policy

    policy = read_policy(run, best, trust_code, env)
    report = goalrl.evaluate(policy, env, episodes=episodes, seed=seed, task=task)
    print(json.dumps(report.to_dict()) if as_json else describe_report(report))
