"""These tests cover what calibration finds, and what it refuses."""

import math
from pathlib import Path

import gymnasium
import gymnasium_robotics
import mujoco
import numpy as np
import pytest

from goalrl_envs.scene.calibrate import calibration
from goalrl_envs.scene.settings import SceneError
from scene_models import ARM, CUBE, GANTRY, PLANAR_ARM, PUSH, REACH, ROVER, changed, make, success

TEXT = ARM.read_text()
KEYFRAME = TEXT[TEXT.index("<keyframe>") : TEXT.index("</mujoco>")]
PUCK = {"move": "puck"}


def settings(file, **given):
    return make(file, **given).unwrapped.settings


def scripted(environment, episodes=10):
    return success(environment, environment.unwrapped.scripted_expert().act, episodes)


@pytest.mark.parametrize(
    ("file", "given"), [(ARM, REACH), (ARM, PUSH), (GANTRY, PUCK), (PLANAR_ARM, PUCK)]
)
def test_a_script_solves_what_chance_and_idleness_do_not(file, given):
    environment = make(file, **given)
    environment.action_space.seed(0)
    assert scripted(environment) >= 0.9
    assert success(environment, lambda _: environment.action_space.sample(), 30) < 0.1
    assert success(environment, lambda _: np.zeros(environment.action_space.shape), 10) == 0


def test_an_object_rests_on_the_surface_below_the_tool():
    on_floor, on_table = settings(ARM, **PUSH), settings(GANTRY, objects=CUBE)
    assert on_floor.goal_low[2] == on_floor.goal_high[2] == pytest.approx(0.025, abs=1e-3)
    assert on_table.start_low[2] == pytest.approx(0.4 + 0.025, abs=1e-3)
    assert on_floor.tolerance == 0.05
    np.testing.assert_allclose(np.subtract(on_floor.goal_high, on_floor.goal_low), [0.3, 0.3, 0])


def test_goals_stay_on_a_small_table(tmp_path):
    small = settings(changed(GANTRY, tmp_path, "0.5 0.4 0.02", "0.2 0.1 0.02"), **PUCK)
    # The puck's middle may lie as far out as its radius allows.
    assert small.goal_high[1] <= 0.1 + 0.03 < settings(GANTRY, **PUCK).goal_high[1]


def test_of_a_box_that_overhangs_the_table_only_the_part_on_it_is_used(tmp_path):
    box = {"goal_low": [-0.2, -0.3], "goal_high": [0.2, 0.3]}
    environment = make(changed(GANTRY, tmp_path, "0.5 0.4 0.02", "0.3 0.15 0.02"), **PUCK | box)
    goals = np.array([environment.reset(seed=seed)[0]["desired_goal"] for seed in range(40)])
    assert 0.1 < np.abs(goals[:, 1]).max() <= 0.15 + 0.03


@pytest.mark.parametrize("height", [0.4, 0.414])
def test_the_height_of_the_table_or_nearly_the_objects_means_on_the_table(height):
    boxes = {
        f"{key}_{end}": [side, side, height]
        for key in ("start", "goal")
        for end, side in (("low", -0.1), ("high", 0.1))
    }
    environment = make(GANTRY, **PUCK | boxes)
    assert environment.unwrapped.settings.goal_low[2] == pytest.approx(0.415, abs=2e-4)
    assert environment.action_space.shape == (2,)


def test_an_added_object_starts_clear_of_those_in_the_file(tmp_path):
    environment = make(changed(GANTRY, tmp_path, "0.1 0 0.415", "0 0 0.415"), objects=CUBE)
    for seed in range(20):
        cube = environment.reset(seed=seed)[0]["achieved_goal"]
        assert np.linalg.norm(cube[:2]) > 0.025 + 0.03 - 1e-3


def test_a_body_pushes_with_its_tip_pointing_down_and_its_gripper_closed():
    found = settings(ARM, objects=CUBE)
    assert (found.tool, found.move, found.upright) == ("palm", "cube", True)
    assert found.tool_offset == pytest.approx((0, 0, 0.024 + 0.06), abs=1e-3)
    assert found.start_pose["left"] == pytest.approx(0, abs=1e-3)
    assert "gripper" not in found.actuators
    tilt = sum(found.start_pose[joint] for joint in ("shoulder", "elbow", "pitch"))
    assert tilt == pytest.approx(math.pi, abs=0.01)


