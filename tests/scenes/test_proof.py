"""A scene's proof, on small arms with the faults of published ones, and what check-env shows."""

import json
import re

import numpy as np
import pytest
from PIL import Image

import goalrl
from goalrl_envs.scene.prove import proof
from goalrl_envs.scene.prove.proof import prove, proven_settings
from goalrl_envs.scene.settings import SceneError, SceneSettings
from helpers import GOALRL, SMALL, run, set_flags
from scene_models import ROVER, changed, small_arm

PUSH = {"task": "push"}
BRIEF = SMALL | {"train.steps": 100, "eval.episodes": 1, "env.max_episode_steps": 20}
AS_DEGREES = ('<compiler angle="radian"/>', "")
IN_DEGREES = ("-2.6 2.6", "-150 150", "-1.7 1.7", "-100 100", "-2.5 2.5", "-140 140")
WIDE_TURRET = '<geom type="cylinder" size=".05 .066"/>'
FORK = """<geom type="capsule" fromto="0 .05 0 0 .05 .12" size=".008"/>
<geom type="capsule" fromto="0 -.05 0 0 -.05 .12" size=".008"/>
<site name="prong" pos="0 .05 .128"/>"""
ON_A_RAIL = (
    '<body name="base" pos="0 0 0">',
    """<body name="rail"><geom type="box" size=".5 .1 .02" pos="0 0 .02"/></body>
    <body name="base" pos="0 0 .03"><joint name="x" type="slide" axis="1 0 0" range="-.3 .3"/>""",
    "<actuator>",
    '<actuator><position name="x" joint="x" kp="100" kv="20"/>',
)
WALL = '<geom name="wall" type="box" size=".1 .005 .03" pos=".45 0 .03"/>'
ACROSS = PUSH | {"objects": {"cube": {"size": 0.02}}}
ACROSS |= {"start_low": (0.43, -0.1), "start_high": (0.47, -0.08)}
ACROSS |= {"goal_low": (0.43, 0.08), "goal_high": (0.47, 0.1)}


def servo(joint, attributes):
    """The change that gives one joint's servo other attributes."""
    return f'joint="{joint}" kp="200" kv="20"', f'joint="{joint}" {attributes}'


def shoulder(torque):
    return servo("shoulder", f'kp="200" kv="20" forcerange="-{torque} {torque}"')


def arm(folder, changes=(), **parts):
    return changed(small_arm(folder, **parts), folder, *changes)


def proved(file, horizon=50, **settings):
    return proven_settings(SceneSettings(file=str(file), **settings), horizon)


