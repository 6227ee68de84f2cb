"""A joint is a goal: that of a ready-made object, or of one in the user's model."""

import numpy as np
import pytest

import gripper_models
from goalrl_envs.scene.prove.proof import prove
from goalrl_envs.scene.settings import SceneError, SceneSettings
from scene_models import ARM, JAW_ARM, changed, make, play, success

# A bar at the front, and the joint has another name than its body.
DRAWER = """<body name="cabinet" pos="0.68 0 {height}">{top}
<body name="drawer"><joint name="runner" type="slide" axis="-1 0 0" range="0 0.15"/>
<geom type="box" size="0.08 0.1 0.03" mass="0.3"/>
<geom type="capsule" fromto="-0.14 -0.05 0.02 -0.14 0.05 0.02" size="0.008" mass="0.02"/>
</body></body></worldbody>"""
COUNTER = '<geom type="box" size="0.17 0.2 0.005" pos="0 0 0.11"/>'
SIXTH_JOINT = (
    *('<joint name="pitch" range="-2 2"/>', '<joint name="pitch" range="-2 2"/>'),
    *('<joint name="roll"', '<joint name="tilt" axis="1 0 0" range="-1.5 1.5"/><joint name="roll"'),
    *(
        '<general name="roll"',
        '<general name="tilt" joint="tilt" class="wrist"/><general name="roll"',
    ),
    *('1.54 0 0.04 0.04" ctrl="0 0.1 1.5 1.54 0 255"', '1.54 0 0 0.04 0.04"'),
)


def kitchen(folder, height=0.05, top=""):
    drawer = DRAWER.format(height=height, top=top)
    return changed(ARM, folder, "</worldbody>", drawer, *SIXTH_JOINT)


def scripted(environment, episodes=4):
    return success(environment, environment.unwrapped.scripted_expert().act, episodes)


@pytest.mark.parametrize("name", ["drawer", "door", "button", "knob"])
@pytest.mark.parametrize("file", [ARM, JAW_ARM])
def test_a_ready_made_object_is_moved_to_a_chosen_amount_and_not_by_itself(file, name):
    environment = make(file, objects={name: {"shape": name}})
    scene = environment.unwrapped
    assert (scene.settings.task, scene.goal_tasks) == ("open", {name: {"parts": [f"{name}-joint"]}})
    assert scripted(environment) >= 0.75
    assert success(environment, lambda _: np.zeros(environment.action_space.shape), 2) == 0
    goal = scene.settings.goal_low[0] / 4 + 3 * scene.settings.goal_high[0] / 4
    play(environment, scene.scripted_expert().act, 0, goal=[goal])
    assert scene.data.joint(name).qpos[0] == pytest.approx(goal, abs=scene.settings.tolerance)


@pytest.mark.parametrize("given", [{"move": "drawer"}, {"move": "runner"}, {"task": "open"}])
def test_a_body_or_its_joint_is_a_goal_and_its_handle_is_found(tmp_path, given):
    environment = make(kitchen(tmp_path), **given)
    settings = environment.unwrapped.settings
    assert (settings.task, settings.objects) == ("open", {})
    assert list(settings.move_offsets.values()) == [(-0.14, 0, 0.02)]
    assert scripted(environment) == 1


def test_a_handle_under_a_counter_is_taken_from_the_front(tmp_path):
    environment = make(kitchen(tmp_path, 0.35, COUNTER), move="drawer")
    scene = environment.unwrapped
    assert scripted(environment) == 1
    np.testing.assert_allclose(scene.data.body("palm").xmat[2::3], [1, 0, 0], atol=0.05)


def test_a_door_stands_sideways_for_a_jaw_that_would_open_into_it(tmp_path):
    joint = '<joint name="jaw" range="0 1.3"/>'
    bulge = '<geom class="jaw" size="0.004 0.008 0.008" pos="0.012 0 0.045"/>'
    turned = '<body name="hand"', '<body name="hand" quat="0 0 0 1"'
    file = changed(JAW_ARM, tmp_path, joint, joint + bulge, *turned, '"-2.7 2.7"', '"-2.2 2.2"')
    environment = make(file, move="door")
    assert abs(environment.unwrapped.settings.objects["door"].yaw) == pytest.approx(1.57, abs=0.01)
    assert scripted(environment) >= 0.75


def test_the_name_of_a_ready_made_object_is_enough():
    assert make(ARM, move="door").unwrapped.settings.task == "open"


def test_a_cabinet_is_refused_with_the_name_of_its_drawer(tmp_path):
    with pytest.raises(SceneError, match="Name a part that moves: 'drawer'"):
        make(kitchen(tmp_path), move="cabinet")


def test_the_proof_says_when_a_joint_is_too_stiff_for_the_grip(tmp_path):
    file = changed(kitchen(tmp_path), tmp_path, 'name="runner"', 'name="runner" frictionloss="30"')
    problem = prove(SceneSettings(file=str(file), move="drawer"), 50, cure=False).problem
    assert "its joint takes 30 N at the handle" in problem.message


def test_an_arm_without_fingers_presses_a_button(tmp_path):
    assert scripted(make(gripper_models.bare_flange(tmp_path), task="open", move="button")) == 1


def test_goals_that_are_points_still_push_a_body_on_a_joint(tmp_path):
    boxes = {"goal_low": [0.55, 0], "goal_high": [0.66, 0]}
    scene = make(kitchen(tmp_path), move="drawer", **boxes).unwrapped
    assert (scene.settings.task, scene.goal_names) == (None, {"drawer.position": [0, 1, 2]})


def test_the_policy_reads_the_joint_with_the_noise_of_its_handle():
    scene = make(ARM, task="open", randomize={"position_noise": 0.003}).unwrapped
    errors = []
    for seed in range(30):
        seen, _ = scene.reset(seed=seed)
        sensed = seen["observation"][scene.observation_names["drawer.joint"]]
        errors.append(sensed - seen["achieved_goal"][scene.goal_names["drawer.joint"]])
    assert 0.002 < np.std(errors) < 0.005
    assert "drawer.joint" in scene.sensed_goal


@pytest.mark.parametrize(
    ("height", "given", "words"),
    [
        (1.6, {}, r"cannot move 'runner' by its handle at \[0.54, 0.0, 1.62\].* 1.61 m from"),
        (0.05, {"goal_low": 0.1, "goal_high": 0.3}, "within the joint's range of 0 to 0.15"),
        (0.05, {"goal_low": [0, 0], "goal_high": [1, 1]}, "one number each"),
        (0.05, {"objects": {"bin": {"shape": "bin"}}, "task": "open"}, "no task uses 'bin'"),
    ],
)
def test_what_cannot_be_opened_is_refused(tmp_path, height, given, words):
    with pytest.raises(SceneError, match=words):
        make(kitchen(tmp_path, height), move="runner", **given)
