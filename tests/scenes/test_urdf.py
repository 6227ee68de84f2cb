"""URDFs as they are published, and the servos that a model without actuators gets."""

import re
import zipfile

import mujoco
import numpy as np
import pytest

from goalrl_envs.scene.calibrate.assembly import assemble
from goalrl_envs.scene.calibrate.robot_model import open_robot
from goalrl_envs.scene.load import model_files
from goalrl_envs.scene.settings import SceneError, SceneSettings
from scene_models import ARM, CUBE, GANTRY, changed, make, success
from urdf_models import (
    BASE_COLLISION,
    BASE_VISUAL,
    MIMIC,
    PACKAGE,
    arm_package,
    box_stl,
    gripper_file,
    inertial,
    joint,
    limit,
    mesh,
    write_file,
)


def load(file):
    """The compiled model, and its notes as one text."""
    with open_robot(SceneSettings(file=str(file)), is_new=True) as (robot, model):
        return model, " ".join(robot.notes)


def base_heights(model):
    """The heights of the base's meshes, by whether they collide."""
    geoms = np.flatnonzero(model.geom_bodyid == model.body("base").id)
    return {
        bool(model.geom_contype[geom]): round(2 * float(model.geom_pos[geom, 2]), 4)
        for geom in geoms
    }


def without(file, folder, section):
    text = file.read_text()
    end = text.index(f"</{section}>") + len(section) + 3
    return changed(file, folder, text[text.index(f"<{section}>") : end], "")


