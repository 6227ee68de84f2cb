"""An added object may come from a mesh file, which a run then holds."""

import shutil
import struct
import zipfile
from pathlib import Path

import mujoco
import numpy as np
import pytest

import goalrl
from goalrl.config.targets import changed_env_config, read_env_config
from goalrl.core.errors import InputError
from goalrl.datasets.demonstration import EnvironmentOrigin
from goalrl.environments.trust import check_stored_environment
from goalrl.runs.stored_run import StoredRun
from goalrl.sweeps.same_files import current_file_digests, stored_paths
from goalrl_envs import SCENE_ID
from goalrl_envs.scene.load import model_files
from goalrl_envs.scene.prove.trial import TrialScene
from goalrl_envs.scene.settings import SceneError
from helpers import SMALL, set_flags
from scene_models import ARM, changed, make, success

MESH_KEY = "scene.objects.part.mesh"


def prism(sides=6, radius=0.022, height=0.04, top=1.0, origin=(0, 0, 0)):
    """The triangles of an upright prism, whose top is `top` times as wide as its base."""
    angles = 2 * np.pi * np.arange(sides) / sides
    low = radius * np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)
    high = top * low + [0, 0, height]
    next_low, next_high = np.roll(low, -1, axis=0), np.roll(high, -1, axis=0)
    faces = [(low, next_low, next_high), (low, next_high, high), (0 * low, next_low, low)]
    faces.append((high * [0, 0, 1], high, next_high))
    return np.concatenate([np.stack(corners, axis=1) for corners in faces]) + origin


def write_mesh(path, triangles=None, text=False):
    triangles = prism() if triangles is None else triangles
    path.parent.mkdir(parents=True, exist_ok=True)
    points = [" ".join(map(str, point)) for point in triangles.reshape(-1, 3)]
    if path.suffix == ".obj":
        lines = [f"v {point}" for point in points]
        lines += [f"f {at} {at + 1} {at + 2}" for at in range(1, len(points), 3)]
        path.write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    elif text:
        path.write_text("\n".join(["solid part", *(f"vertex {point}" for point in points)]))
    else:
        faces = (struct.pack("<12fH", 0, 0, 0, *face.ravel(), 0) for face in triangles)
        path.write_bytes(bytes(80) + struct.pack("<I", len(triangles)) + b"".join(faces))
    return path


def scene_with(mesh, task="pick", file=ARM, **keys):
    return make(file, task=task, objects={"part": {"mesh": mesh, **keys}})


def corners(scene, geom):
    """The vertices of the part's hull (0) or of its drawn mesh (1), from its keypoint."""
    model, data = scene.model, scene.data
    geom = np.flatnonzero(model.geom_bodyid == model.body("part").id)[-geom]
    mesh = model.mesh(model.geom_dataid[geom])
    points = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
    world = data.geom_xpos[geom] + points @ data.geom_xmat[geom].reshape(3, 3).T
    return (world - data.body("part").xpos) @ data.body("part").xmat.reshape(3, 3)


@pytest.mark.parametrize("task", ["pick", "push", "place", "stack"])
def test_the_script_solves_each_task_with_a_mesh(tmp_path, task):
    environment = scene_with(write_mesh(tmp_path / "part.stl", prism(origin=(1, -2, 3))), task)
    assert environment.unwrapped.settings.move == "part"
    assert success(environment, environment.unwrapped.scripted_expert().act, 2) == 1


def test_a_mesh_with_flat_sides_stays_in_a_shaken_gripper(tmp_path):
    trial = TrialScene(scene_with(write_mesh(tmp_path / "part.stl")).unwrapped.settings)
    assert max(trial.shake("part", seed) for seed in range(2)) < 0.005


@pytest.mark.parametrize(("name", "text"), [("a.STL", False), ("a.stl", True), ("a.obj", True)])
def test_a_mesh_is_scaled_centered_and_drawn_whole_around_a_small_hull(tmp_path, name, text):
    triangles = 1000 * prism(sides=200, top=0.5, origin=(0.3, 0.1, -0.2))
    mesh = write_mesh(tmp_path / name, triangles, text)
    scene = scene_with(mesh, "push", scale=0.001).unwrapped
    hull, drawn = corners(scene, 0), corners(scene, 1)
    assert len(hull) <= 64 < 400 < len(drawn)
    for points, error in ((drawn, 1e-5), (hull, 1e-3)):
        np.testing.assert_allclose(points.max(axis=0), [0.022, 0.022, 0.02], atol=error)
        np.testing.assert_allclose(points.min(axis=0), [-0.022, -0.022, -0.02], atol=error)
    assert np.abs(drawn[drawn[:, 2] > 0, :2]).max() == pytest.approx(0.011, abs=1e-5)
    water = 1000 * np.pi * 0.04 * (0.022**2 + 0.022 * 0.011 + 0.011**2) / 3
    assert scene.model.body("part").mass[0] == pytest.approx(water, rel=0.04)


