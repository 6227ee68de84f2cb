"""Mounted grippers, Menagerie's names, runs that outlive their files, and the exported MJCF."""

import shutil
import sys
import zipfile

import mujoco
import numpy as np
import pytest

import goalrl
from goalrl_envs.scene.calibrate.assembly import assemble
from goalrl_envs.scene.load import model_files
from goalrl_envs.scene.settings import SceneError, SceneSettings
from helpers import SMALL, set_flags
from scene_models import ARM, PLANAR_ARM, PUSH, make, published_arm
from urdf_models import arm_package, gripper_file, joint, write_file

BRIEF = SMALL | {"eval.episodes": 1, "env.max_episode_steps": 10}
TOOL_FRAME = joint("tool_joint", "fixed", "hand", "tool0", "0 0 0.035")
BARE_ARM = """<mujoco>
  <compiler settotalmass="2"/>
  <default><geom type="capsule" size="0.02" friction="0.3"/><joint axis="0 1 0"/></default>
  <worldbody><body name="base" pos="0 0 0.1" gravcomp="1">
    <joint name="pan" axis="0 0 1"/><geom fromto="0 0 0 0 0 0.2"/>
    <body name="link" pos="0 0 0.2" gravcomp="1"><joint name="lift"/><geom fromto="0 0 0 0.3 0 0"/>
      <site name="attachment_site" pos="0.33 0 0" zaxis="0 0 -1"/></body>
  </body></worldbody>
  <actuator><position name="pan" joint="pan" kp="50"/><position joint="lift" kp="50"/></actuator>
  <keyframe><key qpos="0 0"/><key name="home" qpos="0.3 -0.4"/></keyframe>
</mujoco>"""


def mounted(arm, gripper):
    return assemble(SceneSettings(file=str(arm), gripper=str(gripper), move="gripper/base"))[0]


def gripper_pose(model):
    """The position and the z axis of the gripper's base, with all joints at zero."""
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    return [*data.body("gripper/base").xpos, *data.body("gripper/base").xmat[2::3]]


def test_a_gripper_keeps_its_defaults_options_and_home_beside_the_arms(tmp_path):
    assembly = mounted(write_file(tmp_path / "arm.xml", BARE_ARM), gripper_file(tmp_path, "xml"))
    model = assembly.model
    np.testing.assert_allclose(gripper_pose(model), [0.33, 0, 0.3, 0, 0, -1], atol=1e-9)
    np.testing.assert_allclose(assembly.home, [0.3, -0.4, 0.02, 0.02])
    assert [model.actuator(at).name for at in (0, 2)] == ["pan", "gripper/pan"]
    assert model.geom("gripper/shell").friction[0] == 1.7
    assert model.geom_friction[model.body("link").geomadr[0], 0] == 0.3
    assert (model.opt.cone, model.opt.impratio, model.opt.timestep) == (1, 10, 0.001)
    assert model.body("base").mass + model.body("link").mass == pytest.approx(2)
    assert model.body("gripper/base").mass == pytest.approx(0.147)
    assert model.body_gravcomp[1:].all()
    assert "the site 'attachment_site'" in assembly.notes[0]
    assert "elliptic friction cones" in assembly.notes[0]


@pytest.mark.parametrize(
    ("pairs", "place", "height"),
    [
        ((), "the frame 'tool0'", 0.695),
        (('xyz="0 0 0.035"', 'xyz="0 0 0.035" rpy="0 -1.5708 0"'), "the frame 'tool0'", 0.695),
        ((TOOL_FRAME, "", '<link name="tool0"/>', ""), "the end of 'hand'", 0.69),
    ],
)
def test_without_a_site_the_gripper_continues_the_last_link(tmp_path, pairs, place, height):
    assembly = mounted(arm_package(tmp_path, *pairs), gripper_file(tmp_path, "urdf"))
    np.testing.assert_allclose(gripper_pose(assembly.model), [0, 0, height, 0, 0, 1], atol=1e-5)
    assert place in assembly.notes[0]
    assert assembly.joint_speeds["gripper/left"] == 0.1
    assert assembly.model.nu == 6
    np.testing.assert_allclose(assembly.home[-2:], [0.001, -0.006])


def test_a_gripper_continues_a_link_that_swings(tmp_path):
    arm = write_file(tmp_path / "arm.xml", BARE_ARM, "attachment_site", "other")
    pose = gripper_pose(mounted(arm, gripper_file(tmp_path, "urdf")).model)
    np.testing.assert_allclose(pose, [0.32, 0, 0.3, 1, 0, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (
            ('file="base.stl"', 'name="base" file="other.stl"'),
            r"gripper\.xml: it names 'other\.stl'",
        ),
        (('kp="500"', 'kq="500"'), r"gripper\.xml: .*'kq'"),
        (
            ("<light/>", '<replicate count="9999"><body/></replicate>'),
            r"gripper\.xml .*1,000 bodies",
        ),
    ],
)
def test_a_faulty_gripper_is_named(tmp_path, pairs, message):
    with pytest.raises(SceneError, match=message):
        mounted(arm_package(tmp_path), gripper_file(tmp_path, "xml", *pairs))


def test_an_arm_with_a_gripper_gets_no_second_one(tmp_path):
    with pytest.raises(SceneError, match=r"scene\.gripper: .*has a gripper already"):
        mounted(ARM, gripper_file(tmp_path, "xml"))


