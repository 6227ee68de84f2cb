"""The `tune` function searches hyperparameters, and confirms the best on held-out seeds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goalrl.core.errors import InputError, Stopped, TrainingError, suggest
from goalrl.core.extras import require_extra
from goalrl.storage.files import replace_file, writing_into
from goalrl.storage.outputs import FilePath
from goalrl.storage.paths import user_path
from goalrl.storage.toml_tables import dotted
from goalrl.sweeps.jobs import JobPool, open_job_pool
from goalrl.sweeps.nodes import Nodes, lead_from_rank_0
from goalrl.sweeps.plan import MOST_RUNS, VARIANT, Sweep, folder_name, plan, validate_sweep
from goalrl.sweeps.trials import SCORES, Scoring, Trial
from goalrl.sweeps.variants import Variants, read_variants

if TYPE_CHECKING:
    from goalrl.sweeps.search import Search

_CONFIRMING_SEEDS = 5


@dataclass(frozen=True)
class Tuning:
    """This record holds the result of one variant's hyperparameter search.

    Attributes:
        variant: The variant's name, or None if the search had no variants.
        metric: The metric by which the trials were scored.
        settings: The best trial's hyperparameters, by dotted config key.
        score: The best trial's score in the search. It is biased upward, since the trial was
            selected for it.
        confirmed: The score on each held-out seed, with None for a run that failed.
        config: The path of the TOML file with the best config.
        confirmation: The folder of the held-out seeds' runs.
        trials: All trials, each with its `number`, `settings`, `state`, `scores` and `error`.
            The last of a trial's intermediate `scores` is its final score.
    """

    variant: str | None
    metric: str
    settings: dict[str, Any]
    score: float
    confirmed: list[float | None]
    config: Path
    confirmation: Path
    trials: list[Trial]


def tune(
    target: FilePath,
    out: FilePath,
    *,
    trials: int,
    ranges: Mapping[str, Sequence[Any]] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    variants: Variants | None = None,
    seeds: Iterable[int] = range(3),
    confirm_seeds: Iterable[int] | None = None,
    metric: str | None = None,
    score: str = "mean",
    prune: bool = True,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    workers: int = 1,
    accept_changed_code: bool = False,
    on_trial: Callable[[str | None, Trial], None] | None = None,
) -> list[Tuning]:
    """Search each variant's hyperparameters, and retrain the best trial on held-out seeds.

    Call the function again with the same arguments to resume, or with more `trials` to extend the
    search. Under mpirun, every rank must call it. Each then trains one run at a time.

    Args:
        target: What to train, as for `sweep`.
        out: The folder that holds the search.
        trials: The total number of trials for each variant.
        ranges: The range of each dotted config key, as `(low, high)` or `(low, high, "log")`. A key
            that only some variants set is searched only for those.
        grid: The values to choose among for each dotted config key.
        variants: Named methods, as for `sweep`. Each is searched separately.
        seeds: The seeds on which each trial is trained.
        confirm_seeds: The held-out seeds. The default is the five after the largest of `seeds`.
        metric: The metric to maximize. The default is the success rate or, if there is none, the
            mean return.
        score: "mean" averages the metric over the training budget, which favors faster learning.
            "final" takes its last value.
        prune: Whether to stop trials early that score below the median of the earlier ones.
        overrides: Values for dotted config keys, which apply to all runs.
        jobs: How many runs train at once. The default is as many as the cores and memory allow,
            or under mpirun one for each rank.
        workers: The number of MPI workers of each run. Under mpirun it must be 1.
        accept_changed_code: Whether to continue, with a warning, if your code has changed since
            some of the trials were trained.
        on_trial: A function that rank 0 calls with the variant's name and each trial that ends.

    Returns:
        A `Tuning` for each variant, or a list of one if there are no variants.

    Raises:
        InputError: An argument is invalid, `out` is in use or holds a different search, or the
            `tune` extra is not installed.
        TrainingError: No trial finished.
        Stopped: A signal stopped the search.
    """
    settings = grid or {}, read_variants(variants), overrides or {}
    sweep = Sweep(target, user_path(out), seeds, *settings, workers, jobs, accept_changed_code)

    def lead(nodes: Nodes) -> list[Tuning]:
        searches, held_out = plan_searches(
            sweep, trials, ranges or {}, confirm_seeds, metric, score, prune
        )
        results = []
        with open_job_pool(sweep.out, workers, nodes) as pool:
            for variant, search in searches.items():
                search.run(pool, trials, partial(on_trial or (lambda *_: None), variant))
                if pool.stop.is_set() or not (result := _confirm(variant, search, held_out, pool)):
                    raise Stopped(sweep.out, 0)
                results.append(result)
        return results

    return lead_from_rank_0(lead)


def plan_searches(
    sweep: Sweep,
    trials: int,
    ranges: Mapping[str, Sequence[Any]],
    confirm_seeds: Iterable[int] | None,
    metric: str | None,
    score: str,
    prune: bool,
) -> tuple[dict[str | None, "Search"], list[int]]:
    """Return each variant's search and the held-out seeds, without writing anything."""
    require_extra("tune", "a search")
    from goalrl.sweeps.ranges import check_ranges
    from goalrl.sweeps.search import Search

    # A search tries only some points of the grid, so the limit on a sweep's size does not apply.
    choices = {
        key: validate_sweep(replace(sweep, grid={key: values})).grid[key]
        for key, values in sweep.grid.items()
    }
    sweep = replace(validate_sweep(replace(sweep, grid={})), grid=choices)
    check_ranges(ranges)
    taken = dict(dotted(sweep.overrides))
    varied = {label: dict(dotted(table)).keys() for label, table in sweep.variants.items()}
    variant_keys = {key for keys in varied.values() for key in keys}
    if both := ranges.keys() & {*taken, *choices, "train.seed"}:
        raise InputError(f"{min(both)} has a range, and is also set or in the grid. Leave out one.")
    if not (ranges or choices):
        raise InputError("a search needs something to try. Give it a --range or a --grid.")
    if not (isinstance(trials, int) and 1 <= trials <= MOST_RUNS):
        raise InputError(f"a search takes from 1 to {MOST_RUNS:,} trials, not {trials!r}.")
    if score not in SCORES:
        raise InputError(f"unknown score {score!r}. {suggest(score, SCORES)}")
    after = max(sweep.seeds) + 1
    given = range(after, after + _CONFIRMING_SEEDS) if confirm_seeds is None else confirm_seeds
    held_out = list(validate_sweep(replace(sweep, seeds=given, grid={})).seeds)
    if used := set(held_out) & set(sweep.seeds):
        raise InputError(f"seed {min(used)} takes part in the search, so it cannot confirm it.")
    searches: dict[str | None, Search] = {}
    for label in sweep.variants or [None]:
        variant_sweep, others = (
            replace(sweep, variants={}),
            variant_keys - set(varied.get(label or "", ())),
        )
        if label is not None:
            settings = {**sweep.overrides, "train.label": label, **sweep.variants[label]}
            variant_sweep = replace(
                variant_sweep, out=sweep.out / folder_name({VARIANT: label}), overrides=settings
            )
        searches[label] = Search(
            variant_sweep,
            {key: bounds for key, bounds in ranges.items() if key not in others},
            Scoring(metric, score),
            prune,
        )
    return searches, held_out


def _confirm(
    variant: str | None, search: "Search", seeds: list[int], pool: JobPool
) -> Tuning | None:
    """Train the best trial on the held-out seeds and save its config. Return None if stopped."""
    if not (finished := [trial for trial in search.trials if trial.state == "finished"]):
        raise TrainingError(f"no trial finished. The first failed with: {search.trials[0].error}")
    winner = max(finished, key=lambda trial: trial.scores[-1])
    sweep = search.sweep_of(winner.settings, f"confirmation/trial-{winner.number}")
    runs, jobs = plan(replace(sweep, seeds=seeds))
    pool.run_all(runs, jobs, None)
    if pool.stop.is_set():
        return None
    config = sweep.out.parents[1] / "best.toml"
    with writing_into(config.parent):
        runs[0].config.env.store_model(config.parent)
        replace_file(config, runs[0].config.with_train(seed=0).to_toml().encode())
    scoring = search.scoring
    confirmed = [scoring.score_run(run)[-1] if run.state == "finished" else None for run in runs]
    outcome = str(scoring.metric), winner.settings, winner.scores[-1], confirmed
    return Tuning(variant, *outcome, config, sweep.out, search.trials)
