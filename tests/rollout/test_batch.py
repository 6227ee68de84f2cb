"""The collector behind a batch that is one vectorized simulator, and no list of environments."""

import numpy as np
import pytest
from gymnasium import spaces

from goalrl.core.data import PolicyOutput, State
from goalrl.core.errors import LostConnectionError
from goalrl.environments.vector.batch import BatchStep
from goalrl.goals.declarations import TaskConfig
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.task_spec import TaskSpec
from goalrl.rollout.collector import Collector, CollectorParts
from helpers import make_trainer, small_config


class Carts:
    """Moves all carts in one array operation. Cart i's episodes have i + 2 steps."""

    def __init__(self, count=3):
        line = spaces.Box(-100, 100, (1,))
        self.env_spec = EnvironmentSpec(line, spaces.Box(-1, 1, (1,)), {}, {"main": TaskConfig()})
        self.spec = TaskSpec(self.env_spec.tasks, None, np.array([True]), False)
        self.positions, self.steps = np.zeros((count, 1), np.float32), np.zeros(count, int)
        self.calls, self.unstable, self.broken = 0, [], []

    def __len__(self):
        return len(self.steps)

    def reset(self, index, seed, task, options=None):
        self.positions[index], self.steps[index] = seed % 10, 0
        return self.env_spec.read(self.positions[index]), {}

    def step(self, indices, actions):
        # It cannot hold a cart still, so those that are left out are thrown off.
        pushes = np.full_like(self.positions, 50)
        pushes[indices] = actions
        self.positions, self.steps = self.positions + pushes, self.steps + 1
        self.calls += 1
        rows = [index for index in indices if index not in self.unstable + self.broken]
        positions, rewards = self.positions[rows], pushes[rows, 0].astype(float)
        no_goals, truncated = positions[:, :0], self.steps[rows] == np.array(rows) + 2
        return BatchStep(
            rows,
            State(positions, no_goals, no_goals),
            no_goals,
            rewards,
            extra_rewards=rewards,
            successes=np.full(len(rows), np.nan),
            terminated=np.zeros(len(rows), bool),
            truncated=truncated,
            infos=[{}] * len(rows),
            unstable=self.unstable,
            error=LostConnectionError("no answer") if self.broken else None,
        )


class Homing:
    """Serves as the behavior, which pushes each cart toward zero, and as the curriculum."""

    history, info_keys = 1, ()

    def initial_memory(self):
        return {}

    def act(self, policy_input, memory):
        positions = policy_input.state.observation
        return PolicyOutput(-positions / 16, {}, {"seen": positions})

    def probabilities(self, available):
        return available / available.sum()


def collector_of(carts, random=None):
    random = random or np.random.default_rng(0)
    return Collector(CollectorParts(carts, Homing(), Homing(), Homing(), 0, None, random))


def rounds(collector, count):
    return [experience.steps for _ in range(count) for experience in collector.collect()]


def test_a_round_is_one_call_and_each_row_goes_to_its_episode():
    episodes = rounds(collector_of(carts := Carts()), 12)
    assert carts.calls == 12
    assert sorted(map(len, episodes)) == [2] * 6 + [3] * 4 + [4] * 3
    assert len({episode.observations[0, 0] for episode in episodes}) > 3
    for episode in episodes:
        before, after = episode.observations[:-1], episode.observations[1:]
        np.testing.assert_equal(episode.actions, -before / 16)
        np.testing.assert_equal(after, before + episode.actions)
        np.testing.assert_equal(episode.extras["seen"], before)
        np.testing.assert_equal(episode.rewards, episode.actions[:, 0])


def test_episodes_of_unlike_lengths_resume_in_a_simulator_that_steps_all_at_once():
    whole = collector_of(Carts(), random := np.random.default_rng(0))
    rounds(whole, 7)
    state = whole.state_dict()
    assert [len(episode["actions"]) for episode in state["unfinished"]] == [1, 1, 3]
    resumed = collector_of(Carts(), restored := np.random.default_rng(1))
    restored.bit_generator.state = random.bit_generator.state
    assert resumed.resume([state], None) == []
    np.testing.assert_equal(*(list(map(vars, rounds(each, 6))) for each in (resumed, whole)))


def test_an_unstable_row_drops_only_its_episode():
    collector = collector_of(carts := Carts())
    rounds(collector, 1)
    carts.unstable = [1]
    ended, dropped = collector.collect()
    assert (len(ended.steps), dropped.steps, dropped.result.score) == (2, None, None)
    assert carts.steps.tolist() == [0, 0, 2]


def test_a_failure_in_mid_round_loses_no_step_of_the_other_environments():
    collector = collector_of(carts := Carts())
    rounds(collector, 1)
    carts.broken = [1]
    with pytest.raises(LostConnectionError):
        collector.collect()
    (ended,), _ = collector.pause()
    assert len(ended.steps) == 2
    unfinished = collector.state_dict()["unfinished"]
    assert [episode and len(episode["actions"]) for episode in unfinished] == [None, 1, 2]


@pytest.mark.parametrize(("fast", "shapes"), [(True, [(3, 3)]), (False, [(3,)] * 3)])
def test_rewards_are_batched_only_where_they_depend_on_goals_alone(monkeypatch, fast, shapes):
    settings = {"env.fast_stepper": fast, "train.environments": 3, "env.check": False}
    source = make_trainer(small_config("FetchReach-v4", settings)).components.source
    asked = []
    for member in source._environments._local._members:

        def compute_reward(achieved, *rest, original=member._compute_reward):
            asked.append(achieved.shape)
            return original(achieved, *rest)

        monkeypatch.setattr(member, "_compute_reward", compute_reward)
    list(source.collect())
    assert asked == shapes
