"""An environment gets only actions that were chosen for the observation that it has just given."""

import csv
import shutil

import numpy as np
import pytest

import goalrl
from helpers import small_config
from resuming import read_state
from twins import Robot


@pytest.fixture(scope="module")
def robot_run(tmp_path_factory):
    Robot.world = np.random.default_rng(1)
    # It ends in the midst of its episodes.
    config = small_config("twins:Robot-v0", {"train.steps": 1496})
    return goalrl.train(config, tmp_path_factory.mktemp("robot"))


@pytest.fixture
def log(robot_run):
    Robot.log.clear()
    return Robot.log


def are_the_policys_own(log, policy):
    steps = list(filter(None, log))
    return bool(steps) and all(np.allclose(policy(seen), one, atol=1e-3) for seen, one in steps)


def test_the_film_shows_the_scored_episodes(robot_run, log, tmp_path, monkeypatch):
    frames = []

    class Window:
        is_open, show, close = True, frames.append, list

        def __init__(self, title, frame_rate):
            pass

    monkeypatch.setattr("goalrl.evaluation.video.Window", Window)
    options = {"overrides": {"env.kwargs.slip": 0.1}, "csv": tmp_path / "rows.csv"}
    report = goalrl.evaluate(robot_run.policy, episodes=40, live=True, **options)
    rows = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    filmed = [int(frame.all()) for frame in frames[15::16]]
    assert filmed == [int(row["success"]) for row in rows]
    assert 0.3 < np.mean(filmed) == report.success_rate < 1
    assert len(log) == len(frames) == 40 * 16
    assert are_the_policys_own(log, robot_run.policy)


def test_evaluation_takes_no_step_but_the_scored_ones(robot_run, log):
    goalrl.evaluate(robot_run.policy, episodes=7)
    assert len(log) == 7 * 16
    assert are_the_policys_own(log, robot_run.policy)


def test_nothing_moves_until_training_starts(robot_run, log, goalrl_command):
    small_config("twins:Robot-v0")
    assert goalrl_command("train", "twins:Robot-v0", "--dry-run")[0] == 0
    goalrl.load_policy(robot_run.folder, trust_code=True)
    assert log == []


def test_nor_when_a_finished_run_is_resumed(robot_run, log, tmp_path):
    folder = shutil.copytree(robot_run.folder, tmp_path / "run")
    assert goalrl.resume(folder, trust_code=True).report == robot_run.report
    assert log == []


def test_a_resumed_robot_gets_no_stored_action(robot_run, log, tmp_path):
    folder = shutil.copytree(robot_run.folder, tmp_path / "run")
    unfinished = read_state(folder)["ranks"][0]["source"]["unfinished"]
    assert all(len(episode["actions"]) for episode in unfinished)

    def stop(_progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        goalrl.resume(folder, steps=2000, trust_code=True, on_progress=stop)
    # The last are one round of training, which explores.
    assert are_the_policys_own(log[: -len(unfinished)], robot_run.policy)


def test_fine_tuning_moves_by_the_policy_from_the_first_step(robot_run, log, tmp_path):
    quiet = {"exploration.noise": 0, "exploration.random_actions": 0, "eval.episodes": 1}
    settings = {"init.run": str(robot_run.folder), "train.steps": 8}
    with pytest.warns(UserWarning, match="made no update"):
        goalrl.train(small_config("twins:Robot-v0", settings, quiet), tmp_path)
    assert are_the_policys_own(log, robot_run.policy)