@pytest.mark.parametrize(("lean", "is_turned"), [(0, False), (0.3, False), (1.5, True)])
def test_a_mesh_starts_at_rest_and_as_in_its_file_if_it_can(tmp_path, lean, is_turned):
    triangles = prism(radius=0.015, height=0.05, origin=(0.1, 0.2, 0.3))
    triangles[..., 0] += lean * triangles[..., 2]
    scene = scene_with(write_mesh(tmp_path / "part.stl", triangles)).unwrapped
    assert any("another side" in note for note in scene.notes) == is_turned
    scene.reset(seed=0)
    hull, drawn = corners(scene, 0), corners(scene, 1)
    assert (np.ptp(drawn[:, 2]) == pytest.approx(0.05, abs=1e-5)) != is_turned
    np.testing.assert_allclose(drawn.max(axis=0), -hull.min(axis=0), atol=1e-5)
    np.testing.assert_allclose(drawn.min(axis=0), -hull.max(axis=0), atol=1e-5)
    before = scene.data.joint("goalrl/part").qpos.copy()
    mujoco.mj_step(scene.model, scene.data, 250)
    np.testing.assert_allclose(scene.data.joint("goalrl/part").qpos, before, atol=1e-3)


def test_a_mesh_weighs_what_the_gripper_can_hold_unless_it_has_a_mass(tmp_path):
    mesh = write_mesh(tmp_path / "part.stl", prism(sides=4, radius=0.035, height=0.08))
    box = make(ARM, task="pick", objects={"part": {"size": (0.025, 0.025, 0.04)}}).unwrapped
    held = box.settings.objects["part"].mass
    assert scene_with(mesh).unwrapped.model.body("part").mass[0] == pytest.approx(held)
    assert held < 0.19
    assert scene_with(mesh, mass=0.01).unwrapped.model.body("part").mass[0] == pytest.approx(0.01)


def test_complete_settings_are_read_back_and_notice_an_edited_mesh(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    mesh = write_mesh(tmp_path / "part.stl")
    found = scene_with(Path("~/part.stl")).unwrapped.settings
    assert make(**found.model_dump()).unwrapped.settings == found
    assert found.sha256 != model_files.digest(ARM)
    write_mesh(mesh, prism(sides=5))
    with pytest.raises(SceneError, match="with the objects' meshes, is not the model"):
        make(**found.model_dump())


def test_the_models_defaults_do_not_reach_a_mesh(tmp_path):
    defaults = '<compiler discardvisual="true"/><default><mesh scale=".5 .5 .5" maxhullvert="4"/>'
    file = changed(ARM, tmp_path, "\n  <default>", defaults)
    scene = scene_with(write_mesh(tmp_path / "part.stl"), file=file).unwrapped
    assert [np.ptp(corners(scene, geom)[:, 2]) for geom in (0, 1)] == pytest.approx(
        [0.04] * 2, abs=1e-5
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("part.stl", None, "is no file"),
        ("part.stl", b"", "empty"),
        ("part.obj", b"", "empty"),
        ("part.stl", bytes(range(256)), "damaged"),
        ("part.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 2 9\n", "cannot be read"),
        ("part.ply", b"ply", r"neither an \.stl nor an \.obj"),
        ("part.stl", prism(height=0), "is flat"),
        ("part.stl", prism() * [1, 1, np.nan], "cannot be read|not a finite"),
        ("part.stl", 1000 * prism(), r"44 m wide.*scene\.objects\.part\.scale"),
        ("part.stl", prism() / 100, r"0\.00044 m wide.*scene\.objects\.part\.scale"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_mesh_file_is_refused_by_name(tmp_path, name, content, message):
    if isinstance(content, bytes):
        (tmp_path / name).write_bytes(content)
    elif content is not None:
        write_mesh(tmp_path / name, content)
    with pytest.raises(SceneError, match=f"{MESH_KEY}: .*{name} .*({message})"):
        scene_with(tmp_path / name)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"objects.part.shape": "box"}, "no shape and no size"),
        ({"objects.part.size": 0.02}, "no shape and no size"),
        ({"objects.other.scale": 2}, "needs mesh"),
        ({"objects.other.shape": "mesh"}, "needs mesh"),
        ({"randomize.object_size": [0.9, 1.1]}, r"randomize\.object_size .* mesh: 'part'"),
    ],
)
def test_keys_that_do_not_go_with_a_mesh_are_refused(keys, message):
    overrides = {MESH_KEY: "part.stl"} | {f"scene.{key}": value for key, value in keys.items()}
    with pytest.raises(InputError, match=message):
        read_env_config(str(ARM), overrides, None, measure=False)


def test_a_path_starts_from_the_config_file_or_else_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (config := tmp_path / "configs" / "pick.toml").parent.mkdir()
    config.write_text(f'[scene]\nfile = "{ARM}"\nobjects.part.mesh = "a.stl"')
    for overrides, path in (({}, "configs/a.stl"), ({MESH_KEY: Path("b.stl")}, "b.stl")):
        scene = read_env_config(str(config), overrides, None, measure=False).scene
        assert scene.meshes == {"part": str(tmp_path / path)}