def test_goals_in_the_air_give_the_policy_height_and_the_gripper():
    box = {"goal_low": [0.35, -0.1, 0.025], "goal_high": [0.55, 0.1, 0.2]}
    environment = make(ARM, **PUSH | box)
    actions = environment.unwrapped.describe_controller()["action"]
    assert actions[2:] == ["tool z", "tool yaw", "grip"]
    assert environment.unwrapped.settings.task == "pick"


def test_a_turned_site_does_not_tilt_the_tool(tmp_path):
    turned = changed(
        ARM, tmp_path, '<site name="flange"/>', '<site name="flange" euler="0.7 0 0"/>'
    )
    pose = settings(turned, objects=CUBE, tool="flange").start_pose
    assert pose["shoulder"] + pose["elbow"] + pose["pitch"] == pytest.approx(math.pi, abs=0.01)


@pytest.mark.parametrize("given", [REACH, PUSH])
def test_without_a_keyframe_a_zero_pose_beyond_the_limits_is_left(tmp_path, given):
    environment = make(changed(ARM, tmp_path, KEYFRAME, ""), **given)
    assert 0.3 < environment.unwrapped.settings.start_pose["elbow"] < 2.7
    assert scripted(environment, 5) >= 0.8


def test_a_keyframe_does_not_put_an_object_of_the_file_at_the_origin(tmp_path):
    cube = '<body name="cube" pos="0.5 0.1 0.03"><freejoint/><geom type="box" size=".03 .03 .03"/>'
    file = changed(
        ARM,
        tmp_path,
        *("</worldbody>", f"{cube}</body></worldbody>"),
        *('0.04 0.04" ctrl', '0.04 0.04 0 0 0 0 0 0 0" ctrl'),
    )
    found = settings(file, move="cube")
    assert np.mean([found.start_low, found.start_high], axis=0) == pytest.approx(
        (0.5, 0.1, 0.03), abs=1e-3
    )


def test_the_period_follows_the_servos_and_how_far_an_object_slides(tmp_path):
    assert settings(ARM, **REACH, limits="off").control_period == 90 / 900
    slow = changed(ARM, tmp_path, '-900 -90"', '-900 -180"', '-200 -20"', '-200 -40"')
    assert settings(slow, **REACH, limits="off").control_period == 180 / 900
    slippery = {"cube": {"size": 0.025, "friction": 0.1}}
    # At 0.038 m a step, v² / 2μg stays below half the tolerance from 0.17 s on.
    assert settings(ARM, objects=slippery, limits="off").control_period == 0.2


def test_a_servo_that_chatters_gets_armature(tmp_path):
    light = changed(ARM, tmp_path, 'armature="0.05"', 'armature="0"')
    assert scripted(calmed := make(light, **PUSH), 5) >= 0.8
    assert calmed.unwrapped.settings.armature["roll"] == pytest.approx(20 * 0.004)
    assert settings(ARM, **PUSH).armature is None


def test_motors_without_a_range_get_one(tmp_path):
    bare = changed(PLANAR_ARM, tmp_path, ' ctrlrange="-3 3"', "", ' ctrlrange="-1.5 1.5"', "")
    environment = make(bare, **PUCK)
    assert set(environment.unwrapped.settings.control_ranges) == {"shoulder", "elbow"}
    assert scripted(environment, 5) >= 0.8


def test_what_is_given_is_kept_and_complete_settings_need_no_calibration(monkeypatch):
    given = {"goal_low": (0.4, 0.0), "goal_high": (0.5, 0.2), "tolerance": 0.02}
    found = settings(ARM, **PUSH | given | {"control_period": 0.2})
    assert (found.goal_low, found.tolerance, found.control_period) == ((0.4, 0, 0.025), 0.02, 0.2)
    monkeypatch.delattr(calibration, "lay_out")
    assert settings(**found.model_dump()) == found


