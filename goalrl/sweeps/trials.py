"""A search's trials: what each has scored so far, and the file that keeps them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from goalrl.core.errors import InputError, suggest
from goalrl.evaluation.thresholds import RETURN, SUCCESS, StoppingRule
from goalrl.runs.formats.metrics import read_metrics
from goalrl.runs.formats.migrations import FORMAT_VERSION, check_version
from goalrl.runs.stored import SEARCH_RECORD
from goalrl.storage.files import replace_file, writing_into
from goalrl.sweeps.plan import SweepRun

PLACES = 20
"""Evenly spread over a run's budget, at which it is scored."""
SCORES = ("mean", "final")


@dataclass
class Trial:
    number: int
    drawn: dict[str, Any]
    """As optuna knows them."""
    settings: dict[str, Any]
    state: Literal["running", "finished", "pruned", "failed"] = "running"
    scores: list[float] = field(default_factory=list)
    """At each place of each seed in turn, with all that came before it."""
    error: str | None = None


@dataclass
class Scoring:
    metric: str | None
    """None until a run has shown whether there is a success rate."""
    score: str

    def so_far(self, runs: list[SweepRun]) -> list[float]:
        """Up to the first seed that is unfinished. The last is the mean over seeds."""
        scores, finals = list[float](), list[float]()
        for run in runs:
            own = self.of(run)
            scores += [(sum(finals) + one) / (len(finals) + 1) for one in own]
            if run.state != "finished":
                break
            finals.append(own[-1])
        return scores

    def of(self, run: SweepRun) -> list[float]:
        """At each place that it has passed. One that has ended early keeps its last value."""
        rule, rows = StoppingRule.of(run.config.to_table()), read_metrics(run.folder)
        if self.metric is None and rows:
            self.metric = RETURN if rows[0].get(SUCCESS) is None else SUCCESS
        name = self.metric or SUCCESS
        known = [(row[rule.clock], row[name]) for row in rows if row.get(name) is not None]
        if not known:
            # Other metrics may appear only later in a run.
            if run.state == "finished" or (rows and name.startswith("eval/")):
                names = [one for row in rows[-1:] for one in row if row[one] is not None]
                raise InputError(f"{run.folder} has no {name} to score. {suggest(name, names)}")
            return []
        places = rule.budget * np.arange(1, PLACES + 1) / PLACES
        passed = places if run.state == "finished" else places[places <= known[-1][0]]
        values = np.interp(passed, *np.transpose(known))
        if self.score == "mean":
            values = values.cumsum() / np.arange(1, len(values) + 1)
        scores: list[float] = values.tolist()
        return scores


def read_trials(folder: Path, asked: dict[str, Any]) -> tuple[list[Trial], str | None]:
    """With the metric that scored them, if the folder has a search that was `asked` the same."""
    if not (path := folder / SEARCH_RECORD).exists():
        return [], asked["metric"]
    try:
        record = json.loads(path.read_bytes())
        check_version(path, record["format_version"])
        trials, was = [Trial(**one) for one in record["trials"]], dict(record["asked"])
        metric = record["metric"]
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not goalrl's: {error}") from error
    now = json.loads(_as_json(asked))
    if not any(trial.state in ("finished", "pruned") for trial in trials):
        # No decision rests on a score yet.
        was, metric = was | {key: now[key] for key in ("metric", "score")}, now["metric"]
    for key in (*now, *was):
        if (before := json.dumps(was.get(key), sort_keys=True)) != json.dumps(
            now.get(key), sort_keys=True
        ):
            raise InputError(
                f"{folder} holds another search: its {key} is {before}, not "
                f"{json.dumps(now.get(key))}. Give that as it was, or choose another folder."
            )
    return trials, metric


def write_trials(
    folder: Path, asked: dict[str, Any], metric: str | None, trials: list[Trial]
) -> None:
    record = {"format_version": FORMAT_VERSION, "asked": asked, "metric": metric}
    with writing_into(folder):
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(
            folder / SEARCH_RECORD, _as_json(record | {"trials": list(map(asdict, trials))})
        )


def _as_json(value: Any) -> bytes:
    return json.dumps(value, indent=2, default=str).encode()
