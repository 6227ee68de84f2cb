"""Mirror images are replayed where a problem could have given them, and nowhere else."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import goalrl
from goalrl.core.data import Ending
from goalrl.core.mirror import Mirror
from goalrl_envs.common import goal_space, unbounded
from helpers import (
    FETCH_RELAY,
    make_trainer,
    metric_rows,
    small_config,
    success_after_training,
    trained,
)
from pushing import Puck, relay_on
from resuming import stored_state

MIDDLE = np.array([3.0, -7.0])
MIRRORED = relay_on([0, 1]) | {"replay.mirror_steps": 10**6}


class Table(Puck):
    """Far from the origin. It observes the hand, the puck, the velocity, its turning and its speed.

    A `flaw` breaks the mirror along the first axis alone.
    """

    def __init__(self, flaw=None):
        super().__init__(inertia=0.6, reach=0.5)
        self.observation_space, self.flaw = goal_space(unbounded(8), unbounded(2)), flaw

    def reset(self, **options):
        self.turning = 0
        super().reset(**options)
        self.goal[0] += 2 * (self.flaw == "goals on one side")
        return self.observe(), {}

    def step(self, action):
        self.turning = self.velocity[0] * action[1] - self.velocity[1] * action[0]
        self.velocity[0] += 0.08 * (self.flaw == "wind")
        if self.flaw == "mud" and self.hand[0] > 0:
            action = action / 5
        seen, _, *ends, _ = super().step(action)
        reward = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {})
        toll = 0.3 * (self.flaw == "toll" and self.hand[0] > 0)
        at_the_hole = np.linalg.norm(self.hand - [0.5, 0]) < 0.15
        toll += 2 * (self.flaw == "rare fee" and at_the_hole)
        ends[0] |= bool(self.flaw == "pit" and at_the_hole)
        return seen, reward - toll, *ends, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        met = np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.2
        if self.flaw == "no overshooting":
            met &= achieved_goal[..., 0] <= desired_goal[..., 0]
        return met - 1.0

    def observe(self):
        places = np.r_[self.hand + MIDDLE, self.puck + MIDDLE]
        state = np.r_[places, self.velocity, self.turning, np.linalg.norm(self.velocity)]
        return {
            "observation": state,
            "achieved_goal": places[2:],
            "desired_goal": self.goal + MIDDLE,
        }


gymnasium.register("Table-v0", Table, max_episode_steps=25, disable_env_checker=True)


def sampler_after(config):
    sampler = trained(config).components.sampler
    sampler.batches(1)
    return sampler


def sampler_after_random_steps(settings):
    random = {"train.steps": 4000, "train.warmup_steps": 10**6}
    return sampler_after(small_config("Table-v0", MIRRORED, random, settings))


def flipped(mirror):
    return np.flatnonzero(mirror.signs < 0).tolist()


def test_it_finds_each_entrys_sign_and_center():
    mirrors = sampler_after_random_steps({}).mirrors
    # Then come the goal, with the puck and the hand, and the action.
    assert list(map(flipped, mirrors)) == [[0, 2, 4, 6, 8, 10, 12], [1, 3, 5, 6, 9, 11, 13]]
    for axis, mirror in enumerate(mirrors):
        positions = np.add([0, 2, 8, 10], axis)
        assert mirror.shifts[positions] == pytest.approx(mirror.shifts[axis], abs=1e-4)
        assert mirror.shifts[axis] / 2 == pytest.approx(MIDDLE[axis], abs=0.15)
        assert not np.delete(mirror.shifts, positions).any()


@pytest.mark.parametrize("flaw", ["wind", "mud", "toll", "no overshooting", "goals on one side"])
def test_a_flaw_rules_out_its_axis_alone(flaw):
    mirrors = sampler_after_random_steps({"env.kwargs.flaw": flaw}).mirrors
    assert [mirror.signs[:2].tolist() for mirror in mirrors] == [[1, -1]]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("flaw", ["rare fee", "pit"])
def test_a_rare_harm_is_never_shown_on_the_wrong_side(flaw, seed):
    mirrors = sampler_after_random_steps({"env.kwargs.flaw": flaw, "train.seed": seed}).mirrors
    assert all(mirror.signs[0] == 1 for mirror in mirrors)


def test_the_first_crash_ends_them_at_once_and_for_good():
    sampler = sampler_after_random_steps({})
    assert sampler.mirrors
    settings = {"env.kwargs.flaw": "pit", "train.steps": 8, "train.warmup_steps": 10**6}
    source = trained(small_config("Table-v0", MIRRORED, settings)).components.source
    episodes = (one.steps for _ in range(2000) for one in source.collect())
    crash = next(one for one in episodes if one.ending is Ending.FAILURE)
    sampler.setup.stores.replay.add(crash)
    sampler.batches(1)
    assert not sampler.mirrors
    safe = next(one for one in episodes if one.ending is Ending.OPEN and len(one) == 25)
    for _ in range(400):
        sampler.setup.stores.replay.add(safe)
        sampler.batches(1)
    assert not sampler.mirrors


def test_every_batch_has_all_four_images_and_each_row_is_a_step_that_could_happen():
    sampler = sampler_after_random_steps({})
    for batch in sampler.batches(3):
        (rows, own), store = batch.origin, sampler.setup.stores.replay.store
        actions, before, after = (
            one[own] for one in (rows.actions, rows.state.observation, rows.next_state.observation)
        )
        signs = np.sign(actions * store.read("action", rows.steps[own]))
        assert np.unique(signs, axis=0, return_counts=True)[1].tolist() == [16] * 4
        velocity = 0.6 * before[:, 4:6] + 0.2 * 0.4**0.5 * actions
        turning = before[:, 4] * actions[:, 1] - before[:, 5] * actions[:, 0]
        np.testing.assert_allclose(after[:, 4:7], np.c_[velocity, turning], atol=1e-5)
        achieved, desired = rows.next_state.achieved[own], rows.next_state.desired[own]
        np.testing.assert_allclose(achieved, after[:, [2, 3, 0, 1]], atol=1e-4)
        main = rows.tasks[own] == 0
        rewards = Table().compute_reward(achieved[main, :2], desired[main, :2], {})
        np.testing.assert_array_equal(rewards, rows.rewards[own][main])


def test_they_end_at_their_step_and_a_run_resumes_exactly_among_them(tmp_path):
    quick = {"train.updates_per_step": 0.05, "train.steps": 3000, "eval.interval": 1000}
    settings = MIRRORED | quick | {"replay.mirror_steps": 2500}
    goalrl.train(small_config("Table-v0", settings), tmp_path / "whole")
    *_, during, after = (row["mirrors"] for row in metric_rows(tmp_path / "whole"))
    assert during > after == 0
    goalrl.train(small_config("Table-v0", settings, {"train.steps": 1600}), tmp_path / "pieces")
    goalrl.train(small_config("Table-v0", settings), tmp_path / "pieces", resume=True)
    assert stored_state(tmp_path / "pieces") == stored_state(tmp_path / "whole")


@pytest.mark.parametrize(
    ("target", "settings", "cause"),
    [
        ("Table-v0", {"replay.history": 2}, "a history"),
        ("Table-v0", {"learner.memory": "lstm"}, "a memory"),
        ("Table-v0", {"learner.name": "ppo"}, "ppo"),
        ("goalrl/BitFlip-v0", {}, "discrete actions"),
        ("Pendulum-v1", {}, "a position"),
    ],
)
def test_where_they_cannot_be_replayed_the_key_is_refused(target, settings, cause):
    with pytest.raises(goalrl.InputError, match=f"replay.mirror_steps .*{cause}"):
        make_trainer(goalrl.load_config(target, settings | {"replay.mirror_steps": 100}))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 50_000), ({"replay.mirror_steps": 0}, 0), ({"replay.history": 2}, 0)],
)
def test_discovery_switches_them_on_where_it_may(tmp_path, settings, expected):
    quick = {"train.steps": 2400, "train.updates_per_step": 0.01, "eval.episodes": 0}
    goalrl.train(small_config("pushing:Puck-v0", quick, settings), tmp_path)
    assert goalrl.load_config(tmp_path / "config.toml").replay.mirror_steps == expected


class Cluttered(gymnasium.Env):
    """A point in space, beside entries that only tell its episode from the others.

    A few episodes can then be learned by heart, and their images cannot.
    """

    action_space = spaces.Box(-1, 1, (3,))
    observation_space = goal_space(unbounded(43), unbounded(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clutter = self.np_random.normal(size=40)
        self.point, self.goal = self.np_random.uniform(-1, 1, (2, 3))
        return self.observe(), {}

    def step(self, action):
        self.point = np.clip(self.point + 0.3 * action, -1.2, 1.2)
        reward = self.compute_reward(self.point, self.goal, {})
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.1) - 1.0

    def observe(self):
        state = np.r_[self.point, self.clutter]
        return {"observation": state, "achieved_goal": self.point, "desired_goal": self.goal}


gymnasium.register("Cluttered-v0", Cluttered, max_episode_steps=25, disable_env_checker=True)


@pytest.mark.slow
def test_few_episodes_teach_more_with_them_than_without():
    budget = {"train.steps": 1300, "train.warmup_steps": 1000, "train.updates_per_step": 5}

    def success(seed, mirror_steps):
        settings = {"train.seed": seed, "replay.mirror_steps": mirror_steps}
        wide = {"learner.hidden_sizes": [64, 64]}
        return success_after_training(small_config("Cluttered-v0", budget, wide, settings))

    assert np.mean([success(seed, 10**6) - success(seed, 0) for seed in range(6)]) > 0.2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_fetch_push_is_mirrored_from_left_to_right_but_never_upside_down(seed):
    random = {"train.steps": 9000, "train.warmup_steps": 10**6, "train.seed": seed}
    settings = FETCH_RELAY | random | {"replay.mirror_steps": 10**6}
    sampler = sampler_after(goalrl.load_config("FetchPush-v4", settings))
    gripper_signs = [mirror.signs[:3].tolist() for mirror in sampler.mirrors]
    assert [1, -1, 1] in gripper_signs
    assert [1, 1, -1] not in gripper_signs


def test_reflecting_in_place_gives_the_mirror_image():
    mirror = Mirror(np.array([1.0, -1, 1, -1, 1]), np.array([0, 0.3, 0, 0, 0.7]))
    rows = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    expected = rows.copy()
    expected[::2] = mirror.of(rows[::2], 1)
    mirror.reflect(rows[::2], 1)
    np.testing.assert_array_equal(rows, expected)


def test_the_subgoal_after_a_step_is_mirrored_with_the_one_before_it():
    settings = {"train.steps": 400, "train.warmup_steps": 10**6, "replay.mirror_steps": 10**6}
    settings |= {"parts.hand.observation": [0, 1], "tasks.main.guide": ["to-red", "to-blue"]}
    for name, entries in (("red", [0, 1]), ("blue", [2, 3])):
        settings[f"parts.{name}.goal"] = entries
        settings[f"tasks.to-{name}"] = {"parts": ["hand"], "toward": [name]}
    sampler = sampler_after(small_config("pushing:Pucks-v0", settings))
    # There are ten entries of the observation, six of the goal and three of the action.
    sampler.mirrors = [Mirror(-np.ones(19), np.zeros(19))]
    rows = sampler._sample_replay(200)
    is_unmoved = (rows.state.achieved == rows.next_state.achieved)[:, :4].all(axis=1)
    assert is_unmoved.sum() > 100
    np.testing.assert_equal(rows.next_state.desired[is_unmoved], rows.state.desired[is_unmoved])
