"""The named entries of a scene's observation, and the relay that it publishes."""

import gymnasium
import mujoco
import numpy as np
import pytest

import goalrl
from goalrl.runs.formats.version_7 import migrate_config
from helpers import SMALL
from scene_models import ARM, CUBE, EXACT, GANTRY, PUSH, ROVER, changed, make

BRIEF = SMALL | {"train.steps": 240, "eval.episodes": 0, "scene.move": "puck"}


def entries(scene, observation):
    return {name: observation["observation"][at] for name, at in scene.observation_names.items()}


def test_at_the_tool_the_task_is_observed_and_no_joint():
    objects = CUBE | {"can": {"shape": "cylinder", "size": [0.025, 0.025]}}
    scene = make(ARM, tool="palm", objects=objects, **EXACT).unwrapped
    scene.reset(seed=0)
    before = entries(scene, scene.step(np.array([0.5, -0.25]))[0])
    seen = entries(scene, scene.step(np.array([-3.0, 0.75]))[0])
    tool, cube, can = (
        scene.data.site(f"goalrl/{name}").xpos for name in ("tool", "body/cube", "body/can")
    )
    expected = {
        "tool.position": tool,
        "tool.move": tool - before["tool.position"],
        "cube.position": cube,
        "cube.from_tool": cube - tool,
        "can.position": can,
        "can.from_tool": can - tool,
        "can.from_cube": can - cube,
        "action.last": [-1, 0.75],
        "action.before_last": [0.5, -0.25],
    }
    assert set(seen) == {*expected, "cube.yaw", "tool.lead"}
    for name, values in expected.items():
        assert seen[name] == pytest.approx(values), name
    first = entries(scene, scene.reset(seed=1)[0])
    assert not np.any([*first["tool.move"], *first["action.last"], *first["action.before_last"]])


@pytest.mark.parametrize(("size", "period"), [(0.025, np.pi / 2), ([0.03, 0.02, 0.02], np.pi)])
def test_yaw_is_observed_modulo_the_objects_symmetry(size, period):
    scene = make(ARM, tool="palm", objects={"cube": {"size": size}}, **EXACT).unwrapped

    def observed(yaw):
        scene.data.qpos[-4:] = np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)
        mujoco.mj_kinematics(scene.model, scene.data)
        return entries(scene, scene.observe())["cube.yaw"]

    assert observed(0.3 + period) == pytest.approx(observed(0.3))
    assert observed(0.3 + period / 2) == pytest.approx(-observed(0.3))
    assert np.linalg.norm(observed(0.3)) >= 0.999


@pytest.mark.parametrize("control", ["tool", "joints"])
def test_no_entry_or_sensor_has_an_objects_velocity(tmp_path, control):
    sensors = '<sensor><framelinvel objtype="body" objname="puck"/><jointvel joint="x"/></sensor>'
    file = changed(GANTRY, tmp_path, "</mujoco>", f"{sensors}</mujoco>")
    scene = make(file, move="puck", control=control).unwrapped
    before = scene.reset(seed=0)[0]["observation"]
    scene.data.qvel[scene.model.dof_bodyid == scene.model.body("puck").id] = 1
    mujoco.mj_forward(scene.model, scene.data)
    assert scene.observe()["observation"].tolist() == before.tolist()
    assert len(scene.observation_names.get("sensors", ())) == (control == "joints")


def test_a_driven_gripper_is_observed():
    driven = ["pan", "shoulder", "elbow", "pitch", "roll", "gripper"]
    scene = make(ARM, **PUSH | EXACT, actuators=driven).unwrapped
    opened = entries(scene, scene.reset(seed=0)[0])["gripper.opening"]
    for _ in range(6):
        observation, *_ = scene.step(-np.eye(scene.action_space.shape[0])[-1])
    assert entries(scene, observation)["gripper.opening"] < opened - 0.02


