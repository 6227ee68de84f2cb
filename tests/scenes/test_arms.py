"""A scene finds its arm, gripper, tool and object with no setting but the task."""

import mujoco
import numpy as np
import pytest

from goalrl_envs.scene.calibrate.assembly import assemble
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.settings import SceneError, SceneSettings
from scene_models import (
    ARM,
    GANTRY,
    PLANAR_ARM,
    ROVER,
    SMALL_SERVOS,
    changed,
    make,
    small_arm,
    success,
)

ARM_ACTUATORS = ("pan", "shoulder", "elbow", "wrist")
PAD = '<geom type="box" size="0.008 0.005 0.025" pos="0 0.005 0.025"/>'
FIXED_JAW = '<geom type="box" size="0.008 0.005 0.025" pos="0 -0.005 0.12"/>'
GRIP = '<position name="grip" joint="left" kp="100" kv="5"/>'
MIMIC = '<equality><joint joint1="left" joint2="right"/></equality>'
SLIDE = 'type="slide" range="0 0.03"'


def finger(name, joint=SLIDE, inside=PAD):
    turned = 'euler="0 0 3.14159"' * (name == "right")
    body = f'<body name="{name}" pos="0 0 0.095" {turned}>'
    return f'{body}<joint name="{name}" {joint}/>{inside}</body>'


def four_bar(side):
    """Return a finger whose pad stays parallel, on a driven link and a second one beside it."""
    link = '<geom type="capsule" fromto="0 0 0 0 0 0.03" size="0.002" contype="0" conaffinity="0"/>'
    pad = f'<body name="{side} pad" pos="0 0 0.03"><joint axis="1 0 0"/>{PAD}</body>'
    at = 'pos="0 -0.015 0.095" euler="0 0 3.14159"' if side == "right" else 'pos="0 0.015 0.095"'
    second = f'<body name="{side} link" {at}><joint axis="1 0 0"/>{link}</body>'
    return finger(side, 'axis="-1 0 0" range="0 1"', link + pad) + second


FINGERS = finger("left") + finger("right")
LOOPS = "".join(
    f'<connect body1="{side} link" body2="{side} pad" anchor="0 0 0.03" solref="0.008 1"/>'
    for side in ("left", "right")
)
# Each has its parts, and how far it opens.
GRIPPERS = {
    "one driven finger": ({"on_hand": FINGERS, "actuators": GRIP}, 0.03),
    "a finger that mimics": ({"on_hand": FINGERS, "actuators": GRIP, "more": MIMIC}, 0.06),
    "two driven fingers": (
        {"on_hand": FINGERS, "actuators": GRIP + '<position joint="right" kp="100" kv="5"/>'},
        0.06,
    ),
    "a tendon": (
        {
            "on_hand": FINGERS,
            "actuators": '<position name="grip" tendon="both" kp="100" ctrlrange="-0.06 0"/>',
            "more": MIMIC + '<tendon><fixed name="both"><joint joint="left" coef="-1"/>'
            '<joint joint="right" coef="-1"/></fixed></tendon>',
        },
        0.06,
    ),
    "a motor": (
        {
            "on_hand": FINGERS,
            "actuators": '<motor name="grip" joint="left" ctrlrange="-4 4"/>',
            "more": MIMIC,
        },
        0.06,
    ),
    "a hinged jaw": (
        {"on_hand": FIXED_JAW + finger("left", 'axis="-1 0 0" range="0 1.2"'), "actuators": GRIP},
        0.055,
    ),
    "a sliding jaw": ({"on_hand": FIXED_JAW + finger("left"), "actuators": GRIP}, 0.03),
    "four-bar linkages": (
        {
            "on_hand": four_bar("left") + four_bar("right"),
            "actuators": GRIP,
            "more": MIMIC + f"<equality>{LOOPS}</equality>",
        },
        0.05,
    ),
}


def with_gripper(folder, kind):
    parts, _ = GRIPPERS[kind]
    return small_arm(folder, **parts | {"actuators": SMALL_SERVOS + parts["actuators"]})


def inspected(file, **settings):
    """Return the scene's model before any calibration."""
    return SceneModel(*assemble(SceneSettings(file=str(file), **settings)))


def scripted(environment, episodes=3):
    return success(environment, environment.unwrapped.scripted_expert().act, episodes)


