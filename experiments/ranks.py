"""What several MPI ranks gain on FetchPickAndPlace. Each command writes results/ranks-NAME.jsonl.

python experiments/ranks.py learning --ranks 1 2 4    steps and seconds to 90%, with no config
python experiments/ranks.py large                     two ranks' speed where the update dominates
python experiments/ranks.py shares                    a rank's work, for the model of many ranks

Each rank is pinned to one core. With --busy, or more ranks than cores, only the steps are recorded.
"""

import argparse
import math
import os
import subprocess
import sys
import time
from statistics import median

import torch

import goalrl
from goalrl.parallel.communicator import SingleProcess, connect
from goalrl.parallel.launcher import find_launcher, launched_as
from protocol import Experiment, measure
from result_files import RESULTS, add_run
from speed import seconds, warmed_up

RECIPE = "fetch-pick-and-place"
LARGE = {"learner.hidden_sizes": [512] * 3, "learner.batch_size": 2048}
CORES = sorted(os.sched_getaffinity(0))
MODELLED_RANKS = (1, 2, 4, 8, 16, 64)
# Seconds for a message, and bytes a second.
NETWORKS = {"100 Gbit/s, 2 µs": (2e-6, 12.5e9), "10 Gbit/s, 30 µs": (30e-6, 1.25e9)}


def learning(seed, busy):
    crowded = busy or connect().size > len(CORES)
    if crowded:
        # On a busy machine, a rank that yields would give its turn to other programs.
        os.sched_yield = lambda: time.sleep(2e-5)
    if run := measure(Experiment("FetchPickAndPlace-v4", stop_at_target=True), seed, {}):
        keys = ["ranks", "seed", "first_crossing", "steps_to_90"] + ["seconds_to_90"] * (
            not crowded
        )
        add_run(RESULTS / "ranks-learning.jsonl", {key: run[key] for key in keys}, keys[:2])


def cycle(trainer):
    trainer.step()
    while not trainer.between_cycles:
        trainer.step()


def large(seed):
    """Seconds for a cycle's steps and updates. Rank 0 alone and both ranks take turns."""
    world, config = connect(), goalrl.load_config(RECIPE, LARGE | {"train.seed": seed})
    together, alone = warmed_up(config, world), None if world.rank else warmed_up(config)
    times = {"one rank": [], "two ranks": []}
    for _ in range(2):
        times["one rank"].append(alone and seconds(cycle, alone))
        world.gather(None)
        times["two ranks"].append(seconds(cycle, together))
    if alone:
        assert (alone.time, alone.updates) == (together.time, together.updates)
        figures = {name: round(sum(spans) / len(spans), 4) for name, spans in times.items()}
        add_run(RESULTS / "ranks-large.jsonl", {"seed": seed} | figures, ["seed"])


class Clones(SingleProcess):
    """One of several ranks, which never waits and notes the bytes that it would average."""

    def __init__(self, size):
        self.size, self.messages = size, []

    def average(self, values):
        self.messages.append(values.nbytes)

    def gather(self, item):
        return [item] * self.size


def shares():
    """A rank's CPU time for an update and its steps, and the speed-up that a model gives."""
    for name, settings in {"recipe": {}, "large": LARGE}.items():
        config = goalrl.load_config(RECIPE, settings)
        worlds = [Clones(ranks) for ranks in MODELLED_RANKS]
        trainers = [warmed_up(config, world) for world in worlds]
        spans, first_updates = [[] for _ in worlds], [trainer.updates for trainer in trainers]
        for world in worlds:
            world.messages.clear()
        for _ in range(3 if settings else 25):
            for trainer, times in zip(trainers, spans, strict=True):
                start, before = time.process_time(), trainer.updates
                cycle(trainer)
                times.append((time.process_time() - start) / (trainer.updates - before))
        for world, trainer, first, times in zip(
            worlds, trainers, first_updates, spans, strict=True
        ):
            updates, work = trainer.updates - first, median(times)
            traffic = len(world.messages) / updates, sum(world.messages) / updates
            figures = {"config": name, "ranks": world.size, "milliseconds": round(1000 * work, 3)}
            for network, link in NETWORKS.items():
                exchange = exchange_seconds(world.size, *traffic, *link)
                figures[network] = round(median(spans[0]) / (work + exchange), 1)
            add_run(RESULTS / "ranks-shares.jsonl", figures, ["config", "ranks"])


def exchange_seconds(ranks, messages, size, latency, bandwidth):
    """An all-reduce by halving and doubling, with a link for each rank and no waiting."""
    return messages * 2 * math.log2(ranks) * latency + size * 2 * (ranks - 1) / ranks / bandwidth


def launch(ranks, name, seeds, busy=False):
    command = [sys.executable, __file__, name, "--seeds", *map(str, seeds), "--launched"]
    command += ["--busy"] * busy
    subprocess.run([find_launcher(), "-n", str(ranks), *command], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["learning", "large", "shares"])
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--busy", action="store_true", help="other programs use the cores too")
    parser.add_argument("--launched", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.launched or given.name == "shares":
        os.sched_setaffinity(0, {CORES[launched_as().rank % len(CORES)]})
        torch.set_num_threads(1)
    if given.name == "shares":
        shares()
    elif given.launched:
        for seed in given.seeds:
            large(seed) if given.name == "large" else learning(seed, given.busy)
    elif given.name == "large":
        launch(2, "large", given.seeds)
    else:
        # The numbers of ranks take turns, so that a slow spell of the machine hits all alike.
        for seed in given.seeds:
            for ranks in given.ranks:
                launch(ranks, "learning", [seed], given.busy)


if __name__ == "__main__":
    main()
