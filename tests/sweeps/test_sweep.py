import signal
from dataclasses import replace

import numpy as np
import pytest

import goalrl
from goalrl.cli.sweep import parse_grid, parse_seeds
from goalrl.runs.formats.checkpoint import Checkpoint
from goalrl.sweeps.plan import Sweep, plan
from goalrl.sweeps.variants import read_variants
from helpers import SMALL, TESTS, set_flags, small_config
from made_up import write_run
from resuming import stored_state


@pytest.fixture(autouse=True)
def toys_for_the_jobs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))


@pytest.mark.slow
def test_a_failed_run_is_reported_and_a_second_sweep_finishes_only_that(goalrl_command, tmp_path):
    command = ["sweep", "toys:Point-v0", "--seeds=3", "--grid=replay.n_step=1,2", "--out=a $b"]
    first, second = (tmp_path / "a $b" / f"replay.n_step={steps}" / "seed-3" for steps in (1, 2))
    first.mkdir(parents=True)
    (first / "metrics.jsonl").touch()
    code, out, progress = goalrl_command(*command, *set_flags(SMALL), "--jobs=1")
    assert "replay.n_step=1/seed-3 already holds a run (metrics.jsonl)" in code
    assert out == "1 of 2 runs are finished in a $b\n"
    assert [line.split(":")[0] for line in progress.splitlines()] == ["1/2 failed", "2/2 finished"]

    (first / "metrics.jsonl").unlink()
    log = (second / "train.log").read_text()
    assert goalrl_command(*command, *set_flags(SMALL))[:2] == (0, out.replace("1 of", "2 of"))
    assert (second / "train.log").read_text() == log
    alone = small_config("toys:Point-v0", {"train.seed": 3, "replay.n_step": 2})
    assert stored_state(second) == stored_state(goalrl.train(alone).folder)
    listed = goalrl_command(*command, *set_flags(SMALL), "--steps=800", "--dry-run")[1]
    assert listed.count("waiting") == 2


@pytest.mark.slow
def test_a_signal_saves_the_running_jobs_and_starts_no_more(tmp_path):
    def interrupt(runs):
        if runs[0].env_steps:
            signal.raise_signal(signal.SIGTERM)

    endless = SMALL | {"train.steps": 10**9}
    with pytest.raises(goalrl.Stopped):
        goalrl.sweep("toys:Point-v0", tmp_path, overrides=endless, jobs=1, on_progress=interrupt)
    assert Checkpoint(tmp_path / "seed-0").env_steps >= 200
    assert not (tmp_path / "seed-1").exists()


def test_old_results_are_not_credited_to_other_demonstrations(tmp_path):
    write_run(tmp_path / "seed-0", [1], demos={"dataset": "/old"})
    with pytest.raises(goalrl.InputError, match="has other demonstrations: /old"):
        goalrl.sweep("toys:Point-v0", tmp_path, seeds=np.arange(1))


def test_seeds_and_grids_as_they_are_typed():
    assert parse_seeds("0-2, 7") == [0, 1, 2, 7]
    axes = ["a=sac, td3", "b=[8,8],[4]", "c=1e-3,True", 'd="x,y","z"']
    assert parse_grid(axes) == {
        "a": ["sac", "td3"],
        "b": [[8, 8], [4]],
        "c": [0.001, True],
        "d": ["x,y", "z"],
    }


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--seeds 4-0", "rising ranges"),
        ("--seeds 0-99999999999", "up to 10,000"),
        ("--grid learner.name", "takes each key once"),
        ("--grid learner.name=ddpg,sca", "with learner.name=sca"),
        ("--grid replay.n_step=2,2", "different values"),
        ("--grid train.seed=1,2", "give --seeds"),
        ("--grid train.steps=1,2 --steps 3", "both in the grid and set"),
    ],
)
def test_bad_input_is_refused_before_any_run(goalrl_command, tmp_path, flags, cause):
    code, _, errors = goalrl_command("sweep", "toys:Point-v0", "--out=runs", *flags.split())
    assert (code, cause in errors, list(tmp_path.iterdir())) == (2, True, [])


def test_variants_win_over_settings_and_cross_with_the_grid(goalrl_command, tmp_path):
    (tmp_path / "v.toml").write_text('[Plain]\n["../n=3, ours"]\nreplay.n_step = 3\n')
    asked = Sweep("toys:Point-v0", tmp_path, [0], {"replay.history": [1, 2]})
    asked = replace(asked, variants=read_variants("v.toml"), overrides={"replay.n_step": 2})
    runs = plan(asked)[0]
    found = [(run.config.train.label, run.config.replay.n_step) for run in runs]
    assert found == [("Plain", 2)] * 2 + [("../n=3, ours", 3)] * 2
    assert {run.folder.parents[1] for run in runs} == {tmp_path}
    assert len({run.folder for run in runs}) == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs a table for each variant"),
        ('bonus.name = "rnd"', "the variant 'bonus' has 'name'"),
        ("[v1.2]\n", "contains a dot, put the name in quotes"),
        ("[My method]", "needs quotes"),
        ("steps = 3", "'steps' is not a variant"),
        ("[A]\nreplay.nstep = 1", "with variant=A: replay: unknown key 'nstep'"),
        ("[A]\ntrain.seed = 1", "give --seeds"),
    ],
)
def test_a_bad_variants_file_is_named(goalrl_command, tmp_path, text, cause):
    (tmp_path / "v.toml").write_text(text)
    code, _, errors = goalrl_command("sweep", "toys:Point-v0", "--variants=v.toml", "--out=a")
    assert (code, cause in errors) == (2, True), errors
