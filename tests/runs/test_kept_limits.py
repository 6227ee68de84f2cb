"""What bounded a robot in one run bounds it in all that is done with that run."""

import gymnasium
import pytest

import goalrl
from goalrl.config.targets import changed_env_config, read_env_config
from helpers import ROOT, SMALL, set_flags, small_config
from limited_robots import Gentle, Noting, largest_command

ROBOT, ARM = "limited_robots:Noting-v0", ROOT / "examples" / "arm.xml"
BRIEF = {"train.steps": 150, "eval.episodes": 1}
LIMITS = {
    "env.wrappers": [{"name": "limited_robots:Gentle"}],
    "env.kwargs.effort_cost": 0.01,
    "env.max_episode_steps": 10,
    "env.one_instance": True,
    "env.action_high": 0.5,
    "exploration.noise": 0.05,
    "exploration.random_actions": 0.0,
}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def gentle(tmp_path_factory):
    """A run's folder, and the largest command that reached its robot."""
    Noting.commands.clear()
    result = goalrl.train(small_config(ROBOT, BRIEF, LIMITS), tmp_path_factory.mktemp("gentle"))
    return result.folder, largest_command()


@pytest.mark.parametrize(
    "command",
    [
        ["train", ROBOT, "--init={}", "--out=new", *set_flags(SMALL | BRIEF)],
        ["train", "limited_robots:Noting-v1", "--init={}", "--out=new", *set_flags(SMALL | BRIEF)],
        ["train", ROBOT, "--init={}/policy-best.safetensors", *set_flags(SMALL | BRIEF)],
        ["eval", "{}", "--env=limited_robots:Noting-v1", "--episodes=5", "--action-noise=1"],
        ["eval", "{}", "--trust-code", "--set=env.kwargs.effort_cost=0", "--episodes=5"],
        ["demos", "record", ROBOT, "--expert={}", "--episodes=5", "--noise=1", "--out=demos"],
    ],
)
def test_no_command_is_larger_than_in_the_old_run(goalrl_command, gentle, command):
    folder, largest = gentle
    Noting.commands.clear()
    code, _, errors = goalrl_command(*(word.replace("{}", str(folder)) for word in command))
    assert code == 0, errors
    assert 0 < largest_command() <= 1.1 * largest < 0.2


def test_fine_tuning_keeps_every_limit_and_changes_only_the_one_that_is_named(gentle):
    old, start = goalrl.load_config(gentle[0] / "config.toml"), {"init.run": str(gentle[0])}
    same = goalrl.load_config(ROBOT, start)
    assert (same.env, same.exploration.noise, same.exploration.random_actions) == (old.env, 0.05, 0)
    longer = goalrl.load_config(ROBOT, start | {"env.max_episode_steps": 12})
    assert longer.env == old.env.model_copy(update={"max_episode_steps": 12})


def test_what_is_cleared_by_name_stays_so_when_the_config_is_read_again(tmp_path):
    limits = {"env.kwargs.effort_cost": 0.01, "env.control_period": 0.001, "train.steps": 20}
    limits["env.wrappers"] = LIMITS["env.wrappers"]
    goalrl.train(small_config(ROBOT, BRIEF, limits), tmp_path / "old")
    cleared = {"env.kwargs": {}, "env.wrappers": [], "env.control_period": "none"}
    config = goalrl.load_config(ROBOT, {"init.run": str(tmp_path / "old")} | cleared)
    (tmp_path / "again.toml").write_text(config.to_toml())
    for env in (config.env, goalrl.load_config(tmp_path / "again.toml").env):
        assert (env.kwargs, env.wrappers, env.control_period) == ({}, (), None)


def test_an_object_gets_the_wrappers_once_they_are_trusted(gentle):
    robot, start = gymnasium.make(ROBOT), {"init.run": str(gentle[0]), "env.kwargs": {}}
    with pytest.raises(goalrl.InputError, match="would import 'limited_robots'"):
        goalrl.load_config(robot, start)
    config = goalrl.load_config(robot, start | {"init.trust_code": True})
    assert [wrapper.name for wrapper in config.env.wrappers] == ["limited_robots:Gentle"]


