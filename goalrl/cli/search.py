"""Parses the arguments and prints the results of a hyperparameter search, `sweep --trials`."""

from __future__ import annotations

import json
import re
import sys
from collections import Counter
from statistics import mean
from typing import TYPE_CHECKING, Any

from goalrl.cli.options import parse_setting
from goalrl.core.errors import InputError, TrainingError

if TYPE_CHECKING:
    from goalrl.sweeps.plan import Sweep
    from goalrl.sweeps.trials import Trial
    from goalrl.sweeps.tune import Tuning


def parse_ranges(texts: list[str]) -> dict[str, tuple[Any, ...]]:
    """Return each `--range` as its two ends and, for a logarithmic scale, the word `log`."""
    ranges: dict[str, tuple[Any, ...]] = {}
    for text in texts:
        # Three dots could belong to either number.
        parts = re.fullmatch(r"([^=]+)=(.*[^.])\.\.([^.:][^:]*)(?::(log))?", "".join(text.split()))
        if parts is None or parts[1] in ranges:
            raise InputError(
                "--range takes each key once, as in learner.learning_rate=1e-4..1e-2:log, not "
                f"{text!r}."
            )
        ends = (parse_setting(f"end={end}")[1] for end in (parts[2], parts[3]))
        ranges[parts[1]] = (*ends, *filter(None, [parts[4]]))
    return ranges


def list_searches(sweep: Sweep, search_options: dict[str, Any]) -> None:
    """Print how many trials of each variant's search have ended."""
    from goalrl.sweeps.tune import plan_searches

    for variant, search in plan_searches(sweep, **search_options)[0].items():
        ended = sum(trial.state != "running" for trial in search.trials)
        print(f"{_prefix(variant)}{ended} of {search_options['trials']} trials have ended")


def show_trial(variant: str | None, trial: Trial) -> None:
    """Print a trial's settings and outcome to stderr."""
    outcome = f": {trial.error}" if trial.state == "failed" else f" at {trial.scores[-1]:.4g}"
    words = f"trial {trial.number} ({_describe_settings(trial.settings)}) {trial.state}{outcome}"
    print(_prefix(variant) + words, file=sys.stderr)


def show_tunings(tunings: list[Tuning]) -> None:
    """Print each search's best settings, and raise an error if they failed on fresh seeds."""
    for tuning in tunings:
        states = Counter(trial.state for trial in tuning.trials)
        counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
        print(f"{_prefix(tuning.variant)}the best of {len(tuning.trials)} trials ({counts}):")
        print(f"  {_describe_settings(tuning.settings)}")
        print(f"  it scored {tuning.score:.4g} by {tuning.metric} in the search (biased upward)")
        if scores := [score for score in tuning.confirmed if score is not None]:
            spread = f"{mean(scores):.4g} ({min(scores):.4g} to {max(scores):.4g})"
            print(f"  and {spread} on {len(scores)} fresh seeds, in {tuning.confirmation}")
        print(f"  saved {tuning.config}")
    if failed := [str(tuning.confirmation) for tuning in tunings if None in tuning.confirmed]:
        raise TrainingError(
            f"the winner failed on fresh seeds. See train.log in {', '.join(failed)}."
        )


def _prefix(variant: str | None) -> str:
    """Return the start of a line about a variant, which is empty if there are no variants."""
    return "" if variant is None else f"{json.dumps(variant, ensure_ascii=False)}: "


def _describe_settings(settings: dict[str, Any]) -> str:
    """Return the settings as a list of `key=value`."""
    return ", ".join(f"{key}={value}" for key, value in settings.items()) or "nothing to choose"
