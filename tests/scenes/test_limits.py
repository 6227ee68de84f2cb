"""Limits of speed and force hold in a scene's controller, and end an episode that breaks them."""

import math

import mujoco
import numpy as np
import pytest

import goalrl
from goalrl.cli.output import describe_details
from goalrl.core.errors import InputError
from goalrl.environments.make_env import make_gymnasium
from goalrl_envs.scene.inspect.kinematic_tree import KinematicTree
from goalrl_envs.scene.settings import SceneError
from helpers import small_config
from scene_models import ARM, EXAMPLES, GANTRY, PLANAR_ARM, PUSH, REACH, ROVER, changed, make

JOINTS = REACH | {"control": "joints"}
OFF = dict.fromkeys(("tool_speed", "joint_speed", "contact_force"), "off")
WALL = PUSH | {
    "avoid": "wall",
    "start_low": (0.47, -0.15),
    "start_high": (0.53, -0.11),
    "goal_low": (0.45, 0.1),
    "goal_high": (0.55, 0.18),
    "tolerance": 0.05,
}
# These servos are as stiff and weak as a hobby servo, so that they overshoot after a reversal.
STIFF = ('"900" biasprm="0 -900 -90"', '"9000" biasprm="0 -9000 -60"')


def with_geom(folder, geom):
    return changed(ARM, folder, "<worldbody>", f"<worldbody>{geom}")


def run(environment, act, seed=0):
    """Each step's info, and whether the last step terminated the episode."""
    (observation, _), infos = environment.reset(seed=seed, options={"watch": True}), []
    while True:
        observation, _, terminated, truncated, info = environment.step(act(observation))
        infos.append(info)
        if terminated or truncated:
            return infos, terminated


def bang_bang(environment):
    random, action = np.random.default_rng(0), np.ones(environment.action_space.shape)

    def act(_):
        action[random.random(len(action)) < 0.3] *= -1
        return action

    return act


@pytest.mark.parametrize("control", ["tool", "joints"])
@pytest.mark.parametrize(
    ("file", "given"),
    [(ARM, REACH), ("stiff", REACH), (GANTRY, {"move": "puck"}), (PLANAR_ARM, {"move": "puck"})],
)
def test_abrupt_actions_keep_to_the_speed_limits_and_without_them_do_not(
    tmp_path, file, given, control
):
    file = changed(ARM, tmp_path, *STIFF) if file == "stiff" else file
    limited, free = (make(file, **given, control=control, limits=way) for way in ({}, "off"))
    limits = limited.unwrapped.settings.limits
    fast, unlimited = (run(scene, bang_bang(scene))[0][-1]["motion"] for scene in (limited, free))
    assert 0.5 * 0.25 < fast["tool_speed"] <= 1.1 * 0.25 < unlimited["tool_speed"]
    assert all(fast["joint_speeds"][name] <= 1.1 * top for name, top in limits.joint_speed.items())
    assert not fast["broken_limits"].keys() & {"tool_speed", "joint_speed"}


def test_the_limits_hold_over_steps_and_a_period_that_the_user_chose():
    limits = {"joint_speed": {"elbow": 0.2}, "tool_speed": "off"}
    environment = make(ARM, **JOINTS, joint_steps=0.3, control_period=0.04, limits=limits)
    assert environment.unwrapped.settings.limits.joint_speed["pan"] == 1
    speeds = run(environment, lambda _: np.array([0, 0, -1, 0, 0]))[0][-1]["motion"]["joint_speeds"]
    assert 0.05 < speeds["elbow"] <= 0.2


def test_a_limit_on_the_fingers_slows_their_tendon_and_one_on_wheels_their_servos():
    gripper = make(ARM, **JOINTS, actuators=["pan", "gripper"], limits={"joint_speed": 0.02})
    fingers = run(gripper, lambda _: np.array([0, -1]))[0][-1]["motion"]["joint_speeds"]
    assert 0.015 < fingers["left"] <= 0.022
    assert make(ROVER, move="base").unwrapped.settings.limits.model_dump() == OFF
    rover = make(ROVER, move="base", limits={"joint_speed": 2})
    assert 1.5 < run(rover, lambda _: np.ones(2))[0][-1]["joint_speeds"].max() <= 2.2


