"""Short ways to a config, a trainer, or the real command."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from functools import reduce
from operator import or_
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import goalrl
from goalrl.core.data import Episode
from goalrl.parallel.communicator import SingleProcess
from goalrl.training.factories.trainer_factory import build_trainer

TESTS = Path(__file__).parent
ROOT = TESTS.parent
SCRIPTS = Path(sysconfig.get_path("scripts"))
GOALRL = SCRIPTS / "goalrl"

# The library beside the tests' Python is MPICH, and CI runs as root.
OPEN_MPI = [
    "MPI4PY_LIBMPI=libmpi.so.40",
    "OMPI_ALLOW_RUN_AS_ROOT=1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
]
MPIS = ["mpich", pytest.param("openmpi", marks=pytest.mark.slow)]
SMALL = {
    "learner.hidden_sizes": [32, 32],
    "learner.batch_size": 64,
    "learner.learning_rate": 3e-3,
    "learner.precision": "float32",
    "train.warmup_steps": 100,
    "train.steps": 400,
    "eval.interval": 200,
    "eval.episodes": 5,
}
ENDLESS = SMALL | {"train.steps": 10**9, "train.checkpoint_interval": 10**9}
NO_HINDSIGHT = {"replay.relabel": {"future": 0, "past_desired": 0}}
FETCH_RELAY = {
    "parts": {"effector": {"observation": [0, 1, 2]}, "object": {"goal": [0, 1, 2]}},
    "tasks.push.guide": "approach",
    "tasks.approach": {"parts": ["effector"], "toward": ["object"]},
}


def small_config(target="toys:Point-v0", *overrides):
    return goalrl.load_config(target, reduce(or_, overrides, SMALL))


def on_policy_config(name, target, *overrides):
    kept = ("learner.hidden_sizes", "train.steps", "eval.interval", "eval.episodes")
    settings = {key: SMALL[key] for key in kept} | {"learner.name": name}
    settings |= {"train.environments": 4, "train.cycle_length": 10}
    return goalrl.load_config(target, reduce(or_, overrides, settings))


def team_config(kind, *overrides, **options):
    toy = {"env.kwargs": {"kind": kind, **options}, "learner.image_channels": [2]}
    return small_config("pettingzoo:team_toys", toy, *overrides)


def make_trainer(config, communicator=None):
    return build_trainer(config, communicator or SingleProcess())


def trained(config, communicator=None):
    trainer = make_trainer(config, communicator)
    while trainer.time < config.train.steps:
        trainer.step()
    return trainer


def success_after_training(config):
    return goalrl.evaluate(trained(config).policy, episodes=50).success_rate


class Finished(NamedTuple):
    episode: Episode
    self_evaluation: bool


def collect(components, count, warming_up=True):
    """At least so many episodes, which are not stored."""
    components.clock.env_steps, finished = 0 if warming_up else 10**9, []
    components.overlap.refresh()
    while len(finished) < count:
        finished += [
            Finished(one.steps, one.result.succeeded is not None)
            for one in components.source.collect()
        ]
    return finished


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def metric_rows(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def set_flags(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def wait_for(condition, seconds=300):
    """The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def heed_ctrl_c():
    """As in a terminal, even if the tests were started in the background."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def launcher_words(ranks, mpi="mpich"):
    if mpi == "mpich":
        return [SCRIPTS / "mpiexec", "-n", ranks]
    if shutil.which("mpiexec.openmpi") is None:
        pytest.skip("needs Debian's openmpi-bin")
    return ["env", *OPEN_MPI, "mpiexec.openmpi", "--oversubscribe", "-n", ranks]


def run(*command, ranks=None, mpi="mpich", cwd=None, **variables):
    """The time limit only turns a hang into a failure."""
    launcher = launcher_words(ranks, mpi) if ranks else []
    return subprocess.run(
        [str(part) for part in (*launcher, *command)],
        env=os.environ | {"PYTHONPATH": str(TESTS)} | variables,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )


def run_python(code, **options):
    return run(sys.executable, "-c", code, **options)


@contextmanager
def job(folder, *launcher, flags=(), settings=None):
    """A run that has reached its first evaluation, and will not end by itself."""
    command = [*launcher, GOALRL, "train", "toys:Point-v0", *flags, "--out", folder]
    command += set_flags(ENDLESS | (settings or {}))
    with subprocess.Popen(
        list(map(str, command)),
        env=os.environ | {"PYTHONPATH": str(TESTS)},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=heed_ctrl_c,
    ) as process:
        try:
            while not (folder / "metrics.jsonl").exists():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.05)
            yield process
        finally:
            process.kill()
