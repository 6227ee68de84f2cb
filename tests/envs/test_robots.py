from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import WrapperSpec

from goalrl.environments.config import EnvConfig
from goalrl.environments.make_env import find_spec, make_gymnasium
from goalrl_envs.fetch.multitask import FetchMultiTask
from goalrl_envs.fetch.stock import FastFetchReach
from goalrl_envs.reacher import PlanarReacher
from helpers import make_trainer, small_config


@pytest.mark.parametrize("name", ["Reach", "Push", "Slide", "PickAndPlace", "ReachDense"])
def test_the_fast_stepper_matches_the_stock_environment_through_contacts(name):
    config, random = EnvConfig(id=f"Fetch{name}-v4"), np.random.default_rng(0)
    stock, fast = (
        [make_gymnasium(config, training=training) for _ in range(3)] for training in (False, True)
    )
    seen = starts = [environment.reset(seed=seed)[0] for seed, environment in enumerate(stock)]
    for seed, environment in enumerate(fast):
        environment.reset(seed=seed)
    # With the goal at the start, both success and failure occur.
    for start, environment, twin in zip(starts, stock, fast, strict=True):
        environment.unwrapped.goal = twin.unwrapped.goal = start["achieved_goal"].copy()
    batch, successes = [environment.unwrapped for environment in fast[1:]], set()
    for _ in range(50):
        actions = random.uniform(-1, 1, (3, 4)).astype(np.float32)
        actions[:, :3] += [15 * (row["achieved_goal"] - row["observation"][:3]) for row in seen]
        # The first steps on its own.
        batch[0].step_together(batch, actions[1:])
        expected = [
            environment.step(action) for environment, action in zip(stock, actions, strict=True)
        ]
        for environment, action, (observation, *rest) in zip(fast, actions, expected, strict=True):
            found, *found_rest = environment.step(action)
            assert found_rest == [pytest.approx(rest[0], rel=0, abs=1e-9), *rest[1:]]
            for key, values in observation.items():
                np.testing.assert_allclose(found[key], values, rtol=0, atol=1e-9)
        seen = [observation for observation, *_ in expected]
        successes |= {info["is_success"] for *_, info in expected}
    assert successes == {0, 1}
    moves = [
        end["achieved_goal"] - start["achieved_goal"]
        for start, end in zip(starts, seen, strict=True)
    ]
    assert np.linalg.norm(moves, axis=1).sum() > 0.1


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Hopper", {}),
        ("Hopper", {"healthy_state_range": (-14, 20), "terminate_when_unhealthy": False}),
        ("Walker2d", {"exclude_current_positions_from_observation": False, "frame_skip": 6}),
        ("HalfCheetah", {"forward_reward_weight": 2, "ctrl_cost_weight": 0.3}),
    ],
)
def test_a_fast_runner_gives_exactly_what_the_stock_one_does(name, options):
    config, random = EnvConfig(id=f"{name}-v5", kwargs=options), np.random.default_rng(0)
    stock, fast = (
        [make_gymnasium(config, training=training) for _ in range(3)] for training in (False, True)
    )
    for seed, environment in enumerate(stock + fast):
        environment.reset(seed=seed % 3)
        # Faster than the most that some of them show.
        environment.unwrapped.data.qvel[[0, 1]] = (-1) ** (seed % 3) * 15, 2
    batch, survivals = [environment.unwrapped for environment in fast[1:]], set()
    for _ in range(60):
        actions = random.choice([-1, 0.3, 1], (3, *stock[0].action_space.shape)).astype(np.float32)
        # The first steps on its own.
        batch[0].step_together(batch, actions[1:])
        for environment, twin, action in zip(stock, fast, actions, strict=True):
            (seen, *rest), (found, *found_rest) = environment.step(action), twin.step(action)
            assert (found.tolist(), found_rest) == (seen.tolist(), rest)
            survivals.add(rest[-1].get("reward_survive"))
    assert survivals == ({None} if name == "HalfCheetah" else {0, 1})


