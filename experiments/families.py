"""What each family's update costs, beside its networks' arithmetic. speed.py runs it.

The settings are not those that the updates were tuned on. The floor of an update is the arithmetic
of its matrix products, as torch counts it, at the best rate of a product on this core.
"""

import tempfile
import time
from statistics import median
from unittest.mock import patch

import torch
from torch.utils.flop_counter import FlopCounterMode

import goalrl
from goalrl.config.targets import read_env_config
from goalrl.imitation.recorder import Recorder, RecordingPlan
from goalrl.parallel.communicator import SingleProcess
from goalrl.training.factories.trainer_factory import build_trainer
from profiling import product_rate

SIZES = {
    "small": {"learner.hidden_sizes": [48, 48], "learner.batch_size": 96},
    "large": {"learner.hidden_sizes": [384, 384], "learner.batch_size": 768},
}
REPLAYED = {"train.warmup_steps": 400, "train.updates_per_step": 0.025}
BITS, CROWD = "goalrl/BitFlip-v0", {"env.kwargs.count": 5}
CASES = {
    "ddpg": ("FetchSlide-v4", REPLAYED),
    "td3": ("FetchSlide-v4", REPLAYED),
    "d4pg": ("FetchSlide-v4", REPLAYED),
    "sac": ("HalfCheetah-v5", REPLAYED | {"env.max_episode_steps": 50}),
    "mpo": ("FetchSlide-v4", REPLAYED),
    "dqn": (BITS, REPLAYED),
    "discrete-sac": (BITS, REPLAYED),
    "ppo": ("HalfCheetah-v5", {"learner.epochs": 4}),
    "ppo, discrete": ("Acrobot-v1", {"learner.epochs": 4}),
    "sac, recurrent": ("Pendulum-v1", REPLAYED | {"learner.memory": "lstm"}),
    "muzero": (BITS, REPLAYED),
    "maddpg": ("pettingzoo:crowds", REPLAYED | CROWD),
    "iql": ("FetchPush-v4", {"train.offline": True}),
}
ROUNDS = 5
BURST_SECONDS = 0.05


def config_of(case, size, dataset):
    target, settings = CASES[case]
    settings = SIZES[size] | settings | {"learner.name": case.partition(",")[0]}
    if "learner.memory" in settings or case == "muzero":
        # Each row of their batches is a sequence.
        settings["learner.batch_size"] //= 6
    if "train.offline" in settings:
        settings["demos.dataset"] = dataset
    return goalrl.load_config(target, settings)


def updating(config):
    """A function that makes a number of updates, sampling included."""
    trainer = build_trainer(config, SingleProcess())
    while not (trainer.updates or config.offline):
        trainer.step()
    trainer.learn(1)
    if config.learner.name != "ppo":
        return trainer.learn
    # Its update is all epochs on the last rollout, which can only be taken one at a time.
    return lambda count: [trainer.learn(1) for _ in range(count)]


def arithmetic(config):
    """The operations in the matrix products of one update, which plain autograd shows."""
    plain = config.learner.model_copy(update={"tuned": False})
    update = updating(config.model_copy(update={"learner": plain}))
    # The fused LSTM and the compiled search would hide their products.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        patch("goalrl.learners.muzero.model.has_direct_path", return_value=False),
        FlopCounterMode(display=False) as counter,
    ):
        update(2)
    return counter.get_total_flops() / 2


def cpu_seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def seconds_each(update):
    count = min(max(round(BURST_SECONDS / cpu_seconds(update, 4) * 4), 2), 40)
    return median(cpu_seconds(update, count) for _ in range(ROUNDS)) / count


def families(cases=CASES):
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        dataset = f"{folder}/pushes"
        if "iql" in cases:
            environment = read_env_config("FetchPush-v4", {}, None)
            list(Recorder(environment, None, RecordingPlan(episodes=20), dataset).record())
        rate = float(max(product_rate() for _ in range(5)))
        for case in cases:
            for size in SIZES:
                config = config_of(case, size, dataset)
                seconds, floor = seconds_each(updating(config)), arithmetic(config) / rate
                figures[f"{case}, {size}"] = row = {
                    "milliseconds": round(1000 * seconds, 3),
                    "floor": round(1000 * floor, 3),
                    "times_the_floor": round(seconds / floor, 1),
                }
                print(case, size, row, flush=True)
    return {"gflops": round(rate / 1e9), "updates": figures}
