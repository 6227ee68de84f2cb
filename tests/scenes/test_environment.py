"""A scene's steps, against values that follow from its model."""

import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from goalrl_envs.scene.inspect.actuators import read_actuators
from scene_models import ARM, CUBE, GANTRY, PLANAR_ARM, PUSH, REACH, ROVER, changed, make, play

JOINTS = REACH | {"control": "joints"}
RANGES = {"mass": [0.5, 2], "friction": [0.5, 2], "damping": [0.5, 2], "gain": [0.5, 2]}


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(
    ("file", "given"),
    [
        (ARM, PUSH | {"randomize": RANGES}),
        (ARM, PUSH | {"move": ["palm", "cube"]}),
        (ARM, REACH | {"orientation": True}),
        (ROVER, {"move": "base", "orientation": True}),
    ],
)
def test_gymnasiums_checker_passes_and_rewards_come_in_batches(file, given):
    scene = make(file, **given).unwrapped
    check_env(scene, skip_render_check=True)
    observations = [scene.reset(seed=seed)[0] for seed in range(5)]
    achieved, desired = (
        np.array([row[key] for row in observations]) for key in ("achieved_goal", "desired_goal")
    )
    assert scene.compute_reward(achieved, desired, None).tolist() == [-1] * 5
    assert scene.compute_reward(desired, desired, np.array([{}] * 5)).tolist() == [0] * 5


def test_actuators_are_told_apart_by_gain_and_bias():
    kinds = """<position joint="j" kp="5" gear="2"/><velocity joint="j" kv="3"/><motor joint="j"/>
        <general joint="j" biastype="affine" gainprm="0.5" biasprm="1 -100 -10"/>
        <intvelocity joint="j" actrange="-1 1"/><damper joint="j" ctrlrange="0 1"/>"""
    body = '<worldbody><body><joint name="j"/><geom size="1"/></body></worldbody>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco>{body}<actuator>{kinds}</actuator></mujoco>")
    assert [
        (actuator.kind, actuator.scale, actuator.offset) for actuator in read_actuators(model)
    ] == [
        ("position", 2, 0),
        ("velocity", 1, 0),
        ("torque", 1, 0),
        ("position", 200, -2),
        ("velocity", 1, 0),
        ("other", 1, 0),
    ]


def test_an_action_adds_to_the_last_target_which_the_policy_sees():
    environment = make(ARM, **JOINTS | {"actuators": ["pan", "gripper"], "limits": "off"})
    scene = environment.unwrapped
    environment.reset(seed=0)
    pan = scene.data.ctrl[0]
    for _ in range(2):
        observation, *_ = environment.step(np.array([0.5, -1]))
    assert scene.data.ctrl[[0, 5]] == pytest.approx([pan + 0.1, 255 / 2], abs=1e-3)
    assert observation["observation"][-2] == pytest.approx(pan + 0.1 - scene.data.qpos[0], abs=2e-3)


@pytest.mark.parametrize("given", [REACH, JOINTS])
def test_doing_nothing_holds_the_arm_and_without_compensation_it_sags_only_once(given):
    def sag(**more):
        environment = make(ARM, **given | more)
        start = environment.reset(seed=0)[0]["achieved_goal"]
        end = play(environment, lambda _: np.zeros(environment.action_space.shape), 0)[0]
        return np.linalg.norm(end["achieved_goal"] - start)

    assert sag() < 1e-3
    assert 2e-3 < sag(gravity_compensation=False) < 0.02


def test_the_tool_stays_in_its_box_level_and_upright():
    environment, random = make(ARM, **PUSH), np.random.default_rng(0)
    scene, found = environment.unwrapped, environment.unwrapped.settings
    environment.reset(seed=0)
    for action in np.repeat(random.choice([-1.0, 1], (8, 2)), 12, axis=0):
        scene.step(action)
        tool = scene.data.site("goalrl/tool")
        assert np.abs(tool.xpos - tool.xpos.clip(found.tool_low, found.tool_high)).max() < 0.008
        assert tool.xmat[8] < -0.99


def test_a_blocked_joint_is_pressed_by_two_steps_at_most(tmp_path):
    stuck = changed(ARM, tmp_path, 'joint="pan"', 'joint="pan" forcerange="-1e-9 1e-9"')
    environment = make(stuck, **JOINTS | {"control_period": 0.1})
    play(environment, lambda _: np.array([1, 0, 0, 0, 0]), 0)
    data = environment.unwrapped.data
    step = environment.unwrapped.settings.joint_steps["pan"]
    assert data.ctrl[0] - data.qpos[0] == pytest.approx(2 * step, abs=0.001)