@pytest.mark.parametrize("kind", GRIPPERS)
def test_the_tool_is_the_hand_and_the_gripper_is_measured(tmp_path, kind):
    scene = inspected(with_gripper(tmp_path, kind), task="reach")
    gripper = scene.gripper
    assert (scene.tool.name, gripper.actuators[0]) == ("hand", "grip")
    assert scene.model.joint("left").id in gripper.joints
    assert gripper.closed == pytest.approx(0, abs=0.02 * gripper.open.max())
    assert gripper.opening == pytest.approx(GRIPPERS[kind][1], rel=0.15)
    assert gripper.force > 0


@pytest.mark.parametrize("kind", ["one driven finger", "a hinged jaw", "a motor"])
def test_a_gripper_pushes_with_its_closed_tip_and_stays_closed(tmp_path, kind):
    environment = make(with_gripper(tmp_path, kind), task="push")
    scene = environment.unwrapped
    assert scene.settings.actuators == ARM_ACTUATORS
    assert scene.settings.tool_offset == pytest.approx((0, 0, 0.145), abs=1e-3)
    assert scripted(environment) == 1
    assert scene.data.joint("left").qpos[0] == pytest.approx(0, abs=2e-3)
    assert ("grip" in (scene.settings.servos or {})) == (kind == "a motor")


def test_suction_is_a_gripper_without_joints(tmp_path):
    suction = '<adhesion name="suck" body="hand" ctrlrange="0 1" gain="5"/>'
    file = small_arm(tmp_path, actuators=SMALL_SERVOS + suction)
    gripper = inspected(file, task="push").gripper
    assert (gripper.actuators, gripper.joints) == (("suck",), [])
    assert (gripper.open_controls.tolist(), gripper.closed_controls.tolist()) == ([0], [1])
    assert make(file, task="push").unwrapped.settings.actuators == ARM_ACTUATORS


@pytest.mark.parametrize(
    ("joint", "shape", "tip"),
    [
        ('axis="0 0 1"', 'type="cylinder" size="0.04 0.01" pos="0.01 0 -0.004"', (0.01, 0, 0.006)),
        ('range="-1.5 1.5"', 'type="box" size="0.01 0.01 0.03" pos="0 0 0.03"', (0, 0, 0.06)),
        ('type="slide" axis="0 0 1" range="0 0.1"', 'type="box" size=".01 .01 .03"', (0, 0, 0.03)),
    ],
)
def test_a_last_joint_that_shuts_on_nothing_is_part_of_the_arm(tmp_path, joint, shape, tip):
    sites = '<site name="camera" pos="0.05 0 0"/><site name="imu"/>'
    end = f'<body name="end" pos="0 0 0.1"><joint name="end" {joint}/><geom {shape}/>{sites}</body>'
    servo = '<position name="end" joint="end" kp="200" kv="20"/>'
    file = small_arm(tmp_path, on_hand=end, actuators=SMALL_SERVOS + servo)
    assert inspected(file, task="reach").gripper is None
    found = make(file, task="reach").unwrapped.settings
    assert (found.tool, found.actuators) == ("end", (*ARM_ACTUATORS, "end"))
    assert found.tool_offset == pytest.approx(tip, abs=1e-3)


def test_a_wrist_inside_the_bounds_of_a_bent_forearm_is_no_jaw(tmp_path):
    # The mesh's bounding box holds the last link, but its surface stays away from that.
    bent = '<asset><mesh name="bent" vertex="0 0 0  0 0.02 0  0.1 0 0  -0.1 0.01 0.2"/></asset>'
    end = '<geom type="mesh" mesh="bent"/>' + finger("left", 'range="-2 2"')
    file = small_arm(tmp_path, SMALL_SERVOS + GRIP, bent, on_hand=end)
    assert inspected(file, task="reach").tool.name == "left"


def test_a_flange_without_geoms_points_on_from_the_link_before_it(tmp_path):
    flange = """<body name="flange" pos="0 0 0.01"><joint name="roll" axis="0 0 1"/>
        <inertial pos="0 0 0" mass="0.01" diaginertia="1e-5 1e-5 1e-5"/></body>"""
    file = small_arm(tmp_path, SMALL_SERVOS + '<position joint="roll" kp="20"/>', on_hand=flange)
    found = make(file, task="reach").unwrapped.settings
    assert (found.tool, found.tool_offset) == ("flange", pytest.approx((0, 0, 0.08), abs=2e-3))


def test_a_tool_that_collides_with_nothing_is_refused_for_pushing(tmp_path):
    file = changed(small_arm(tmp_path), tmp_path, '"0.012"', '"0.012" contype="0" conaffinity="0"')
    with pytest.raises(SceneError, match="the tool 'hand' has no geom that collides"):
        make(file, task="push")


