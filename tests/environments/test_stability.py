from types import SimpleNamespace

import gymnasium
import mujoco
import numpy as np
import pytest

import goalrl
from helpers import metric_rows, small_config, trained
from toys import Point

MARK = 0.123


class Explosive(gymnasium.Wrapper):
    """In one episode of `period`, gives MuJoCo a speed that it cannot integrate."""

    def __init__(self, period):
        super().__init__(gymnasium.make("Reacher-v5", max_episode_steps=6))
        self.period = period

    def reset(self, *, seed=None, options=None):
        self.doomed, self.steps = (seed or 0) > 100 and seed % self.period == 0, 0
        return super().reset(seed=seed, options=options)

    def step(self, action):
        self.steps += 1
        if self.doomed and self.steps == 3:
            self.unwrapped.data.qvel[0] = 1e30
        observation, *rest = super().step(action)
        assert np.isfinite(observation).all()
        return np.full_like(observation, MARK) if self.doomed else observation, *rest


@pytest.fixture(autouse=True)
def away_from_mujocos_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore:MuJoCo went unstable")
def test_an_unstable_episode_is_dropped_and_counted(tmp_path):
    config = small_config(Explosive, {"env.kwargs.period": 11, "train.steps": 600})
    store = trained(config).components.stores.replay.store
    assert not (store.read("observation", store.useful_steps(0)) == np.float32(MARK)).any()
    result = goalrl.train(config, tmp_path / "run")
    assert 0 < metric_rows(result.folder)[-1]["dropped_episodes"] < 20


class Succeeding(Explosive):
    def step(self, action):
        observation, _, *endings, _ = super().step(action)
        return observation, -1.0, *endings, {"is_success": True}


@pytest.mark.filterwarnings("ignore:MuJoCo went unstable")
def test_in_an_evaluation_it_is_a_failure_that_saves_no_cost(tmp_path):
    settings = {"env.kwargs.period": 9, "train.until_success": 0.99, "eval.episodes": 40}
    result = goalrl.train(small_config(Succeeding, settings), tmp_path / "run")
    assert (result.reached, result.env_steps) == (False, 400)
    assert metric_rows(result.folder)[-1]["eval/dropped_episodes"] > 0
    report = goalrl.evaluate(result.policy, episodes=50, overrides={"env.kwargs.period": 2})
    assert 15 < report.dropped_episodes < 35
    assert (report.episodes, report.mean_return) == (50, -6)
    assert report.success_rate == report.success_rate_any_step == 1 - report.dropped_episodes / 50


def test_many_stop_the_run():
    with pytest.raises(goalrl.TrainingError, match="unstable in 20 of the last 20 episodes"):
        trained(small_config(Explosive, {"env.kwargs.period": 1}))


class Tucked(Point):
    """Builds its simulator on each reset, and keeps it deep inside."""

    def reset(self, **arguments):
        model = mujoco.MjModel.from_xml_string(
            '<mujoco><worldbody><body><joint/><geom size="1"/></body></worldbody></mujoco>'
        )
        self.scene = {"arms": [SimpleNamespace(model=model, state=mujoco.MjData(model))]}
        return super().reset(**arguments)

    def step(self, action):
        (arm,) = self.scene["arms"]
        arm.state.qvel[0] = 1e30
        mujoco.mj_step(arm.model, arm.state)
        return super().step(action)


def test_the_simulator_is_found_wherever_it_is_kept():
    with pytest.raises(goalrl.TrainingError, match="unstable"):
        trained(small_config(Tucked, {"env.max_episode_steps": 15}))
