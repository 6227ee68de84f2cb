"""Ranks that only collect."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

import goalrl
from goalrl.rollout.exploration import ExplorationConfig
from goalrl.runs.formats.checkpoint import Checkpoint
from helpers import GOALRL, SMALL, TESTS, job, metric_rows, run, set_flags, wait_for
from option_toys import BRISK
from parallel.actor_program import CASES

pytestmark = pytest.mark.xdist_group("ranks")


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "cases"), [(3, list(CASES)), (4, ["ddpg", "dqn"])])
def test_every_off_policy_learner_repeats_and_resumes_exactly(tmp_path, ranks, cases):
    program = TESTS / "parallel" / "actor_program.py"
    done = run(sys.executable, program, tmp_path, *cases, ranks=ranks)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert list(outcomes) == cases
    for case, outcome in outcomes.items():
        whole, pieces = outcome["runs"]
        assert outcome["updates"] > 30, case
        assert pieces == whole, case
        assert outcome["ranks"] == [outcome["ranks"][0]] * ranks, case


@pytest.mark.slow
def test_the_command_starts_its_actors_and_they_act_on_fresh_weights(tmp_path):
    def last_row(interval):
        settings = SMALL | BRISK | {"train.weights_interval": interval, "train.steps": 1600}
        settings |= {"eval.episodes": 30, "eval.interval": 400}
        folder = tmp_path / str(interval)
        words = ["toys:Point-v0", "--actors=1", f"--out={folder}", *set_flags(settings)]
        done = run(GOALRL, "train", *words)
        assert done.returncode == 0, done.stderr
        return metric_rows(folder)[-1]

    fresh, stale = last_row(40), last_row(10**6)
    assert fresh["eval/success_rate"] >= 0.9
    assert fresh["train/success_rate"] > stale["train/success_rate"] + 0.4


def test_each_actor_has_a_noise_level_of_its_own():
    usual = ExplorationConfig(noise=0.2, random_actions=0.1, actor_spread=4)
    assert usual.of_actor(0, 1) == usual
    assert [usual.of_actor(index, 3).noise for index in range(3)] == pytest.approx([0.4, 0.2, 0.1])


def process_of(rank, folder):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words, variables = ((process / name).read_bytes() for name in ("cmdline", "environ"))
        except OSError:
            continue
        if bytes(folder) in words and f"\0PMI_RANK={rank}\0".encode() in variables:
            return int(process.name)
    raise AssertionError(f"rank {rank} is not running")


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 2], ids=["learner", "actor"])
def test_a_dead_rank_ends_the_job_and_the_checkpoint_resumes(tmp_path, rank):
    with job(
        tmp_path, flags=["--actors=2"], settings={"train.checkpoint_interval": 400}
    ) as process:
        wait_for(lambda: len(metric_rows(tmp_path)) > 3)
        os.kill(process_of(rank, tmp_path), signal.SIGKILL)
        process.communicate(timeout=60)
    assert process.returncode != 0
    steps = Checkpoint(tmp_path).env_steps + 400
    done = run(GOALRL, "resume", tmp_path, f"--steps={steps}", "--trust-code")
    assert done.returncode == 0, done.stderr
    assert metric_rows(tmp_path)[-1]["env_steps"] == steps


@pytest.mark.slow
def test_a_signal_to_one_actor_saves_the_run(tmp_path):
    with job(tmp_path, flags=["--actors=2"]) as process:
        os.kill(process_of(2, tmp_path), signal.SIGTERM)
        _, errors = process.communicate(timeout=120)
    assert process.returncode == 75, errors
    assert Checkpoint(tmp_path).env_steps >= 200


def test_a_script_without_ranks_for_its_actors_is_told_how_many_to_start(tmp_path):
    with pytest.raises(goalrl.InputError, match="mpirun -n 3"):
        goalrl.train(goalrl.load_config("toys:Point-v0", {"train.actors": 2}), tmp_path / "run")
    assert not any(tmp_path.iterdir())
