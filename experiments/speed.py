"""Speed benchmarks. Run them on an idle machine; each writes results/speed-NAME.json.

python experiments/speed.py updates | replay | stepper | profile | audit | discovery
python experiments/speed.py reach | heads | families
python experiments/speed.py ppo | actors | sequence-memory | teams | search | plugins
"""

import argparse
import json
import os
import sys
import time
from importlib import metadata
from itertools import product
from statistics import median

import torch

import goalrl
from crowds import crowd_configs
from discovering import discovery
from families import families
from goalrl.nn.native.kernels import choose_kernels
from goalrl.parallel.communicator import SingleProcess
from goalrl.training.factories.trainer_factory import build_trainer
from heads import heads
from profiling import audit, profile, stepper
from races import reach
from rates import actors, ppo, sequence_memory
from result_files import RESULTS, current_commit, resident_bytes
from searching import searching

LARGE = {"learner.hidden_sizes": [256] * 3, "learner.batch_size": 256, "learner.target_interval": 1}
FULL = {"replay.capacity": 1_020_000}
BURST = 40
ROUNDS = 11


def warmed_up(config, communicator=None):
    communicator = communicator or SingleProcess()
    trainer = build_trainer(config, communicator)
    while trainer.updates == 0:
        trainer.step()
    return trainer


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def milliseconds_each(contenders, count=ROUNDS):
    """Contenders take turns, so that a slow spell of the machine hits all alike."""
    rounds = [
        {name: seconds(work, BURST) for name, work in contenders.items()} for _ in range(count + 1)
    ]
    # The first round warms caches and lets JAX compile.
    return {
        name: round(median(times[name] for times in rounds[1:]) / BURST * 1000, 3)
        for name in contenders
    }


def updates():
    """One update at batch 256 on FetchPush, sampling included."""
    from peers import PEERS, peer_updates

    def config_of(learner, width, settings):
        shape = {"learner.name": learner, "learner.hidden_sizes": [width] * 3}
        return goalrl.load_config("FetchPush-v4", LARGE | shape | settings)

    paths = {
        "float32": {"learner.precision": "float32"},
        "plain autograd": {"learner.tuned": False},
    }
    if choose_kernels("auto").bfloat16:
        paths["bfloat16"] = {"learner.precision": "bfloat16"}
    times = {}
    for width, normalized in product((256, 128), (False, True)):
        kind = {"learner.layer_norm": normalized}
        # The slow contenders run only with the default networks.
        with_slow = width == 128 and not normalized
        contenders = {
            f"goalrl {learner.upper()}, {path}": warmed_up(
                config_of(learner, width, kind | own)
            ).learn
            for learner in ("ddpg", "sac")
            for path, own in paths.items()
            if with_slow or path != "plain autograd"
        }
        for name in PEERS if with_slow else ["SBX SAC"]:
            contenders[name] = peer_updates(name, config_of("sac", width, kind))
        times[f"3x{width}{', LayerNorm' * normalized}"] = milliseconds_each(contenders, 7)
    return {"milliseconds": times}


def replay():
    """A million steps of random FetchPush episodes, where most goals are drawn again."""
    steps = 1_000_000
    trainer, prioritized = (
        warmed_up(goalrl.load_config("fetch-push", LARGE | FULL | {"replay.prioritized": choice}))
        for choice in (False, True)
    )
    # Back into the warm-up, for uniform actions.
    trainer.components.clock.env_steps, episodes = 0, []
    while len(episodes) < 40:
        episodes += [one.steps for one in trainer.components.source.collect()]
    before = resident_bytes()
    many = [episodes[index % len(episodes)] for index in range(steps // len(episodes[0]))]
    for episode in many:
        trainer.components.stores.replay.add(episode)
    used = resident_bytes() - before
    for episode in many:
        prioritized.components.stores.replay.add(episode)
    fields = ("observations", "achieved", "desired", "actions")
    # Each field once per step, in its stored type, and a float32 reward.
    raw = steps * (sum(getattr(episodes[0], field)[0].nbytes for field in fields) + 4)
    times = milliseconds_each(
        {
            "sampling": trainer.components.sampler.batches,
            "update with sampling": trainer.learn,
            "update with prioritized sampling": prioritized.learn,
        }
    )
    return {"milliseconds": times, "resident_bytes": used, "raw_bytes": raw}


def teams():
    """One update with each learner's defaults, sampling included."""
    contenders = {name: warmed_up(config).learn for name, config in crowd_configs().items()}
    return {"milliseconds": milliseconds_each(contenders)}


class Restated(goalrl.Relabeling):
    def relabel(self, steps, random):
        return random.integers(steps.indices + 1, steps.lengths + 1)


def plugins():
    """Whole cycles of FetchPush's defaults, from the same seed."""
    settings = {
        "built in": {},
        "restated": {"relabeling.name": f"{__name__}:Restated"},
        "energy": {"relabeling.name": "energy"},
        "rnd": {"bonus.name": "rnd"},
    }
    trainers = {
        name: warmed_up(goalrl.load_config("FetchPush-v4", own)) for name, own in settings.items()
    }
    rounds = [
        {name: sum(seconds(trainer.step) for _ in range(10)) for name, trainer in trainers.items()}
        for _ in range(10 * ROUNDS)
    ]
    weights = (trainers[name].policy.weights.state_dict() for name in ("built in", "restated"))
    return {
        "time_over_built_in": {
            name: round(median(times[name] / times["built in"] for times in rounds), 3)
            for name in trainers
        },
        "identical_weights": all(map(torch.equal, *(own.values() for own in weights))),
    }


def main():
    named = (updates, reach, replay, stepper, profile, audit, discovery, heads, ppo, actors)
    benchmarks = {
        benchmark.__name__.replace("_", "-"): benchmark
        for benchmark in (*named, families, sequence_memory, teams, plugins)
    }
    benchmarks["search"] = searching
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=benchmarks)
    name = parser.parse_args().name
    cores = sorted(os.sched_getaffinity(0))
    if name != "actors":
        os.sched_setaffinity(0, {cores[0]})
    torch.set_num_threads(1)
    figures = benchmarks[name]()
    peers = ["stable-baselines3", "sbx-rl", "jax"] if "peers" in sys.modules else []
    peers += ["mctx", "jax"] * ("mctx" in sys.modules)
    packages = ["torch", "mujoco", *peers]
    figures |= {
        "commit": current_commit(),
        "cpu": torch.cpu.get_capabilities()["cpu_name"],
        "products": choose_kernels("auto").name,
        "versions": {package: metadata.version(package) for package in packages},
    }
    print(text := json.dumps(figures, indent=1))
    (RESULTS / f"speed-{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
