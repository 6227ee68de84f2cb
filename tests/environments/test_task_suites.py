"""Tasks that are different environments, listed in `env.tasks`."""

import gymnasium
import numpy as np
import pytest

import goalrl
from goalrl.environments.make_env import make_gymnasium
from goalrl.goals.task_spec import TaskSpec
from helpers import small_config, trained
from toys import Point


class Reversed(Point):
    """The same actions move it the other way, and its reward is on another scale."""

    def step(self, action):
        return super().step((self.LOW + self.HIGH - action).clip(self.LOW, self.HIGH))

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 2 * super().compute_reward(achieved_goal, desired_goal, info)


class Shaped(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - desired_goal, axis=-1)


gymnasium.register("ShapedPoint-v0", Shaped, max_episode_steps=12)
gymnasium.register("ReversedPoint-v0", Reversed, max_episode_steps=12)
TASKS = {"forward": "toys:Point-v0", "backward": "ReversedPoint-v0"}


@pytest.fixture
def suite(tmp_path):
    def write(**tasks):
        lines = [f'{name} = "{identifier}"' for name, identifier in (tasks or TASKS).items()]
        (path := tmp_path / "suite.toml").write_text("\n".join(["[env.tasks]", *lines]))
        return path

    return write


def worst_success(policy):
    return min(goalrl.evaluate(policy, task=task, episodes=20).success_rate for task in TASKS)


@pytest.mark.slow
def test_one_policy_learns_opposite_dynamics_unless_their_episodes_are_mixed(suite, monkeypatch):
    config = small_config(suite(), {"train.steps": 4000, "relay.enabled": False})
    assert worst_success(trained(config).policy) >= 0.9
    monkeypatch.setattr(
        TaskSpec, "separate", property(lambda _: np.zeros(2, bool), lambda *_: None), raising=False
    )
    assert worst_success(trained(config).policy) <= 0.6


def test_each_task_replays_its_own_episodes_with_its_own_reward(suite):
    replay = trained(small_config(suite(), {"relay.enabled": False})).components.stores.replay
    for task, lowest in enumerate((-1, -2)):
        sampled = replay.sample(100, np.eye(2)[task])
        assert (replay.store.read("task", sampled.steps) == task).all()
        assert sampled.rewards.min() == lowest


def test_each_task_keeps_its_step_limit(suite):
    config = goalrl.load_config(suite())
    limits = [gymnasium.spec(name).max_episode_steps for name in ("Point-v0", "ReversedPoint-v0")]
    assert config.env.max_episode_steps == max(limits) > min(limits)
    environment = make_gymnasium(config.env, training=False)
    for task, limit in zip(TASKS, limits, strict=True):
        environment.reset(seed=0, options={"task": task})
        ends = [environment.step(Point.LOW)[3] for _ in range(limit)]
        assert ends == [False] * (limit - 1) + [True]


def test_a_run_resumes_and_its_tasks_modules_need_trust(suite, tmp_path):
    goalrl.train(small_config(suite(), {"relay.enabled": False}), run := tmp_path / "run")
    with pytest.raises(goalrl.InputError, match="would import 'toys'"):
        goalrl.resume(run, steps=600)
    assert list(goalrl.resume(run, steps=600, trust_code=True).policy.tasks) == list(TASKS)


def test_the_experts_of_the_tasks_record_demonstrations(suite, goalrl_command):
    path = suite(push="FetchPush-v4", pick="FetchPickAndPlace-v4")
    code, _, error = goalrl_command(
        "demos", "record", path, "--expert=scripted", "--episodes=2", "--out=demos"
    )
    assert code == 0, error
    config = small_config(path, {"demos": {"dataset": "demos", "cloning_updates": 1}})
    config = config.with_train(steps=8)
    assert trained(config).components.stores.demonstrations.has_samples[:2].all()


@pytest.mark.parametrize(
    ("tasks", "settings", "cause"),
    [
        (
            {"push": "FetchPush-v4", "reach": "FetchReach-v4"},
            {},
            r"'push' and 'reach' need the same observation space.*\(25,\).*\(10,\)",
        ),
        ({"push": "FetchPsh-v4"}, {}, "Did you mean 'FetchPush-v4'"),
        ({}, {"env.id": "FetchPush-v4"}, "either an id or tasks"),
        ({}, {"env.tasks.backward": {"id": "toys:Point-v0", "kwargs": {"colour": 1}}}, "backward"),
    ],
)
def test_bad_input_is_named(suite, tasks, settings, cause):
    with pytest.raises(goalrl.InputError, match=cause):
        goalrl.load_config(suite(**tasks), settings)


def test_sparse_and_dense_rewards_are_not_mixed(suite):
    with pytest.raises(goalrl.InputError, match="'plain' has a sparse reward and 'shaped' a dense"):
        trained(small_config(suite(plain="toys:Point-v0", shaped="ShapedPoint-v0")))


def test_sparse_rewards_on_different_scales_are_still_sparse(suite, tmp_path):
    def action_penalty(name, **tasks):
        config = goalrl.load_config(suite(**tasks), {"train.steps": 400, "eval.episodes": 1})
        goalrl.train(config, tmp_path / name)
        return goalrl.load_config(tmp_path / name / "config.toml").learner.action_l2

    # Discovery lowers the penalty for a dense reward.
    assert action_penalty("sparse") > action_penalty("dense", shaped="ShapedPoint-v0")


def test_a_report_names_the_listed_environments(suite, goalrl_command):
    _, output, _ = goalrl_command("train", suite(), "--steps=40", "--set=eval.episodes=1")
    assert "on toys:Point-v0, ReversedPoint-v0" in output
