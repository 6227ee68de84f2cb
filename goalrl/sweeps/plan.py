"""Planning a sweep resolves each run's config and folder, and finds which runs are finished."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import numpy as np

from goalrl.config.combinations import check_ranks
from goalrl.config.schema import Config
from goalrl.config.validation import validate
from goalrl.core.errors import InputError, prefixing_errors
from goalrl.parallel.communicator import connect
from goalrl.parallel.cores import available_cores
from goalrl.parallel.memory import PROCESS_BYTES, memory_limit
from goalrl.runs.formats.description import holds_run, read_config_table, read_description
from goalrl.runs.job_record import describe_run_code
from goalrl.runs.load_config import load_with_size
from goalrl.runs.start.resumed_config import with_stored_defaults
from goalrl.runs.stored_run import StoredRun
from goalrl.runs.user_code import Code, changed_modules, current_digests, describe_change
from goalrl.storage.files import joint_digest
from goalrl.storage.outputs import FilePath
from goalrl.storage.toml_tables import dotted
from goalrl.sweeps.same_files import changed_file_error, current_file_digests, stored_paths

MOST_RUNS = 10_000
VARIANT = "variant"
_MAX_NAME_LENGTH = 120
Settings = Mapping[str, Any]


@dataclass
class SweepRun:
    """This record describes one run of a sweep, and is updated as the run trains.

    Attributes:
        folder: The run's folder.
        config: The run's resolved config.
        state: "waiting", "running", "finished" or "failed".
        env_steps: The number of environment steps at the run's last evaluation.
        error: Why the run failed, or None if it has not.
    """

    folder: Path
    config: Config = field(repr=False)
    state: Literal["waiting", "running", "finished", "failed"] = "waiting"
    env_steps: int = 0
    error: str | None = None


@dataclass(frozen=True)
class Sweep:
    """This record holds the arguments of a sweep, as the `sweep` function describes them."""

    target: FilePath
    out: Path
    seeds: Iterable[int]
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    variants: Mapping[str, Settings] = field(default_factory=dict)
    overrides: Settings = field(default_factory=dict)
    workers: int = 1
    jobs: int | None = None
    accept_changed_code: bool | None = False
    """None skips the check for changed code, because the caller has already made it."""


def plan(sweep: Sweep) -> tuple[list[SweepRun], int]:
    """Return the sweep's runs, and how many of them train at once.

    Every grid point is validated before any run starts. The runs are ordered by seed, so that all
    points get one seed before any gets the next.
    """
    sweep = validate_sweep(sweep)
    configs, largest, most_ranks = {}, 0.0, sweep.workers
    default_budgets = set[Path]()
    for label, *values in product(sweep.variants or [None], *sweep.grid.values()):
        point = dict(zip(sweep.grid, values, strict=True))
        variant = {} if label is None else {"train.label": label, **sweep.variants[label]}
        named = point if label is None else {VARIANT: label, **point}
        where = ", ".join(f"{key}={value}" for key, value in named.items())
        with prefixing_errors(f"with {where}: " if named else ""):
            config, size = load_with_size(sweep.target, {**sweep.overrides, **variant, **point})
        check_ranks(config, ranks := config.train.all_ranks(sweep.workers))
        largest, most_ranks = max(largest, size), max(most_ranks, ranks)
        configs[folder_name(named)] = config.with_train(steps=config.train.budget)
        if not config.train.steps:
            default_budgets.add(sweep.out / folder_name(named))
    runs = [
        SweepRun(sweep.out / name / f"seed-{seed}", config.with_train(seed=seed))
        for seed in sweep.seeds
        for name, config in configs.items()
    ]
    check_same_code(runs, sweep.accept_changed_code)
    digest, digests = cache(joint_digest), dict[Path, dict[str, str]]()
    for run in runs:
        if (stored := read_stored(run.folder)) is None:
            continue
        if (description := read_description(run.folder))["kept_tables"]:
            table = read_config_table(run.folder)
            if table["learner"]["name"] == run.config.learner.name:
                run.config = with_stored_defaults(
                    run.config, validate(table).to_table(), description
                )
        if description["restated_keys"] and run.folder.parent in default_budgets:
            # The run is from when the default budget grew with the number of ranks.
            steps = max(stored.settings["train.steps"], run.config.train.budget)
            run.config = run.config.with_train(steps=steps)
        wanted = dict(dotted(run.config.to_table())) | {"ranks": stored.settings["ranks"]}
        if (parent := run.folder.parent) not in digests:
            digests[parent] = current_file_digests(run.config, digest)
        wanted |= stored_paths(stored, digests[parent])
        if stored.settings.get("demos.dataset") != wanted.get("demos.dataset"):
            raise changed_file_error(stored, "demos.dataset")
        # A job's cores depend on how many others ran beside it.
        any_cores = {"train.cores": None}
        is_same = stored.settings | any_cores == wanted | any_cores
        run.state = "finished" if is_same and stored.finished else "waiting"
        run.env_steps = stored.rows[-1]["env_steps"] if stored.rows else 0
    return runs, _count_jobs(runs, sweep.jobs, most_ranks, largest + most_ranks * PROCESS_BYTES)


def check_same_code(runs: list[SweepRun], accepted: bool | None) -> None:
    """Raise InputError, or warn if `accepted`, if the user's code changed after a run trained.

    Only runs with results count, since an edit may be the fix for a run that failed before it had
    any. Nothing is checked if `accepted` is None.
    """
    present: dict[str, Code] = {}
    stale: list[tuple[SweepRun, str]] = []
    for run in () if accepted is None else runs:
        if (stored := read_stored(run.folder)) is not None and stored.rows:
            if (point := str(run.folder.parent)) not in present:
                present[point] = current_digests(stored.code[-1]) | describe_run_code(run.config)
            if changed := changed_modules(*stored.code, present[point]):
                stale.append((run, describe_change(stored.code[0], changed)))
    if not stale:
        return
    others = f" and {len(stale) - 1} more" * (len(stale) > 1)
    message = f"your code has changed since {stale[0][0].folder}{others} trained: {stale[0][1]}."
    if not accepted:
        raise InputError(
            f"{message} Sweep into another folder or, if the change cannot alter results, add "
            "--accept-changed-code."
        )
    warnings.warn(message, stacklevel=1)


def _count_jobs(runs: list[SweepRun], requested: int | None, workers: int, job_bytes: float) -> int:
    """Return how many runs train at once: the number requested, or as many as fit the machines."""
    world, limit = connect(), memory_limit()
    most = max(int(limit // job_bytes), 1)
    reason = f"a run needs about {job_bytes / 1e9:,.1f} of the {limit / 1e9:,.1f} GB"
    if world.size > 1:
        if workers > 1:
            raise InputError(
                "under mpirun each run of a sweep has one rank. Leave out --workers and --actors, "
                "or start the sweep without a launcher."
            )
        if min(world.local_size, requested or world.size) > most:
            raise InputError(f"start at most {most} rank(s) on each machine, since {reason}.")
        most, reason = world.size, "each rank trains one run at a time"
    if any(run.config.env.one_instance for run in runs):
        most, reason = 1, "the environment has only one instance"
    if requested is None:
        cores = workers * max(run.config.train.cores or run.config.train.threads for run in runs)
        return most if world.size > 1 else min(max(available_cores() // cores, 1), most)
    if min(requested, len(runs)) > most:
        raise InputError(f"--jobs can be at most {most}, since {reason}.")
    # A search has more runs than these, and the ranks have no more slots.
    return min(requested, most) if world.size > 1 else requested


def read_stored(folder: Path) -> StoredRun | None:
    """Return the run stored in the folder, or None if there is no readable one."""
    # The run's job reports a damaged folder.
    with suppress(InputError):
        return StoredRun.read(folder) if holds_run(folder) else None
    return None


def _as_list(name: str, values: Any) -> list[Any]:
    """Return an argument's values as a list of plain Python values, or raise InputError."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{name} takes a list, not {values!r}.")
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def validate_sweep(sweep: Sweep) -> Sweep:
    """Validate the sweep's arguments, and return it with its seeds and grid values as lists."""
    target, out, overrides, workers = sweep.target, sweep.out, sweep.overrides, sweep.workers
    seeds = list(dict.fromkeys(_as_list("seeds", sweep.seeds)))
    grid = {key: _as_list(f"the grid's {key}", values) for key, values in sweep.grid.items()}
    if sweep.jobs is not None and sweep.jobs < 1:
        raise InputError(f"jobs must be at least 1, not {sweep.jobs}.")
    if not isinstance(target, str | os.PathLike):
        raise InputError("a sweep's runs are processes, so it takes module:Id, not a factory.")
    if holds_run(out):
        raise InputError(f"{out} holds a single run. Choose another folder for the sweep.")
    if not seeds or not all(isinstance(seed, int) and seed >= 0 for seed in seeds) or workers < 1:
        raise InputError(
            "a sweep needs at least 1 worker and 1 seed, and seeds are whole numbers from 0."
        )
    varied = {key for variant in sweep.variants.values() for key, _ in dotted(variant)}
    if "train.seed" in {*grid, *overrides, *varied}:
        raise InputError("in place of train.seed, give --seeds.")
    if sweep.variants and "train.label" in {*grid, *overrides}:
        raise InputError("a variant's name is its train.label, so leave that key out.")
    for key, values in grid.items():
        if key in overrides or key in varied:
            raise InputError(f"{key} is both in the grid and set. Leave out one.")
        if not values or len(set(map(_format_value, values))) < len(values):
            raise InputError(
                f"the grid needs a list of different values for {key}, not {values!r}."
            )
    if (
        count := len(seeds) * max(len(sweep.variants), 1) * prod(map(len, grid.values()))
    ) > MOST_RUNS:
        raise InputError(f"this sweep has {count:,} runs, and the limit is {MOST_RUNS:,}.")
    return replace(sweep, seeds=seeds, grid=grid)


def _format_value(value: Any) -> str:
    """Return a grid value as compact text."""
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
    )


def folder_name(point: Mapping[str, Any]) -> str:
    """Return a grid point's folder name, whatever the order of its keys, or "" without a grid."""
    name = ",".join(
        f"{key}={quote(_format_value(point[key]), safe='[],')}" for key in sorted(point)
    )
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[:_MAX_NAME_LENGTH]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
