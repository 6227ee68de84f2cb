import csv
import json
from collections import Counter

import numpy as np
import pytest
from metaworld import env_dict

import goalrl
from goalrl.core import extras
from goalrl_envs.benchmarks.meta_world import SIMULATOR_STEPS, MetaWorldTask, make_suite, make_task
from goalrl_envs.benchmarks.meta_world_goals import GOALS
from helpers import small_config

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")
REACH = {"env.kwargs.env_name": "reach-v3"}
# These stand for the kinds of goal: one axis, weights, a threshold and a further condition.
QUICK = ("door-open-v3", "peg-insert-side-v3", "hammer-v3", "assembly-v3")
# Meta-World's own reset shows this window closed, and this script fails if its actions are held.
TOUCHY = ("window-close-v3", "bin-picking-v3")


def play(environment, seed, act, **options):
    observation, _ = environment.reset(seed=seed, options=options)
    steps = []
    while not (steps and any(steps[-1][2:4])):
        steps.append(environment.step(act(observation)))
        observation = steps[-1][0]
    return steps


def test_every_task_has_a_goal():
    assert set(GOALS) == set(env_dict.ALL_V3_ENVIRONMENTS)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in GOALS]
)
def test_the_goal_is_met_exactly_when_the_benchmark_says_so(name):
    task = MetaWorldTask(name, action_repeat=1)
    episodes = [play(task, seed, task.scripted_expert().act) for seed in range(3)]
    assert any(steps[-1][4]["is_success"] for steps in episodes)
    for _, reward, terminated, _, info in (step for steps in episodes for step in steps):
        assert (reward == 0) == terminated == info["is_success"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in TOUCHY)) for name in GOALS]
)
def test_a_task_starts_unsolved_and_its_script_solves_it_with_held_actions(name):
    task = MetaWorldTask(name)
    start, info = task.reset(seed=0)
    assert task.compute_reward(start["achieved_goal"], start["desired_goal"], info) == -1
    episodes = (play(task, seed, task.scripted_expert().act) for seed in range(3))
    assert sum(steps[-1][4]["is_success"] for steps in episodes) >= 2


def test_asking_the_script_leaves_the_episode_as_it_was():
    asked, plain = (MetaWorldTask("push-v3") for _ in range(2))
    steps = play(asked, 0, lambda seen: 0 * asked.scripted_expert().act(seen) + 0.3)
    np.testing.assert_equal(steps, play(plain, 0, lambda _: np.full(4, 0.3, np.float32)))


def test_an_evaluation_takes_each_goal_equally_often(tmp_path):
    settings = REACH | {"env.kwargs.num_goals": 7, "env.max_episode_steps": 2, "train.steps": 8}
    policy = goalrl.train(small_config("Meta-World/MT1", settings), tmp_path / "run").policy
    goalrl.evaluate(policy, episodes=14, csv=tmp_path / "episodes.csv")
    rows = csv.DictReader((tmp_path / "episodes.csv").read_text().splitlines())
    task = MetaWorldTask("reach-v3", num_goals=7)
    goals = Counter(task.reset(seed=int(row["seed"]))[0]["desired_goal"][0] for row in rows)
    assert list(goals.values()) == [2] * 7


@pytest.mark.parametrize("repeat", [3, 4])
def test_an_episode_has_the_benchmarks_own_number_of_steps(repeat):
    task = MetaWorldTask("push-v3", action_repeat=repeat)
    steps = play(task, 0, lambda _: np.zeros(4))
    assert (len(steps), task.simulator.curr_path_length) == (task.step_limit, SIMULATOR_STEPS)
    settings = {"env.kwargs": {"env_name": "push-v3", "action_repeat": repeat}}
    assert goalrl.load_config("Meta-World/MT1", settings).env.max_episode_steps == len(steps)


def test_episodes_draw_from_a_fixed_set_of_goals_whatever_came_before():
    task, other = (MetaWorldTask("drawer-open-v3", num_goals=3) for _ in range(2))
    starts = [task.reset(seed=seed)[0] for seed in range(12)]
    assert len({start["desired_goal"].tobytes() for start in starts}) == 3
    np.testing.assert_equal(other.reset(seed=11)[0], starts[-1])