def calibrated(overrides):
    keys = {"scene.task": "pick", "scene.proof": "off"} | overrides
    return read_env_config(str(ARM), keys, None)


def test_meshes_of_one_file_name_stay_apart_in_a_runs_archive(tmp_path):
    files = tmp_path / "files"
    low, tall = (write_mesh(files / f"{size}/a.obj", prism(height=size)) for size in (0.03, 0.05))
    config = calibrated({MESH_KEY: low, "scene.objects.lid.mesh": tall, "scene.task": "stack"})
    with pytest.raises(InputError, match=r"--trust-code"):
        check_stored_environment(config, config)
    config.store_model(tmp_path)
    shutil.rmtree(files)
    stored = config.with_model_in(tmp_path)
    check_stored_environment(stored, stored)
    other = stored.with_source(str(changed(ARM, tmp_path, "0.85 0.85", "1 1")))
    # Another friction is another model to compile.
    for kept in (changed_env_config(stored, {"scene.objects.part.friction": 0.7}), other):
        assert np.ptp(corners(make(**kept.keywords).unwrapped, 1)[:, 2]) == pytest.approx(0.03)


def test_only_a_mesh_that_the_user_has_not_named_needs_trust():
    stored, named = (
        read_env_config(str(ARM), keys, None, measure=False) for keys in ({MESH_KEY: "a.stl"}, {})
    )
    check_stored_environment(stored, stored, stored)
    with pytest.raises(InputError, match=f"as {MESH_KEY}"):
        check_stored_environment(stored, stored, named)


def test_demonstrations_fit_a_mesh_wherever_it_lies(tmp_path):
    meshes = [write_mesh(tmp_path / name) for name in ("a.stl", "b.stl")]
    meshes.append(write_mesh(tmp_path / "c.stl", prism(sides=5)))
    first, copy, other = (
        EnvironmentOrigin.of(SCENE_ID, calibrated({MESH_KEY: mesh}).keywords, []) for mesh in meshes
    )
    assert first == copy != other


@pytest.mark.parametrize("task", ["pick", ["push", "pick"]], ids=str)
def test_a_mesh_can_replace_a_measured_cube(tmp_path, task):
    mesh = write_mesh(tmp_path / "part.stl", prism(height=0.06))
    cube = calibrated({"scene.task": task})
    config = changed_env_config(cube, {"scene.objects.cube.mesh": mesh})
    assert config.scene.sha256 != cube.scene.sha256
    (scene := make(**config.keywords).unwrapped).reset(seed=0)
    height = scene.data.body("cube").xpos[2] - config.scene.floor_height
    assert height == pytest.approx(0.03, abs=1e-3)


@pytest.mark.slow
def test_a_run_outlives_its_mesh(tmp_path, goalrl_command):
    mesh, run = write_mesh(tmp_path / "alice" / "part.stl"), tmp_path / "run"
    brief = SMALL | {"eval.episodes": 1, "env.max_episode_steps": 10, "scene.proof": "off"}
    brief |= {"scene.task": "pick"}
    train = ["train", ARM, *set_flags(brief), f"--out={run}"]
    code, _, errors = goalrl_command(*train, f"--set={MESH_KEY}={mesh}", "--steps=100")
    assert code == 0, errors
    assert "object-part.stl" in zipfile.ZipFile(next(run.glob("model-*.zip"))).namelist()
    copy = write_mesh(tmp_path / "bob" / "copy.stl")
    other = write_mesh(tmp_path / "bob" / "other.stl", prism(sides=5))
    shutil.rmtree(mesh.parent)

    code, _, errors = goalrl_command(*train, "--resume", f"--set={MESH_KEY}={other}")
    assert (code, "holds another run" in errors) == (2, True)
    digests = current_file_digests(goalrl.load_config(ARM, brief | {MESH_KEY: copy}))
    assert stored_paths(StoredRun.read(run), digests)[MESH_KEY] == str(mesh)
    arm = changed(ARM, tmp_path / "bob", "0.85 0.85", "1 1")
    for command in (
        ["eval", run, "--episodes=1"],
        ["eval", run, "--episodes=1", f"--set=scene.file={arm}"],
        ["eval", run, "--episodes=1", f"--set={MESH_KEY}={other}"],
        ["train", arm, f"--init={run}", "--dry-run"],
        ["train", run / "config.toml", "--dry-run"],
        ["export", run, "--out=out/arm.onnx"],
        ["resume", run, "--steps=120"],
        [*train, "--resume", f"--set={MESH_KEY}={copy}", "--steps=140"],
    ):
        code, _, errors = goalrl_command(*command)
        assert code == 0, (command, errors)
    exported = mujoco.MjModel.from_xml_path("out/arm.scene.xml")
    assert exported.mesh("goalrl/part/visual").facenum == len(prism())
    shared = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    shared += run.glob("*.safetensors")
    assert not any(b"alice" in path.read_bytes() for path in shared)
