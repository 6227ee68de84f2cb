"""Every fault ends in one command that holds, and a robot that does not fit is sent none."""

import math
import os
import signal
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest

import goalrl
from goalrl.datasets.summary import summarize_dataset
from goalrl.environments.robots.opening import open_robot_scene
from goalrl.environments.robots.operator import TerminalOperator
from goalrl.environments.robots.robot_file import read_robot_file
from goalrl_envs.scene.hardware.approach import JOINT_SPEED
from robots import (
    EXACT_TWIN,
    JOINTS,
    ODD_MOTORS,
    PLAIN_MOTORS,
    FaultyTwin,
    StiffArm,
    on_robot,
    resting_cube,
    start_readings,
)

pytestmark = pytest.mark.xdist_group("deployment")
IN_AN_EPISODE = 40


def deploy(policy, robot, folder, settings=None, **options):
    settings = {"twin": {}} if settings is None else settings
    return goalrl.deploy(
        policy, robot, settings=settings, out=folder / "demos", yes=True, **options
    )


def changed(key, change):
    return lambda twin, observation: observation | {key: change(observation[key])}


def without(key):
    return lambda twin, observation: {name: at for name, at in observation.items() if name != key}


def slow(twin, observation):
    twin.sleep(0.6)
    return observation


def unplugged(twin, observation):
    raise ConnectionError("no status packet")


def frozen(*keys):
    def fault(twin, observation):
        kept = twin.__dict__.setdefault("kept", observation)
        return observation | {key: kept[key] for key in keys or kept}

    return fault


def assert_held(twin):
    """The fault is followed by one command, which repeats the one before it."""
    assert len(twin.sent) == twin.sent_before_fault + 1
    np.testing.assert_array_equal(twin.sent[-1], twin.sent[-2])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (slow, "took 0.6 s to answer"),
        (without("elbow.pos"), "no reading for 'elbow.pos'"),
        (lambda *_: None, "no reading for 'pan.pos'"),
        (changed("elbow.pos", lambda _: math.nan), "gives nan for 'elbow.pos'"),
        (changed("elbow.pos", lambda _: "error"), "gives 'error' for 'elbow.pos'"),
        (changed("gripper.pos", lambda _: 4095), "'gripper' reads 4095"),
        (changed("pan.pos", lambda reading: reading + 360), "the model allows"),
        (changed("pan.pos", lambda reading: reading + 40), "'pan' jumped by 40°"),
        (unplugged, "no status packet"),
    ],
)
def test_a_bad_reading_holds_the_arm_and_keeps_the_steps_before(picking, tmp_path, fault, message):
    twin = FaultyTwin(picking.policy, fault=fault, begins=IN_AN_EPISODE)
    with pytest.raises(goalrl.TrainingError, match=message):
        deploy(picking.policy, twin, tmp_path)
    assert_held(twin)
    assert summarize_dataset(str(tmp_path / "demos")).steps > 0


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({}, "no pose for 'cube'"),
        ({"cube": None}, "no pose for 'cube'"),
        (None, "no dictionary"),
        ({"cube": [0.3, math.nan, 0, 0]}, "needs x, y, z and a yaw"),
        ({"cube": [0.3, 0, 0.02]}, "needs x, y, z and a yaw"),
        ({"cube": [0, 0, 0, 0]}, "has lost its object"),
        ({"cube": [300, 0, 20, 0]}, "It has to give meters"),
        ({"cube": [-0.1, 0.3, 0.02, 0]}, "from where it was"),
    ],
)
def test_a_bad_pose_from_the_tracker_holds_the_arm(picking, tmp_path, answer, message):
    twin = FaultyTwin(picking.policy, begins=IN_AN_EPISODE)
    with pytest.raises(goalrl.TrainingError, match=message):
        deploy(
            picking.policy,
            twin,
            tmp_path,
            tracker=lambda seen: answer if twin.is_failing() else twin.track(seen),
        )
    assert_held(twin)


def test_an_error_in_the_users_code_holds_the_arm_and_is_passed_on(picking, tmp_path):
    twin = FaultyTwin(picking.policy, begins=IN_AN_EPISODE)
    with pytest.raises(ZeroDivisionError):
        deploy(
            picking.policy,
            twin,
            tmp_path,
            tracker=lambda seen: 1 / 0 if twin.is_failing() else twin.track(seen),
        )
    assert_held(twin)


