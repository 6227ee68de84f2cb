import gymnasium
import numpy as np
import pytest

import goalrl
from goalrl.core.sensor_noise import measure_noise, steadied
from goalrl.discovery.effector_detection import detect_effector
from goalrl.discovery.motion import Motion
from helpers import small_config, trained
from pushing import HAND, REACH, random_walks

NOISE = 0.01


def rounded(path, random):
    return np.round(path / (2 * NOISE)) * 2 * NOISE


def repeated(path, random):
    return path[np.arange(len(path)) // 3 * 3]


def lost(path, random):
    return path * (random.random((len(path), 1)) > 0.1)


def biased(path, random):
    return path + random.uniform(-2 * NOISE, 2 * NOISE, path.shape[1])


FAULTS = [lambda path, random: path, rounded, repeated, lost, biased]


def sensed(path, fault, random):
    return fault(path + NOISE * random.standard_normal(path.shape), random)


def pushed_once(size):
    """It rests for 30 steps, moves for 10, and rests again."""
    return 1 + np.outer(np.clip(np.arange(70) - 30, 0, 10), np.full(size, 4 * NOISE))


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("fault", FAULTS)
def test_noise_is_measured_and_only_the_motion_is_left(fault, size):
    random, true = np.random.default_rng(0), pushed_once(size)
    paths = [sensed(true, fault, random) for _ in range(40)]
    noise = measure_noise(paths)
    # A rounded reading changes by at least a whole step, which is twice the noise here.
    assert 0.9 * NOISE < noise < (2 if fault is rounded else 1.2) * NOISE
    steady = np.array([steadied(path, noise) for path in paths])
    moves = np.diff(steady, axis=1).any(axis=2)
    assert moves[:, :29].mean() < 0.01
    assert moves[:, 30:43].any(axis=1).all()
    assert np.median(np.abs(steady - true)[:, [10, 60]]) < 1.2 * NOISE


def test_the_noise_of_a_smoothed_sensor_is_measured():
    errors = NOISE * np.random.default_rng(0).standard_normal((20, 60, 3))
    for step in range(1, 60):
        errors[:, step] = 0.7 * errors[:, step - 1] + 0.51**0.5 * errors[:, step]
    assert measure_noise(1 + errors) == pytest.approx(NOISE, rel=0.2)


def test_lost_readings_in_whole_millimeters_are_left_out():
    path = np.array([[100.0, 20, 5], [0, 0, 0], [0, 0, 0], [102, 20, 5]])
    np.testing.assert_array_equal(steadied(path, 1), [[101, 20, 5]] * 4)


def test_exact_readings_have_no_noise_and_stay_as_they_are():
    walk = np.random.default_rng(0).standard_normal((200, 3)).cumsum(axis=0)
    bits = np.array([[0, 1], [0, 0], [1, 0], [0, 0]])
    for path in (pushed_once(3), walk, bits):
        assert measure_noise([path]) == 0
        np.testing.assert_array_equal(steadied(path, 0), path)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_hand_is_found_through_a_faulty_sensor(fault):
    random = np.random.default_rng(0)
    walks = random_walks(gymnasium.make("Puck-v0"), 150)
    motion = Motion([walk._replace(goals=sensed(walk.goals, fault, random)) for walk in walks])
    detection = detect_effector(motion)
    assert 0.8 * NOISE < motion.noise < 1.5 * NOISE
    assert detection.effector.entries.tolist() == HAND
    assert 0.5 * REACH < detection.contact < 2 * REACH


def test_a_goal_that_jumps_with_each_action_is_not_taken_for_noise():
    walks = random_walks(gymnasium.make("Puck-v0"), 20)
    walks = [walk._replace(goals=np.vstack([[0.5, 0.5], walk.actions])) for walk in walks]
    assert measure_noise(walk.goals for walk in walks) > 0.1
    assert Motion(walks).noise is None


@pytest.mark.parametrize(("noise", "recorded"), [(0.0, None), (0.02, pytest.approx(0.02, rel=0.2))])
def test_a_run_records_the_noise_that_discovery_measured(tmp_path, noise, recorded):
    settings = {"env.kwargs.noise": noise, "train.steps": 3000, "train.updates_per_step": 0.01}
    config = small_config("pushing:Puck-v0", settings, {"relay.enabled": True})
    policy = goalrl.train(config, tmp_path).policy
    assert policy.env_spec.tasks.parts["object"].noise == recorded
    assert goalrl.load_policy(tmp_path, trust_code=True).declared[0]["object"].noise == recorded


class Lossy(gymnasium.ObservationWrapper):
    def observation(self, observation):
        is_seen = self.np_random.random() > 0.2
        return observation | {"achieved_goal": observation["achieved_goal"] * is_seen}


@pytest.mark.parametrize(("known", "replays_zeros"), [({"noise": 0.0}, False), ({}, True)])
def test_her_replays_no_lost_reading_and_takes_none_as_a_goal(known, replays_zeros):
    settings = {"parts.puck": {"goal": [0, 1]} | known, "env.check": False, "relay.enabled": False}
    trainer = trained(small_config(lambda: Lossy(gymnasium.make("Puck-v0")), settings))
    rows = trainer.components.stores.replay.sample(2000, np.ones(1))
    for goals in (rows.state.achieved, rows.next_state.achieved, rows.state.desired):
        assert (~goals.any(axis=1)).any() == replays_zeros