def test_a_migrated_scene_observes_all_joints_and_each_pose():
    given = {"move": "base", "tool": "base", "objects": CUBE}
    tables = {"env": {"id": "goalrl/Scene-v0"}, "scene": given, "train": {}, "demos": {}}
    tables["learner"] = {}
    scene = make(ROVER, **migrate_config(tables)["scene"]).unwrapped
    scene.reset(seed=0)
    observation, data = scene.step(np.array([1, 0.5]))[0]["observation"], scene.data
    base, cube = data.site("goalrl/tool"), data.site("goalrl/body/cube")
    poses = [base.xpos, base.xmat[:6], cube.xpos, cube.xpos - base.xpos, cube.xmat[:6]]
    assert observation.tolist() == np.concatenate([data.qvel, *poses, data.sensordata[:2]]).tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scene.observe": ["puck.positon"]}, "unknown entry 'puck.positon'. Near names: 'puck.po"),
        ({"scene.observe": ["puck.pose", "puck.position"]}, "has 'puck.position' twice"),
        ({"parts.it.observation": "tool.postion"}, "part 'it'.* no entry .*'tool.position'"),
        ({"parts.it.observation": "tool.position[3]"}, "not among the 3 entries"),
        ({"parts.it.goal": "tool.position"}, "the goal has no entry 'tool.position'"),
    ],
)
def test_bad_names_are_refused(settings, message):
    with pytest.raises(goalrl.InputError, match=message):
        goalrl.load_config(GANTRY, BRIEF | settings)


def test_a_config_takes_names_for_indices(tmp_path):
    names = make(GANTRY, move="puck").unwrapped.observation_names
    declared = {
        "parts.hand.observation": "tool.position[:2]",
        "parts.under.goal": ["puck.position[0]", 1],
        "tasks.follow": {"parts": ["hand"], "toward": ["under"]},
        "learner.critic": "decomposed",
        "learner.critic_groups": [["tool.position", "tool.move[1]"], ["puck.position"]],
    }
    config = goalrl.load_config(GANTRY, BRIEF | declared)
    first = (*names["tool.position"], names["tool.move"][1])
    assert config.learner.critic_groups == (first, tuple(names["puck.position"]))
    parts = goalrl.train(config, tmp_path).policy.env_spec.tasks.parts
    assert list(parts["hand"].observation) == names["tool.position"][:2]
    assert parts["under"].goal == (0, 1)


def test_the_relay_takes_no_random_steps_and_brings_its_settings(tmp_path):
    goalrl.train(goalrl.load_config(GANTRY, BRIEF), tmp_path)
    config = goalrl.load_config(tmp_path / "config.toml")
    assert config.relay.discovery_steps == 0
    assert config.parts["effector-puck"].observation == ("tool.position",)
    assert config.tasks[config.tasks["puck"].guide].toward == ("puck",)
    assert (config.replay.mirror_steps, config.train.updates_per_step) == (50_000, 1)
    assert (config.learner.discount, config.exploration.max_episode_steps) == (0.9, 30)


@pytest.mark.parametrize(("friction", "coasts"), [(0.5, False), (0.002, True)])
def test_only_a_slippery_object_coasts(friction, coasts):
    scene = make(ARM, tool="palm", objects={"it": {"size": 0.025, "friction": friction}}).unwrapped
    assert scene.goal_effectors()["it"]["coasts"] is coasts


class Shifted(gymnasium.ObservationWrapper):
    """It puts a number in front of the observation, so that the scene's names no longer hold."""

    def __init__(self, env):
        super().__init__(env)
        size = env.observation_space["observation"].shape[0] + 1
        longer = {"observation": gymnasium.spaces.Box(-np.inf, np.inf, (size,), float)}
        self.observation_space = gymnasium.spaces.Dict(env.observation_space.spaces | longer)

    def observation(self, observation):
        return observation | {"observation": np.append(1, observation["observation"])}


def test_under_a_wrapper_that_moves_the_entries_the_relay_is_discovered(tmp_path):
    settings = {key: value for key, value in BRIEF.items() if key != "scene.move"}
    config = goalrl.load_config(lambda: Shifted(make(GANTRY, move="puck")), settings)
    with pytest.warns(UserWarning, match="random steps that look for an end effector"):
        goalrl.train(config, tmp_path)


@pytest.mark.parametrize("common", [True, False])
def test_an_objects_height_in_the_goal_is_scaled_like_its_x_and_y(tmp_path, common):
    given = {} if common else {"learner.common_goal_scale": False}
    policy = goalrl.train(goalrl.load_config(GANTRY, BRIEF | given), tmp_path).policy
    # The gap between the desired and the achieved goal is last, and begins with the puck's.
    x, y, z = policy.encoder.normalizer.scale[-policy.env_spec.tasks.goal_size :][:3].tolist()
    assert x == y == z > 0 if common else z > 5 * max(x, y)