def test_a_wrapper_inside_an_object_is_not_lost(tmp_path):
    run = goalrl.train(small_config(Gentle(gymnasium.make(ROBOT)), BRIEF), tmp_path / "run").folder
    policy, bare, start = goalrl.load_policy(run), gymnasium.make(ROBOT), {"init.run": str(run)}
    Noting.commands.clear()
    for attempt in (
        lambda: goalrl.load_config(ROBOT, start),
        lambda: goalrl.resume(run, steps=200, env=bare),
        lambda: goalrl.evaluate(policy, ROBOT),
        lambda: goalrl.export(policy, tmp_path / "policy.onnx"),
    ):
        with pytest.raises(goalrl.InputError, match="learned under the wrapper Gentle"):
            attempt()
    with pytest.raises(goalrl.InputError, match=r"it has env\.inner_wrappers"):
        goalrl.train(small_config(bare, BRIEF, {"train.steps": 200}), run, resume=True)
    assert not Noting.commands
    goalrl.train(small_config(gymnasium.make(ROBOT), BRIEF), plain := tmp_path / "plain")
    Noting.commands.clear()
    with pytest.raises(goalrl.InputError, match=r"it has env\.inner_wrappers = \[\]"):
        goalrl.train(small_config(Gentle(bare), BRIEF, {"train.steps": 200}), plain, resume=True)
    assert not Noting.commands
    goalrl.evaluate(policy, Gentle(bare), episodes=1)
    goalrl.evaluate(policy, ROBOT, episodes=1, overrides={"env.wrappers": LIMITS["env.wrappers"]})
    assert largest_command() <= 0.1
    assert goalrl.load_config(ROBOT, start | {"env.inner_wrappers": []}).env.inner_wrappers == ()


def test_the_empty_defaults_of_a_full_config_clear_nothing(gentle, tmp_path):
    (full := tmp_path / "full.toml").write_text(small_config(ROBOT).to_toml())
    stored = goalrl.load_policy(gentle[0]).env_config
    tuned = goalrl.load_config(full, {"init.run": str(gentle[0]), "train.environments": 1}).env
    for env in (tuned, read_env_config(str(full), {}, stored)):
        assert (env.wrappers, env.kwargs) == (stored.wrappers, stored.kwargs)


def test_a_recipe_does_not_undo_what_the_user_changed_in_it(tmp_path):
    changed = {"env.kwargs.goal": [0.0, 0.1], "env.max_episode_steps": 20, "train.steps": 4}
    goalrl.train(small_config("reacher-2-links", BRIEF, changed), tmp_path)
    env = goalrl.load_config("reacher-2-links", {"init.run": str(tmp_path)}).env
    assert (env.kwargs["goal"], env.max_episode_steps) == ([0.0, 0.1], 20)


def test_another_recipe_replaces_the_choices_of_the_first():
    stored = read_env_config("striker-human", {"env.max_episode_steps": 5}, None)
    env = read_env_config("striker-robot", {}, stored)
    assert (env.kwargs["body"], env.max_episode_steps) == ("robot", 5)


@pytest.mark.slow
def test_a_scene_keeps_its_speed(tmp_path):
    def peak_speed(result):
        motion = goalrl.evaluate(result.policy, episodes=5, action_noise=1).motion
        return max(motion["peak_joint_speeds"].values())

    slow = {"scene.tool": "palm", "scene.tool_step": 0.02, "scene.control_period": 0.4}
    slow |= {"scene.control": "tool", "scene.randomize.mass": [0.5, 2], "env.max_episode_steps": 8}
    old = goalrl.train(small_config(ARM, BRIEF, slow), tmp_path / "old")
    start = {"init.run": str(old.folder)}
    new = goalrl.train(small_config(ARM, BRIEF, start), tmp_path / "new")
    assert new.policy.env_config.scene == old.policy.env_config.scene
    assert peak_speed(new) == pytest.approx(peak_speed(old), rel=0.1)

    cleared = small_config(ARM, start, {"scene.tool_step": 0.01, "scene.randomize.mass": "none"})
    (tmp_path / "again.toml").write_text(cleared.to_toml())
    scene = goalrl.load_config(tmp_path / "again.toml").scene
    assert (scene.tool_step, scene.control_period, scene.randomize.mass) == (0.01, 0.4, None)


@pytest.mark.slow
def test_a_resized_object_rests_on_the_floor_and_the_other_settings_stay():
    stored = read_env_config(str(ARM.with_name("push.toml")), {}, None)
    larger = {"scene.objects.cube.size": 0.04}
    for env in (changed_env_config(stored, larger), read_env_config(str(ARM), larger, stored)):
        scene = env.scene
        assert scene.start_low == (*stored.scene.start_low[:2], 0.04)
        assert scene.goal_high == (*stored.scene.goal_high[:2], 0.04)
        changed = {key for key, value in scene if value != getattr(stored.scene, key)}
        assert changed == {"objects", "start_low", "start_high", "goal_low", "goal_high"}
