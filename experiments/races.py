"""Whole runs against the clock. speed.py runs them."""

import json
import subprocess
import sys
from dataclasses import replace

import goalrl
from goalrl.parallel.launcher import find_launcher
from learning import EXPERIMENTS
from protocol import Experiment, measure

CROSSING = ("first_crossing", "steps_to_90", "seconds_to_90")


def reach():
    """Training time to 90% on FetchReach."""
    from peers import PEERS, peer_time_to_target

    experiment = replace(EXPERIMENTS["reach-ddpg"], stop_at_target=True)
    runs = {name: [] for name in ["goalrl DDPG", *PEERS]}
    for seed in range(5):
        config = goalrl.load_config("fetch-reach", {"train.seed": seed})
        for name, figures in runs.items():
            if name in PEERS:
                run = peer_time_to_target(name, config, experiment)
            else:
                run = measure(experiment, seed, {})
            figures.append({key: run[key] for key in CROSSING})
            print(name, figures[-1], flush=True)
    return {"runs": runs}


def two_ranks():
    """Training time to 90% on PickAndPlace, on one rank and on two in turn."""
    runs = {"one rank": [], "two ranks": []}
    launch = [find_launcher(), "-n", "2", "-bind-to", "core", sys.executable, __file__]
    for seed in range(5):
        runs["one rank"].append(time_to_90(seed))
        printed = subprocess.check_output([*launch, str(seed)], text=True)
        runs["two ranks"].append(json.loads(printed.splitlines()[-1]))
        print(*(own[-1] for own in runs.values()), flush=True)
    return runs


def time_to_90(seed):
    run = measure(Experiment("FetchPickAndPlace-v4", stop_at_target=True), seed, {})
    return run and {key: run[key] for key in CROSSING}


if __name__ == "__main__" and (figures := time_to_90(int(sys.argv[1]))):
    print(json.dumps(figures))