@pytest.mark.parametrize("begins", [3, IN_AN_EPISODE], ids=["in the approach", "in an episode"])
def test_ctrl_c_holds_the_arm(picking, tmp_path, begins):
    def interrupt(twin, observation):
        os.kill(os.getpid(), signal.SIGINT)
        return observation

    twin = FaultyTwin(picking.policy, fault=interrupt, begins=begins)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(goalrl.Stopped):
            deploy(picking.policy, twin, tmp_path)
    finally:
        signal.signal(signal.SIGINT, before)
    assert_held(twin)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (without("front"), "gives no image"),
        (changed("front", np.zeros_like), "a blank image"),
        (changed("front", lambda frame: frame / 255), "gives float64"),
        (frozen("front"), "has given one image for"),
    ],
)
def test_a_bad_image_holds_the_arm(seeing, tmp_path, fault, message):
    twin = FaultyTwin(seeing.policy, fault=fault, begins=22)
    with pytest.raises(goalrl.TrainingError, match=message):
        deploy(seeing.policy, twin, tmp_path, episodes=2)
    np.testing.assert_array_equal(twin.sent[-1], twin.sent[-2])
    assert len(twin.sent) - twin.sent_before_fault < 25


def swing(scene):
    scene.reset(seed=0)
    for _ in range(20):
        scene.step(np.array([0, 1, 0.3, 0, 0]))


def test_readings_that_freeze_hold_the_arm_at_its_last_command(picking):
    twin = FaultyTwin(picking.policy, fault=frozen(), begins=20)
    with pytest.raises(RuntimeError, match=r"have not changed|does not follow"):
        swing(scene := on_robot(picking.policy, twin))
    np.testing.assert_array_equal(twin.sent[-1], twin.sent[-2])
    count = len(twin.sent)
    with pytest.raises(RuntimeError, match="takes no more commands"):
        scene.step(np.zeros(5))
    assert len(twin.sent) == count


def test_an_encoder_that_slips_is_not_followed_to_its_reading(picking):
    twin = FaultyTwin(picking.policy, fault=changed("roll.pos", lambda at: at - 18), begins=20)
    with pytest.raises(RuntimeError, match="'roll' does not follow"):
        swing(on_robot(picking.policy, twin))
    assert_held(twin)


def test_a_blocked_joint_holds_the_arm(picking):
    twin = FaultyTwin(picking.policy, {"twin": EXACT_TWIN})
    twin.model.joint("pan").frictionloss = 1e4
    twin.model.dof_solimp[0] = 0.9999, 0.9999, 0.001, 0.5, 2
    with pytest.raises(RuntimeError, match="'pan' does not follow"):
        swing(on_robot(picking.policy, twin))
    np.testing.assert_array_equal(twin.sent[-1], twin.sent[-2])


def test_a_command_that_would_jump_is_not_sent(picking):
    twin = FaultyTwin(picking.policy)
    (scene := on_robot(picking.policy, twin)).reset(seed=0)
    scene.tick_weights *= 0.8
    with pytest.raises(RuntimeError, match="would have broken a limit of speed"):
        scene.step(np.zeros(5))
    np.testing.assert_array_equal(twin.sent[-1], twin.sent[-2])


def tool_path(twin, commands):
    data, points = mujoco.MjData(twin.model), []
    for readings in commands:
        twin.motors.place(data.qpos, twin.motors.positions(readings))
        mujoco.mj_kinematics(twin.model, data)
        points.append(data.site("goalrl/tool").xpos.copy())
    return np.array(points)


def test_every_command_keeps_to_the_limits_whatever_the_actions(picking):
    twin = FaultyTwin(picking.policy, {"twin": EXACT_TWIN})
    scene, random = on_robot(picking.policy, twin), np.random.default_rng(0)
    for seed in range(3):
        scene.reset(seed=seed)
        for action in random.choice([-9.0, 9.0], (4, 5)).repeat(3, axis=0):
            scene.step(action)
    limits, sent = scene.settings.limits, np.array(twin.sent)
    speeds = 30 * np.radians(np.abs(np.diff(sent[:, :5], axis=0))).max(axis=0)
    assert (speeds <= [limits.of("joint_speed", name) for name in JOINTS]).all()
    tool_speed = 30 * np.linalg.norm(np.diff(tool_path(twin, sent), axis=0), axis=1).max()
    assert 0.5 * limits.tool_speed < tool_speed <= 1.05 * limits.tool_speed
    with pytest.raises(ValueError, match="not finite"):
        scene.step(np.full(5, math.nan))
    np.testing.assert_array_equal(twin.sent[-1], sent[-1])