def test_a_camera_on_its_own_joint_does_not_end_the_arm(tmp_path):
    camera = '<body pos="0.06 0 0.1"><joint name="tilt"/><geom size="0.01"/></body>'
    file = small_arm(tmp_path, SMALL_SERVOS + '<position joint="tilt"/>', on_upper_arm=camera)
    assert inspected(file, task="reach").tool.name == "hand"


def test_a_model_alone_reaches_in_front_of_its_base_and_not_from_its_stretched_zero_pose(tmp_path):
    found = make(small_arm(tmp_path)).unwrapped.settings
    assert (found.task, found.move, found.tool) == ("reach", "hand", "hand")
    assert found.goal_low[0] > 0.1
    assert found.goal_low[1] == pytest.approx(-found.goal_high[1], abs=0.02)
    assert found.start_pose["elbow"] > 1


def two_arms(folder):
    small_arm(folder)
    (file := folder / "two.xml").write_text(
        """<mujoco><option integrator="implicitfast" timestep="0.004"/>
        <asset><model name="arm" file="small_arm.xml"/></asset><worldbody>
        <body pos="0 0.4 0"><attach model="arm" body="base" prefix="left/"/></body>
        <body pos="0 -0.4 0"><attach model="arm" body="base" prefix="right/"/></body>
        </worldbody></mujoco>"""
    )
    return file


@pytest.mark.parametrize("given", [{}, {"task": "push"}, {"objects": {"can": {"size": 0.02}}}])
def test_with_two_arms_the_user_is_asked_which(tmp_path, given):
    with pytest.raises(SceneError, match=r"2 arms\. Set scene\.tool .*'left/hand', 'right/hand'"):
        make(two_arms(tmp_path), **given)


def test_only_the_arm_of_the_named_tool_is_driven(tmp_path):
    environment = make(two_arms(tmp_path), task="push", tool="right/hand")
    scene = environment.unwrapped
    assert scene.settings.actuators == tuple(f"right/{name}" for name in ARM_ACTUATORS)
    assert scripted(environment) == 1
    assert scene.data.qpos[:4] == pytest.approx(0, abs=1e-3)


def jammed(folder):
    """Return an arm whose fixed base reaches 6 mm into its first link."""
    file = small_arm(folder)
    return changed(file, folder, 'size=".06 .02" pos="0 0 .02"', 'size=".06 .033" pos="0 0 .033"')


def test_a_base_that_overlaps_the_first_link_is_excluded_aloud(tmp_path):
    environment = make(jammed(tmp_path), task="reach")
    scene = environment.unwrapped
    assert scene.settings.exclude == (("base", "turret"),)
    assert any("scene.exclude): 'base' and 'turret'" in note for note in scene.notes)
    assert scripted(environment) == 1
    assert scene.data.ncon == 0


def test_given_exclusions_are_kept_so_that_stored_runs_keep_their_contacts(tmp_path):
    model = inspected(jammed(tmp_path), task="reach", exclude=[]).model
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    assert data.ncon == 1
    with pytest.raises(SceneError, match=r"scene\.exclude: unknown body 'bas'"):
        make(jammed(tmp_path), task="reach", exclude=[["bas", "turret"]])


def test_neighbors_that_always_overlap_are_excluded_but_not_links_that_fold_together(tmp_path):
    swollen = small_arm(tmp_path, on_turret='<geom size="0.03" pos="0 0 0.35"/>')
    # At rest the forearm is inside that ball, and it leaves it as the shoulder turns.
    assert inspected(swollen, task="reach").assembly.choices["exclude"] == ()
    housing = small_arm(tmp_path, on_upper_arm='<geom size="0.28" pos="0 0 0.3" mass="0.1"/>')
    assert ("upper_arm", "hand") in inspected(housing, task="reach").assembly.choices["exclude"]


SLIDING_BOX = """<geom type="plane" size="1 1 0.1"/><body name="box" euler="0 0 1.5708">
    <joint type="slide" axis="1 0 0" damping="2"/><joint type="slide" axis="0 1 0" damping="2"/>
    <geom type="box" pos="0 -0.35 0.021" size="0.02 0.02 0.02" mass="0.1"/></body>"""


