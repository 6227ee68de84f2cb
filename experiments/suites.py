"""Train one policy on Meta-World's MT10: python experiments/suites.py mt10 --seeds 0 1 2

Each run adds its line to results/suites.jsonl. The policy is scored halfway and at the end.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import mean

import goalrl
from result_files import RESULTS, add_run, read_runs, spread

STEPS = 100_000
EPISODES = 50
SUITES = {"mt10": {}, "mt10-uniform": {"curriculum.uniform_share": 1}}


class Scorer(goalrl.Callback):
    """Scores every task whenever the run is evaluated."""

    def __init__(self, seed):
        self.seed, self.scores = seed, []

    def on_progress(self, run, progress):
        if progress.report is not None:
            policy = progress.policy
            reports = {
                task: goalrl.evaluate(policy, episodes=EPISODES, seed=self.seed, task=task)
                for task in policy.tasks
            }
            self.scores.append({task: report.success_rate for task, report in reports.items()})


def measure(name, seed):
    settings = {"train.seed": seed, "train.steps": STEPS}
    settings |= {"eval.interval": STEPS // 2, "eval.episodes": 1}
    config, scorer = goalrl.load_config("Meta-World/MT10", settings | SUITES[name]), Scorer(seed)
    with tempfile.TemporaryDirectory() as folder:
        goalrl.train(config, folder, callbacks=[scorer])
    halfway, final = scorer.scores
    return {"name": name, "seed": seed, "halfway": halfway, "final": final}


def table_rows():
    """The rows of the table in docs/benchmarks.md."""
    rows = []
    for name in SUITES:
        if runs := [run for run in read_runs(RESULTS / "suites.jsonl") if run["name"] == name]:
            cells = [
                spread([figure(run[moment].values()) for run in runs], ".3f")
                for moment, figure in (("halfway", mean), ("final", mean), ("final", min))
            ]
            rows.append(f"| `{name}` | {len(runs)} | {' | '.join(cells)} |")
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SUITES)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        add_run(arguments.results / "suites.jsonl", measure(arguments.name, seed), ("name", "seed"))