def test_a_urdf_makes_a_scene_that_its_script_solves_and_stays_unchanged(tmp_path):
    file = arm_package(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    environment = make(file, move="tool0")
    scene = environment.unwrapped
    assert success(environment, scene.scripted_expert().act, 5) == 1
    assert "gets a position servo" in scene.notes[0]
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_limits_visuals_and_fixed_links_are_kept(tmp_path):
    with open_robot(SceneSettings(file=str(arm_package(tmp_path)))) as (robot, model):
        assert robot.joint_speeds == {"pan": 2, "lift": 2.1, "elbow": 2.5, "pitch": 3, "roll": 4}
    assert model.actuator_forcerange[:, 1].tolist() == [20, 21, 10, 4, 3]
    assert model.jnt_limited.tolist() == model.actuator_ctrllimited.tolist() == [1, 1, 1, 1, 0]
    assert base_heights(model) == {False: 0.07, True: 0.08}
    assert model.body("tool0").mass == 0
    shown = model.geom_group < 3
    assert (shown == (model.geom_contype == 0)).all()
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    assert data.ncon == 0


@pytest.mark.parametrize(
    ("path", "name"),
    [
        (PACKAGE, "arm_description-main"),
        ("../meshes", "arm"),
        ("meshes", "arm"),
        ("..\\meshes", "arm"),
        ("package://meshes", "arm"),
        ("model://arm/meshes", "arm"),
        ("file://{folder}/my%20arm/meshes", "my arm"),
        ("{folder}/arm/meshes", "arm"),
        ("file:///home/bob/ws/install/share/arm/meshes", "arm"),
    ],
)
def test_meshes_are_found_and_archived_without_their_paths(tmp_path, path, name):
    folder = tmp_path / "alice"
    file = arm_package(folder, PACKAGE, path.format(folder=folder), name=name)
    model_files.write_archive(file, archive := tmp_path / "model.zip")
    assert model_files.digest(archive) == model_files.digest(file)
    assert model_files.digest(archive) == model_files.digest(arm_package(tmp_path / "other"))
    with zipfile.ZipFile(archive) as stored:
        assert not any(b"alice" in stored.read(entry) for entry in stored.namelist())
    for source in (file, archive):
        assert base_heights(load(source)[0]) == {False: 0.07, True: 0.08}


def test_the_digest_covers_the_meshes(tmp_path):
    before = model_files.digest(file := arm_package(tmp_path))
    write_file(file.parents[1] / "meshes/collision/base.stl", box_stl(0.06, 0.09, text=True))
    assert model_files.digest(file) != before


@pytest.mark.parametrize(
    ("place", "variable"),
    [("src", None), ("ros", "ROS_PACKAGE_PATH"), ("ros/share", "AMENT_PREFIX_PATH")],
)
def test_another_package_is_found_beside_or_installed(tmp_path, monkeypatch, place, variable):
    file = arm_package(tmp_path / "src", BASE_COLLISION, "package://stand/meshes/visual/base.stl")
    # The arm's package has a file with the same path, which must not be taken for it.
    with pytest.raises(SceneError, match=r"'base' .*package://stand.*no such file.*ROS_PACKAGE"):
        load(file)
    write_file(tmp_path / place / "stand/meshes/visual/base.stl", box_stl(0.06, 0.05))
    monkeypatch.setenv(variable or "UNUSED", str(tmp_path / "ros"))
    assert base_heights(load(file)[0]) == {False: 0.07, True: 0.05}


@pytest.mark.parametrize(
    ("name", "content", "note", "error"),
    [
        ("part.dae", b"<COLLADA/>", "format that MuJoCo cannot read", "save it .* as part.stl"),
        ("part.stl", None, "are missing", "no such file"),
        ("part.stl", b"version https://git-lfs", "empty or damaged", "git lfs pull"),
        ("part.obj", b"", "empty or damaged", "empty or damaged"),
    ],
)
def test_a_useless_mesh_is_dropped_aloud_or_refused(tmp_path, name, content, note, error):
    file = arm_package(tmp_path, BASE_VISUAL, name)
    if content is not None:
        write_file(file.with_name(name), content)
    model_files.write_archive(file, archive := tmp_path / "model.zip")
    model, notes = load(file)
    assert base_heights(model) == {True: 0.08}
    assert f"{note}: {name!r}" in notes
    assert load(archive)[1] == notes
    with pytest.raises(SceneError, match=f"link 'base' has the collision mesh '{name}'.*{error}"):
        load(arm_package(tmp_path, BASE_COLLISION, name))


def test_a_converted_mesh_stands_in_and_a_text_stl_is_read(tmp_path):
    file = arm_package(tmp_path, BASE_COLLISION, "part.DAE")
    write_file(file.with_name("part.STL"), box_stl(0.06, 0.05, text=True))
    model_files.write_archive(file, archive := tmp_path / "model.zip")
    for model, notes in map(load, (file, archive)):
        assert base_heights(model)[True] == 0.05
        assert "cannot read 'part.DAE'" in notes


def test_a_flat_visual_in_several_groups_is_read_whole(tmp_path):
    file = arm_package(tmp_path, BASE_VISUAL, "label.obj")
    write_file(
        file.with_name("label.obj"),
        "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 1 1 0\no a\nf 1 2 3\no b\nf 2 4 3\n",
    )
    assert load(file)[0].mesh_facenum[0] == 2


def test_an_archived_urdf_reads_no_file_outside_the_archive(tmp_path, monkeypatch):
    file = arm_package(tmp_path)
    monkeypatch.setenv("ROS_PACKAGE_PATH", str(tmp_path))
    for path in (PACKAGE, f"file://{file.parents[1]}/meshes"):
        with zipfile.ZipFile(archive := tmp_path / "model.zip", "w") as target:
            target.writestr("goalrl-model.json", '{"main": "arm.urdf"}')
            target.writestr("arm.urdf", file.read_text().replace(PACKAGE, path))
        with pytest.raises(SceneError, match="not in the archive"):
            load(archive)


def chain_of_links(count):
    return "".join(
        f'<link name="{at + 1}"/>' + joint(f"j{at}", "fixed", at or "hand", at + 1, "0 0 0")
        for at in range(count)
    )


END = "</robot>"
REFUSED = {
    "macro": (END, f'<xacro:include filename="a"/>{END}', "`xacro arm.urdf -o arm-plain.urdf`"),
    "property": ('effort="20"', 'effort="${effort}"', "is a xacro file"),
    "substitution": (PACKAGE, "$(find arm)/meshes", "is a xacro file"),
    "reversed range": (limit(20, 2), limit(20, 2, 1, -1), "'pan' runs from 1 to -1"),
    "endless slide": ('"continuous"', '"prismatic"', 'lower="-1" upper="1"', "", "'roll' runs"),
    "comma": ('velocity="2.1"', 'velocity="2,1"', "velocity of the limit at line 12 is '2,1'"),
    "negative mass": ('value="0.8"', 'value="-0.8"', "'upper' has a mass of -0.8"),
    "unknown link": ('<parent link="fore"/>', '<parent link="for"/>', "'pitch' names .*'for'"),
    "loop": ('<parent link="base"/>', '<parent link="hand"/>', "form a loop"),
    "unknown leader": (limit(4, 3), '<mimic joint="tool_joint"/>', "'pitch' mimics 'tool_joint'"),
    "own leader": (limit(4, 3), '<mimic joint="pitch"/>', "follows it in turn"),
    "links": (END, 1000 * '<link name="a"/>' + END, "1,000 bodies"),
    "depth": (END, chain_of_links(300) + END, "200 levels"),
    "shapes": ("<visual><origin", 1001 * "<visual/>" + "<visual><origin", "5,000 geoms"),
    "meshes": (mesh("visual", BASE_VISUAL), 5001 * mesh("visual", "a.stl"), "5,000 files"),
    "memory": (END, f'<mujoco><size nkey="9999999"/></mujoco>{END}', "1,000 keyframes"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_fault_is_refused_by_name(tmp_path, case):
    *pairs, message = REFUSED[case]
    with pytest.raises(SceneError, match=message) as refusal:
        load(arm_package(tmp_path, *pairs))
    assert not re.search(r"scene\.\w", str(refusal.value))


def test_a_xacro_file_is_told_how_to_convert(tmp_path):
    with pytest.raises(SceneError, match=r"`xacro arm\.urdf\.xacro -o arm\.urdf`"):
        make(write_file(tmp_path / "arm.urdf.xacro", "<robot/>"))


FLOATING = '<link name="world"/>' + joint("free", "floating", "world", "base", "0 0 0")
MENDED = {
    "nothing": ("<robot", "<robot", "position servo"),
    "no limit": (limit(21, 2.1), "", "no velocity limit for 'lift'.*no range for 'lift'"),
    "zeros": (limit(21, 2.1), limit(0, 0, 0, 0), "no range for 'lift'.* size: 'lift' [\\d.]+ N m"),
    "huge effort": ('effort="21"', 'effort="1e9"', "position servo"),
    "no inertia": (inertial(0.5, 0.22), "", "no mass for 'fore'"),
    "zero inertia": ('izz="0.0001"', 'izz="0"', "no possible inertia for 'fore'"),
    "impossible inertia": ('izz="0.0001"', 'izz="5"', "no possible inertia for 'fore'"),
    "bare link": ('"fixed"', '"continuous"', "neither mass nor shape for 'tool0'"),
    "floating base": (END, FLOATING + END, "base is fixed in place"),
    "long step": (END, f'<mujoco><option timestep="0.01"/></mujoco>{END}', "position servo"),
}


@pytest.mark.parametrize("case", MENDED)
def test_servos_settle_at_their_targets_within_their_effort(tmp_path, case):
    *pairs, note = MENDED[case]
    model, notes = load(arm_package(tmp_path, *pairs))
    assert re.search(note, notes), notes
    assert model.nq == model.nu
    assert_servos_settle(model)


def assert_servos_settle(model, step=0.5):
    """Each servo follows a step under gravity, without ringing or chatter."""
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT.value
    data = mujoco.MjData(model)
    for servo in range(model.nu):
        data.ctrl[servo] = min(step, model.actuator_ctrlrange[servo, 1] / 2 or step)
        farthest = 0
        for _ in range(round(0.7 / model.opt.timestep)):
            mujoco.mj_step(model, data)
            farthest = max(farthest, data.actuator_length[servo])
            assert (abs(data.actuator_force) <= model.actuator_forcerange[:, 1]).all()
        assert farthest < 1.1 * data.ctrl[servo]
    np.testing.assert_allclose(data.actuator_length, data.ctrl, atol=0.025)
    assert abs(data.qvel).max() < 0.01
    return data


def test_a_turned_inertia_keeps_its_axes(tmp_path):
    old = '<inertial><origin xyz="0 0 0.125"/>'
    turned = old.replace("/>", ' rpy="1.5707963 0 1.5707963"/>')
    body = load(arm_package(tmp_path, old, turned))[0].body("upper")
    mujoco.mju_quat2Mat(axes := np.zeros(9), body.iquat)
    tensor = axes.reshape(3, 3) * body.inertia @ axes.reshape(3, 3).T
    np.testing.assert_allclose(tensor, np.diag([0.00016, 0.004247, 0.004247]), atol=1e-8)


def test_a_mimic_joint_follows_firmly_and_gets_no_servo(tmp_path):
    model, _ = load(gripper_file(tmp_path, "urdf"))
    assert [model.actuator(0).name, model.nu] == ["left", 1]
    np.testing.assert_allclose(model.key("home").qpos, [0.001, -0.006])
    data = assert_servos_settle(model)
    data.qfrc_applied[1] = 15
    mujoco.mj_step(model, data, 500)
    assert data.qpos[1] == pytest.approx(-data.qpos[0] - 0.005, abs=3e-4)


def test_mimic_joints_may_follow_each_other(tmp_path):
    first, second = (MIMIC.replace("left", leader) for leader in ("lift", "elbow"))
    second = second.replace('"-1"', '"2"')
    model, _ = load(arm_package(tmp_path, limit(10, 2.5), first, limit(4, 3), second))
    assert model.nu == 3
    np.testing.assert_allclose(model.eq_data[1, :2], [-0.015, -2])


def test_an_mjcf_without_actuators_gets_servos_for_its_arm_alone(tmp_path):
    drawer = '<body pos="1 1 1"><joint name="drawer" type="slide"/><geom size="1 1 1"/></body>'
    file = without(without(ARM, tmp_path, "actuator"), tmp_path, "keyframe")
    model, notes = load(changed(file, tmp_path, "</worldbody>", f"{drawer}</worldbody>"))
    names = [model.actuator(number).name for number in range(model.nu)]
    assert names[:5] == ["pan", "shoulder", "elbow", "pitch", "roll"]
    assert names[5:] in (["left"], ["right"])
    assert "is estimated" in notes
    assert_servos_settle(model)


def test_a_closed_loop_gets_one_servo(tmp_path):
    bar = '<joint axis="0 1 0"/><geom type="capsule" size="0.01" fromto="0 0 0 {}"/>'
    up, across = bar.format("0 0 0.1"), bar.format("0.1 0 0")
    text = f"""<mujoco><worldbody><body>{up}<body pos="0 0 0.1">{across}
      <body name="last" pos="0.1 0 0">{bar.format("0 0 -0.1")}</body></body></body></worldbody>
      <equality><connect body1="last" anchor="0 0 -0.1"/></equality></mujoco>"""
    assert load(write_file(tmp_path / "loop.xml", text))[0].nu == 1


@pytest.mark.parametrize(
    "rule",
    ['settotalmass="3"', 'boundmass="2.5" boundinertia="0.1"', 'inertiagrouprange="0 0"'],
)
def test_rules_for_masses_apply_to_the_file_and_not_to_added_objects(tmp_path, rule):
    file = changed(ARM, tmp_path, "<compiler", f"<compiler {rule}")
    plain = mujoco.MjModel.from_xml_path(str(file))
    settings = SceneSettings(file=str(file), objects={"cube": CUBE["cube"] | {"mass": 2}})
    model = assemble(settings)[0].model
    assert model.body("cube").mass == pytest.approx(2)
    np.testing.assert_allclose(model.body("cube").inertia, 2 * 0.05**2 / 6)
    for field in ("body_mass", "body_inertia", "body_ipos", "body_iquat"):
        np.testing.assert_allclose(getattr(model, field)[:-1], getattr(plain, field), atol=1e-12)


@pytest.mark.parametrize("ends", ['body1="hand" body2="carriage"', 'site1="a" site2="b"'])
def test_a_weld_to_a_mocap_body_is_refused(tmp_path, ends):
    mocap = '<body name="hand" mocap="true"><site name="a"/></body></worldbody>'
    weld = f"{mocap}<equality><weld {ends}/></equality>"
    file = changed(
        GANTRY, tmp_path, "</worldbody>", weld, '<joint name="y"', '<site name="b"/><joint name="y"'
    )
    with pytest.raises(SceneError, match="welded to a mocap body"):
        make(file, move="puck")
