import os

import pytest

from helpers import ROOT, run


@pytest.mark.parametrize(("code", "requeued"), [(0, False), (75, True), (1, False)])
def test_only_a_stopped_run_is_requeued(tmp_path, code, requeued):
    for name, result in (("srun", code), ("scontrol", 0)):
        (tmp_path / name).write_text(f'#!/bin/sh\nprintf "%s|" {name} "$@"\nexit {result}\n')
        (tmp_path / name).chmod(0o755)
    script, path = ROOT / "experiments" / "requeue.sbatch", f"{tmp_path}:{os.environ['PATH']}"
    done = run("bash", script, "fetch-push", "my runs/$1", "--seed=1", PATH=path, SLURM_JOB_ID="7")
    started = "srun|goalrl|train|fetch-push|--out|my runs/$1|--resume|--seed=1|"
    assert (done.returncode, done.stdout) == (code, started + "scontrol|requeue|7|" * requeued)
