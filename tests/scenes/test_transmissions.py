"""Every kind of actuator, transmission and coupling is driven rightly, or refused by name."""

import numpy as np
import pytest

from goalrl_envs.scene.settings import SceneError
from scene_models import make, play, small_arm, success

JOINTS = ("pan", "shoulder", "elbow", "wrist")
GAINS = 'kp="200" kv="20"'


def each(template, joints=JOINTS):
    return "".join(template.format(joint) for joint in joints)


SERVO = f'<position name="{{0}}" joint="{{0}}" {GAINS}/>'
SERVOS = each(SERVO)
BUT_THE_ELBOW = each(SERVO, ("pan", "shoulder", "wrist"))
PARALLEL = '<equality><joint joint1="elbow" joint2="shoulder" polycoef="1 0.8"/></equality>'
SHORT_TENDON = """<tendon><fixed range="-1 1.2"><joint joint="shoulder" coef="1"/>
    <joint joint="elbow" coef="0.5"/></fixed></tendon>"""
DIFFERENTIAL = """<tendon>
    <fixed name="sum"><joint joint="elbow" coef="1"/><joint joint="wrist" coef="1"/></fixed>
    <fixed name="difference"><joint joint="elbow" coef="1"/><joint joint="wrist" coef="-1"/></fixed>
    </tendon>"""
CRANK = {
    "on_upper_arm": '<site name="slider" pos="-0.04 0 0.1"/>',
    "on_forearm": '<site name="crank" pos="0 0 0.05"/>',
    "elbow": 'range="0.5 2.4"',
}
# A rod beside the upper arm drives the elbow from the turret, as on a palletizing robot.
FOUR_BAR = {
    "on_turret": """<body pos="0 0 0.08"><joint name="crank" range="-0.3 2.6"/>
        <geom size="0.01" contype="0" conaffinity="0"/>
        <body name="rod" pos="-0.08 0 0"><joint name="rod"/>
        <geom fromto="0 0 0 0 0 0.3" size="0.005" type="capsule" contype="0" conaffinity="0"/>
        </body></body>""",
    "more": '<equality><connect body1="rod" body2="forearm" anchor="0 0 0.3"/></equality>',
    "elbow": 'range="-1.1 1.1"',
    "forearm": 'euler="0 1.5708 0"',
}
ARMS = {
    "a position and a velocity servo": {
        "actuators": each(
            '<velocity joint="{0}" kv="20"/><position name="{0}" joint="{0}" kp="200"/>'
        )
    },
    "motors that are switched off": {
        "actuators": each('<motor joint="{0}" group="3"/>') + SERVOS,
        "more": '<option actuatorgroupdisable="3"/>',
    },
    "a damper on each joint": {"actuators": each('<damper joint="{0}" ctrlrange="0 1"/>') + SERVOS},
    "two servos on a joint": {"actuators": SERVOS + f'<position joint="elbow" {GAINS}/>'},
    "gears": {"actuators": each('<position joint="{0}" gear="-4" kp="12" kv="1.2"/>')},
    "geared motors": {"actuators": each('<motor joint="{0}" gear="-20" ctrlrange="-1 1"/>')},
    "velocity servos": {"actuators": each('<velocity joint="{0}" kv="30" ctrlrange="-2 2"/>')},
    "integrators": {"actuators": each(f'<intvelocity joint="{{0}}" {GAINS} actrange="-3 3"/>')},
    "filters": {"actuators": each(f'<position joint="{{0}}" {GAINS} timeconst="0.05"/>')},
    "delays": {"actuators": each(f'<position joint="{{0}}" {GAINS} delay="0.04" nsample="30"/>')},
    "a ball joint": {
        "shoulder": 'type="ball" range="0 1.6"',
        "actuators": each(SERVO, ("pan", "elbow", "wrist"))
        + each(f'<position joint="shoulder" gear="{{0}}" {GAINS}/>', ("1 0 0", "0 1 0", "0 0 1")),
    },
    "tendons": {
        "actuators": each(SERVO, JOINTS[:2])
        + each(f'<position tendon="{{0}}" {GAINS}/>', ("sum", "difference")),
        "more": DIFFERENTIAL,
    },
    "a slider-crank": CRANK
    | {
        "actuators": BUT_THE_ELBOW
        + '<position cranksite="crank" slidersite="slider" cranklength="0.2" kp="2e5" kv="1e4"/>'
    },
    "a site": {
        "on_upper_arm": '<site name="reference"/>',
        "on_forearm": '<site name="turned"/>',
        "actuators": BUT_THE_ELBOW
        + f'<position site="turned" refsite="reference" gear="0 0 0 0 1 0" {GAINS}/>',
    },
    "a joint that follows": {"actuators": BUT_THE_ELBOW, "more": PARALLEL},
    "coupled servos": {"actuators": SERVOS, "more": PARALLEL},
    "a tendon's limit": {"actuators": SERVOS, "more": SHORT_TENDON},
    "a four-bar linkage": FOUR_BAR | {"actuators": BUT_THE_ELBOW + each(SERVO, ["crank"])},
}