def test_a_motor_keeps_its_limit_under_pd_control_and_takes_torques_under_joint_control(tmp_path):
    geared = changed(PLANAR_ARM, tmp_path, 'ctrlrange="-3 3"', 'ctrlrange="-0.1 0.1" gear="30"')
    looped = make(geared, move="puck", control="tool").unwrapped
    raw = make(geared, move="puck", control="joints", limits="off").unwrapped
    looped.reset(seed=0)
    looped.data.ctrl[0] += 2
    mujoco.mj_forward(looped.model, looped.data)
    assert looped.data.qfrc_actuator[0] == pytest.approx(3)
    raw.reset(seed=0)
    raw.step(np.array([0.5, -1]))
    assert raw.data.qfrc_actuator[:2] == pytest.approx([1.5, -1.5])


def test_the_models_solver_options_and_sensors_stay(tmp_path):
    file = changed(ROVER, tmp_path, "<option", '<option cone="elliptic" impratio="10"')
    scene = make(file, move="base", objects=CUBE).unwrapped
    assert (scene.model.opt.cone, scene.model.opt.impratio) == (1, 10)
    scene.reset(seed=0)
    observation, *_ = scene.step(np.array([1, 0.5]))
    assert observation["observation"][-2:].tolist() == scene.data.sensordata[:2].tolist()
    assert scene.data.sensordata[:2].all()
    deaf = make(file, move="base", objects=CUBE, sensors=[])
    assert deaf.observation_space["observation"].shape == (len(observation["observation"]) - 2,)


def test_an_orientation_counts_and_q_is_minus_q():
    scene = make(ARM, **PUSH | {"orientation": True}).unwrapped
    goal = scene.reset(seed=0)[0]["desired_goal"]
    assert goal[4:6] == pytest.approx(0, abs=1e-3)

    def turned(angle):
        yaw = 2 * np.arctan2(goal[6], goal[3]) + angle
        return np.array([*goal[:3], np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)])

    achieved = np.array([turned(0.24), turned(0.26), turned(2 * np.pi)])
    assert scene.compute_reward(achieved, goal, None).tolist() == [0, -1, 0]


def test_several_bodies_are_several_tasks_with_starts_apart():
    environment = make(ARM, objects=CUBE | {"can": {"shape": "cylinder", "size": [0.025, 0.02]}})
    scene = environment.unwrapped
    assert list(scene.goal_tasks) == ["cube", "can"]
    for seed in range(10):
        cube, can = environment.reset(seed=seed)[0]["achieved_goal"].reshape(2, 3)
        assert np.linalg.norm(cube - can) > 0.05
    act = scene.scripted_expert().act
    assert sum(play(environment, act, seed, task="can")[1]["is_success"] for seed in range(5)) >= 3


def test_domain_randomization_scales_the_nominal_physics_at_each_reset():
    plain, scene = (
        make(GANTRY, move="puck", **more).unwrapped for more in ({}, {"randomize": RANGES})
    )
    drawn = []
    for seed in range(30):
        goal = scene.reset(seed=seed)[0]["desired_goal"]
        drawn.append(factors := scene.physics)
        assert scene.model.body("puck").mass == pytest.approx(0.15 * factors["mass"])
        assert scene.model.geom("table").friction[0] == pytest.approx(0.4 * factors["friction"])
        assert scene.model.joint("x").damping == pytest.approx(2 * factors["damping"])
        assert scene.model.actuator("x").biasprm[2] == pytest.approx(-80 * factors["gain"])
        assert goal.tolist() == plain.reset(seed=seed)[0]["desired_goal"].tolist()
    masses = [episode["mass"] for episode in drawn]
    assert 0.5 <= min(masses) < 0.6 < 1.7 < max(masses) <= 2
    assert plain.model.body("puck").mass == 0.15
    scene.reset(seed=0, options={"physics": {"mass": 3}})
    assert scene.physics == drawn[0] | {"mass": 3}


def test_watching_changes_nothing_and_records_speeds_and_contact_forces():
    environment = make(ARM, **JOINTS, limits="off")

    def watched(*action):
        return play(environment, lambda _: np.array(action), 0, watch=True)

    observation, info = watched(0, 1, 0, 0, 0)
    unwatched, _ = play(environment, lambda _: np.array([0, 1, 0, 0, 0]), 0)
    assert observation["observation"].tolist() == unwatched["observation"].tolist()
    assert info["motion"]["floor_force"] > 50
    way = observation["achieved_goal"] - observation["desired_goal"]
    assert info["motion"]["distance"] == pytest.approx(np.linalg.norm(way))
    assert watched(0, -0.3, 1, 1, 0)[1]["motion"]["self_force"] > 0
    turning = watched(0.2, 0, 0, 0, 0)[1]["motion"]
    assert turning["floor_force"] == turning["self_force"] == 0
    # 0.02 rad in each tenth of a second, and faster just after each step.
    assert 0.2 < turning["joint_speeds"]["pan"] < 0.35


def test_wheels_on_the_floor_are_not_counted_as_a_contact():
    _, info = play(make(ROVER, move="base"), lambda _: np.array([0.3, 0.2]), 0, watch=True)
    assert info["motion"]["floor_force"] == 0
