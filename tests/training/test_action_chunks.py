"""A learner that acts in chunks of several actions, with its behavior, sampler and family."""

import sys
from dataclasses import replace

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import goalrl
from goalrl.learners.families.base import Family
from goalrl.learners.needs import Needs
from goalrl.nn.policies.stateful_behavior import StatefulBehavior
from goalrl.replay.samplers.transitions import TransitionSampler
from helpers import metric_rows, small_config
from resuming import stored_state
from toys import goal_space, unbounded

CHUNK, ACTION_SIZE = 3, 2
RELAY = {
    "parts": {"hand": {"observation": [0, 1]}, "puck": {"goal": [0, 1]}},
    "tasks.carry.guide": "approach",
    "tasks.approach": {"parts": ["hand"], "toward": ["puck"]},
}


class Magnet(gymnasium.Env):
    """A hand in a plane, which carries a puck once it has come near."""

    observation_space = goal_space(unbounded(7), unbounded(2))
    action_space = gymnasium.spaces.Box(-1, 1, (ACTION_SIZE,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.puck, self.goal = self.np_random.uniform(-1, 1, (3, 2))
        self.holding = False
        return self.observe(), {}

    def step(self, action):
        self.hand = np.clip(self.hand + 0.2 * action, -1.5, 1.5)
        self.holding |= bool(np.linalg.norm(self.hand - self.puck) < 0.2)
        self.puck = self.hand if self.holding else self.puck
        reward = self.compute_reward(self.puck, self.goal, {})
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.3) - 1.0

    def observe(self):
        state = np.r_[self.hand, self.puck, self.puck - self.hand, self.holding]
        return {"observation": state, "achieved_goal": self.puck, "desired_goal": self.goal}


class ChunkBehavior(StatefulBehavior):
    """Asks the actor for a chunk on every third step, and plays that chunk to its end."""

    def initial_memory(self):
        return {
            "chunk": np.zeros((CHUNK, ACTION_SIZE), np.float32),
            "played": np.zeros((), np.int64),
        }

    def step(self, features, memory, allowed):
        planned = self.actor(features).unflatten(1, (CHUNK, -1))
        chunk = torch.where((memory["played"] == 0)[:, None, None], planned, memory["chunk"])
        return chunk[:, 0], {"chunk": chunk.roll(-1, 1), "played": (memory["played"] + 1) % CHUNK}


class ChunkSampler(TransitionSampler):
    """Gives n-step transitions whose action is all n actions. An episode's last one is repeated."""

    def _sample_replay(self, count):
        rows, store = super()._sample_replay(count), self.setup.stores.replay.store
        last = store.read("steps_left", rows.steps) - 1
        actions = [store.read("action", rows.steps + np.minimum(k, last)) for k in range(CHUNK)]
        return replace(rows, actions=np.hstack(actions))


class ChunkFamily(Family):
    behavior_type = ChunkBehavior

    def make_sampler(self, setup):
        return ChunkSampler(setup)


class Chunked(goalrl.DDPG):
    """DDPG whose action is a whole chunk."""

    family = ChunkFamily
    needs = Needs(required_settings={"replay.n_step": CHUNK})
    defaults = goalrl.DDPG.defaults | {"replay": {"n_step": CHUNK}}

    @classmethod
    def make_actor(cls, config, networks):
        return super().make_actor(config, replace(networks, action_size=CHUNK * ACTION_SIZE))

    def build(self, networks):
        super().build(replace(networks, action_size=CHUNK * ACTION_SIZE))


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setitem(sys.modules, "chunks", sys.modules[__name__])


def chunk_config(steps, settings=()):
    learner = {"learner.name": "chunks:Chunked", "learner.hidden_sizes": [64, 64]}
    run = {"env.max_episode_steps": 30, "train.steps": steps, "eval.interval": 10**6}
    return small_config(Magnet, learner, run, dict(settings))


@pytest.mark.slow
def test_it_learns_with_a_discovered_relay(tmp_path, monkeypatch):
    chunks_by_task, act = np.zeros(2), ChunkBehavior.act

    def counted(self, policy_input, memory):
        np.add.at(chunks_by_task, policy_input.tasks[memory["played"] == 0], 1)
        return act(self, policy_input, memory)

    monkeypatch.setattr(ChunkBehavior, "act", counted)
    result = goalrl.train(chunk_config(6000, {"eval.episodes": 30}), tmp_path)
    (guide,) = result.policy.env_spec.tasks.toward
    assert chunks_by_task[guide] > 100
    assert metric_rows(tmp_path)[-1]["eval/success_rate"] >= 0.7


def test_a_behavior_of_the_users_gets_discovery():
    assert chunk_config(400).discovers


def test_it_resumes_exactly_in_the_midst_of_a_chunk(tmp_path):
    goalrl.train(chunk_config(400, RELAY), tmp_path / "whole")
    # Each of the four environments has taken 70 steps, of which 10 are in its present episode.
    goalrl.train(chunk_config(280, RELAY), tmp_path / "pieces")
    goalrl.train(chunk_config(400, RELAY), tmp_path / "pieces", resume=True)
    assert metric_rows(tmp_path / "whole")[-1]["updates"] > 100
    assert stored_state(tmp_path / "pieces") == stored_state(tmp_path / "whole")


@pytest.mark.slow
def test_its_file_carries_the_chunk_through_an_episode(tmp_path):
    goalrl.train(chunk_config(400, RELAY), tmp_path)
    policy, environment = goalrl.load_policy(tmp_path, trust_code=True), Magnet()
    goalrl.export(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert [output.name for output in session.get_outputs()][1:] == ["next_chunk", "next_played"]
    chunk, played = np.zeros((1, CHUNK, ACTION_SIZE), np.float32), np.zeros(1, np.int64)
    observation, _ = environment.reset(seed=0)
    policy.reset()
    for step in range(30):
        inputs = {key: np.float32([values]) for key, values in observation.items()}
        planned = chunk[0, 0]
        (action,), chunk, played = session.run(None, inputs | {"chunk": chunk, "played": played})
        np.testing.assert_allclose(action, policy(observation), atol=1e-5)
        assert np.allclose(action, planned, atol=1e-6) == (step % CHUNK > 0)
        # The hand goes in a circle, since at rest against a wall a new chunk would equal the old.
        observation, *_ = environment.step(np.array([np.cos(step), np.sin(step)]))


def test_a_memory_that_does_not_start_as_zeros_is_not_exported(tmp_path, monkeypatch):
    policy = goalrl.train(chunk_config(160, RELAY), tmp_path).policy
    memory = policy.behavior.initial_memory() | {"played": np.array(1)}
    monkeypatch.setattr(ChunkBehavior, "initial_memory", lambda _: memory)
    with pytest.raises(goalrl.InputError, match="starts as zeros, unlike the policy's 'played'"):
        goalrl.export(policy, tmp_path / "policy.onnx")


def test_an_unknown_family_is_named(monkeypatch):
    monkeypatch.setattr(Chunked, "family", "off_policy")
    with pytest.raises(goalrl.InputError, match=r"unknown family 'off_policy'.*off-policy"):
        chunk_config(400)
