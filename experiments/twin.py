"""Deploy an SO-101 policy on its twin: python experiments/twin.py pick

The twin has its default faults. An episode in which a safety check stops the arm counts as a
failure. Each run adds its line to results/twin-NAME.jsonl. If KEEP_RUNS names a folder, the runs
stay there, and a later call goes on from them.
"""

import argparse
import logging
import os
import tempfile
from pathlib import Path

import minari

import goalrl
from camera import train_both, train_teacher
from protocol import FINAL_EPISODES
from result_files import RESULTS, add_run

STEPS = 40_000


def trained(name, seed, folder):
    if name == "camera":
        return train_both("pick-so101", seed, folder)[1]
    return train_teacher(f"{name}-so101-menagerie", STEPS, {}, seed, folder)[0]


def on_the_twin(policy, seed, folder):
    """The success rate, and the number of times that the arm was stopped."""
    outcomes, stops = [], 0
    while (left := FINAL_EPISODES - len(outcomes)) > 0:
        out, stopped = Path(folder, f"after-{stops}-stops"), False
        try:
            goalrl.deploy(policy, "sim", episodes=left, seed=100 * seed + stops, out=out, yes=True)
        except goalrl.TrainingError as error:
            print(error)
            stops, stopped = stops + 1, True
        episodes = list(minari.MinariDataset(out / "data")) if out.exists() else []
        whole = [
            episode
            for episode in episodes
            if episode.terminations[-1] or len(episode) == policy.env_config.max_episode_steps
        ]
        outcomes += [bool(episode.infos["true_success"][-1]) for episode in whole]
        outcomes += [False] * stopped
    return {"twin": sum(outcomes) / len(outcomes), "stops": stops}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=("push", "pick", "camera"))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    logging.getLogger("goalrl").setLevel(logging.ERROR)
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            run = trained(arguments.name, seed, os.environ.get("KEEP_RUNS", scratch))
            figures = {"seed": seed} | on_the_twin(goalrl.load_policy(run), seed, scratch)
        add_run(arguments.results / f"twin-{arguments.name}.jsonl", figures, ("seed",))
