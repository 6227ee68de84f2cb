"""A scene's delay, its tracker's noise and its joints' offsets."""

import shutil

import numpy as np
import pytest

import goalrl
from goalrl.evaluation import evaluator
from helpers import SMALL, TESTS
from scene_models import ARM, EXACT, GANTRY, PUSH, REACH, changed, make

BRIEF = SMALL | {"train.steps": 240, "eval.episodes": 0, "env.max_episode_steps": 5}


def only(**amounts):
    return {"randomize": EXACT["randomize"] | amounts}


def entry(scene, observation, name):
    return observation["observation"][scene.observation_names[name]]


def test_the_defaults_follow_the_period_and_the_tolerance():
    usual = make(ARM, **PUSH).unwrapped.settings.randomize
    assert usual.ranges.keys() == {"delay", "position_noise", "joint_offset"}
    assert (usual.delay, usual.position_noise) == ((0, 0.1), (0, 0.005))
    fine = make(ARM, **PUSH, tolerance=0.01, control_period=0.04).unwrapped.settings.randomize
    assert (fine.delay, fine.position_noise) == ((0, 0.08), (0, 0.0033))
    assert 0 < fine.joint_offset[1] < usual.joint_offset[1]
    # It has neither an object nor a hinge.
    assert make(GANTRY, move="carriage").unwrapped.settings.randomize.ranges.keys() == {"delay"}


@pytest.mark.parametrize("periods", [0.4, 1, 2.6])
def test_a_delayed_robot_makes_the_same_motion_later(periods):
    def path(delay):
        """The position after each physics step, once the arm has settled."""
        scene = make(ARM, **REACH, control_period=0.1, **only(delay=delay)).unwrapped
        scene.reset(seed=0)
        for _ in range(10):
            scene.step(np.zeros(3))
        rows = []
        for action in ([0.5, 0, 0], [0, -0.3, 0], *[[0, 0, 0]] * 4):
            scene.step(np.array(action))
            rows += scene._physics.qpos[:, :3].tolist()
        return np.array(rows), round(delay / scene.model.opt.timestep)

    (prompt, _), (late, shift) = path(0), path(0.1 * periods)
    np.testing.assert_allclose(late[shift:], prompt[:-shift], atol=1e-5)
    assert np.abs(late - prompt).max() > 1e-3


def test_noise_and_a_bias_are_on_the_observation_and_not_on_the_achieved_goal():
    scene, errors = make(GANTRY, move="puck", **only(position_noise=0.004)).unwrapped, []
    for seed in range(20):
        scene.reset(seed=seed)
        for _ in range(20):
            observation, *_ = scene.step(np.zeros(2))
            true = scene.data.site("goalrl/body/puck").xpos
            assert observation["achieved_goal"].tolist() == true.tolist()
            sensed, tool = (
                entry(scene, observation, f"{name}.position") for name in ("puck", "tool")
            )
            assert entry(scene, observation, "puck.from_tool") == pytest.approx(sensed - tool)
            errors.append(sensed - true)
    errors = np.reshape(errors, (20, 20, 3))
    assert errors.std(axis=1, ddof=1).mean() == pytest.approx(0.004, rel=0.1)
    assert errors.mean(axis=1).std() == pytest.approx(0.004 * np.sqrt(1 / 3 + 1 / 20), rel=0.2)


def test_with_joint_offsets_the_tool_is_not_where_the_encoders_say():
    exact, scene = (make(ARM, **REACH, **only(joint_offset=most)).unwrapped for most in (0, 0.02))
    zeros, errors = scene.model.qpos0.copy(), []
    for seed in range(10):
        first, _ = scene.reset(seed=seed)
        start = exact.reset(seed=seed)[0]
        assert first["achieved_goal"] == pytest.approx(start["achieved_goal"])
        assert first["desired_goal"].tolist() == start["desired_goal"].tolist()
        observation, *_ = scene.step(np.zeros(3))
        assert observation["achieved_goal"] == pytest.approx(first["achieved_goal"], abs=2e-3)
        errors.append(entry(scene, observation, "tool.position") - observation["achieved_goal"])
        assert scene.model.qpos0.tolist() == zeros.tolist()
    assert 0.003 < np.linalg.norm(errors, axis=1).mean() < 0.02


