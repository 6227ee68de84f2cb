"""A scene applies no force that its motors could not, and its exported controller asks for none."""

import json
import runpy

import mujoco
import numpy as np
import pytest

from scene_models import ARM, EXAMPLES, GANTRY, PLANAR_ARM, REACH, ROVER, changed, make

joint_forces = runpy.run_path(str(EXAMPLES / "drive.py"))["joint_forces"]

WEIGHT = 2 * 9.81
LIFT = """<mujoco><option integrator="implicitfast" {option}/><worldbody>
<body name="load" pos="0 0 1">
  <joint name="lift" type="slide" axis="0 0 1" range="-0.5 0.5" {joint}/>
  <geom size="0.05" mass="2"/>
</body></worldbody>
<tendon><fixed name="rope" actuatorfrclimited="true" actuatorfrcrange="-8 8">
  <joint joint="lift" coef="1"/>
</fixed></tendon>
<actuator>{actuators}</actuator></mujoco>"""
LIFTING = {
    "move": "load",
    "floor": False,
    "goal_low": [0, 0, 0.8],
    "goal_high": [0, 0, 1.2],
    "control_period": 0.02,
}
SERVO, MOTOR = (
    'position name="m" joint="lift" kp="500" kv="50"',
    'general name="m" joint="lift"',
)
# Each can push up with 8 N.
WEAK = {
    "forcerange": (f'<{SERVO} forcerange="-8 8"/>', ""),
    "gear": (f'<{SERVO} forcerange="-4 4" gear="2"/>', ""),
    "actuatorfrcrange": (f'<{SERVO} forcerange="-60 60"/>', 'actuatorfrcrange="-8 8"'),
    "ctrlrange": (f'<{MOTOR} ctrlrange="-8 8"/>', ""),
    "reversed gear": (f'<{MOTOR} ctrlrange="-1 3" gainprm="2" gear="-4"/>', ""),
    "motor's forcerange": (f'<{MOTOR} ctrlrange="-60 60" forcerange="-8 8"/>', ""),
    "bias": (f'<{MOTOR} ctrlrange="-30 30" biastype="affine" biasprm="-22"/>', ""),
    "actrange": (
        f'<{MOTOR} ctrlrange="-60 60" dyntype="filter" dynprm="0.004" actrange="-8 8"/>',
        "",
    ),
    "two motors": (f'<{MOTOR} ctrlrange="-5 5"/><motor joint="lift" ctrlrange="-3 3"/>', ""),
    "soft servo": ('<position joint="lift" kp="8" ctrlrange="-0.5 0.5"/>', ""),
    "velocity servo": ('<velocity joint="lift" kv="2" ctrlrange="-4 4"/>', ""),
}


def lift(folder, actuators, joint="", option="", **settings):
    (file := folder / "lift.xml").write_text(
        LIFT.format(actuators=actuators, joint=joint, option=option)
    )
    scene = make(file, **LIFTING | settings).unwrapped
    scene.reset(seed=0)
    return scene


def upward_force(scene):
    """Return all that acts on the load beside its weight, as its acceleration shows."""
    mujoco.mj_forward(scene.model, scene.data)
    return 2 * scene.data.qacc[0] + WEIGHT


def exported(scene, folder):
    scene.save_model(folder / "scene.mjb")
    described = json.loads(json.dumps(scene.describe_controller(), allow_nan=False))
    return described, mujoco.MjModel.from_binary_path(str(folder / "scene.mjb"))


@pytest.mark.parametrize("control", ["tool", "joints"])
@pytest.mark.parametrize("limit", WEAK)
def test_a_load_that_is_too_heavy_gets_the_motors_whole_force_and_no_more(tmp_path, limit, control):
    scene = lift(tmp_path, *WEAK[limit], control=control)
    described, model = exported(scene, tmp_path)
    forces = []
    for sign in (1, -1):
        scene.reset(seed=0)
        for _ in range(6):
            scene.step(np.full(scene.action_space.shape, sign))
            forces.append(upward_force(scene))
            asked = joint_forces(described, model, scene.data)
            assert asked == {"lift": pytest.approx(forces[-1])}
    assert max(forces) == pytest.approx(8)
    assert described["joint_limits"]["lift"]["force_range"][1] == 8


@pytest.mark.parametrize("control", ["tool", "joints"])
def test_a_strong_motor_holds_the_load_and_has_that_much_less_to_lift_it(tmp_path, control):
    scene = lift(tmp_path, f'<{MOTOR} ctrlrange="-1 1" gear="60"/>', control=control)
    assert upward_force(scene) == pytest.approx(WEIGHT)
    scene.data.ctrl = 100
    assert upward_force(scene) == pytest.approx(60)
    described, model = exported(scene, tmp_path)
    assert joint_forces(described, model, scene.data) == {"lift": 60}
    (actuator,) = described["actuators"]
    assert actuator["force_range"] == [-60, 60]
    assert actuator["motor"] == {"control_range": [-1, 1], "gain": 60, "bias": 0}
    assert described["joint_limits"]["lift"]["range"] == [-0.5, 0.5]
    assert described["gravity_compensation"] == {
        "source": "scene",
        "gravity": [0, 0, -9.81],
        "masses": {"load": 2},
        "motor_joints": ["lift"],
        "passive_joints": [],
    }


