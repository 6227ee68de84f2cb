"""Print the rows of the learning tables in docs/, from the result files."""

import math
from itertools import groupby

from learning import EXPERIMENTS
from result_files import RESULTS, read_runs, spread


def crossing(runs, key):
    """A miss counts as the whole budget, or as the steps that its minutes held."""
    missed = sum(run[key] is None for run in runs)
    if missed == len(runs):
        return "never"
    steps = [min(run["budget"], run["steps"]) if run[key] is None else run[key] for run in runs]
    text = spread(steps, ",.0f")
    return f"{text}, {missed} missed" if missed else text


def final_success(runs):
    """Where runs stop at 90%, only those that miss it have one."""
    finals = [min(run["final_success"].values()) for run in runs if "final_success" in run]
    if not finals:
        return "stopped at 90%"
    text = spread(finals, ".3f")
    return text if len(finals) == len(runs) else f"{text} where it missed"


def row(name, runs):
    minutes = EXPERIMENTS[name].minutes
    cells = [
        f"`{name}`",
        runs[0]["ranks"],
        len(runs),
        f"{minutes} minutes" if math.isfinite(minutes) else f"{runs[0]['budget']:,}",
        crossing(runs, "first_crossing"),
        crossing(runs, "steps_to_90"),
        final_success(runs),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def rows():
    return [
        row(name, list(runs))
        for name in EXPERIMENTS
        for _, runs in groupby(read_runs(RESULTS / f"{name}.jsonl"), lambda run: run["ranks"])
    ]


if __name__ == "__main__":
    print("\n".join(rows()))
