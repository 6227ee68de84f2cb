from contextlib import closing
from functools import partial
from itertools import product

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import vector as wrappers

import goalrl
from goalrl.core.data import CYCLE
from helpers import SMALL, collect, make_trainer, on_policy_config, set_flags, small_config
from resuming import stored_state
from vector_toys import HABITS, LIMIT, Points, listed

MODES = ["NextStep", "SameStep", "Disabled"]
PLAIN = "vector_toys:FreshPoint-v0"
QUICK = {"relay.enabled": False}


def episodes_of(target, *settings, count=25):
    with closing(make_trainer(small_config(target, QUICK, *settings))) as trainer:
        return [finished.episode for finished in collect(trainer.components, count)]


def assert_same_episodes(target, plain, *settings):
    found, expected = (episodes_of(source, *settings) for source in (target, plain))
    np.testing.assert_equal(list(map(vars, found)), list(map(vars, expected)))
    return found


def assert_real_steps(episodes):
    """Every step follows from its action, under one goal, and only a last step ends anything."""
    for episode in episodes:
        moved = np.clip(episode.observations[:-1] + 0.2 * episode.actions, -1, 1)
        np.testing.assert_allclose(episode.observations[1:], moved, atol=1e-5)
        assert (episode.desired == episode.desired[0]).all()
        met = np.linalg.norm(episode.achieved[1:] - episode.desired, axis=1) < 0.15
        np.testing.assert_equal([episode.rewards + 1, episode.successes], [met, met])
        ends = met | (episode.achieved[1:, 0] > HABITS["crash_beyond"])
        assert ends.tolist() == [False] * (len(episode) - 1) + [episode.terminated]


@pytest.mark.parametrize(("mode", "kind"), list(product(MODES, ["sync", "async", "native"])))
def test_the_episodes_are_those_of_plain_environments(mode, kind):
    make = partial(Points, mode=mode) if kind == "native" else partial(listed, PLAIN, mode, kind)
    episodes = assert_same_episodes(make, PLAIN)
    assert {episode.terminated for episode in episodes} == {True, False}


@pytest.mark.parametrize(("mode", "kind"), list(zip(MODES, ["async", "sync", "sync"], strict=True)))
def test_each_episode_gets_its_published_task(mode, kind):
    make = partial(listed, "toys:Sliders-v0", mode, kind)
    episodes = assert_same_episodes(make, "toys:Sliders-v0")
    assert {episode.task for episode in episodes} == {0, 1, 2}


def test_a_reward_that_reads_info_gets_the_last_steps():
    def make(**kwargs):
        keywords = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
        return gymnasium.make_vec(PLAIN, 4, vector_kwargs=keywords, **kwargs)

    episodes = assert_same_episodes(make, PLAIN, {"env.kwargs.reward": "reads info"})
    assert episodes[0].info["effort"].all()


def test_vector_wrappers_apply_and_are_recorded():
    def make():
        counted = wrappers.RecordEpisodeStatistics(listed(PLAIN, "NextStep"))
        bounds = np.float32([-1, -1]), np.float32([1, 1])
        return wrappers.DictInfoToList(wrappers.RescaleAction(counted, *bounds))

    assert_real_steps(episodes_of(make))
    assert "RescaleAction" in small_config(make).env.inner_wrappers


@pytest.mark.parametrize("mode", MODES[:2])
@pytest.mark.parametrize(
    "settings", [{}, {"exploration.max_episode_steps": 4}, {"env.max_episode_steps": 6}]
)
def test_without_single_resets_no_step_crosses_one(mode, settings):
    episodes = episodes_of(partial(Points, mode=mode, heeds_mask=False), settings, count=40)
    assert_real_steps(episodes)
    starts = np.array([episode.observations[0] for episode in episodes])
    assert np.abs(starts).max() <= 0.7
    assert len(np.unique(starts, axis=0)) == len(episodes)
    limit = next(iter(settings.values()), LIMIT)
    assert all(episode.terminated or len(episode) == limit for episode in episodes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: listed(PLAIN, "NextStep"),
        lambda: listed(PLAIN, "SameStep"),
        lambda: Points(8, "Disabled"),
        lambda: Points(32, "NextStep", heeds_mask=False),
        lambda: Points(8, "SameStep", heeds_mask=False),
    ],
)
def test_an_object_is_learned_from_and_left_open(make, tmp_path):
    with closing(make()) as vector:
        config = small_config(vector, {"train.steps": 3000, "eval.interval": 1000})
        assert config.train.environments == vector.num_envs
        policy = goalrl.train(config, tmp_path).policy
        assert not vector.closed
        assert goalrl.evaluate(policy, vector, episodes=50).success_rate >= 0.9
    assert goalrl.evaluate(policy, PLAIN, episodes=50).success_rate >= 0.9