def test_a_narrower_control_range_weakens_a_motor_but_not_a_servo(tmp_path):
    motor = lift(tmp_path, f'<{MOTOR} ctrlrange="-60 60"/>', control_ranges={"m": [-8, 8]})
    assert upward_force(motor) == pytest.approx(8)
    slowed = '<velocity name="m" joint="lift" kv="50" ctrlrange="-1 1"/>'
    servo = lift(tmp_path, slowed, control_ranges={"m": [-0.1, 0.1]})
    assert upward_force(servo) == pytest.approx(WEIGHT)


def test_the_range_that_a_motor_is_given_is_enough_to_hold_its_load(tmp_path):
    scene = lift(tmp_path, f"<{MOTOR}/>")
    assert upward_force(scene) == pytest.approx(WEIGHT)
    assert scene.settings.control_ranges == {"m": (-30, 30)}


def test_a_randomized_gain_weakens_the_compensation_too_and_is_not_exported(tmp_path):
    weakened = {"control": "joints", "randomize": {"gain": [0.25, 0.25]}}
    scene = lift(tmp_path, f'<{MOTOR} ctrlrange="-32 32"/>', **weakened)
    assert upward_force(scene) == pytest.approx(8)
    assert scene.describe_controller()["actuators"][0]["force_range"] == [-32, 32]


def test_a_tendon_gets_no_compensation_and_its_limit_is_exported(tmp_path):
    scene = lift(tmp_path, '<motor tendon="rope" ctrlrange="-60 60" gear="2"/>')
    assert upward_force(scene) == pytest.approx(0)
    scene.step(np.ones(1))
    assert upward_force(scene) == pytest.approx(16)
    described = scene.describe_controller()
    assert described["actuators"][0]["force_range"] == [-16, 16]
    assert described["tendon_limits"]["rope"]["force_range"] == [-8, 8]
    assert described["gravity_compensation"] is None


def test_a_disabled_motor_holds_nothing(tmp_path):
    actuators = f'<{SERVO} group="2"/><motor joint="lift" ctrlrange="-8 8"/>'
    scene = lift(tmp_path, actuators, option='actuatorgroupdisable="2"')
    assert upward_force(scene) == pytest.approx(8)


def test_compensation_in_the_file_stays_and_is_exported_as_such(tmp_path):
    balanced = changed(
        ARM, tmp_path, 'name="forearm"', 'name="forearm" gravcomp="0.5"', '"-60 60"', '"-8 8"'
    )
    scene = make(balanced, **REACH).unwrapped
    assert not scene.model.jnt_actfrclimited.any()
    described = scene.describe_controller()["gravity_compensation"]
    assert (described["source"], described["motor_joints"]) == ("model", [])
    assert described["passive_joints"] == ["pan", "shoulder", "elbow"]
    assert described["masses"] == {"forearm": scene.model.body("forearm").mass[0] / 2}


@pytest.mark.parametrize("passive", ["", '<general name="pitch"'])
def test_a_weak_arm_stays_within_its_limits_and_idle_joints_get_no_force(tmp_path, passive):
    file = changed(ARM, tmp_path, '"-60 60"', '"-8 8"', "<keyframe>", "<!--", "</keyframe>", "-->")
    lines = file.read_text().splitlines()
    file.write_text("\n".join(line for line in lines if not (passive and passive in line)))
    scene = make(file, **REACH, control="joints", limits="off").unwrapped
    random = np.random.default_rng(0)
    described, model = exported(scene, tmp_path)
    assert [actuator["name"] for actuator in described["held_actuators"]] == ["gripper"]
    scene.reset(seed=0)
    data, forces = scene.data, []
    for action in np.repeat(random.choice([-1.0, 1], (6, *scene.action_space.shape)), 5, axis=0):
        scene.step(action)
        mujoco.mj_forward(scene.model, data)
        forces.append(data.qfrc_actuator + data.qfrc_passive - data.qfrc_damper)
        for joint, force in joint_forces(described, model, data).items():
            assert force == pytest.approx(forces[-1][model.joint(joint).dofadr[0]])
    peaks = np.abs(forces).max(axis=0)
    assert (peaks[:5] <= [8, 8, 8, 0 if passive else 12, 12]).all()
    assert peaks[1] == 8
    # The one tendon can only push both fingers alike.
    np.testing.assert_allclose(*np.transpose(forces)[5:], atol=1e-12)


@pytest.mark.parametrize(
    ("file", "move"), [(ROVER, "base"), (GANTRY, "carriage"), (PLANAR_ARM, "peg")]
)
def test_a_free_base_and_level_joints_get_no_compensation(file, move):
    scene = make(file, move=move).unwrapped
    assert not scene.model.body_gravcomp.any()
    assert not scene.model.jnt_actfrclimited.any()
    assert scene.describe_controller()["gravity_compensation"] is None
