"""Train on a Fetch task, alone or under MPI: mpirun -n 8 python experiments/train_fetch.py"""

import argparse

import goalrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("recipe", nargs="?", default="fetch-reach")
parser.add_argument("--out", help="the run folder; by default a new one in runs/")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()


def show(progress: goalrl.Progress) -> None:
    """Runs on rank 0 only."""
    if progress.report is not None:
        print(f"{progress.env_steps:,} steps: success {progress.report.success_rate}", flush=True)


config = goalrl.load_config(arguments.recipe, {"train.seed": arguments.seed})
goalrl.train(config, out=arguments.out, on_progress=show)
