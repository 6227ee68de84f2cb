import subprocess
import sys

import gymnasium
import mujoco
import numpy as np
import pytest

import goalrl
from goalrl.core.data import Ending
from goalrl.datasets.conversion import DemonstrationConverter
from goalrl.environments.benchmarks import find_benchmark
from helpers import small_config

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")
MAZE, CUBE = "ogbench:pointmaze-medium-v0", "ogbench:cube-single-v0"
OTHERS = ["antmaze-teleport", "antsoccer-arena", "humanoidmaze-medium"]
OTHERS += ["cube-double", "scene", "puzzle-3x3"]
EVERY_KIND = [MAZE, CUBE] + [
    pytest.param(f"ogbench:{name}-v0", marks=pytest.mark.slow) for name in OTHERS
]


def adapted(target, **options):
    return gymnasium.make(find_benchmark(target), **options).unwrapped


def move_to_goal(task):
    """Put everything at the targets that the benchmark itself holds."""
    simulator, data = task.simulator, task.data
    if hasattr(simulator, "set_agent_ball_xy"):
        simulator.set_agent_ball_xy(data.qpos[:2], simulator.cur_goal_xy)
    elif hasattr(simulator, "set_xy"):
        simulator.set_xy(np.array(simulator.cur_goal_xy))
    for cube, marker in enumerate(getattr(simulator, "_cube_target_mocap_ids", ())):
        data.joint(f"object_joint_{cube}").qpos[:3] = data.mocap_pos[marker]
    if hasattr(simulator, "_target_button_states"):
        simulator._cur_button_states = simulator._target_button_states.copy()
    for name in ("drawer", "window"):
        if hasattr(simulator, f"_target_{name}_pos"):
            data.joint(f"{name}_slide").qpos = getattr(simulator, f"_target_{name}_pos")
    mujoco.mj_forward(simulator.model, data)


@pytest.mark.parametrize("target", EVERY_KIND)
def test_the_goal_is_met_exactly_when_the_benchmark_says_so(target):
    task = adapted(target, task_id=2)
    task.reset(seed=0)
    idle = np.zeros(task.action_space.shape)
    assert task.step(idle)[1:3] == (-1, False)
    move_to_goal(task)
    assert task.step(idle)[1:3] == (0, True)


@pytest.mark.parametrize("target", EVERY_KIND)
def test_it_passes_the_checks_and_leaves_numpys_global_generator_alone(target):
    before = np.random.get_bit_generator()
    findings = goalrl.check_env(target, steps=20, overrides={"env.max_episode_steps": 10})
    assert {finding.level for finding in findings.values()} == {"ok"}
    assert np.random.get_bit_generator() is before


def test_episodes_draw_from_the_five_evaluation_goals():
    task = adapted(CUBE)
    goals = {task.reset(seed=seed)[0]["desired_goal"].round(3).tobytes() for seed in range(30)}
    stated = {info["goal_xyzs"].tobytes() for info in task.simulator.task_infos}
    assert len(goals) == len(stated)


@pytest.fixture
def dataset(tmp_path):
    """This has the benchmark's layout: a row for every state, and a flag on an episode's last."""
    maze, rows = adapted(MAZE), []
    for seed in range(3):
        observation = maze.reset(seed=seed)[0]
        for step, action in enumerate(np.random.default_rng(seed).uniform(-1, 1, (21, 2))):
            rows.append((observation["observation"], action, step == 20, maze.data.qpos.copy()))
            observation = maze.step(action)[0]
    columns = dict(
        zip(("observations", "actions", "terminals", "qpos"), zip(*rows, strict=True), strict=True)
    )
    np.savez_compressed(path := tmp_path / "pointmaze-medium-navigate-v0.npz", **columns)
    return path


def test_its_dataset_files_train_offline_and_their_ends_are_no_crashes(
    dataset, tmp_path, monkeypatch
):
    read, convert = [], DemonstrationConverter._convert_block

    def noting(self, block):
        read.extend(episodes := list(convert(self, block)))
        return iter(episodes)

    monkeypatch.setattr(DemonstrationConverter, "_convert_block", noting)
    settings = {"demos.dataset": str(dataset), "train.offline": True, "train.updates": 5}
    settings |= {"eval.episodes": 1, "env.max_episode_steps": 30}
    goalrl.train(goalrl.load_config(MAZE, settings), tmp_path / "run")
    assert {len(episode) for episode in read} == {20}
    assert not any(episode.terminated or episode.ending is Ending.FAILURE for episode in read)
    np.testing.assert_equal(read[0].achieved, read[0].observations)


def test_a_run_opens_without_trust(tmp_path):
    brief = {"env.max_episode_steps": 20, "relay.discovery_steps": 0, "train.steps": 200}
    goalrl.train(small_config(MAZE, brief), tmp_path)
    policy = goalrl.load_policy(tmp_path)
    assert "ogbench" in policy.versions
    assert goalrl.evaluate(policy, episodes=1).episodes == 1


def test_an_unknown_name_lists_the_near_ones():
    with pytest.raises(goalrl.InputError, match="The nearest are cube-single-v0"):
        goalrl.load_config("ogbench:cube-single-play-v0")


def test_an_environment_that_hides_its_goal_in_info_is_told_so(tmp_path):
    def plain():
        find_benchmark(MAZE)
        return gymnasium.make("pointmaze-medium-v0", max_episode_steps=10)

    assert "has a goal in info['goal']" in goalrl.check_env(plain, steps=20)["spaces"].message
    with pytest.warns(UserWarning, match=r"has a goal in info\['goal'\]"):
        goalrl.train(small_config(plain, {"train.steps": 200}), tmp_path)


@pytest.mark.slow
def test_it_leaves_logging_unconfigured():
    script = f"import goalrl, logging; goalrl.load_config({CUBE!r}); print(logging.root.handlers)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