def test_the_dense_reward_is_the_benchmarks_and_a_success_lasts():
    task = make_task("reach-v3", reward="dense", action_repeat=2)
    steps = play(task, 0, task.scripted_expert().act)
    assert len(steps) == SIMULATOR_STEPS / 2
    # The benchmark gives 10 for each step at the goal.
    assert steps[0][1] < max(step[1] for step in steps) == pytest.approx(20)
    assert [steps[0][4]["is_success"], steps[-1][4]["is_success"]] == [False, True]


def test_a_suite_builds_only_the_tasks_that_are_played():
    suite = make_suite(10)
    assert list(suite.goal_tasks) == list(env_dict.MT10_V3)
    steps = play(suite, 0, suite.scripted_expert().act, task="window-open-v3")
    assert steps[-1][4]["is_success"]
    assert sum("simulator" in vars(task) for task in suite._members.values()) == 1


def test_its_script_is_an_expert_for_demonstrations(goalrl_command):
    task = "--set=env.kwargs.env_name=drawer-close-v3"
    code, _, error = goalrl_command(
        "demos",
        "record",
        "Meta-World/MT1",
        task,
        "--expert=scripted",
        "--episodes=2",
        "--out=demos",
    )
    assert code == 0, error
    assert json.loads(goalrl_command("demos", "show", "demos", "--json")[1])["success_rate"] == 1


@pytest.mark.slow
def test_reaching_is_learned_from_the_sparse_reward(tmp_path):
    config = goalrl.load_config("Meta-World/MT1", REACH | {"train.steps": 3000, "eval.episodes": 1})
    goalrl.train(config, tmp_path)
    assert goalrl.evaluate(goalrl.load_policy(tmp_path), episodes=20).success_rate >= 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:not learning")
@pytest.mark.parametrize("reward", ["sparse", "dense"])
def test_ten_tasks_train_one_policy(reward, tmp_path):
    brief = {"train.environments": 2, "eval": {"episodes": 1, "interval": 400}}
    config = small_config("Meta-World/MT10", brief, {"env.kwargs.reward": reward})
    assert list(goalrl.train(config, tmp_path).policy.tasks) == list(env_dict.MT10_V3)


@pytest.mark.parametrize(
    ("target", "settings", "cause"),
    [
        ("Meta-World/MT1", {}, "needs the name of a task"),
        ("Meta-World/MT1", {"env.kwargs.env_name": "pushh-v2"}, "The nearest are push-v3"),
        ("Meta-World/MT1", REACH | {"env.kwargs.reward": "shaped"}, "'sparse' or 'dense'"),
        ("Meta-World/MT10", {"env.kwargs.action_repeat": 0}, "at least 1"),
        ("Meta-World/MT1", REACH | {"env.kwargs.seed": -1}, "seed must be a whole number"),
        ("Meta-World/MT10", REACH, "For one of them, train on Meta-World/MT1"),
        ("cube-single-v0", {}, "write ogbench:cube-single-v0"),
        ("Meta-World/ML10-train", {}, "goalrl has Meta-World/MT1, Meta-World/MT10"),
    ],
)
def test_bad_input_is_named(target, settings, cause):
    with pytest.raises(goalrl.InputError, match=cause):
        goalrl.load_config(target, settings)


@pytest.mark.parametrize(
    ("target", "extra"), [("Meta-World/MT10", "metaworld"), ("ogbench:scene-v0", "ogbench")]
)
def test_a_benchmark_that_is_not_installed_names_its_extra(target, extra, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    with pytest.raises(goalrl.InputError, match=rf"\.\[{extra}\]"):
        goalrl.load_config(target)


def test_the_unadapted_environment_has_no_goals_and_takes_a_goal_wrapper():
    def plain():
        return MetaWorldTask("reach-v3").simulator

    assert goalrl.load_config(plain).learner.name == "sac"
    wrapper = {"name": "goalrl:GoalWrapper", "kwargs": {"entries": [0, 1, 2], "tolerance": 0.05}}
    assert goalrl.load_config(plain, {"env.wrappers": [wrapper]}).learner.name == "ddpg"