@pytest.mark.parametrize("heeds_mask", [True, False])
@pytest.mark.parametrize("on_policy", [False, True])
def test_an_evaluation_on_the_same_object_loses_and_repeats_no_step(heeds_mask, on_policy):
    vector = Points(4, "SameStep", heeds_mask)
    config = on_policy_config("ppo", vector) if on_policy else small_config(vector, QUICK)
    trainer, episodes = make_trainer(config), []
    for rounds in range(60):
        trainer.components.clock.rounds = rounds
        if rounds in (7, 20, 21, 33, 59):
            goalrl.evaluate(trainer.policy, vector, episodes=2)
        episodes += [piece.steps for piece in trainer.components.source.collect() if piece.steps]
    assert_real_steps(episodes)
    if on_policy:
        cycles = np.concatenate([episode.extras[CYCLE] for episode in episodes])
        assert np.bincount(cycles).tolist() == [40] * 6
    else:
        assert 4 * 59 <= sum(map(len, episodes)) <= 4 * 60


@pytest.mark.parametrize("mode", MODES)
def test_evaluation_scores_as_on_the_plain_environment(point_run, mode):
    found, expected = (
        goalrl.evaluate(point_run.policy, source, episodes=11, action_delay=1)
        for source in (Points(4, mode), PLAIN)
    )
    assert (found.mean_return, found.success_rate) == (expected.mean_return, expected.success_rate)


@pytest.mark.parametrize("mode", MODES)
def test_the_checks_pass(mode):
    for vector in (Points(3, mode), listed(PLAIN, mode)):
        assert {found.level for found in goalrl.check_env(vector, steps=60).values()} == {"ok"}


def test_a_factory_resumes_exactly(tmp_path):
    make = partial(listed, PLAIN, "NextStep")
    goalrl.train(small_config(make), tmp_path / "whole")
    goalrl.train(small_config(make, {"train.steps": 150}), tmp_path / "pieces")
    goalrl.resume(tmp_path / "pieces", steps=400, env=make)
    assert stored_state(tmp_path / "pieces") == stored_state(tmp_path / "whole")


@pytest.mark.parametrize(
    ("name", "keywords", "count"),
    [
        ("vector_toys:Points-v0", {"heeds_mask": False}, 16),
        ("CartPole-v1", {"num_envs": 6}, 6),
    ],
)
def test_an_id_with_a_vector_entry_point_works_in_the_commands(
    goalrl_command, name, keywords, count
):
    settings = SMALL | {f"env.kwargs.{key}": value for key, value in keywords.items()}
    assert goalrl.load_config(name, settings).train.environments == count
    assert goalrl_command("train", name, "--out=run", *set_flags(settings))[0] == 0
    assert goalrl_command("resume", "run", "--steps=600", "--trust-code")[0] == 0
    assert goalrl_command("eval", "run", "--episodes=9", "--trust-code")[0] == 0


def changed(vector, **attributes):
    vars(vector).update(attributes)
    return vector


TASKS = {
    "goal_parts": {"point": {"goal": [0, 1], "tolerance": 0.15}},
    "goal_tasks": {"reach": {"parts": ["point"]}},
}
CLAIMS_NEXT_STEP = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}


@pytest.mark.parametrize(
    ("make", "settings", "cause"),
    [
        (lambda: changed(Points(), metadata={}), {}, "does not say when it resets"),
        (lambda: changed(Points(4, "SameStep"), metadata=CLAIMS_NEXT_STEP), {}, "with info"),
        (lambda: Points(4, "Disabled", heeds_mask=False), {}, "never resets by itself"),
        (lambda: changed(Points(heeds_mask=False), **TASKS), {}, "as its tasks need"),
        (lambda: listed("toys:Point-v0", "SameStep"), {}, "reuses its observation's arrays"),
        (lambda: listed(PLAIN, "NextStep", "async", 1, shared_memory=False), {}, "shared_memory"),
        (lambda: wrappers.NormalizeReward(Points()), {}, "leave out NormalizeReward"),
        (lambda: wrappers.FlattenObservation(Points()), {}, "hides achieved_goal"),
        (Points, {"env.subprocesses": True}, "takes no env.subprocesses"),
        (Points, {"env.wrappers": [{"name": "gymnasium.wrappers:ClipAction"}]}, "env.wrappers"),
        (Points, {"env.max_episode_steps": 99}, "cannot raise to 99"),
        (Points, {"train.environments": 5}, "Points has 4"),
        (Points, {"tutor.kind": "mentor"}, "needs a single environment"),
    ],
)
def test_what_cannot_work_is_refused_by_name(make, settings, cause):
    with pytest.raises((goalrl.InputError, goalrl.TrainingError), match=cause):
        episodes_of(make, settings)


def test_an_idle_sub_environment_gets_no_forbidden_action():
    class Strict(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(5)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.draw()

        def draw(self):
            self.legal = self.np_random.integers(5)
            return self.legal, {"action_mask": np.eye(5, dtype=np.int8)[self.legal]}

        def step(self, action):
            assert action == self.legal
            observation, info = self.draw()
            return observation, 1.0, self.legal == 0, False, info

    episodes = episodes_of(lambda: gymnasium.vector.SyncVectorEnv([Strict] * 3))
    assert all(episode.rewards.all() for episode in episodes)
