import ctypes
import gc
import os
import platform
import sys

import hypothesis
import numpy as np
import pytest
import torch

import goalrl
from goalrl.cli.main import main
from helpers import small_config
from result_files import resident_bytes
from twins import Paying, Robot, Stateful

torch.set_num_threads(1)
gc.set_threshold(100_000)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


_memory_after_collection = 0


@pytest.fixture(autouse=True)
def bounded_memory():
    """Collect garbage whenever memory has grown by 500 MB.

    A trainer is freed only by a full collection, which the threshold above makes rare. `eval` and a
    paced robot also freeze what exists, as suits a process that serves one run.
    """
    global _memory_after_collection
    yield
    if resident_bytes() > _memory_after_collection + 500e6:
        gc.unfreeze()
        gc.collect()
        # glibc keeps freed replay buffers in its heap, where they add up to gigabytes.
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
        _memory_after_collection = resident_bytes()


@pytest.fixture(scope="session", autouse=True)
def own_cores(worker_id):
    """Ranks crawl when they have to wait for each other behind another worker's test."""
    cores = sorted(os.sched_getaffinity(0))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    if 1 < workers <= len(cores):
        os.sched_setaffinity(0, cores[int(worker_id.removeprefix("gw")) :: workers])


@pytest.fixture(scope="session")
def point_run(tmp_path_factory):
    return goalrl.train(small_config(), tmp_path_factory.mktemp("point"))


@pytest.fixture(scope="session")
def sliders_run(tmp_path_factory):
    return goalrl.train(small_config("toys:Sliders-v0"), tmp_path_factory.mktemp("sliders"))


@pytest.fixture(scope="session")
def bits_run(tmp_path_factory):
    """Renders, and has barely begun to learn."""
    config = small_config("bit-flip", {"env.kwargs.bits": 2, "train.steps": 1})
    with pytest.warns(UserWarning, match="made no update"):
        return goalrl.train(config, tmp_path_factory.mktemp("bits"))


@pytest.fixture
def goalrl_command(monkeypatch, capsys, tmp_path):
    """Runs the command in this process and in an empty folder. Gives code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["goalrl", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture(autouse=True)
def same_world():
    """So that no test depends on those before it."""
    Robot.world = np.random.default_rng(0)
    Paying.taken = Stateful.taken = 0


@pytest.fixture(autouse=True)
def minari_root(monkeypatch, tmp_path_factory):
    """Keeps datasets out of the home folder."""
    root = tmp_path_factory.mktemp("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(root))
    return root