@pytest.mark.parametrize(
    ("changes", "parts", "settings", "cause"),
    [
        (AS_DEGREES, {}, {}, r"'pan' from -2.6 to 2.6. The ranges seem to be radians"),
        (IN_DEGREES, {}, {}, "seem to be degrees"),
        (('0 0 0.3"', '0 0 300"'), {}, {}, "lengths seem to be in millimeters"),
        ((*ON_A_RAIL, "-.3 .3", "-300 300"), {}, {}, "'x' runs over 600 m"),
        (servo("elbow", 'kp="200" gear="0"'), {}, {}, "'elbow' moves nothing"),
        (servo("elbow", 'kp="0"'), {}, {}, "'elbow' moves nothing"),
        ((), {"elbow": 'damping="5000"'}, {}, "'elbow' cannot move.*its damping of 5000"),
        ((), {"on_turret": WIDE_TURRET}, {"exclude": ()}, "'base' and 'turret' overlap by 6 mm"),
        (shoulder(0.05), {}, {}, "too weak for its own weight.*'shoulder'.*gives 0.05"),
        (('kv="20"', 'kv="20" ctrlrange="-.01 .01"'), {}, {}, "span only .* mm, on an arm"),
        ((), {}, {"tolerance": 0.35}, "no action at all.*Check scene.tolerance"),
        (('kp="200" kv="20"', 'kp="2e6"', "implicitfast", "Euler"), {}, {}, "goes unstable"),
        pytest.param(
            ('kv="20"', 'kv="20" forcerange="-8 8"'),
            {},
            PUSH | {"objects": {"cube": {"size": 0.03, "mass": 50}}},
            "weighs 50 kg, and cannot move it",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_fault_is_named_and_no_unset_key_is_blamed(
    tmp_path, capfd, changes, parts, settings, cause
):
    with pytest.raises(SceneError, match=cause) as refusal:
        proved(arm(tmp_path, changes, **parts), **settings)
    words = str(refusal.value).replace(str(tmp_path), "").split()
    named = {word.strip(".,").removeprefix("scene.") for word in words if word.startswith("scene.")}
    assert named <= {"proof", *settings}
    assert capfd.readouterr() == ("", "")


def test_narrow_ranges_that_are_written_as_radians_are_not_called_degrees(tmp_path):
    narrow = ("-2.6 2.6", "-.1 .1", "-1.7 1.7", "-.1 .1", "-2 2", "-.1 .1")
    findings = prove(SceneSettings(file=str(arm(tmp_path, narrow))), 50).findings
    assert (findings[0].name, findings[0].level) == ("units", "ok")


@pytest.mark.parametrize(
    ("changes", "parts", "settings", "key", "words"),
    [
        (ON_A_RAIL, {}, {}, "exclude", "'rail' and 'base' do not collide"),
        ((), {"on_hand": FORK}, PUSH, "tool", "the tool is 'prong'"),
        (shoulder(1), {}, {}, "start_pose", "starts in another pose.*too weak"),
    ],
)
def test_a_cure_is_noted_and_never_changes_a_key_of_the_users(
    tmp_path, changes, parts, settings, key, words
):
    given = SceneSettings(file=str(arm(tmp_path, changes, **parts)), **settings)
    cured, plain = proven_settings(given, 50), prove(given, 50, cure=False)
    assert (cured.proof, plain.settings.proof) == ("cured", "doubtful")
    value = getattr(plain.settings, key)
    assert getattr(cured, key) != value
    assert re.search(words, cured.notes[-1])
    fixed = prove(given.model_copy(update={key: value}), 50)
    assert getattr(fixed.settings, key) == value


def test_a_longer_period_cures_an_arm_that_is_too_slow_for_its_episodes(tmp_path):
    slow = ('kv="20"', 'kv="20" forcerange="-4 4"')
    joints = {
        "shoulder": 'range="-1.7 1.7" damping="170"',
        "elbow": 'range="-2.5 2.5" damping="170"',
    }
    settings = proved(arm(tmp_path, slow, **joints))
    assert settings.proof == "cured"
    assert "(scene.control_period)" in settings.notes[-1]


@pytest.mark.parametrize(
    ("parts", "settings", "words"),
    [
        (
            {"beside": WALL},
            ACROSS | {"avoid": "wall"},
            "is in its way. The scene may well be sound",
        ),
        ({"beside": WALL}, ACROSS, "'wall' is in its way"),
        ({}, {"limits": {"tool_speed": 0.002}, "control_period": 0.1}, "still on its way"),
        ({}, {"horizon": 2}, "they have 2. Raise env.max_episode_steps"),
    ],
)
def test_a_scene_that_only_its_script_fails_at_is_in_doubt(tmp_path, parts, settings, words):
    settings = proved(arm(tmp_path, **parts), **settings)
    assert settings.proof == "doubtful"
    assert words in settings.notes[-1]


def test_a_sound_scene_passes_as_it_was_calibrated_and_one_without_a_script_says_so(tmp_path):
    given = SceneSettings(file=str(arm(tmp_path)), **PUSH)
    assert proven_settings(given, 50) == proof.calibrate(given).filled(proof="passed")
    assert proved(given.file, control="joints").proof == proved(ROVER).proof == "unscripted"


def test_a_pendulum_may_be_too_weak_to_hold_itself_up(tmp_path):
    (file := tmp_path / "pendulum.xml").write_text(
        """<mujoco><worldbody><body name="pole" pos="0 0 1"><joint name="hinge" axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 .5 0 0" size=".02"/><site name="end" pos=".5 0 0"/>
        </body></worldbody>
        <actuator><motor joint="hinge" ctrlrange="-.5 .5"/></actuator></mujoco>"""
    )
    settings = proved(file, move="end", control="joints", limits="off", start_pose={"hinge": 0})
    assert "swing it up" in " ".join(settings.notes)


@pytest.fixture
def proofs(monkeypatch):
    """Counts the proofs that are made."""
    made = []
    monkeypatch.setattr(proof, "prove", lambda *args: made.append(1) or prove(*args))
    return made


def test_a_run_is_proved_once_and_a_stored_one_is_never_refused(goalrl_command, tmp_path, proofs):
    file = arm(tmp_path, AS_DEGREES)
    train = ["train", file, "--out=run", *set_flags(BRIEF)]
    code, _, errors = goalrl_command(*train)
    assert (code, len(proofs)) == (2, 1)
    assert "radian" in errors
    assert not (tmp_path / "run").exists()
    assert goalrl_command(*train, "--set=scene.proof=off")[0] == 0
    assert goalrl_command(*train, "--resume", "--set=train.steps=200")[0] == 0
    assert goalrl_command("eval", "run", "--episodes=1", "--set=scene.tolerance=0.001")[0] == 0
    goalrl.load_config("run/config.toml")
    goalrl.load_config(file, {"init.run": "run"})
    assert len(proofs) == 1


def test_a_runs_config_is_proved_again_only_for_another_model(tmp_path, proofs):
    config = goalrl.load_config(arm(tmp_path))
    (copy := tmp_path / "config.toml").write_text(config.to_toml())
    assert (goalrl.load_config(copy).scene, len(proofs)) == (config.scene, 1)
    with pytest.raises(goalrl.InputError, match="too weak"):
        goalrl.load_config(copy, {"scene.file": str(arm(tmp_path, shoulder(0.05)))})


def test_a_cured_run_says_so_and_resumes_with_its_cure(goalrl_command, tmp_path, caplog):
    train = ["train", arm(tmp_path, ON_A_RAIL), "--out=run", *set_flags(BRIEF)]
    assert goalrl_command(*train)[0] == 0
    assert "As a cure, 'rail' and 'base' do not collide" in caplog.text
    assert goalrl_command(*train, "--resume", "--set=train.steps=200")[0] == 0
    scene = goalrl.load_config("run/config.toml").scene
    assert (scene.proof, scene.exclude) == ("cured", (("rail", "base"),))


@pytest.mark.slow
@pytest.mark.xdist_group("ranks")
def test_all_ranks_take_the_first_ones_cure(tmp_path):
    flags = set_flags(BRIEF | {"train.steps": 200})
    result = run(
        GOALRL, "train", arm(tmp_path, ON_A_RAIL), "--out", tmp_path / "run", *flags, ranks=2
    )
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "run" / "run.json").read_text())["ranks"] == 2
    assert goalrl.load_config(tmp_path / "run" / "config.toml").scene.proof == "cured"


def test_check_env_shows_what_was_understood(tmp_path):
    findings = goalrl.check_env(arm(tmp_path), steps=10, overrides={"scene.task": "push"})
    assert {finding.level for finding in findings.values()} == {"ok"}
    for name, words in {
        "arm": "'pan', 'shoulder', 'elbow', 'wrist'",
        "gripper": "none",
        "tool": "'hand'",
        "actuators": "4 position servos",
        "limits": "tool_speed 0.25 m/s",
        "changes": "'cube' is added",
        "doing nothing": "in 0 of",
        "script": "4 of 4",
        "random actions": "of 10 episodes",
        "pure reward": "",
    }.items():
        assert words in findings[name].message


@pytest.mark.slow
def test_the_picture_has_its_marks_where_the_scene_has_them(tmp_path):
    # A process keeps its first way of rendering, and other tests choose others.
    flags = ["--set=scene.task=push", "--steps=10", "--picture", picture := tmp_path / "arm.png"]
    done = run(GOALRL, "check-env", arm(tmp_path), *flags)
    assert (done.returncode, done.stderr) == (0, "")
    # From above, the goals surround the starts. From the side, those lie on the red cube.
    pixels = np.asarray(Image.open(picture), int)[:480]
    red, green, blue = np.moveaxis(pixels[:, 480:], 2, 0)
    starts, goals = np.argwhere(blue > red + green + 100), np.argwhere(green > red + 120)
    assert (goals.min(axis=0) < starts.min(axis=0)).all()
    assert (goals.max(axis=0) > starts.max(axis=0)).all()
    red, green, blue = np.moveaxis(pixels[:, :480], 2, 0)
    starts, cube = np.argwhere(blue > red + green + 100), np.argwhere(red > green + blue + 20)
    assert np.abs(starts.mean(axis=0) - np.median(cube, axis=0)).max() < 12


def test_check_env_reports_a_fault_beside_what_was_understood(goalrl_command, tmp_path):
    code, output, _ = goalrl_command("check-env", arm(tmp_path, shoulder(0.05)))
    assert code == 1
    assert "ok       arm: " in output
    assert "fault    strength: the arm is too weak" in output


@pytest.mark.parametrize(
    ("target", "picture", "words"),
    [(ROVER, "rover.txt", "must end in .png"), ("goalrl/BitFlip-v0", "bits.png", "model file")],
)
def test_a_picture_that_cannot_be_drawn_is_refused(goalrl_command, target, picture, words):
    code, output, errors = goalrl_command("check-env", target, "--picture", picture)
    assert (code, output) == (2, "")
    assert words in errors