def test_an_archive_holds_the_gripper_and_never_reads_another(tmp_path):
    folder = tmp_path / "alice"
    arm = write_file(folder / "arm.xml", BARE_ARM)
    gripper = gripper_file(folder, "xml", "base.stl", str(folder / "gripper" / "base.stl"))
    model_files.write_archive(arm, alone := tmp_path / "alone.zip")
    with pytest.raises(SceneError, match="has no gripper"):
        mounted(alone, gripper)
    model_files.write_archive(arm, archive := tmp_path / "model.zip", str(gripper))
    digest = model_files.digest(arm, str(gripper))
    assert model_files.digest(archive) == digest == model_files.digest(arm, str(archive))
    assert digest not in (
        model_files.digest(arm),
        model_files.digest(arm, str(gripper_file(folder, "urdf"))),
    )
    with zipfile.ZipFile(archive) as stored:
        assert not any(b"alice" in stored.read(name) for name in stored.namelist())
    shutil.rmtree(folder)
    assert mounted(archive, gripper).model.nu == 3


@pytest.fixture
def menagerie(tmp_path, monkeypatch):
    """A local copy, from which Menagerie's package reads in place of a download."""
    pytest.importorskip("mujoco_menagerie")
    root = tmp_path / "menagerie"
    write_file(root / "universal_robots_ur5e" / "ur5e.xml", BARE_ARM)
    scene = '<mujoco><include file="ur5e.xml"/><worldbody><body name="desk"/></worldbody></mujoco>'
    write_file(root / "universal_robots_ur5e" / "scene.xml", scene)
    gripper = gripper_file(root, "xml")
    gripper.rename(gripper.with_name("2f85.xml")).parent.rename(root / "robotiq_2f85")
    monkeypatch.setenv("MENAGERIE_ROOT", str(root))
    return root


@pytest.mark.usefixtures("menagerie")
@pytest.mark.parametrize(
    ("entry", "has_desk"), [("", True), ("/ur5e", False), ("/ur5e.xml", False)]
)
def test_menagerie_gives_arms_and_grippers(entry, has_desk):
    model = mounted(f"menagerie:universal_robots_ur5e{entry}", "menagerie:robotiq_2f85").model
    assert (model.nu, b"desk" in model.names) == (3, has_desk)


@pytest.mark.usefixtures("menagerie")
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("panda", "no model 'panda'. Near names: .*'franka_emika_panda'"),
        ("universal_robots_ur5e/arm", "no entry point 'arm'.*ur5e"),
        ("agilex_piper", "cannot get menagerie:agilex_piper: .*MENAGERIE_ROOT"),
    ],
)
def test_an_unknown_menagerie_name_is_refused(name, message):
    with pytest.raises(goalrl.InputError, match=message):
        goalrl.load_config(f"menagerie:{name}")


def test_without_menageries_package_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco_menagerie", None)
    with pytest.raises(SceneError, match=r"\[menagerie\]"):
        make("menagerie:franka_emika_panda")


@pytest.mark.parametrize("case", ["mesh", "motors", "gripper"])
def test_the_exported_mjcf_moves_as_the_scene_does(tmp_path, case):
    files = tmp_path / "alice"
    if case == "gripper":
        gripper = gripper_file(files, "xml")
        scene = make(arm_package(files), gripper=gripper, move="gripper/pinch").unwrapped
    elif case == "mesh":
        scene = make(published_arm(files), **PUSH).unwrapped
    else:
        scene = make(PLANAR_ARM, move="puck").unwrapped
    scene.save_model(tmp_path / "scene.mjb")
    xml, assets = scene.as_mjcf("parts")
    assert str(tmp_path) not in xml
    for name, content in (assets | {"scene.xml": xml}).items():
        write_file(tmp_path / "out" / name, content)
    written = mujoco.MjModel.from_xml_path(str(tmp_path / "out" / "scene.xml"))
    ends = []
    for model in (written, mujoco.MjModel.from_binary_path(str(tmp_path / "scene.mjb"))):
        data = mujoco.MjData(model)
        data.qpos, data.ctrl = written.key("start").qpos, written.key("start").ctrl - 0.1
        mujoco.mj_step(model, data, 100)
        ends.append([*data.qpos, *data.site_xpos.ravel(), *model.jnt_actfrcrange.ravel()])
    np.testing.assert_allclose(*ends, atol=1e-4)


@pytest.mark.slow
def test_a_run_outlives_its_urdf_and_gripper(tmp_path, goalrl_command, monkeypatch, caplog):
    files, run = tmp_path / "alice", tmp_path / "run"
    arm, gripper = arm_package(files), gripper_file(files, "urdf")
    monkeypatch.chdir(gripper.parent)
    flags = ["--set=scene.gripper=gripper.urdf", "--set=scene.move=gripper/base", *set_flags(BRIEF)]
    code, _, errors = goalrl_command("train", arm, *flags, "--steps=100", f"--out={run}")
    assert code == 0, errors
    assert caplog.text.count("is mounted at the frame 'tool0'") == 1
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(files)
    other = arm_package(tmp_path / "bob", 'effort="20"', 'effort="25"')
    for command in (
        ["eval", run, "--episodes=1"],
        ["eval", run, "--episodes=1", f"--set=scene.file={other}"],
        ["train", other, f"--init={run}", "--dry-run"],
        ["export", run, "--out=out/arm.onnx"],
    ):
        code, _, errors = goalrl_command(*command)
        assert code == 0, errors
    goalrl.resume(run, steps=200)
    assert mujoco.MjModel.from_xml_path("out/arm.scene.xml").nmesh == 3
    exported = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    exported += [*run.glob("*.safetensors")]
    assert not any(b"alice" in path.read_bytes() for path in exported)