def test_the_gripper_stays_higher_the_less_its_offsets_are_trusted(picking):
    def lowest(offset_error):
        twin = FaultyTwin(picking.policy, {"twin": EXACT_TWIN})
        config = read_robot_file({"twin": {}, "offset_error": offset_error})
        settings = picking.policy.env_config.scene_settings()
        scene = open_robot_scene(settings, config, TerminalOperator(asks=False), twin)
        scene.reset(seed=0)
        for action in [[0, 1, 0, 0, 0]] * 6 + [[0, 0, -1, 0, 0]] * 15:
            scene.step(np.array(action, float))
        return tool_path(twin, twin.sent[-1:])[0, 2]

    assert lowest(0.03) > lowest(0) + 0.005


def test_the_arm_moves_slowly_from_where_it_is_to_its_start(picking):
    twin = FaultyTwin(picking.policy, {"twin": EXACT_TWIN})
    start = np.array([twin.get_observation()[key] for key in twin.motors.keys])
    twin.send_action(
        dict(zip(twin.motors.keys, np.add(start, [50, -20, 0, 0, 40, -30]), strict=True))
    )
    twin.sleep(2)
    twin.sent = [np.array([twin.get_observation()[key] for key in twin.motors.keys])]
    on_robot(picking.policy, twin).reset(seed=0)
    sent = np.array(twin.sent)
    assert 30 * np.radians(np.abs(np.diff(sent[:, :5], axis=0))).max() <= JOINT_SPEED
    assert np.abs(sent[0] - sent[-1])[0] > 30
    np.testing.assert_allclose(twin.get_observation()["pan.pos"], sent[-1, 0], atol=0.5)


def bus(mode):
    motor = SimpleNamespace(norm_mode=SimpleNamespace(name=mode))
    return SimpleNamespace(motors=dict.fromkeys(JOINTS, motor))


def no_port(calibrate):
    raise ConnectionError("\nno such port")


def dropped(table, key):
    return {name: value for name, value in table.items() if name != key}


@pytest.mark.parametrize(
    ("spoil", "motors", "message"),
    [
        (lambda arm: arm.action_features.pop("roll.pos"), PLAIN_MOTORS, "has no motor 'roll'"),
        (lambda arm: arm.action_features.update({"a.pos": float}), PLAIN_MOTORS, "robot's 'a'"),
        (lambda arm: arm.action_features.update({"x.vel": float}), PLAIN_MOTORS, "only positions"),
        (lambda arm: delattr(arm, "action_features"), PLAIN_MOTORS, "lacks 'action_features'"),
        (lambda arm: setattr(arm, "bus", bus("RANGE_M100_100")), PLAIN_MOTORS, "normalized units"),
        (lambda arm: setattr(arm, "connect", no_port), PLAIN_MOTORS, "connected: no such port"),
        (lambda arm: setattr(arm, "is_calibrated", False), PLAIN_MOTORS, "lerobot-calibrate"),
        (
            lambda arm: arm.readings.update({key: at / 57 for key, at in arm.readings.items()}),
            PLAIN_MOTORS,
            "looks like radians",
        ),
        (lambda arm: arm.readings.update({"elbow.pos": 2048}), PLAIN_MOTORS, "Check the units"),
        (id, None, "goalrl calibrate"),
        (id, dropped(PLAIN_MOTORS, "roll"), "nothing for 'roll'"),
        (id, dropped(PLAIN_MOTORS, "gripper"), "nothing for 'gripper'"),
        (id, PLAIN_MOTORS | {"roll": {"joint": "rol"}}, "Near names: 'roll'"),
        (id, PLAIN_MOTORS | {"gripper": {"joint": "jaw"}}, "Give it closed and open"),
        (id, PLAIN_MOTORS | {"spare": {"joint": "pan"}}, "'pan' twice"),
        (id, PLAIN_MOTORS | {"pan": {"joint": "pan", "span": 200}}, "needs a span if"),
    ],
)
def test_a_robot_that_does_not_fit_is_sent_nothing(picking, tmp_path, spoil, motors, message):
    arm = StiffArm(start_readings(picking.policy, PLAIN_MOTORS))
    spoil(arm)
    settings = {"motors": motors} if motors else {}
    with pytest.raises(goalrl.InputError, match=message):
        deploy(picking.policy, arm, tmp_path, settings, tracker=resting_cube)
    assert (arm.sent, arm.is_connected, (tmp_path / "demos").exists()) == ([], False, False)


