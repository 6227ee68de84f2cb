"""A learner of another shape, all in this file: it learns from fresh steps only, and remembers."""

import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import goalrl
from goalrl.config.draft import read_draft
from goalrl.core.data import PolicyOutput, State
from goalrl.learners.families.base import Family
from goalrl.learners.needs import Needs
from goalrl.nn.policies.actors import ValueActor
from goalrl.nn.policies.behavior import ActorBehavior
from helpers import metric_rows, small_config, trained
from resuming import stored_state


class Recall(gymnasium.Env):
    """Shows one of three cues, and pays for naming it on the third step. One action is barred."""

    observation_space, action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(3), 0
        return np.eye(3, dtype=np.float32)[self.cue], self.info()

    def step(self, action):
        self.steps += 1
        ended = self.steps == 3
        reward = float(ended and action == self.cue) - 9 * (action == 3)
        return np.zeros(3, np.float32), reward, ended, False, self.info()

    def info(self):
        return {"action_mask": np.arange(4) < 3}


class Remembering(ActorBehavior):
    """Acts on the sum of its episode's observations, and notes that for the learner."""

    info_keys = ("action_mask",)

    def initial_memory(self):
        return {"seen": np.zeros(3, np.float32)}

    def act(self, policy_input, memory):
        seen = memory["seen"] + policy_input.state.observation
        state = policy_input.state._replace(observation=seen)
        with torch.no_grad():
            features = self.features(state, policy_input.tasks)
            values = self.actor.action_values(features).numpy()
        actions = np.where(policy_input.info["action_mask"], values, -np.inf).argmax(axis=1)
        return PolicyOutput(actions, {"seen": seen}, {"features": features.numpy()})


class FreshSteps:
    """Gives each step once, in one batch for each cycle."""

    def __init__(self, setup):
        self.store, self.used = setup.stores.replay.store, 0

    @property
    def has_samples(self):
        return self.store.end > self.used

    def updates_due(self):
        return 1

    def batches(self, most):
        steps = self.store.useful_steps(0)
        steps, self.used = steps[steps >= self.used], self.store.end
        names = ("extras/features", "action", "extra_reward")
        return [[torch.from_numpy(self.store.read(name, steps)) for name in names]]

    def report_errors(self, errors):
        assert not errors

    def state_dict(self):
        return {"used": self.used}

    def load_state_dict(self, state):
        self.used = state["used"]


class FreshFamily(Family):
    behavior_type = Remembering

    def make_sampler(self, setup):
        return FreshSteps(setup)


class Toy(goalrl.Learner):
    discrete = True
    family = FreshFamily
    needs = Needs(normalized_features=False)

    @classmethod
    def make_actor(cls, config, networks):
        return ValueActor(
            networks.make(networks.feature_size, networks.action_size), networks.heads, 0
        )

    def build(self, networks):
        self.optimizer = self.make_optimizer(self.actor.parameters())

    def update(self, batch):
        features, actions, rewards = batch
        values = self.actor.network(features)[range(len(actions)), actions]
        self.optimizer.step(loss := (values - rewards.clamp_min(0)).square().mean())
        return {"loss": loss, "rows": torch.tensor(len(actions))}


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setitem(sys.modules, "seams", sys.modules[__name__])


def toy_config(steps, **env):
    settings = {"learner": {"name": "seams:Toy", "learning_rate": 0.01}, "env": env}
    settings |= {"exploration.random_actions": 0.5, "train": {"cycle_length": 6, "steps": steps}}
    return small_config(Recall, settings, {"eval.episodes": 20, "eval.interval": 10**6})


def test_it_learns_through_the_same_run_and_its_policy_remembers(tmp_path):
    assert goalrl.train(toy_config(1200), tmp_path).report.mean_return == 1
    (row,) = metric_rows(tmp_path)
    assert (row["updates"], row["train/rows"]) == (1200 / 24, 24)
    policy, environment = goalrl.load_policy(tmp_path, trust_code=True), Recall()
    for seed in range(10):
        observation, info = environment.reset(seed=seed)
        policy.reset()
        for _ in range(3):
            observation, reward, _, _, info = environment.step(policy(observation, info=info))
        assert reward == 1
    with pytest.raises(goalrl.InputError, match=r"info\['action_mask'\]"):
        policy(observation)
    with pytest.raises(goalrl.InputError, match="acts on 'seen', for which the file has no input"):
        goalrl.export(policy, tmp_path / "policy.onnx")


def test_it_does_not_without_its_memory(tmp_path, monkeypatch):
    act = Remembering.act
    monkeypatch.setattr(Remembering, "act", lambda self, now, _: act(self, now, {"seen": 0}))
    assert 0 < goalrl.train(toy_config(1200), tmp_path).report.mean_return < 0.7


def test_it_resumes_exactly_in_the_midst_of_its_episodes(tmp_path):
    goalrl.train(toy_config(120), tmp_path / "whole")
    goalrl.train(toy_config(56), tmp_path / "pieces")
    goalrl.train(toy_config(120), tmp_path / "pieces", resume=True)
    assert stored_state(tmp_path / "pieces") == stored_state(tmp_path / "whole")


def test_a_batch_has_its_rows_in_the_environments_units_too():
    settings = {"self_imitation.share": 0.25, "replay.n_step": 2}
    trainer = trained(small_config("toys:Point-v0", settings))
    encoder, batches = trainer.policy.encoder, trainer.components.sampler.batches(3)
    for batch in batches:
        goals = batch.desired_goals
        for features, seen, achieved in (
            (batch.features, batch.observations, batch.achieved_goals),
            (batch.next_features, batch.next_observations, batch.next_achieved_goals),
        ):
            raw = State(seen.numpy(), achieved.numpy(), goals.numpy())
            encoded = encoder(raw, batch.tasks.numpy())
            torch.testing.assert_close(features, encoded, atol=1e-4, rtol=0)
        assert batch.tasks.tolist() == [0] * 64


def test_checking_a_config_of_goalrls_own_parts_builds_no_network(monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "__init__", lambda _: pytest.fail("built a network"))
    assert goalrl.load_config("playroom-tutor").learner.name == "dqn"


def test_reading_a_config_makes_no_environment(monkeypatch):
    monkeypatch.delattr(gymnasium, "make")
    assert read_draft("fetch-push", {"train.seed": 4}).config.train.seed == 4
