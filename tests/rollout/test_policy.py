from contextlib import nullcontext

import gymnasium
import numpy as np
import pytest

import goalrl
from helpers import make_trainer, small_config, trained


def test_a_multi_task_policy_needs_a_known_task(sliders_run):
    observation, _ = gymnasium.make("toys:Sliders-v0").reset(seed=0)
    assert sliders_run.policy.tasks == ["a", "b", "c"]
    assert sliders_run.policy(observation, "b") in range(6)
    with pytest.raises(goalrl.InputError, match="Name one of: a, b, c"):
        sliders_run.policy(observation)
    with pytest.raises(goalrl.InputError, match="unknown task 'z'"):
        sliders_run.policy(observation, "z")


@pytest.mark.parametrize(
    "observation",
    [np.zeros(2), {"observation": [0], "achieved_goal": [0, 0], "desired_goal": [0, 0]}],
)
def test_an_observation_of_another_shape_is_refused(point_run, observation):
    with pytest.raises(goalrl.InputError, match="takes one observation from"):
        point_run.policy(observation)


def test_a_declared_task_drives_the_stock_environment_to_a_given_goal():
    settings = {
        "parts.y": {"observation": [1], "tolerance": 0.1},
        "tasks.lift": {"parts": ["y"], "low": [-0.8], "high": [0.8]},
        "train.steps": 1500,
    }
    policy = trained(small_config("toys:Point-v0", settings)).policy
    environment = gymnasium.make("toys:Point-v0")
    for goal in (-0.5, 0.5):
        observation, _ = environment.reset(seed=0)
        for _ in range(15):
            observation, *_ = environment.step(policy(observation, goal=[goal]))
        assert observation["observation"][1] == pytest.approx(goal, abs=0.1)
    with pytest.raises(goalrl.InputError, match="Pass goal="):
        policy(observation)


@pytest.mark.parametrize("key", ["observation", "achieved_goal", "desired_goal"])
@pytest.mark.parametrize("value", [np.nan, np.inf, None, 1e300])
def test_an_observation_that_is_not_finite_gets_no_action(point_run, key, value):
    observation, _ = gymnasium.make("toys:Point-v0").reset(seed=0)
    with pytest.raises(goalrl.InputError, match=f"cannot act.*{key}|takes one observation"):
        point_run.policy(observation | {key: [value, 0]})


@pytest.mark.parametrize("value", [np.nan, -np.inf, None, "left"])
def test_nor_does_such_a_goal(point_run, value):
    observation, _ = gymnasium.make("toys:Point-v0").reset(seed=0)
    with pytest.raises(goalrl.InputError, match="a goal"):
        point_run.policy(observation, goal=[value, 0])


def test_a_policy_with_a_history_never_acts_on_the_last_episodes_frames():
    policy = make_trainer(small_config("toys:Point-v0", {"replay.history": 3})).policy
    first, _ = gymnasium.make("toys:Point-v0").reset(seed=0)
    second = first | {"observation": np.zeros(2)}
    policy(second)
    with pytest.raises(goalrl.InputError, match=r"call policy\.reset\(\)"):
        policy(first)
    policy.reset()
    actions = [policy(one) for one in (first, *[second] * 14)]
    with pytest.raises(goalrl.InputError, match=r"call policy\.reset\(\)"):
        policy(first)
    policy.reset(max_steps=20)
    np.testing.assert_equal([policy(one) for one in (first, *[second] * 19)][:15], actions)


@pytest.mark.parametrize("moves", [None, "after paying"])
def test_a_new_goal_betrays_a_new_episode_unless_goals_move(moves):
    settings = {"replay.history": 2, "env.kwargs": {"goal_moves": moves} if moves else {}}
    policy = trained(small_config("toys:Point-v0", settings, {"train.steps": 160})).policy
    first, second = (gymnasium.make("toys:Point-v0").reset(seed=seed)[0] for seed in (0, 1))
    policy.reset()
    policy(first)
    policy(first, goal=second["desired_goal"])
    with nullcontext() if moves else pytest.raises(goalrl.InputError, match=r"policy\.reset"):
        policy(second)