def test_a_seed_gives_the_same_episode_whatever_came_before():
    scene = make(ARM, **PUSH, randomize={"mass": [0.5, 2]}).unwrapped

    def played(seed):
        scene.reset(seed=seed)
        return [scene.step(np.array([1, -0.5]))[0]["observation"].tolist() for _ in range(3)]

    assert played(0) != played(1) != played(0) == played(0)


def test_damping_also_scales_that_of_actuators(tmp_path):
    file = changed(GANTRY, tmp_path, '<velocity name="x"', '<velocity damping="3" name="x"')
    scene = make(file, move="carriage", randomize={"damping": [2, 2]}).unwrapped
    assert scene.model.actuator_damping[0] == pytest.approx(6)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"delay": 67}, "scene.randomize.delay = 67: input should be less than or equal to 5"),
        ({"position_noise": -0.001}, "greater than or equal to 0"),
        ({"joint_offset": [0.02, 0.01]}, "Put the lower number first"),
    ],
)
def test_bad_amounts_are_refused(setting, message):
    with pytest.raises(goalrl.InputError, match=message):
        goalrl.load_config(GANTRY, {"scene.move": "puck", "scene.randomize": setting})


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy")
    goalrl.train(goalrl.load_config(GANTRY, BRIEF | {"scene.move": "puck"}), folder)
    return folder


def test_no_action_depends_on_the_true_position(noisy):
    policy, scene = goalrl.load_policy(noisy), make(GANTRY, move="puck")
    observation, _ = scene.reset(seed=0)
    moved = observation | {"achieved_goal": observation["achieved_goal"] + 0.05}
    for task in ("puck", "approach-puck"):
        assert policy(observation, task).tolist() == policy(moved, task).tolist()


def test_evaluation_reports_success_across_delay_and_noise(goalrl_command, noisy):
    ranges = goalrl.evaluate(goalrl.load_policy(noisy), episodes=5).ranges
    noises = [level["factor"] for level in ranges["position_noise"]]
    assert noises == pytest.approx(np.linspace(0, 0.005, 5))
    assert "success rate by delay (s)" in goalrl_command("eval", noisy, "--episodes=1")[1]


def test_a_policy_that_learned_without_noise_is_not_shown_the_truth_under_noise(
    tmp_path, monkeypatch
):
    config = goalrl.load_config(GANTRY, BRIEF | {"scene": {"move": "puck"} | EXACT})
    policy, acting = goalrl.train(config, tmp_path).policy, []
    adapt = evaluator.with_sensed_goal
    monkeypatch.setattr(
        evaluator, "with_sensed_goal", lambda *given: acting.append(adapt(*given)) or acting[-1]
    )
    goalrl.evaluate(policy, episodes=1, overrides={"scene.randomize.position_noise": 0.005})
    observation, _ = make(GANTRY, move="puck").reset(seed=0)
    moved = observation | {"achieved_goal": observation["achieved_goal"] + 0.05}
    assert acting[0](observation).tolist() == acting[0](moved).tolist()
    assert policy(observation).tolist() != policy(moved).tolist()


def test_a_run_of_0_2_has_none_and_its_command_still_resumes_it(tmp_path):
    folder = shutil.copytree(TESTS / "fixtures" / "runs-7" / "ddpg-scene", tmp_path / "run")
    shutil.unpack_archive(next(folder.glob("model-*.zip")), tmp_path / "model")
    given = {"scene.move": "palm", "env.max_episode_steps": 7, "train.steps": 92}
    given["self_imitation.capacity"] = 60
    config = goalrl.load_config(next((tmp_path / "model").rglob("arm.xml")), given)
    scene = goalrl.train(config, folder, resume=True).policy.env_config.scene
    assert not scene.randomize.ranges
    assert (scene.observe[0], scene.tool_step) == ("all_joints.position", 0.064)
