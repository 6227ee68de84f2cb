"""The return at the end of a recipe's budget: python experiments/returns.py RECIPE [--seeds 0 1 2]

Each run adds its line to results/returns.jsonl. Without a recipe, it prints their table.
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import groupby
from pathlib import Path

import goalrl
from result_files import RESULTS, add_run, read_runs, spread

# These episodes have up to 1,000 steps.
EPISODES = 50


def measure(recipe, seed):
    """By the command, since that starts any actors."""
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("goalrl"), "train", recipe, f"--seed={seed}"]
        subprocess.run([*command, f"--out={folder}"], check=True, stdout=sys.stderr)
        rows, policy = read_runs(Path(folder, "metrics.jsonl")), goalrl.load_policy(folder)
    return {
        "recipe": recipe,
        "seed": seed,
        "steps": rows[-1]["env_steps"],
        "train_seconds": round(rows[-1]["train_seconds"]),
        "curve": [round(row["eval/mean_return"]) for row in rows if "eval/mean_return" in row],
        "final_return": round(goalrl.evaluate(policy, episodes=EPISODES, seed=seed).mean_return),
    }


def table_rows():
    for recipe, group in groupby(read_runs(RESULTS / "returns.jsonl"), lambda run: run["recipe"]):
        runs = list(group)
        final = spread([run["final_return"] for run in runs], ",.0f")
        yield f"| `{recipe}` | {len(runs)} | {runs[0]['steps']:,} | {final} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="?")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    if arguments.recipe is None:
        print("\n".join(table_rows()))
    for seed in arguments.seeds if arguments.recipe else ():
        figures = measure(arguments.recipe, seed)
        add_run(arguments.results / "returns.jsonl", figures, ("recipe", "seed"))
