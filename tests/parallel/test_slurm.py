"""The requeue script, and an interactive shell, under a real Slurm."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from goalrl.runs.formats.checkpoint import Checkpoint
from helpers import ENDLESS, ROOT, SMALL, metric_rows, run, set_flags, wait_for
from slurm import one_node

SCRIPT = ROOT / "experiments" / "requeue.sbatch"


@pytest.mark.parametrize(("code", "requeued"), [(0, False), (75, True), (1, False)])
def test_only_a_stopped_run_is_requeued(tmp_path, code, requeued):
    for name, result in (("srun", code), ("scontrol", 0)):
        (tmp_path / name).write_text(f'#!/bin/sh\nprintf "%s|" {name} "$@"\nexit {result}\n')
        (tmp_path / name).chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    done = run("bash", SCRIPT, "fetch-push", "my runs/$1", "--seed=1", PATH=path, SLURM_JOB_ID="7")
    started = (
        "srun|--kill-on-bad-exit=0|goalrl|train|fetch-push|--out|my runs/$1|--resume|--seed=1|"
    )
    assert (done.returncode, done.stdout) == (code, started + "scontrol|requeue|7|" * requeued)


def test_the_script_runs_a_sweep_too(tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\nprintf "%s|" "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    done = run("bash", SCRIPT, "sweep", "fetch-push", "runs", PATH=f"{tmp_path}:/usr/bin:/bin")
    assert done.stdout == "--kill-on-bad-exit=0|goalrl|sweep|fetch-push|--out|runs|--resume|"


@pytest.fixture(scope="module")
def cluster():
    if shutil.which("sbatch") is None or os.geteuid() != 0:
        pytest.skip("needs Debian's slurm-wlm, and root to start it")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, one_node(Path(folder)) as command:
        yield command


@pytest.mark.slow
@pytest.mark.xdist_group("ranks")
def test_a_job_goes_on_after_its_time_limit_and_not_after_a_cancel(cluster, tmp_path):
    def state():
        return cluster("squeue", "-h", "-j", job, "-o", "%T").strip()

    def rows():
        return (folder / "metrics.jsonl").read_text().count("\n") if any(folder.glob("met*")) else 0

    folder, log = tmp_path / "run", tmp_path / "log"
    endless = set_flags(SMALL | {"train.steps": 10**9, "train.checkpoint_interval": 10**9})
    options = ["--parsable", "--ntasks=2", f"--output={log}"]
    job = cluster("sbatch", *options, SCRIPT, "toys:Point-v0", folder, *endless).strip()
    wait_for(rows)
    # The script has asked for its signal two minutes before the limit.
    cluster("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    wait_for(lambda: state() == "PENDING")
    first, rows_then = Checkpoint(folder).env_steps, rows()
    assert first >= 200, log.read_text()

    def goes_on():
        """Slurm has a requeued job wait, and holds one that it started too early."""
        time.sleep(3)
        if state() == "PENDING":
            cluster("scontrol", "update", f"JobId={job}", "TimeLimit=60")
            cluster("scontrol", "release", job)
            cluster("scontrol", "update", f"JobId={job}", "StartTime=now")
        return rows() > rows_then

    wait_for(goes_on)
    cluster("scancel", job)
    wait_for(lambda: state() not in ("RUNNING", "COMPLETING"))
    assert state() in ("", "CANCELLED")
    assert Checkpoint(folder).env_steps > first, log.read_text()
    (resumed,) = json.loads((folder / "run.json").read_text())["resumed"]
    assert (resumed["env_steps"], resumed["ranks"]) == (first, 2)


@pytest.mark.slow
@pytest.mark.xdist_group("ranks")
def test_a_sweep_saves_every_run_and_is_requeued_at_its_time_limit(cluster, tmp_path):
    folders, log = [tmp_path / "sweep" / f"seed-{seed}" for seed in (0, 1)], tmp_path / "log"
    words = ["sweep", "toys:Point-v0", tmp_path / "sweep", "--seeds=0-1", *set_flags(ENDLESS)]
    job = cluster("sbatch", "--parsable", "--ntasks=2", f"--output={log}", SCRIPT, *words).strip()
    wait_for(lambda: all((folder / "metrics.jsonl").exists() for folder in folders))
    wait_for(lambda: all(map(metric_rows, folders)))
    cluster("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    wait_for(lambda: cluster("squeue", "-h", "-j", job, "-o", "%T").strip() == "PENDING")
    cluster("scancel", job)
    assert all(Checkpoint(folder).env_steps >= 200 for folder in folders), log.read_text()


@pytest.mark.slow
@pytest.mark.xdist_group("ranks")
def test_an_interactive_shell_is_one_process_and_can_start_ranks(cluster, tmp_path):
    program = "from goalrl.parallel.launcher import *; print(f'size={launched_as().size}')"
    (tmp_path / "size.py").write_text(program)
    size = f"{sys.executable} {tmp_path / 'size.py'}"
    train = shlex.join(["train", "toys:Point-v0", "--workers=2", *set_flags(SMALL)])
    lines = [size, f"srun --overlap -n 3 {size}", f"goalrl {train} --out {tmp_path / 'run'}"]
    # As when nobody types, the shells without the terminal end at once.
    (tmp_path / "typed").write_text("\n".join(["[ -t 0 ] || exit 0", *lines]))
    shell = f"srun -n 4 --pty bash {tmp_path / 'typed'}"
    shown = cluster("script", "-qec", shell, "/dev/null", stdin=subprocess.DEVNULL)
    assert re.findall(r"size=(\d)", shown) == list("1333")
    assert Checkpoint(tmp_path / "run").ranks == 2