def test_a_point_on_a_curve_gets_goals_on_it(tmp_path):
    one_joint = changed(PLANAR_ARM, tmp_path)
    environment = make(one_joint, move="peg", actuators=["shoulder"], control="joints")
    goals = np.array([environment.reset(seed=seed)[0]["desired_goal"] for seed in range(20)])
    np.testing.assert_allclose(np.linalg.norm(goals[:, :2], axis=1), 0.68, atol=0.01)
    assert np.ptp(goals[:, 1]) > 0.5


@pytest.mark.parametrize(
    ("file", "given", "message"),
    [
        (GANTRY, {}, r"set scene\.task .* scene\.move .* 'puck'"),
        (ARM, {"move": "flang"}, r"unknown body, site or geom 'flang'\. Near names: 'flange'"),
        (ARM, {"move": "base"}, "nothing can move 'base', since no joint carries it"),
        (ARM, {"move": "turret"}, "nothing can move 'turret': it lies on the axes"),
        (ARM, REACH | {"actuators": ["gripper"]}, "none of scene.actuators carries it"),
        (ARM, REACH | {"actuators": ["elbo"]}, "unknown actuator 'elbo'. Near names: 'elbow'"),
        (ARM, REACH | {"start_pose": {"elbow": 0}}, "'elbow' runs over"),
        (ARM, REACH | {"goal_low": [3, 3, 3], "goal_high": [4, 4, 4]}, "out of reach"),
        (ARM, REACH | {"goal_low": [0, 0, 0]}, "give both scene.goal_low and scene.goal_high"),
        (ARM, REACH | {"goal_low": [1, 0, 0], "goal_high": [0, 1, 1]}, "exceeds"),
        (ARM, REACH | {"control_period": 0.05}, "multiple of the model's time step, 0.004"),
        (ARM, REACH | {"control_ranges": {"pan": [-4, 4]}}, "within the model's own"),
        (ARM, REACH | {"tolerance": {"cube": 1}}, "unknown moved body 'cube'"),
        (ARM, PUSH | {"goal_low": [3, 3], "goal_high": [4, 4]}, "out of (the tool's )?reach"),
        (ARM, {"objects": {"cube": {"size": 0.02, "position": [3, 0, 0.02]}}}, "never touches it"),
        (ARM, {"objects": {"palm": {"size": 0.02}}}, "the model has a body 'palm'"),
        (ARM, PUSH | {"floor": False}, "found nothing for 'cube' to rest on"),
        (GANTRY, PUCK | {"goal_low": [-20, -20], "goal_high": [20, 20]}, "out of reach.* metres"),
        (ARM, REACH | {"goal_low": [-20] * 3, "goal_high": [20] * 3}, "out of reach.* metres"),
        (GANTRY, PUCK | {"goal_low": [0, 0, 0.4], "goal_high": [0.1, 0.1, 0.6]}, "no gripper"),
        (GANTRY, PUCK | {"tolerance": 5}, "starts at every goal"),
        (GANTRY, PUCK | {"tool": "puck"}, "no actuator moves 'puck'"),
        (GANTRY, {"move": "carriage", "orientation": True}, "nothing can turn 'carriage'"),
        (ROVER, {"move": "base", "control": "tool"}, "the robot has no fixed base"),
        (Path("absent.xml"), REACH, "there is no model file at absent.xml"),
    ],
)
def test_refusals_name_their_cause(file, given, message):
    with pytest.raises(SceneError, match=message):
        make(file, **given)


@pytest.mark.parametrize("name", ["GANTRY.XML", "gantry.mjcf"])
def test_a_model_loads_under_its_other_endings(tmp_path, name):
    renamed = changed(GANTRY, tmp_path).rename(tmp_path / name)
    assert settings(renamed, **PUCK).goal_low == settings(GANTRY, **PUCK).goal_low


def test_a_puck_that_nothing_collides_with_cannot_be_moved(tmp_path):
    ghost = changed(GANTRY, tmp_path, 'name="pin"', 'name="pin" contype="0" conaffinity="0"')
    with pytest.raises(SceneError, match="nothing can move 'puck'"):
        make(ghost, **PUCK)