@pytest.mark.parametrize("kind", ARMS)
def test_the_tool_is_steered_through_a_roomy_region_and_holds_still_unasked(tmp_path, kind):
    environment = make(small_arm(tmp_path, **ARMS[kind]), task="reach")
    scene = environment.unwrapped
    assert (scene.settings.tool, scene.action_space.shape) == ("hand", (3,))
    assert np.subtract(scene.settings.goal_high, scene.settings.goal_low).min() > 0.1
    assert success(environment, scene.scripted_expert().act, 3) == 1
    start = environment.reset(seed=0)[0]["achieved_goal"]
    for _ in range(10):
        point = environment.step(np.zeros(3))[0]["achieved_goal"]
        assert np.linalg.norm(point - start) < 0.01


@pytest.mark.parametrize(
    "kind", ["a position and a velocity servo", "motors that are switched off"]
)
def test_only_the_position_servos_are_driven(tmp_path, kind):
    found = make(small_arm(tmp_path, **ARMS[kind]), task="reach").unwrapped.settings
    assert (found.actuators, found.coupled_joints, found.servos) == (JOINTS, None, None)


def test_no_target_pulls_against_a_tendons_limit(tmp_path):
    scene = make(small_arm(tmp_path, **ARMS["a tendon's limit"]), task="reach").unwrapped
    scene.reset(seed=0)
    lengths = []
    for _ in range(20):
        scene.step(np.array([1, 0, -1]))
        lengths.append(scene.data.ctrl[1] + 0.5 * scene.data.ctrl[2])
    assert max(lengths) == pytest.approx(1.2, abs=1e-3)


def test_complete_settings_without_coupled_joints_keep_their_controller(tmp_path):
    file = small_arm(tmp_path, **ARMS["a tendon's limit"])
    found = make(file, task="reach").unwrapped.settings
    assert found.coupled_joints == JOINTS
    stored = make(**found.model_dump(exclude={"coupled_joints"})).unwrapped
    assert stored.describe_controller()["coupled_joints"] == []


@pytest.mark.parametrize(
    "pulling",
    [
        '<motor tendon="{0}" ctrlrange="-5 5"/>',
        '<muscle tendon="{0}" lengthrange="-5 5" force="5"/>',
    ],
)
def test_forces_on_tendons_are_the_policys_own_actions(tmp_path, pulling):
    actuators = each(SERVO, JOINTS[:2]) + each(pulling, ("sum", "difference"))
    file = small_arm(tmp_path, actuators=actuators, more=DIFFERENTIAL)
    environment = make(file, task="reach")
    assert (environment.unwrapped.settings.control, environment.action_space.shape) == (
        "joints",
        (4,),
    )
    play(environment, lambda _: np.array([0, 0, 1, 1]), 0)
    model, data = environment.unwrapped.model, environment.unwrapped.data
    assert data.ctrl[2] == (5 if "motor" in pulling else 1)
    assert data.qfrc_actuator[model.joint("elbow").dofadr[0]] != 0
    with pytest.raises(SceneError, match="the actuator 'actuator 2' is neither a servo nor"):
        make(file, task="reach", control="tool")


@pytest.mark.parametrize(
    ("elbow", "more", "message"),
    [
        (
            '<position name="it" joint="elbow" group="1"/>',
            '<option actuatorgroupdisable="1"/>',
            "actuatorgroupdisable in .* switches off 'it'",
        ),
        ("", '<option><flag actuation="disable"/></option>', "switches off all actuators"),
        ('<general name="it" joint="elbow" gaintype="user"/>', "", "'it' means, since a callback"),
        (
            '<plugin name="it" joint="elbow" plugin="mujoco.pid">'
            '<config key="kp" value="9"/></plugin>',
            '<extension><plugin plugin="mujoco.pid"/></extension>',
            "'it' means, since a plugin",
        ),
        (
            '<dcmotor name="it" joint="elbow" motorconst="1" resistance="1" input="position"/>',
            "",
            "'it' means, since it is a DC motor",
        ),
        (
            '<orientation name="it" site="a" refsite="b" kp="9"/>',
            "",
            "'it' of .* has several inputs",
        ),
    ],
)
def test_an_actuator_that_cannot_be_driven_is_refused_by_name(tmp_path, elbow, more, message):
    sites = {"on_forearm": '<site name="a"/>', "on_upper_arm": '<site name="b"/>'}
    with pytest.raises(SceneError, match=message) as refusal:
        make(small_arm(tmp_path, actuators=BUT_THE_ELBOW + elbow, more=more, **sites), task="reach")
    assert "scene." not in str(refusal.value)
