"""Observations keep their keys from the environment, through replay, up to the encoder."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from goalrl.core.data import State, stack_states
from goalrl.goals.declarations import TaskConfig
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.learners.families.network_factory import build_encoder
from goalrl.nn.encoders.encoder import Encoder
from helpers import make_trainer, small_config

CAMERAS = {"cameras/top": (6, 8, 3), "cameras/wrist": (2, 5, 5)}


class Rig(gymnasium.Env):
    """Every entry follows from the step count, and the arrays of the cameras are reused."""

    def __init__(self):
        self.frames = {key[8:]: np.zeros(shape, np.uint8) for key, shape in CAMERAS.items()}
        cameras = {
            key: spaces.Box(0, 255, frame.shape, np.uint8) for key, frame in self.frames.items()
        }
        self.observation_space = spaces.Dict(
            cameras=spaces.Dict(cameras),
            count=spaces.Box(0, 9, (1,)),
            gear=spaces.Discrete(3),
            joints=spaces.Box(0, 99, (2, 2)),
            achieved_goal=spaces.Box(0, 9, (1,)),
            desired_goal=spaces.Box(0, 9, (1,)),
        )
        self.action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        return self.observe(), float(self.count == 5) - 1, False, self.count == 6, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1) - 1.0

    def observe(self):
        for frame in self.frames.values():
            frame[...] = ramp(frame.shape) + self.count
        return {
            "cameras": self.frames,
            "count": np.float32([self.count]),
            "gear": self.count % 3,
            "joints": np.float32(ramp((2, 2)) + self.count),
            "achieved_goal": np.float32([self.count]),
            "desired_goal": np.float32([5]),
        }


def ramp(shape):
    return np.arange(np.prod(shape)).reshape(shape)


def spec_of(observation_space):
    return EnvironmentSpec(observation_space, spaces.Discrete(2), {}, {"main": TaskConfig()})


@pytest.mark.parametrize("history", [1, 3])
def test_the_encoder_receives_each_key_with_images_as_uint8(monkeypatch, history):
    received, forward = [], Encoder.forward

    def recording(encoder, state, tasks):
        received.append(state)
        return forward(encoder, state, tasks)

    settings = {"replay.history": history, "learner.image_channels": [2], "env.check": False}
    settings |= {"train.warmup_steps": 0, "train.environments": 2, "learner.batch_size": 8}
    settings["replay.image_shift"] = 0
    trainer = make_trainer(small_config(Rig, settings))
    monkeypatch.setattr(Encoder, "forward", recording)
    while not trainer.updates:
        trainer.step()
    # Two rows come from the collector, and more from the sampler.
    assert {len(state.observation) > 2 for state in received} == {False, True}
    for state in received:
        counts = state.entry("count")[..., 0].astype(int)
        assert counts.shape[1:] == (() if history == 1 else (history,))
        assert list(state.images) == list(CAMERAS)
        for key, shape in CAMERAS.items():
            assert state.images[key].dtype == np.uint8
            np.testing.assert_array_equal(state.entry(key), np.add.outer(counts, ramp(shape)))
        np.testing.assert_array_equal(state.entry("joints"), np.add.outer(counts, ramp((2, 2))))
        np.testing.assert_array_equal(state.entry("gear"), np.eye(3)[counts % 3])
        assert np.shares_memory(state.entry("joints"), state.observation)
        newest = counts.reshape(len(counts), -1)[:, :1]
        np.testing.assert_array_equal(state.entry("achieved_goal"), newest)
        np.testing.assert_array_equal(state.entry("desired_goal"), state.desired)


def test_features_and_stored_states_hold_all_images_of_the_newest_frame_first():
    rig = Rig()
    env_spec = spec_of(rig.observation_space)
    older, newer = env_spec.read(rig.reset()[0]), env_spec.read(rig.step(0)[0])
    state = stack_states([newer.with_past([older])])
    pixels = np.hstack(
        [ramp(shape).ravel() + count for count in (1, 0) for shape in CAMERAS.values()]
    )
    features = build_encoder(env_spec, 2, True)(state, np.zeros(1, int))
    np.testing.assert_array_equal((features[0, : len(pixels)] * 255).round(), pixels)
    stored = state.state_dict()
    np.testing.assert_array_equal(stored["images"], [pixels])
    np.testing.assert_equal(State.from_state(stored, env_spec.layout), state)


def test_goal_images_and_entries_whose_paths_read_alike_can_be_read_by_key():
    image = spaces.Box(0, 255, (5, 6), np.uint8, seed=0)
    alike = {"a": spaces.Dict(b=image), "a/b": image}
    space = spaces.Dict(alike | {"achieved_goal": image, "desired_goal": image})
    observation = space.sample()
    state = spec_of(space).read(observation)
    np.testing.assert_equal(
        state.images, {"a/b": observation["a"]["b"], "a/b'": observation["a/b"]}
    )
    np.testing.assert_array_equal(
        state.entry("desired_goal"), observation["desired_goal"], strict=True
    )
