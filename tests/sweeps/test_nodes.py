"""Where a sweep's jobs run: on which cores and GPUs, and under mpirun on which ranks."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

import goalrl
from goalrl.runs.formats.checkpoint import Checkpoint
from goalrl.storage import lock
from goalrl.sweeps.plan import Sweep, plan
from helpers import (
    ENDLESS,
    GOALRL,
    MPIS,
    SMALL,
    TESTS,
    launcher_words,
    metric_rows,
    run,
    set_flags,
    wait_for,
)

POINT = "toys:Point-v0"


@pytest.fixture
def started(monkeypatch):
    """The command and the variables of each job, on eight cores. Every job ends at once."""
    jobs = []

    def start(command, env, **_):
        jobs.append((" ".join(map(str, command)), env))
        return SimpleNamespace(poll=lambda: 0)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr("goalrl.parallel.cores._within_quota", lambda cores: cores)
    fake = SimpleNamespace(Popen=start, DEVNULL=None)
    monkeypatch.setattr("goalrl.sweeps.slots.subprocess", fake)
    monkeypatch.setattr("goalrl.sweeps.jobs.POLL_SECONDS", 0)
    return jobs


@pytest.mark.parametrize(
    ("options", "cores"),
    [
        ({"seeds": range(4)}, ["2"] * 4),
        ({"seeds": range(2), "workers": 2}, ["2"] * 2),
        # The last run is alone, and so may take every core.
        ({"seeds": range(3), "jobs": 2}, ["4", "4", ""]),
        ({"seeds": range(2), "overrides": {"train.cores": 3}}, [""] * 2),
    ],
)
def test_the_jobs_share_the_cores(started, tmp_path, options, cores):
    goalrl.sweep(POINT, tmp_path, **options)
    assert [command.partition("--set=train.cores=")[2] for command, _ in started] == cores


@pytest.mark.parametrize(
    ("device", "visible"), [("cuda", ["5,6,7", "6,7,5", "5,6,7"]), ("cuda:1", ["5,6,7"] * 3)]
)
def test_the_jobs_that_run_together_take_different_gpus(
    started, tmp_path, monkeypatch, device, visible
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,6,7")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    goalrl.sweep(POINT, tmp_path, seeds=range(3), jobs=2, overrides={"train.device": device})
    assert [variables["CUDA_VISIBLE_DEVICES"] for _, variables in started] == visible


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"workers": 2}, "each run of a sweep has one rank"),
        ({"overrides": {"train.actors": 1}}, "each run of a sweep has one rank"),
        ({"jobs": 5}, "at most 4, since each rank trains one run"),
    ],
)
def test_under_mpirun_a_rank_is_one_job(tmp_path, monkeypatch, options, cause):
    monkeypatch.setattr("goalrl.sweeps.plan.connect", lambda: SimpleNamespace(size=4, local_size=1))
    assert plan(Sweep(POINT, tmp_path, range(9)))[1] == 4
    with pytest.raises(goalrl.InputError, match=cause):
        plan(Sweep(POINT, tmp_path, range(9), **options))


def test_a_run_that_was_killed_on_another_node_is_free_after_ten_silent_seconds(
    tmp_path, monkeypatch
):
    now, holder, watch = [0], tmp_path / "lock-holder", lock.HeartbeatWatch()
    monkeypatch.setattr(lock.time, "monotonic", lambda: now[0])
    holder.write_text(json.dumps({"host": "elsewhere", "process": 1, "folder": str(tmp_path)}))
    answers = []
    for now[0], beats in ((0, False), (9, True), (18, False), (20, False)):
        if beats:
            os.utime(holder, (0, holder.stat().st_mtime + 1))
        answers.append(watch.is_in_use(tmp_path))
    assert answers == [True, True, True, False]


@contextmanager
def sweeping(command, mpi):
    words = map(str, [*launcher_words(2, mpi), *command])
    variables = os.environ | {"PYTHONPATH": str(TESTS)}
    with subprocess.Popen(
        list(words), env=variables, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def steps_of(folders):
    paths = [folder / "metrics.jsonl" for folder in folders]
    return [path.read_text().count("\n") * 200 if path.exists() else 0 for path in paths]


@pytest.mark.slow
@pytest.mark.xdist_group("ranks")
@pytest.mark.parametrize("mpi", MPIS)
def test_ranks_train_a_run_each_through_a_signal_and_a_kill(tmp_path, mpi):
    folders = [tmp_path / f"seed-{seed}" for seed in range(2)]
    command = [GOALRL, "sweep", POINT, f"--out={tmp_path}", "--seeds=0-1", *set_flags(ENDLESS)]
    with sweeping(command, mpi) as process:
        # Neither run ends, so both must be training at once.
        wait_for(lambda: all(steps_of(folders)) or process.poll() is not None)
        process.send_signal(signal.SIGUSR1)
        assert process.communicate(timeout=240)[1].count("stopped and saved") == 1
        assert process.returncode == 75
    saved = [Checkpoint(folder).env_steps for folder in folders]
    assert min(saved) >= 200

    with sweeping(command, mpi):
        wait_for(lambda: min(steps_of(folders)) > max(saved))
    wait_for(lambda: not any(map(lock.is_in_use, folders)))

    total = max(Checkpoint(folder).env_steps for folder in folders) + 200
    done = run(*command, f"--steps={total}", ranks=2, mpi=mpi)
    assert (done.returncode, done.stdout) == (0, f"2 of 2 runs are finished in {tmp_path}\n")
    for folder, first in zip(folders, saved, strict=True):
        description = json.loads((folder / "run.json").read_text())
        assert (description["ranks"], description["resumed"][0]["env_steps"]) == (1, first)
        assert metric_rows(folder)[-1]["env_steps"] >= total


@pytest.mark.slow
@pytest.mark.xdist_group("ranks")
def test_ranks_share_out_a_search_and_report_it_once(tmp_path):
    command = [GOALRL, "sweep", POINT, f"--out={tmp_path}", *set_flags(SMALL), "--trials=2"]
    command += ["--range=replay.keep_met=0..1", "--seeds=0"]
    done = run(*command, "--confirm-seeds=1", ranks=2)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("the best of 2 trials (2 finished)") == 1

    refused = run(*command, "--confirm-seeds=0", ranks=2)
    assert (refused.returncode, refused.stderr.count("cannot confirm it")) == (2, 1)
