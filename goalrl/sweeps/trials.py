"""The trials of a hyperparameter search are scored, and stored in a JSON file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from goalrl.core.errors import InputError, suggest
from goalrl.evaluation.thresholds import RETURN, SUCCESS, StoppingRule
from goalrl.runs.formats.metrics import read_metrics
from goalrl.runs.formats.migrations import FORMAT_VERSION, check_version
from goalrl.runs.stored_run import SEARCH_RECORD
from goalrl.storage.files import replace_file, writing_into
from goalrl.sweeps.plan import SweepRun

SCORE_POINTS = 20
"""A run is scored at this many points, spread evenly over its budget."""
SCORES = ("mean", "final")


@dataclass
class Trial:
    """A trial is one sample of the hyperparameters, which is trained on the search's seeds.

    Attributes:
        number: The trial's index in its search.
        drawn: The sampled values as Optuna holds them: unrounded, and with indices for choices.
        settings: The config overrides that were trained.
        state: "running", "finished", "pruned" or "failed".
        scores: The intermediate score at each scoring point of each seed in turn, averaged with the
            scores of the earlier seeds. The last is the trial's score.
        error: Why the trial failed, or None if it has not.
    """

    number: int
    drawn: dict[str, Any]
    settings: dict[str, Any]
    state: Literal["running", "finished", "pruned", "failed"] = "running"
    scores: list[float] = field(default_factory=list)
    error: str | None = None


@dataclass
class Scoring:
    """This objective scores a run by the mean or the final value of a metric."""

    metric: str | None
    """The default metric is None until a run has shown whether there is a success rate."""
    score: str

    def intermediate_scores(self, runs: list[SweepRun]) -> list[float]:
        """Return a trial's scores up to its first unfinished seed, as running means over seeds."""
        scores, finals = list[float](), list[float]()
        for run in runs:
            run_scores = self.score_run(run)
            scores += [(sum(finals) + score) / (len(finals) + 1) for score in run_scores]
            if run.state != "finished":
                break
            finals.append(run_scores[-1])
        return scores

    def score_run(self, run: SweepRun) -> list[float]:
        """Return the run's score at each scoring point that it has passed.

        A run that has finished early keeps its last value for the remaining points.
        """
        rule, rows = StoppingRule.of(run.config.to_table()), read_metrics(run.folder)
        if self.metric is None and rows:
            self.metric = RETURN if rows[0].get(SUCCESS) is None else SUCCESS
        name = self.metric or SUCCESS
        known = [(row[rule.clock], row[name]) for row in rows if row.get(name) is not None]
        if not known:
            # Other metrics may appear only later in a run.
            if run.state == "finished" or (rows and name.startswith("eval/")):
                names = [key for row in rows[-1:] for key in row if row[key] is not None]
                raise InputError(f"{run.folder} has no {name} to score. {suggest(name, names)}")
            return []
        points = rule.budget * np.arange(1, SCORE_POINTS + 1) / SCORE_POINTS
        passed = points if run.state == "finished" else points[points <= known[-1][0]]
        values = np.interp(passed, *np.transpose(known))
        if self.score == "mean":
            values = values.cumsum() / np.arange(1, len(values) + 1)
        scores: list[float] = values.tolist()
        return scores


def read_trials(folder: Path, arguments: dict[str, Any]) -> tuple[list[Trial], str | None]:
    """Return the trials stored in the folder, and the metric that scored them.

    Raises:
        InputError: The file is damaged, or is from a search with other `arguments`.
    """
    if not (path := folder / SEARCH_RECORD).exists():
        return [], arguments["metric"]
    try:
        record = json.loads(path.read_bytes())
        check_version(path, record["format_version"])
        trials, stored = [Trial(**trial) for trial in record["trials"]], dict(record["asked"])
        metric = record["metric"]
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not goalrl's: {error}") from error
    now = json.loads(_as_json(arguments))
    if not any(trial.state in ("finished", "pruned") for trial in trials):
        # The metric and the kind of score may still change, since no trial was judged by them.
        stored, metric = stored | {key: now[key] for key in ("metric", "score")}, now["metric"]
    for key in (*now, *stored):
        before, after = (
            "unset" if side.get(key) is None else json.dumps(side[key], sort_keys=True)
            for side in (stored, now)
        )
        if before != after:
            raise InputError(
                f"{folder} holds another search: its {key} is {before}, not {after}. "
                "Use the same value, or choose another folder."
            )
    return trials, metric


def write_trials(
    folder: Path, arguments: dict[str, Any], metric: str | None, trials: list[Trial]
) -> None:
    """Write the search's arguments, metric and trials to its file, atomically."""
    record = {"format_version": FORMAT_VERSION, "asked": arguments, "metric": metric}
    with writing_into(folder):
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(
            folder / SEARCH_RECORD, _as_json(record | {"trials": list(map(asdict, trials))})
        )


def _as_json(value: Any) -> bytes:
    """Return the value as indented JSON, in bytes."""
    return json.dumps(value, indent=2, default=str).encode()
