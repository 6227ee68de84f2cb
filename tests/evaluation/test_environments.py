"""Which environment is scored, and that the report says so."""

import json

import gymnasium
import pytest

import goalrl
import twins
from helpers import small_config

SCALED = {"name": "gymnasium.wrappers:ClipReward", "kwargs": {"min_reward": -0.5}}
SETTINGS = {"kwargs": {"reward": "costly"}, "wrappers": [SCALED], "max_episode_steps": 4}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {f"env.{key}": value for key, value in SETTINGS.items()}
    return goalrl.train(
        small_config("toys:Point-v0", settings | {"env.check": False}),
        tmp_path_factory.mktemp("run"),
    )


def factory(**kwargs):
    return gymnasium.make("toys:Point-v0", **kwargs)


@pytest.mark.parametrize("env", [None, "toys:Point-v0", f"{twins.__name__}:Mirrored-v0", factory])
def test_any_environment_is_set_up_as_the_runs_was(run, env):
    report = goalrl.evaluate(run.policy, env, episodes=3)
    assert report.mean_return == 4 * -0.5
    name = env if isinstance(env, str) else "factory" if env else "toys:Point-v0"
    assert ("Point-v0 with" in report.environment.pop("made", "")) == (env is factory)
    assert report.environment == SETTINGS | {"id": name}


def test_the_command_names_it_and_takes_another_set_up(goalrl_command, run):
    command = ["eval", run.folder, "--trust-code", "--episodes=2"]
    assert all(word in goalrl_command(*command)[1] for word in ("costly", "ClipReward", "Point"))
    changes = ["--set=env.wrappers=[]", "--set=env.max_episode_steps=9", "--json"]
    report = json.loads(goalrl_command(*command, *changes)[1])
    assert report["mean_return"] < -9
    assert report["environment"]["wrappers"] == []
    assert goalrl_command(*command, "--set=learner.name=sac")[0] == 2


def test_training_reports_name_it_too(run):
    assert run.report.environment == run.best.environment == SETTINGS | {"id": "toys:Point-v0"}
    assert "ClipReward" in goalrl.compare(run.folder)[0]["environment"]
