"""Whole runs against the clock. speed.py runs them."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import goalrl
from goalrl.parallel.communicator import SingleProcess
from goalrl.parallel.launcher import find_launcher
from goalrl.training.building import build_trainer
from learning import EXPERIMENTS
from protocol import FINAL_EPISODES, measure
from result_files import RESULTS, read_runs

# Those of RL Baselines3 Zoo for these tasks.
ZOO = {"learner.discount": 0.95, "learner.learning_rate": 0.001, "learner.target_rate": 0.05}
RACED_TASKS = ("push", "pick-and-place")
TIME_ALLOWED = 5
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


def against_peers(task):
    """Our whole recipe, and the peers in five times its time."""
    from peers import peer_after

    run = measure(EXPERIMENTS[task], 0, {})
    ours = {key: run[key] for key in ("steps", "train_seconds")}
    runs = {"goalrl DDPG": ours | {"success": run["final_success"][task]}}
    config = goalrl.load_config(f"fetch-{task}", ZOO)
    for name in ("Stable-Baselines3 DDPG", "SBX SAC"):
        runs[name] = peer_after(name, config, TIME_ALLOWED * run["train_seconds"])
        print(name, runs[name], flush=True)
    return {"runs": runs}


def doing_nothing():
    """The success that takes no learning, on the episodes that judge the races."""
    success = {}
    for task in RACED_TASKS:
        policy = build_trainer(goalrl.load_config(f"fetch-{task}"), SingleProcess()).policy
        report = goalrl.evaluate(policy, episodes=FINAL_EPISODES, task=task, do_nothing=True)
        success[task] = report.success_rate
    return {"success": success}


def two_ranks():
    """Training time to 90% on PickAndPlace, on one rank and on two in turn."""
    name, runs = "pick-and-place", {"one rank": [], "two ranks": []}
    alone = replace(EXPERIMENTS[name], stop_at_target=True)
    script = [sys.executable, Path(__file__).with_name("learning.py"), name]
    for seed in range(5):
        runs["one rank"].append(measure(alone, seed, {}))
        launch = [find_launcher(), "-n", "2", "-bind-to", "core"]
        subprocess.run([*launch, *script, "--seeds", str(seed)], check=True)
    runs["two ranks"] = [run for run in read_runs(RESULTS / f"{name}.jsonl") if run["ranks"] == 2]
    return {
        kind: [{key: run[key] for key in CROSSING} for run in own] for kind, own in runs.items()
    }
