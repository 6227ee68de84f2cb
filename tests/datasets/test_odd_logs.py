"""Logs that could be misread without a word."""

import numpy as np
import pytest

import goalrl
from goalrl.datasets.reader import checked_episodes, open_dataset
from goalrl.datasets.summary import summarize_dataset

LAST = np.arange(12) % 4 == 3
ROWS = np.random.default_rng(0).random((12, 2))


def log(folder, **arrays):
    np.savez(folder / "log.npz", actions=ROWS, **arrays)
    return str(folder / "log.npz")


def read(name):
    with open_dataset(name) as dataset:
        return list(checked_episodes(dataset))


@pytest.mark.parametrize(
    "ends", [{"terminals": LAST}, {"timeouts": LAST, "infos/is_success": LAST}]
)
def test_without_goals_a_step_that_ends_its_episode_needs_no_observation_after_it(tmp_path, ends):
    episodes = read(log(tmp_path, observations=ROWS, rewards=1.0 * LAST, **ends))
    assert [(len(one), one.terminated, one.rewards.sum()) for one in episodes] == [(4, True, 1)] * 3


def test_a_summary_counts_what_a_step_that_is_left_out_earned(tmp_path):
    outcomes = {"rewards": 1.0 * LAST, "infos/is_success": LAST}
    summary = summarize_dataset(log(tmp_path, achieved_goal=ROWS, terminals=LAST, **outcomes))
    assert (summary.steps, summary.success_rate, summary.mean_return) == (9, 1, 1)


def test_dones_end_episodes_and_lone_steps_are_counted(tmp_path):
    name = log(tmp_path, observations=ROWS, dones=LAST | (np.arange(12) == 4))
    with pytest.warns(UserWarning, match="1 episodes are left out"):
        assert [(len(one), one.terminated) for one in read(name)] == [(n, False) for n in (3, 2, 3)]


def test_the_observation_holds_neither_the_goal_nor_the_future_nor_a_clock(tmp_path, caplog):
    arrays = dict.fromkeys(("pos", "next_pos", "timestamp"), ROWS)
    name = log(tmp_path, things=np.tile(ROWS, 3), timeouts=LAST, **arrays)
    fields = {"achieved_goal": "pos", "desired_goal": "things[2:4]"}
    settings = {"demos": {"dataset": name, "fields": fields}, "train.offline": True}
    with pytest.warns(UserWarning, match="too small to hold out"):
        goalrl.train(goalrl.load_config(None, settings | {"train.updates": 1}), tmp_path / "run")
    assert "these columns: pos, things[0:2], things[4:6]." in caplog.text


def test_a_fault_is_named_by_the_users_file_and_field(tmp_path):
    for number, speed in ((7, ROWS), (9, ROWS * np.nan)):
        np.savez(tmp_path / f"run_{number}.npz", actions=ROWS[1:], achieved_goal=ROWS, speed=speed)
    fields = {"observation": ["achieved_goal", "speed"]}
    settings = {"demos": {"dataset": str(tmp_path), "fields": fields}, "train.offline": True}
    with pytest.raises(goalrl.InputError, match=r"episode 1 \(run_9.npz\): 'speed' has NaN"):
        goalrl.load_config(None, settings)


def test_a_field_that_only_the_first_file_lacks_is_missed(tmp_path):
    np.savez(tmp_path / "0.npz", actions=ROWS, observations=ROWS)
    np.savez(tmp_path / "1.npz", actions=ROWS, observations=ROWS, rewards=LAST)
    with pytest.raises(goalrl.InputError, match="'rewards' is missing from episode 0"):
        summarize_dataset(str(tmp_path))


def test_a_field_that_only_sounds_like_a_next_state_is_observed(tmp_path):
    episodes = read(log(tmp_path, position=ROWS, next_waypoint=ROWS, timeouts=LAST))
    assert set(episodes[0].observations) == {"position", "next_waypoint"}