def shipped_files():
    """Return the model files of two packages, once each, although some ship twice."""
    packages = (Path(module.__file__).parent for module in (gymnasium, gymnasium_robotics))
    return list(
        {
            file.read_bytes(): file
            for package in packages
            for file in sorted(package.rglob("*.xml"))
        }.values()
    )


@pytest.mark.slow
def test_every_shipped_model_loads_or_is_refused_for_a_reason():
    loaded = set()
    for file in shipped_files():
        try:
            model = mujoco.MjModel.from_xml_path(str(file))
            names = [model.body(body).name for body in np.flatnonzero(model.body_weldid)]
        except ValueError:
            names = []
        for name in [*filter(None, names[::-1]), "none"][:2]:
            try:
                environment = make(file, move=name)
            except SceneError as error:
                reasons = ("MuJoCo cannot load", "has no actuators", "nothing can move", "unknown")
                assert any(reason in str(error) for reason in reasons), (file, error)  # noqa: PT017
                continue
            environment.reset(seed=0, options={"watch": True})
            observation, *_ = environment.step(environment.action_space.sample())
            assert observation in environment.observation_space
            loaded.add(file.stem)
            break
    assert {"reacher", "pusher", "ant", "point", "manipulate_block", "kitchen_env_model"} <= loaded


@pytest.mark.slow
def test_twenty_objects_start_apart_and_in_varied_places():
    environment = make(ARM, objects={f"cube {number}": {"size": 0.02} for number in range(20)})
    starts = np.array([environment.reset(seed=seed)[0]["achieved_goal"] for seed in range(5)])
    for cubes in starts.reshape(5, 20, 3):
        gaps = np.abs(cubes[:, None] - cubes).max(axis=2) + np.eye(20)
        assert gaps.min() > 0.04 - 1e-3
    assert np.ptp(starts[:, ::3], axis=0).min() > 0


def hand(folder):
    """Return a palm that faces up, with three fingers that lie on it."""
    fingers = "".join(
        f"""<body name="finger {y}" pos="-0.05 {y} 0.125"><joint name="{y}" range="-60 0"/>
        <geom type="capsule" fromto="0 0 0 0.11 0 0" size="0.01"/></body>"""
        for y in (-0.025, 0, 0.025)
    )
    servos = "".join(f'<position joint="{y}" kp="1" kv="0.1"/>' for y in (-0.025, 0, 0.025))
    (file := folder / "hand.xml").write_text(
        f"""<mujoco><option integrator="implicitfast"/><default><joint axis="0 1 0"/></default>
        <worldbody><geom type="box" size="0.06 0.04 0.01" pos="0 0 0.1"/>{fingers}</worldbody>
        <actuator>{servos}</actuator></mujoco>"""
    )
    return file


def test_a_cube_in_a_hand_starts_on_the_fingers_and_not_inside_them(tmp_path):
    environment = make(hand(tmp_path), objects=CUBE)
    cube = environment.reset(seed=0)[0]["achieved_goal"]
    assert cube[2] == pytest.approx(0.125 + 0.01 + 0.025, abs=0.007)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"tool": "carriag"}, r"^scene\.tool: unknown"),
        ({"move": "puck", "tolerance": 5}, r"^with scene\.tolerance 5.0, .* within \["),
        (
            {"objects": {"cube": {"size": 0.02, "position": [0.1, 0, 0.42]}}, "control": "joints"}
            | {"start_low": [0.1, 0], "start_high": [0.1, 0]},
            r"within scene\.start_low and scene\.start_high, .* inside 'puck'",
        ),
    ],
)
def test_a_refusal_names_the_keys_that_were_set_and_no_others(given, message):
    with pytest.raises(SceneError, match=message):
        make(GANTRY, **given)


def test_an_object_that_is_put_inside_a_finger_is_refused_for_that(tmp_path):
    inside = {"cube": {"size": 0.025, "position": [0, 0, 0.135]}}
    with pytest.raises(SceneError, match=r"'cube' within \[.*: it would be inside 'finger"):
        make(hand(tmp_path), objects=inside)
    in_the_puck = {"cube": {"size": 0.02, "position": [0.1, 0, 0.42]}}
    with pytest.raises(SceneError, match="'cube' would start inside 'puck'"):
        make(GANTRY, move="carriage", objects=in_the_puck)
