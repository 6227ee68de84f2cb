"""The command `goalrl sweep` trains many seeds and settings, or searches hyperparameters."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import goalrl
from goalrl.cli import options
from goalrl.cli.output import counting_display
from goalrl.cli.search import list_searches, parse_ranges, show_trial, show_tunings
from goalrl.core.errors import InputError, TrainingError
from goalrl.parallel.communicator import connect
from goalrl.storage.paths import user_path

if TYPE_CHECKING:
    from goalrl.sweeps.plan import SweepRun


def sweep(
    target: options.Target,
    out: Annotated[str, Option(metavar="DIR", help="The folder for all runs.")],
    seeds: Annotated[
        str | None,
        Option(
            "--seeds",
            "--seed",
            metavar="LIST",
            help="The seeds, such as 0-4,7. By default 0-4, or 0-2 in a search.",
        ),
    ] = None,
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="Try every combination of these values.")
    ] = None,
    variants: Annotated[
        Path | None,
        Option(metavar="FILE", help="A TOML file with a table of settings for each method."),
    ] = None,
    ranges: Annotated[
        list[str] | None,
        Option(
            "--range", metavar="KEY=LOW..HIGH", help="Search this range. Add :log for a log scale."
        ),
    ] = None,
    trials: Annotated[
        int | None,
        options.whole_option(least=1, help="Search hyperparameters, with this many trials."),
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="What a search maximizes. By default, success.")
    ] = None,
    score: Annotated[
        str | None,
        Option(
            metavar="KIND", help="How a trial is scored: by the metric's mean, or its final value."
        ),
    ] = None,
    no_pruning: Annotated[bool, Option("--no-pruning", help="Let poor trials finish.")] = False,
    confirm_seeds: Annotated[
        str | None,
        Option(metavar="LIST", help="The seeds that confirm the winner. By default the next five."),
    ] = None,
    accept_changed_code: Annotated[
        bool, Option("--accept-changed-code", help="Keep runs from before your code changed.")
    ] = False,
    jobs: Annotated[
        int | None,
        options.whole_option(
            least=1, help="Runs at a time. By default, as many as fit on the cores."
        ),
    ] = None,
    steps: options.Steps = None,
    until_success: options.UntilSuccess = None,
    until_return: options.UntilReturn = None,
    workers: Annotated[int, options.whole_option(least=1, help="MPI ranks for each run.")] = 1,
    actors: options.Actors = None,
    device: options.Device = None,
    demos: options.Demos = None,
    offline: options.Offline = False,
    updates: options.Updates = None,
    init: options.Init = None,
    trust_code: options.TrustCode = False,
    settings: options.Settings = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check and list the runs, and stop.")
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="This has no effect, since a sweep always resumes.")
    ] = False,
) -> None:
    """Train several seeds and settings. Run it again to finish what is unfinished."""
    from goalrl.sweeps.plan import Sweep, plan
    from goalrl.sweeps.variants import read_variants

    overrides = options.parse_settings(settings) | options.flag_overrides(
        steps=steps,
        until_success=until_success,
        until_return=until_return,
        device=device,
        demos=demos,
        init=init,
        offline=offline,
        updates=updates,
        actors=actors,
        trust_code=trust_code,
    )
    numbers = parse_seeds(seeds or ("0-4" if trials is None else "0-2"))
    arguments: dict[str, Any] = {
        "seeds": numbers,
        "grid": parse_grid(grid or []),
        "variants": None if variants is None else read_variants(variants),
        "overrides": overrides,
        "jobs": jobs,
        "workers": workers,
        "accept_changed_code": accept_changed_code,
    }
    known: dict[str, Any] = arguments | {"variants": arguments["variants"] or {}}
    planned = Sweep(target, user_path(out), **known)
    # Under mpirun, rank 0 speaks for all, and its exit code becomes the job's.
    is_leader = connect().rank == 0
    if trials is not None:
        search: dict[str, Any] = {
            "trials": trials,
            "ranges": parse_ranges(ranges or []),
            "confirm_seeds": None if confirm_seeds is None else parse_seeds(confirm_seeds),
            "metric": metric,
            "score": score or "mean",
            "prune": not no_pruning,
        }
        if dry_run:
            return list_searches(planned, search) if is_leader else None
        tunings = goalrl.tune(target, out, **arguments, **search, on_trial=show_trial)
        return show_tunings(tunings) if is_leader else None
    if ranges or metric or score or no_pruning or confirm_seeds:
        raise InputError(
            "--range, --metric, --score, --no-pruning and --confirm-seeds apply only to a "
            "hyperparameter search. To start one, add --trials N."
        )
    if dry_run:
        for run in plan(planned)[0] if is_leader else ():
            print(f"{run.state:8}  {run.folder}")
        return None
    with _sweep_display() as show:
        runs = goalrl.sweep(target, out, **arguments, on_progress=show)
    if not is_leader:
        return None
    failed = [f"\n  {run.folder}: {run.error}" for run in runs if run.state == "failed"]
    print(f"{len(runs) - len(failed)} of {len(runs)} runs are finished in {out}")
    if failed:
        raise TrainingError(
            f"{len(failed)} failed. See train.log in each run's folder:{''.join(failed)}"
        )
    return None


def parse_seeds(text: str) -> list[int]:
    """Return the seeds in a list such as `0-4,7`."""
    from goalrl.sweeps.plan import MOST_RUNS

    seeds: list[int] = []
    for part in text.split(","):
        ends = re.fullmatch(r"\s*(\d+)(?:\s*-\s*(\d+))?\s*", part)
        first, last = (int(ends[1]), int(ends[2] or ends[1])) if ends else (1, 0)
        if not 0 <= last - first < MOST_RUNS:
            raise InputError(
                f"--seeds takes up to {MOST_RUNS:,} numbers or rising ranges, as in 0-4,7, not "
                f"{text!r}."
            )
        seeds += range(first, last + 1)
    return seeds


def parse_grid(axes: list[str]) -> dict[str, list[Any]]:
    """Return the values of each key, from `--grid` arguments such as `learner.name=ddpg,sac`."""
    grid: dict[str, list[Any]] = {}
    for axis in axes:
        key, _, text = (part.strip() for part in axis.partition("="))
        if not (key and text) or key in grid:
            raise InputError(
                f"--grid takes each key once, as in learner.name=ddpg,sac, not {axis!r}."
            )
        if text.startswith(tuple("[{\"'")):
            # Lists, tables and quoted text may contain commas.
            grid[key] = options.parse_setting(f"{key}=[{text}]")[1]
        else:
            grid[key] = [options.parse_setting(f"{key}={word}")[1] for word in text.split(",")]
    return grid


@contextmanager
def _sweep_display() -> Iterator[Callable[[list[SweepRun]], None]]:
    """Yield an `on_progress` that prints a line as each run ends, and shows a bar of all steps."""
    reported: set[Path] = set()
    budgets: dict[Path, int] = {}
    bars: list[Callable[[int], None]] = []

    def show(runs: list[SweepRun]) -> None:
        if not bars:
            budgets.update({run.folder: run.config.train.budget for run in runs})
            bars.append(stack.enter_context(counting_display(sum(budgets.values()), "steps")))
        for run in runs:
            if run.state in ("finished", "failed") and run.folder not in reported:
                reported.add(run.folder)
                print(f"{len(reported)}/{len(runs)} {run.state}: {run.folder}", file=sys.stderr)
        bars[0](
            sum(budgets[run.folder] if run.folder in reported else run.env_steps for run in runs)
        )

    with ExitStack() as stack:
        yield show