@pytest.mark.parametrize("wrapped", [None, "in the config", "in the registry"])
def test_training_steps_in_fast_batches_unless_there_is_a_wrapper(monkeypatch, wrapped):
    name = "gymnasium.wrappers:RecordEpisodeStatistics"
    if wrapped == "in the registry":
        added = (WrapperSpec("RecordEpisodeStatistics", name, {}),)
        spec = replace(find_spec("FetchReach-v4"), additional_wrappers=added)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    wrappers = [{"name": name}] if wrapped == "in the config" else []
    trainer = make_trainer(small_config("FetchReach-v4", {"env.wrappers": wrappers}))
    original, sizes = FastFetchReach.step_together, []

    def counted(copies, actions):
        sizes.append(len(copies))
        original(copies, actions)

    monkeypatch.setattr(FastFetchReach, "step_together", staticmethod(counted))
    trainer.step()
    assert sizes == ([] if wrapped else [trainer.time])


def test_the_scene_lets_a_cube_be_grasped_and_stacked():
    scene = FetchMultiTask(task="stack")
    observation, _ = scene.reset(seed=0)
    cube, goal = observation["achieved_goal"][3:6], observation["desired_goal"][3:6]
    above = np.array([0, 0, 0.05])
    waypoints = [
        (cube + above, 1),
        (cube, 1),
        (cube, -1),
        (goal + above, -1),
        (goal, -1),
        (goal, 1),
    ]
    rewards = []
    for position, opening in waypoints:
        for _ in range(8):
            action = np.append(15 * (position - observation["achieved_goal"][:3]), opening)
            observation, reward, *_ = scene.step(action)
            rewards.append(reward)
    assert (rewards[24], rewards[-1]) == (-1, 0)


def test_push_and_pick_and_place_differ_only_in_their_goals():
    scene = FetchMultiTask()
    in_the_air = {
        task: np.mean(
            [
                scene.reset(seed=seed, options={"task": task})[0]["desired_goal"][5] > 0.425
                for seed in range(200)
            ]
        )
        for task in ("push", "pick-and-place")
    }
    assert in_the_air == pytest.approx({"push": 0, "pick-and-place": 0.5}, abs=0.1)
    assert scene.goal_tasks["push"] == scene.goal_tasks["pick-and-place"]


def test_distractor_cubes_move_whatever_the_robot_does():
    scene, ends = FetchMultiTask(distractors=3), []
    for action in (np.zeros(4), np.array([1, 0, 0, 0])):
        start = scene.reset(seed=0)[0]["achieved_goal"]
        ends.append([scene.step(action)[0] for _ in range(50)][-1]["achieved_goal"])
    np.testing.assert_equal(ends[0][9:], ends[1][9:])
    assert np.abs(ends[0][9:] - start[9:]).max() > 0.05
    assert ends[1][0] < ends[1][9::3].min() - 0.1


def test_two_links_move_as_in_reacher_v5():
    ours, stock = PlanarReacher(), gymnasium.make("Reacher-v5").unwrapped
    ours.reset(seed=0)
    stock.reset(seed=0)
    stock.set_state(np.zeros(4), np.zeros(4))
    for action in np.random.default_rng(0).uniform(-0.3, 0.3, (10, 2)):
        ours.step(action)
        stock.step(action)
    np.testing.assert_allclose(ours.data.qpos, stock.data.qpos[:2], atol=1e-3)


@pytest.mark.parametrize("links", [1, 2, 5])
def test_the_reacher_starts_straight_with_a_goal_in_reach(links):
    reacher = PlanarReacher(links)
    starts = [reacher.reset(seed=seed)[0] for seed in range(20)]
    goals = np.array([start["desired_goal"] for start in starts])
    assert starts[0]["achieved_goal"] == pytest.approx([0.2, 0])
    assert len(np.unique(goals, axis=0)) == 20
    assert np.linalg.norm(goals, axis=1).max() <= 0.2 + 1e-9
    fixed = PlanarReacher(links, goal=[0.1, 0.1]).reset(seed=3)[0]["desired_goal"]
    assert fixed.tolist() == [0.1, 0.1]


@pytest.mark.parametrize("name", ["Reach", "ReachDense"])
def test_the_fast_stepper_gives_a_batch_exactly_the_stock_rewards(name):
    config = EnvConfig(id=f"Fetch{name}-v4")
    achieved, desired = np.random.default_rng(0).normal(0, 0.03, (2, 100, 3))
    stock, fast = (
        make_gymnasium(config, training=training).unwrapped.compute_reward(achieved, desired, {})
        for training in (False, True)
    )
    assert len(set(stock)) > 1
    np.testing.assert_array_equal(fast, stock, strict=True)
