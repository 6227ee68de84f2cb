"""The commands that train: `goalrl train`, `expert`, `distill` and `resume`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import goalrl
from goalrl.cli import options
from goalrl.cli.output import describe_evaluated_environment, describe_report, progress_display
from goalrl.core.errors import InputError, TrainingError
from goalrl.core.extras import require_extra
from goalrl.parallel.communicator import connect, sharing_input_errors
from goalrl.parallel.launcher import forget_launcher, launch, launched_as
from goalrl.storage.paths import user_path

if TYPE_CHECKING:
    from goalrl.config.schema import Config
    from goalrl.runs.result import Result


def training_command(*, expert: bool) -> Callable[..., None]:
    """Return the function behind `goalrl train`, or with `expert` behind `goalrl expert`."""

    def command(
        target: options.TargetOrNone = None,
        out: options.Out = None,
        seed: options.Seed = None,
        steps: options.Steps = None,
        until_success: options.UntilSuccess = None,
        until_return: options.UntilReturn = None,
        workers: options.Workers = None,
        actors: options.Actors = None,
        device: options.Device = None,
        demos: options.Demos = None,
        offline: options.Offline = False,
        updates: options.Updates = None,
        init: options.Init = None,
        settings: options.Settings = None,
        dry_run: options.DryRun = False,
        explain: options.Explain = False,
        resume: options.Resume = False,
        trust_code: options.TrustCode = False,
    ) -> None:
        if explain and not dry_run:
            raise InputError("--explain only annotates what --dry-run prints. Give both.")
        flags = options.flag_overrides(
            seed=seed,
            steps=steps,
            until_success=until_success,
            until_return=until_return,
            device=device,
            demos=demos,
            init=init,
            trust_code=trust_code,
            offline=offline,
            updates=updates,
            actors=actors,
        )
        overrides = options.parse_settings(settings) | flags
        if expert:
            require_extra("plot", "an expert's plot")
        explained = options.flag_names(flags) if explain else None
        _train(target, overrides, out, workers, resume, dry_run, explained, expert=expert)

    return command


def distill(
    run: Annotated[Path, Argument(help="The run folder or policy file of a scene's policy.")],
    out: options.Out = None,
    camera: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="See through this camera of the model or of scene.cameras."),
    ] = None,
    backgrounds: Annotated[
        str | None, Option(metavar="DIR", help="Use the photographs in this folder as backgrounds.")
    ] = None,
    goal_picture: Annotated[
        bool, Option("--goal-picture", help="Take the goal as a picture, in place of numbers.")
    ] = False,
    seed: options.Seed = None,
    steps: options.Steps = None,
    workers: options.Workers = None,
    device: options.Device = None,
    settings: options.Settings = None,
    dry_run: options.DryRun = False,
    resume: options.Resume = False,
    trust_code: options.TrustCode = False,
) -> None:
    """Teach a scene's policy to see through a camera, so that it needs no tracker."""
    flags = options.flag_overrides(
        teacher=str(run),
        camera=camera,
        backgrounds=backgrounds,
        goal_picture=goal_picture,
        seed=seed,
        steps=steps,
        device=device,
        trust_code=trust_code,
    )
    _train(None, options.parse_settings(settings) | flags, out, workers, resume, dry_run)


def resume(
    run: Annotated[Path, Argument(help="A run folder.")],
    steps: Annotated[
        int | None,
        options.whole_option(least=1, help="A new budget, which includes the steps so far."),
    ] = None,
    updates: options.Updates = None,
    workers: options.Workers = None,
    device: options.Device = None,
    env: Annotated[
        str | None,
        Option(metavar="MODULE:ID", help="The run's environment. Naming it allows its import."),
    ] = None,
    trust_code: options.TrustCode = False,
) -> None:
    """Resume a run from its last checkpoint."""
    if _start_ranks(workers, dry_run=False) == 1 and workers is None:
        from goalrl.runs.folder import stored_actors

        if actors := stored_actors(user_path(run)):
            _start_ranks(1 + actors, dry_run=False)
    with progress_display() as show:
        result = goalrl.resume(
            run,
            steps=steps,
            updates=updates,
            env=env,
            device=device,
            trust_code=trust_code,
            on_progress=show,
        )
    _print_result(result)


def _train(
    target: str | None,
    overrides: dict[str, Any],
    out: str | None,
    workers: int | None,
    resume: bool,
    dry_run: bool,
    explained: dict[str, str] | None = None,
    *,
    expert: bool = False,
) -> None:
    """Start the ranks, load the config and train. `explained` names the flags for `--explain`."""
    ranks = _start_ranks(workers, dry_run)

    communicator = connect()
    from goalrl.config.combinations import check_ranks
    from goalrl.config.explanation import explain_config
    from goalrl.environments.wrappers.shared_environment import sharing_single_instances
    from goalrl.runs.shared_proof import load_on_all_ranks

    with sharing_single_instances():
        resumed = user_path(out) if resume and out is not None else None
        config = load_on_all_ranks(target, overrides, expert, communicator, resumed)
        with sharing_input_errors(communicator):
            if workers is None:
                ranks = config.train.all_ranks(ranks)
            check_ranks(config, ranks)
        if dry_run:
            if communicator.rank == 0:
                unit = "updates" if config.offline else "steps"
                print(f"# The budget is {config.budget:,} {unit}.")
                text = config.to_toml() if explained is None else explain_config(config, explained)
                print(text, end="")
            return
        if ranks > communicator.size:
            _start_ranks(ranks, dry_run=False)
        with progress_display(show_return=config.train.until_return is not None) as show:
            result = goalrl.train(config, out, resume=resume, on_progress=show)
    _print_result(result)
    if expert and communicator.rank == 0:
        _finish_expert(config, result)


def _print_result(result: Result) -> None:
    """Print the run's length, last evaluation and folder, on rank 0 only."""
    if connect().rank == 0:
        length = f"for {result.env_steps:,} steps" if result.env_steps else "offline"
        print(f"trained {length} in {result.train_seconds:.1f} s")
        if result.report is not None:
            print(describe_report(result.report))
            print(describe_evaluated_environment(result.report))
        print(f"saved in {result.folder}")


def _start_ranks(workers: int | None, dry_run: bool) -> int:
    """Return the number of ranks. If they must be started, this process becomes their launcher."""
    if workers == 1:
        forget_launcher()
    ranks = launched_as().size or connect().size
    if workers not in (None, ranks):
        if ranks > 1:
            raise InputError(
                f"--workers is {workers}, but the launcher started {ranks}. Use only one."
            )
        if not dry_run:
            # The ranks get the same arguments, and find --workers already satisfied.
            launch(workers, [sys.executable, "-P", "-m", "goalrl", *sys.argv[1:]])
    return workers or ranks


def _finish_expert(config: Config, result: Result) -> None:
    """Plot the expert's returns, and raise an error if it has not reached its threshold."""
    from goalrl.analysis.returns import plot_returns
    from goalrl.evaluation.thresholds import StoppingRule

    plot_returns(result.folder, config.env.name, config.train.until_return)
    if result.best is not None and not result.reached:
        shortfall = StoppingRule.of(config.to_table()).describe_shortfall(result.best.to_metrics())
        raise TrainingError(f"the budget ran out before the threshold was reached: {shortfall}.")