def test_a_servos_control_moves_evenly_over_the_period():
    scene = make(ARM, **JOINTS).unwrapped
    scene.reset(seed=0)
    start, action = scene.data.ctrl[0], np.array([0.3, 0, 0, 0, 0])
    controls = np.concatenate([scene._controller.apply(action, scene.data)[:, 0] for _ in range(2)])
    moves = np.diff(controls, prepend=start)
    top = 0.3 * scene.settings.joint_steps["pan"] / (len(moves) / 2)
    assert moves[0] < 0.1 * top
    assert (np.diff(moves) > -1e-12).all()
    assert moves[len(moves) // 2 :] == pytest.approx(top)


@pytest.mark.parametrize("table", [0, 0.1])
@pytest.mark.parametrize(
    ("given", "down"),
    [(JOINTS, [0, 1, 0, 0, 0]), (REACH | {"tool_low": (0.1, -0.3, -1)}, [0.3, 0, -1])],
)
def test_the_gripper_stops_just_above_the_floor_or_a_table(tmp_path, given, down, table):
    top = f'<geom type="box" size="0.5 0.6 0.01" pos="0.6 0 {table - 0.01}"/>'
    environment, lowest = make(with_geom(tmp_path, top * bool(table)), **given), []
    scene = environment.unwrapped
    hand = [scene.model.body(name).id for name in ("forearm", "wrist", "left_finger")]

    def act(_):
        lowest.append(KinematicTree(scene.model).outline(scene.data, hand)[:, 2].min() - table)
        return np.array(down)

    infos, _ = run(environment, act)
    assert 0 < min(lowest) < 0.01
    assert infos[-1]["motion"]["floor_force"] == 0


def test_a_hard_contact_ends_the_episode_unless_that_limit_is_off():
    def folded(**limits):
        return run(make(ARM, **JOINTS, limits=limits), lambda _: np.array([0, -0.3, 1, 1, 0]))

    (*before, last), terminated = folded(contact_force=5)
    assert terminated
    assert max(info["contact_force"] for info in before) <= 5 < last["contact_force"]
    assert (last["broken_limits"], last["is_success"]) == (("contact_force",), False)
    infos, terminated = folded(contact_force="off")
    assert not terminated
    assert infos[-1]["motion"]["self_force"] > 5


def test_a_grasp_counts_for_the_objects_weight_and_not_for_the_squeeze():
    scene = make(ARM, **PUSH, actuators=["pan", "shoulder", "elbow", "pitch", "gripper"]).unwrapped
    scene.reset(seed=0)
    palm = scene.data.body("palm")
    scene.data.qpos[-7:] = [*palm.xpos[:2], 0.025, *palm.xquat]
    infos = [scene.step(np.array([0, 0, -1]))[-1] for _ in range(8)]
    squeeze = -scene.data.actuator("gripper").force[0]
    assert infos[-1]["contact_force"] < 1.3 < squeeze


def test_the_cube_that_is_pushed_into_an_avoided_wall_crashes():
    environment = make(EXAMPLES / "wall.xml", **WALL)
    infos, terminated = run(environment, environment.unwrapped.scripted_expert().act)
    assert terminated
    assert infos[-1]["motion"]["broken_limits"] == {"avoid": "'cube' and 'wall'"}
    # The tool has room to push the cube past either end, at its one height.
    settings = environment.unwrapped.settings
    assert settings.tool_low[0] < 0.44 - 0.1
    assert settings.tool_high[0] > 0.56 + 0.1
    assert environment.action_space.shape == (2,)


def test_a_zone_that_is_only_drawn_is_avoided_too(tmp_path):
    ball = '<geom type="sphere" size="0.1" contype="0" conaffinity="0"/>'
    zone = f'<body name="zone" pos="0.36 0.3 0.45">{ball}</body>'
    file, sideways = with_geom(tmp_path, zone), lambda _: np.array([0.3, 0, 0, 0, 0])
    assert not run(make(file, **JOINTS), sideways)[1]
    assert run(make(file, **JOINTS, avoid=["zone"]), sideways)[0][-1]["broken_limits"] == ("avoid",)


def test_starts_and_goals_keep_clear_of_what_is_avoided():
    wide = {"start_low": (0.47, -0.12), "start_high": (0.53, 0.12), "goal_low": (0.45, -0.02)}
    environment = make(EXAMPLES / "wall.xml", **WALL | wide)
    observations = [environment.reset(seed=seed)[0] for seed in range(40)]
    for key in ("achieved_goal", "desired_goal"):
        # The wall is 0.01 thick, the cube 0.05 wide, and half the tolerance is 0.025.
        assert 0.055 <= min(abs(observation[key][1]) for observation in observations) < 0.07


def test_only_training_starts_beside_and_behind_an_obstacle():
    config = goalrl.load_config(EXAMPLES / "wall.toml").env

    def starts(training):
        environment, cubes = make_gymnasium(config, training=training), []
        for seed in range(40):
            cubes.append(environment.reset(seed=seed)[0]["achieved_goal"])
            assert environment.step(np.zeros(2))[-1]["contact_force"] == 0
        return np.transpose(cubes)

    assert starts(training=False)[1].max() <= -0.11
    x, y, z = starts(training=True)
    assert 0.15 < (y > 0).mean() < 0.6
    assert np.abs(x - 0.5).max() > 0.11
    assert z == pytest.approx(0.025)
    assert make(GANTRY, move="puck", avoid="table").unwrapped.settings.exploring_starts is None


def test_an_object_may_lie_on_a_table_that_the_robot_avoids():
    environment = make(GANTRY, move="puck", avoid=["table"])
    infos, terminated = run(environment, environment.unwrapped.scripted_expert().act)
    assert (terminated, infos[-1]["is_success"]) == (False, True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"avoid": ["wal"]}, "scene.avoid: unknown body or geom 'wal'. Near names: 'wall'"),
        ({"avoid": ["palm"]}, "scene.avoid: 'palm' is part of the robot"),
        ({"avoid": ["cube"]}, "scene.avoid: 'cube' is to be moved"),
        ({"limits": {"joint_speed": {"elbo": 1}}}, "scene.limits.joint_speed: unknown .* 'elbow'"),
    ],
)
def test_a_wrong_name_is_refused(given, message):
    with pytest.raises(SceneError, match=message):
        make(EXAMPLES / "wall.xml", **WALL | given)


