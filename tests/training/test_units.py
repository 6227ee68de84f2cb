"""Units, origins and a glitch change nothing that is learned."""

import gymnasium
import numpy as np
import pytest

import goalrl
from helpers import small_config, success_after_training, trained

STEPS = {"train.steps": 2500}


@pytest.fixture(scope="module")
def in_metres():
    success = success_after_training(small_config("twins:Measured-v0", STEPS))
    assert success >= 0.95
    return success


@pytest.mark.parametrize(
    "kwargs",
    [{"unit": 1e-4}, {"origin": 5e6}, {"unit": [1e-6, 1e6], "origin": [0, -4e9]}],
)
def test_the_point_learns_as_it_does_in_metres(in_metres, kwargs):
    config = small_config("twins:Measured-v0", STEPS, {"env.kwargs": kwargs})
    assert success_after_training(config) == pytest.approx(in_metres, abs=0.05)


@pytest.mark.parametrize(("moment", "count"), [(3, 1), (60, 1), (150, 8)])
@pytest.mark.parametrize("keys", [["observation"], ["observation", "achieved_goal"]])
def test_a_glitch_leaves_the_normalizer_as_it_would_be(moment, count, keys):
    kwargs = {"moment": moment, "keys": keys, "count": count}
    settings = {"env.kwargs": kwargs, "train.steps": 1000}
    trainer = trained(small_config("twins:Glitching-v0", settings, {"train.environments": 4}))
    store = trainer.components.stores.replay.store
    assert store.read("observation", store.useful_steps(0)).max() >= 1000
    means, deviations = trainer.policy.encoder.typical_inputs()
    assert np.abs(means).max() < 0.3 < deviations.min() < deviations.max() < 0.7


def test_and_the_point_is_learned_all_the_same(in_metres):
    config = small_config("twins:Glitching-v0", STEPS, {"env.kwargs.moment": 40})
    assert success_after_training(config) == pytest.approx(in_metres, abs=0.05)


def test_map_coordinates_that_are_declared_as_float32_are_refused(tmp_path):
    kwargs = {"origin": 5e6, "declared": "float32"}
    with pytest.raises(goalrl.InputError, match="float64"):
        goalrl.train(small_config("twins:Measured-v0", {"env.kwargs": kwargs}), tmp_path)


def test_a_stored_policy_keeps_its_origins(tmp_path):
    settings = {"env.kwargs.origin": 5e6}
    policy = goalrl.train(small_config("twins:Measured-v0", settings), tmp_path).policy
    seen, _ = gymnasium.make("twins:Measured-v0", origin=5e6).reset(seed=0)
    assert goalrl.load_policy(tmp_path)(seen).tolist() == policy(seen).tolist()
