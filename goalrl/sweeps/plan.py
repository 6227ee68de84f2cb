"""The runs of a sweep: their configs, their folders, and which are finished."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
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
from goalrl.core.errors import InputError
from goalrl.datasets.reading import dataset_digest
from goalrl.parallel.communicator import connect
from goalrl.parallel.cores import available_cores
from goalrl.parallel.memory import PROCESS_BYTES, memory_limit
from goalrl.runs.formats.description import holds_run, read_config_table, read_description
from goalrl.runs.loading import load_with_size
from goalrl.runs.restoring import with_what_was_left_open
from goalrl.runs.stored import StoredRun
from goalrl.storage.outputs import FilePath
from goalrl.storage.tables import dotted

MOST_RUNS = 10_000
_LONGEST_NAME = 120


@dataclass
class SweepRun:
    folder: Path
    config: Config = field(repr=False)
    state: Literal["waiting", "running", "finished", "failed"] = "waiting"
    env_steps: int = 0
    """At its last evaluation."""
    error: str | None = None


def plan(
    target: FilePath,
    out: Path,
    seeds: Iterable[int],
    grid: Mapping[str, Sequence[Any]],
    overrides: Mapping[str, Any],
    workers: int,
    jobs: int | None,
) -> tuple[list[SweepRun], int]:
    """The runs, and how many go at a time.

    Checks every point before any run starts. All points get a seed before any gets the next.
    """
    seeds = list(dict.fromkeys(_listed("seeds", seeds)))
    grid = {key: _listed(f"the grid's {key}", values) for key, values in grid.items()}
    _check(target, out, seeds, grid, overrides, workers)
    configs, largest, most_ranks = {}, 0.0, workers
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        try:
            config, size = load_with_size(target, {**overrides, **point})
        except InputError as error:
            where = ", ".join(f"{key}={value}" for key, value in point.items())
            raise InputError(f"with {where}: {error}" if point else str(error)) from error
        check_ranks(config, ranks := config.train.all_ranks(workers))
        largest, most_ranks = max(largest, size), max(most_ranks, ranks)
        configs[_folder_name(point)] = config.with_train(
            steps=config.train.budget(ranks - config.train.actors)
        )
    runs = [
        SweepRun(out / name / f"seed-{seed}", config.with_train(seed=seed))
        for seed in seeds
        for name, config in configs.items()
    ]
    digest = cache(dataset_digest)
    for run in runs:
        if (stored := _stored(run.folder)) is None:
            continue
        if (description := read_description(run.folder))["older_defaults"]:
            table = read_config_table(run.folder)
            if table["learner"]["name"] == run.config.learner.name:
                run.config = with_what_was_left_open(
                    run.config, validate(table).to_table(), description
                )
        wanted = dict(dotted(run.config.to_table())) | {"ranks": stored.settings["ranks"]}
        learned, dataset = stored.settings.get("demos.dataset"), run.config.demos.dataset
        if learned != dataset or (
            dataset and stored.dataset_digest not in (None, digest(Path(dataset)))
        ):
            raise InputError(
                f"{run.folder} has other demonstrations: {learned}. Choose another folder, or "
                "compare datasets with --grid demos.dataset=A,B."
            )
        run.state = "finished" if stored.settings == wanted and stored.finished else "waiting"
        run.env_steps = stored.rows[-1]["env_steps"] if stored.rows else 0
    return runs, _count_jobs(runs, jobs, most_ranks, most_ranks * (largest + PROCESS_BYTES))


def _count_jobs(runs: list[SweepRun], asked: int | None, workers: int, job_bytes: float) -> int:
    if any(run.config.env.one_instance for run in runs):
        most, reason = 1, "the environment exists once"
    else:
        most = max(int((limit := memory_limit()) // job_bytes), 1)
        reason = f"a run needs about {job_bytes / 1e9:,.1f} of the {limit / 1e9:,.1f} GB"
    if asked is None:
        cores = workers * max(run.config.train.threads for run in runs)
        return min(max(available_cores() // cores, 1), most)
    if min(asked, len(runs)) > most:
        raise InputError(f"--jobs can be at most {most}, since {reason}.")
    return asked


def _stored(folder: Path) -> StoredRun | None:
    # A damaged folder is for its own job to report.
    with suppress(InputError):
        return StoredRun.read(folder) if holds_run(folder) else None
    return None


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{name} takes a list, not {values!r}.")
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _check(
    target: FilePath,
    out: Path,
    seeds: list[int],
    grid: Mapping[str, Sequence[Any]],
    overrides: Mapping[str, Any],
    workers: int,
) -> None:
    if not isinstance(target, str | os.PathLike):
        raise InputError("a sweep's runs are processes, so it takes module:Id, not a factory.")
    if connect().size > 1:
        raise InputError("a sweep starts its own processes. Use --workers in place of mpirun.")
    if holds_run(out):
        raise InputError(f"{out} holds a single run. Choose another folder for the sweep.")
    if not seeds or not all(isinstance(seed, int) and seed >= 0 for seed in seeds) or workers < 1:
        raise InputError("a sweep needs workers from 1, and some seeds, whole numbers from 0.")
    if "train.seed" in {*grid, *overrides}:
        raise InputError("in place of train.seed, give --seeds.")
    for key, values in grid.items():
        if key in overrides:
            raise InputError(f"{key} is both in the grid and set. Leave out one.")
        if not values or len(set(map(_spelled, values))) < len(values):
            raise InputError(
                f"the grid needs a list of different values for {key}, not {values!r}."
            )
    if (count := len(seeds) * prod(map(len, grid.values()))) > MOST_RUNS:
        raise InputError(f"this sweep has {count:,} runs, and the most is {MOST_RUNS:,}.")


def _spelled(value: Any) -> str:
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
    )


def _folder_name(point: Mapping[str, Any]) -> str:
    """The same in whatever order the grid's keys come. Empty without a grid."""
    name = ",".join(f"{key}={quote(_spelled(point[key]), safe='[],')}" for key in sorted(point))
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