@pytest.mark.parametrize("value", [0, -1, "fast", math.inf, False, "none"])
def test_a_limit_is_a_positive_number_or_off(value):
    hint = 'set it to "off"' if value is False or value == "none" else "tool_speed"
    with pytest.raises(InputError, match=hint):
        goalrl.load_config(ARM, {"scene.move": "flange", "scene.limits.tool_speed": value})


def test_links_that_pass_through_each_other_are_seen(tmp_path):
    ghost = changed(ARM, tmp_path, '<geom type="capsule"', '<geom contype="0" type="capsule"')
    environment = make(ghost, **JOINTS)
    assert run(environment, lambda _: np.zeros(5))[0][-1]["motion"]["overlap"] is None
    motion = run(environment, lambda _: np.array([0, -0.3, 1, 1, 0]))[0][-1]["motion"]
    assert motion["self_force"] == 0
    assert "'upper_arm' and " in motion["overlap"]


def test_a_period_is_simulated_exactly_as_by_mj_step_with_the_forces_that_were_applied():
    scene = make(ARM, **PUSH, limits="off", randomize={"delay": 0, "joint_offset": 0}).unwrapped
    scene.reset(seed=0)
    scene.data.body("cube").xfrc_applied[0] = 2
    mujoco.mj_copyData(twin := mujoco.MjData(scene.model), scene.model, scene.data)
    for _ in range(3):
        scene.step(np.array([1, 0.5]))
        twin.ctrl = scene.data.ctrl
        mujoco.mj_step(scene.model, twin, round(scene.settings.control_period / 0.004))
    assert scene.data.qpos.tolist() == twin.qpos.tolist()


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    settings = {"scene.move": "flange", "train.steps": 1, "eval.episodes": 0}
    config = small_config(ARM, settings)
    with pytest.warns(UserWarning, match="no update"):
        return goalrl.train(config, tmp_path_factory.mktemp("limits") / "run").policy


def test_evaluation_fails_an_episode_that_breaks_a_limit_and_says_which(untrained):
    # With a tolerance this wide, chance reaches some goals. Weak damping makes the servos swing.
    easy = {"scene.tolerance": 0.25}
    swinging = easy | {"scene.randomize.gain": [1e-3, 1e-3], "scene.gravity_compensation": False}
    fine, fallen = (
        goalrl.evaluate(untrained, episodes=8, action_noise=1, overrides=overrides)
        for overrides in (easy, swinging)
    )
    assert fine.success_rate_any_step > 0
    assert fine.motion["broken_limits"] == {}
    assert (fallen.success_rate_any_step, fallen.mean_return < -45) == (0, True)
    assert fallen.motion["broken_limits"]["tool_speed"] == {"episodes": 8, "cause": "'flange'"}
    lines = list(describe_details(fallen))
    assert any(
        "8 of the episodes failed by breaking scene.limits.tool_speed" in line for line in lines
    )


def test_a_config_switches_off_one_limit_or_all_and_records_the_others():
    def limits(**overrides):
        return goalrl.load_config(
            ARM, {"scene.move": "flange"} | overrides
        ).scene.limits.model_dump()

    assert limits(**{"scene.limits": "off"}) == OFF
    recorded = limits(**{"scene.limits.contact_force": "off"})
    assert (recorded["tool_speed"], recorded["contact_force"]) == (0.25, "off")
    assert recorded["joint_speed"] == dict.fromkeys(
        ("pan", "shoulder", "elbow", "pitch", "roll"), 1
    )


def test_a_link_that_sits_flush_on_its_base_does_not_collide_with_it(tmp_path):
    capsule = '<geom fromto="0 0 0.05 0 0 0.15" size="0.045"'
    flush = changed(
        ARM, tmp_path, capsule, '<geom type="cylinder" fromto="0 0 1e-6 0 0 0.1" size="0.04"'
    )
    assert make(flush, **REACH).unwrapped.settings.exclude == (("base", "turret"),)
    assert not make(ARM, **REACH).unwrapped.settings.exclude