@pytest.mark.parametrize("free", [False, True])
def test_an_object_is_where_its_geoms_are_and_not_at_its_origin(tmp_path, free):
    joints = SLIDING_BOX[SLIDING_BOX.index("<joint") : SLIDING_BOX.index('<geom type="box"')]
    box = SLIDING_BOX.replace(joints, "<freejoint/>") if free else SLIDING_BOX
    environment = make(small_arm(tmp_path, beside=box), task="push")
    scene = environment.unwrapped
    assert (scene.settings.move, scene.settings.objects) == ("box", {})
    assert scene.settings.move_offsets == {"box": pytest.approx((0, -0.35, 0.021))}
    assert any("scene.move_offsets" in note for note in scene.notes)
    assert environment.reset(seed=0)[0]["achieved_goal"] == pytest.approx(scene.data.geom_xpos[-1])
    assert scripted(environment) == 1


def test_goals_on_a_box_give_the_policy_an_open_gripper_and_room_above_them(tmp_path):
    step = '<geom type="box" size="0.06 0.06 0.04" pos="0.5 0.18 0.04"/></worldbody>'
    boxes = {"goal_low": [0.47, 0.15, 0.1], "goal_high": [0.53, 0.21, 0.1]}
    boxes |= {"start_low": [0.45, -0.1], "start_high": [0.55, 0]}
    found = make(changed(ARM, tmp_path, "</worldbody>", step), task="pick", **boxes)
    found = found.unwrapped.settings
    assert "gripper" in found.actuators
    assert found.start_pose["left"] == pytest.approx(0.04, abs=1e-3)
    assert found.tool_high[2] == pytest.approx(0.1 + found.objects["cube"].size)


def test_the_default_cube_suits_the_size_of_the_arm(tmp_path):
    def size(file):
        return inspected(file, task="push").assembly.choices["objects"]["cube"].size

    short = size(small_arm(tmp_path))
    longer = changed(small_arm(tmp_path), tmp_path, "0 0 0.3", "0 0 0.6", "0 0 0.28", "0 0 0.56")
    assert 0.015 < short < 0.02
    assert 1.5 * short < size(longer) < 2 * short


@pytest.mark.parametrize("strength", [1, 0.1])
def test_the_gripper_can_hold_the_default_cube(tmp_path, strength):
    gains = f'gainprm="{0.031372549 * strength}"', f'biasprm="0 {-200 * strength} -15"'
    file = changed(
        ARM, tmp_path, 'gainprm="0.031372549"', gains[0], 'biasprm="0 -200 -15"', gains[1]
    )
    scene = inspected(file, task="push")
    model, data, gripper = scene.model, mujoco.MjData(scene.model), scene.gripper
    width = 2 * model.geom_size[-1, 0]
    assert width == pytest.approx(gripper.opening / 2, abs=1e-3)
    data.qpos = gripper.opened(scene.start, width / gripper.opening)
    data.ctrl = [*data.qpos[:5], *gripper.closed_controls]
    mujoco.mj_kinematics(model, data)
    data.qpos[-7:-4] = held = data.body("palm").xpos - [0, 0, 0.065]
    for gravity in (0, -9.81):
        model.opt.gravity[2] = gravity
        mujoco.mj_step(model, data, 250)
    assert np.linalg.norm(data.qpos[-7:-4] - held) < 0.015


@pytest.mark.parametrize(
    ("file", "task", "move", "tool"),
    [
        (GANTRY, "reach", "carriage", "carriage"),
        (GANTRY, "push", "puck", "carriage"),
        (PLANAR_ARM, "push", "puck", "forearm"),
        (ROVER, "reach", "base", "base"),
        (ROVER, "push", "cube", "base"),
    ],
)
def test_the_task_says_what_is_moved(file, task, move, tool):
    found = make(file, task=task).unwrapped.settings
    assert (found.move, found.tool) == (move, tool)
    assert make(**found.model_dump()).unwrapped.settings == found


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"task": "reach", "move": "puck"}, "\"reach\" cannot move 'puck', which is an object"),
        ({"task": "push", "move": "carriage"}, "cannot move 'carriage', which is a part of the"),
    ],
)
def test_a_task_that_does_not_fit_what_is_moved_is_refused(given, message):
    with pytest.raises(SceneError, match=message):
        make(GANTRY, **given)


def test_of_several_objects_the_user_is_asked_which_to_push(tmp_path):
    second = '<body name="can" pos="0.2 0 0.43"><freejoint/><geom size="0.02"/></body></worldbody>'
    with pytest.raises(SceneError, match=r"set scene\.move to the object to push, .*'puck', 'can'"):
        make(changed(GANTRY, tmp_path, "</worldbody>", second), task="push")