@pytest.mark.parametrize(
    ("cameras", "mode", "message"),
    [
        ({"top": (48, 64, 3)}, "rgb", "no camera 'front'. It has 'top'"),
        ({"front": (24, 32, 3)}, "rgb", "at least 32 rows"),
        ({"front": (64, 48, 3)}, "rgb", "as wide as 32 by 32"),
        ({"front": (3, 48, 64)}, "rgb", "not height, width and 3"),
        ({"front": (48, 64, 3)}, "bgr", "gives BGR"),
    ],
)
def test_a_camera_that_does_not_fit_is_refused_unconnected(
    seeing, tmp_path, cameras, mode, message
):
    arm = StiffArm(dict.fromkeys(PLAIN_MOTORS, 10.0), cameras)
    arm.cameras = {name: SimpleNamespace(color_mode=mode) for name in cameras}
    with pytest.raises(goalrl.InputError, match=message):
        deploy(seeing.policy, arm, tmp_path, {"motors": PLAIN_MOTORS})
    assert arm.events == []


def test_a_policy_without_its_tracker_or_with_an_impossible_goal_moves_nothing(picking, tmp_path):
    arm, settings = StiffArm(dict.fromkeys(PLAIN_MOTORS, 10.0)), {"motors": PLAIN_MOTORS}
    with pytest.raises(goalrl.InputError, match="Name a tracker"):
        deploy(picking.policy, arm, tmp_path, settings)
    with pytest.raises(goalrl.InputError, match="outside the scene's region"):
        deploy(picking.policy, arm, tmp_path, settings, tracker=resting_cube, goal=[0, 0, 2])
    with pytest.raises(goalrl.InputError, match="--yes"):
        goalrl.deploy(picking.policy, arm, settings=settings, tracker=resting_cube)
    assert arm.events == []


@pytest.mark.parametrize(("refused", "events"), [(0, []), (1, ["connect", "disconnect"])])
def test_nothing_is_sent_until_the_operator_agrees(picking, tmp_path, terminal, refused, events):
    arm, prompts = StiffArm(start_readings(picking.policy, ODD_MOTORS)), []
    keyboard = terminal(lambda prompt: prompts.append(prompt) or "y" * (len(prompts) <= refused))
    os.write(keyboard, b"y\ny\ny\n")
    with pytest.raises(goalrl.Stopped):
        goalrl.deploy(
            picking.policy, arm, settings={"motors": ODD_MOTORS}, tracker=resting_cube, out=tmp_path
        )
    assert (arm.sent, arm.events, len(prompts)) == ([], events, refused + 1)


def test_a_folder_that_cannot_be_written_is_refused_before_the_arm_moves(picking, tmp_path):
    (file := tmp_path / "file").write_text("")
    with pytest.raises(goalrl.InputError, match="no writable folder"):
        deploy(picking.policy, twin := FaultyTwin(picking.policy), file)
    assert twin.sent == []


def test_a_robot_keeps_its_torque_and_its_connection(picking, tmp_path):
    arm = StiffArm(start_readings(picking.policy, ODD_MOTORS))
    arm.config = SimpleNamespace(disable_torque_on_disconnect=True)
    arm.connect()
    short = {"env.max_episode_steps": 2}
    deploy(
        picking.policy, arm, tmp_path, {"motors": ODD_MOTORS}, tracker=resting_cube, overrides=short
    )
    assert (arm.events, arm.config.disable_torque_on_disconnect) == (["connect"], False)
