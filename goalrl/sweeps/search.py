"""In a hyperparameter search, Optuna proposes and prunes trials, and a job pool trains them.

Trials are proposed by the tree-structured Parzen estimator (TPE) of Bergstra et al. (2011),
"Algorithms for Hyper-Parameter Optimization", and pruned by the median rule.
"""

import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import optuna
from optuna.trial import TrialState

from goalrl.core.errors import InputError
from goalrl.storage.toml_tables import dotted
from goalrl.sweeps.jobs import POLL_SECONDS, JobPool
from goalrl.sweeps.plan import Sweep, SweepRun, check_same_code, plan, read_stored
from goalrl.sweeps.ranges import round_sample, search_space
from goalrl.sweeps.same_files import current_file_digests, stored_paths
from goalrl.sweeps.trials import SCORE_POINTS, Scoring, Trial, read_trials, write_trials

_TRIALS_BEFORE_PRUNING = 3
_RANDOM_TRIALS = 8
_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Search:
    """This is the hyperparameter search of one variant.

    Its trials are stored in a JSON file. The Optuna study lives only in memory, and is rebuilt from
    that file when the search resumes.
    """

    def __init__(
        self, sweep: Sweep, ranges: Mapping[str, Any], scoring: Scoring, prunes: bool
    ) -> None:
        """Validate the search and read any stored trials. The sweep's grid holds the choices."""
        self._sweep, self._prunes = sweep, prunes
        self._ranges, self._has_choices = ranges, bool(ranges or sweep.grid)
        # Validate both corners of the search space now, so that a mistyped key or bound does not
        # fail trial after trial.
        for end in (1, 0):
            corner = {key: values[end] for key, values in ranges.items()}
            corner |= {key: values[-end] for key, values in sweep.grid.items()}
            runs, self.jobs = plan(self.sweep_of(corner, "unused"))
        self._arguments = {
            "seeds": sweep.seeds,
            "ranges": ranges,
            "grid": sweep.grid,
            **vars(scoring),
        }
        self._arguments |= {"workers": sweep.workers, **dict(dotted(runs[0].config.to_table()))}
        folders = sorted(sweep.out.glob("trials/*/seed-*"))
        if trained := next(filter(None, map(read_stored, folders)), None):
            digests = current_file_digests(runs[0].config)
            self._arguments |= stored_paths(
                trained, {key: digests[key] for key in digests if key not in sweep.grid}
            )
        self.trials, metric = read_trials(sweep.out, self._arguments)
        self.scoring = replace(scoring, metric=metric)
        if not runs[0].config.eval.episodes and not scoring.metric:
            raise InputError("a search scores evaluations, so eval.episodes cannot be 0.")
        self._space = search_space(ranges, sweep.grid, runs[0].config)
        stored = [SweepRun(folder, runs[0].config) for folder in folders]
        check_same_code(stored, sweep.accept_changed_code)
        self._active: dict[int, tuple[optuna.Trial, list[SweepRun]]] = {}

    def sweep_of(self, settings: Mapping[str, Any], folder: str) -> Sweep:
        """Return the sweep over seeds that trains these settings in a subfolder.

        It skips the check for changed code, which was made once for all trials.
        """
        base = self._sweep
        overrides = {**base.overrides, **settings}
        return replace(
            base, out=base.out / folder, grid={}, overrides=overrides, accept_changed_code=None
        )

    def run(self, pool: JobPool, budget: int, on_trial: Callable[[Trial], None]) -> None:
        """Run trials until `budget` of them have ended, or a stop is requested."""
        self._pool, self._on_trial = pool, on_trial
        pool.at_once = self.jobs
        self._rebuild_study()
        while not pool.stop.is_set():
            pool.collect()
            for number in list(self._active):
                self._update_trial(self.trials[number])
            # Prefer to train a trial's seeds in sequence, so that pruning saves the later ones.
            for _, runs in self._active.values():
                if all(run.state != "running" for run in runs):
                    self._start_runs([run for run in runs if run.state == "waiting"][:1])
            if len(self._active) < self.jobs and len(self.trials) < (
                budget if self._has_choices else 1
            ):
                self._begin_trial()
                continue
            if not self._active:
                return
            self._start_runs([run for _, runs in self._active.values() for run in runs])
            time.sleep(POLL_SECONDS)

    def _start_runs(self, runs: list[SweepRun]) -> None:
        """Start as many of the runs as there are free job slots."""
        for run in runs:
            if len(self._pool) < self.jobs:
                self._pool.start(run)

    def _rebuild_study(self) -> None:
        """Rebuild the Optuna study from the trials, and restart unfinished or failed ones."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            # With a constant seed, a resumed search would sample its first trials again.
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=len(self.trials), constant_liar=True
            )
        pruner = optuna.pruners.MedianPruner(
            _TRIALS_BEFORE_PRUNING, n_warmup_steps=SCORE_POINTS // 2
        )
        self._study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
        for trial in self.trials:
            if trial.state in ("running", "failed"):
                trial.state, trial.error = "running", None
                self._study.enqueue_trial(trial.drawn)
                self._activate_trial(trial, self._study.ask(self._space))
                continue
            self._study.add_trial(
                optuna.trial.create_trial(
                    state=_STATES[trial.state],
                    value=trial.scores[-1],
                    params=trial.drawn,
                    distributions=self._space,
                    intermediate_values=dict(enumerate(trial.scores)),
                )
            )

    def _begin_trial(self) -> None:
        """Sample a new trial from the study, save it, and plan its runs."""
        optuna_trial, grid = self._study.ask(self._space), self._sweep.grid
        settings = {
            key: grid[key][value] if key in grid else round_sample(value, *self._ranges[key][:2])
            for key, value in optuna_trial.params.items()
        }
        self.trials.append(trial := Trial(len(self.trials), optuna_trial.params, settings))
        self._save()
        self._activate_trial(trial, optuna_trial)

    def _activate_trial(self, trial: Trial, optuna_trial: optuna.Trial) -> None:
        """Plan the trial's runs and mark it as active, or fail it if its config is invalid."""
        self._active[trial.number], trial.scores = (optuna_trial, runs := list[SweepRun]()), []
        try:
            runs += plan(self.sweep_of(trial.settings, f"trials/trial-{trial.number}"))[0]
        except InputError as error:
            self._end_trial(trial, "failed", str(error))
        self._pool.store_models(runs)

    def _update_trial(self, trial: Trial) -> None:
        """Report the trial's new scores, and end it if it has failed, finished or is pruned."""
        optuna_trial, runs = self._active[trial.number]
        if failed := [run for run in runs if run.state == "failed"]:
            self._end_trial(trial, "failed", failed[0].error)
            return
        new_scores = self.scoring.intermediate_scores(runs)[len(trial.scores) :]
        for score in new_scores:
            optuna_trial.report(score, len(trial.scores))
            trial.scores.append(score)
        if all(run.state == "finished" for run in runs):
            self._end_trial(trial, "finished")
        elif new_scores and self._prunes and optuna_trial.should_prune():
            self._end_trial(trial, "pruned")

    def _end_trial(self, trial: Trial, state: Any, error: str | None = None) -> None:
        """Save the trial's outcome, stop its jobs, and tell the study and the callback."""
        optuna_trial, runs = self._active.pop(trial.number)
        trial.state, trial.error = state, error
        self._save()
        self._pool.cancel(runs)
        self._study.tell(
            optuna_trial, trial.scores[-1] if state == "finished" else None, _STATES[state]
        )
        self._on_trial(trial)

    def _save(self) -> None:
        """Write the search's arguments and trials to its file."""
        write_trials(self._sweep.out, self._arguments, self.scoring.metric, self.trials)
