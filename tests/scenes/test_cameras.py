import numpy as np
import pillow_heif
import pytest
from PIL import Image

from goalrl_envs import opengl
from goalrl_envs.scene.settings import SceneError
from goalrl_envs.scene.vision import renderer
from goalrl_envs.scene.vision.photographs import read_photographs
from helpers import GOALRL, run
from scene_models import ARM, EXACT, GANTRY, JAW_ARM, changed, make

STILL = {"position_error": 0, "angle_error": 0}
PLAIN = STILL | {"clutter": 0, "hue_error": 0}
ABOVE = {"position": [0, -0.01, 1.2], "look_at": [0, 0, 0]}


def gantry(vision=True, **settings):
    return make(GANTRY, move="puck", vision=vision, **settings)


def pixel_at(image, point):
    """The color at a point that runs from -1 to 1 across the image."""
    column, row = ((point + 1) / 2 * image.shape[1::-1]).astype(int)
    return image[row, column].astype(int)


def is_red(color):
    return color[0] > 1.5 * color[1:].max()


@pytest.fixture(scope="module")
def picking():
    return make(JAW_ARM, task="pick", vision=PLAIN | {"size": [96, 128]}, **EXACT)


def test_the_camera_that_is_placed_shows_the_cube_where_its_point_says(picking):
    starts = [picking.reset(seed=seed)[0] for seed in range(10)]
    assert all(start in picking.observation_space for start in starts)
    assert starts[0]["front"].shape == (96, 128, 3)
    points = np.array([start["image_points"][0, 1] for start in starts])
    assert np.ptp(points, axis=0).min() > 0.1
    colors = map(pixel_at, (start["front"] for start in starts), points)
    assert sum(map(is_red, colors)) >= 9


def test_the_readings_do_not_change_with_the_object(picking):
    scene = picking.unwrapped
    picking.reset(seed=0)
    before = scene.observe()
    scene.data.joint("goalrl/cube").qpos[:2] += 0.03
    scene.advance(np.zeros(scene.action_space.shape))
    moved = scene.observe()
    picking.reset(seed=0)
    scene.advance(np.zeros(scene.action_space.shape))
    np.testing.assert_allclose(moved["observation"], scene.observe()["observation"], atol=1e-6)
    assert np.abs(moved["privileged_state"] - before["privileged_state"]).max() > 0.02
    assert scene.privileged_keys == ["privileged_state", "image_points"]


def test_each_episode_has_its_own_look_and_a_seed_repeats_it():
    scene = gantry()
    first, second, again = (scene.reset(seed=seed)[0]["front"] for seed in (0, 1, 0))
    np.testing.assert_equal(first, again)
    assert np.abs(first.astype(int) - second).mean() > 10


@pytest.mark.parametrize("training", [False, True])
def test_only_training_changes_the_look_within_an_episode(training):
    scene = gantry({"look_steps": 2, "goal_picture": True}, training=training)
    steps = [scene.reset(seed=0)[0], *(scene.step(np.zeros(2))[0] for _ in range(3))]
    for key in ("front", "front_goal"):
        changes = np.abs(np.diff([step[key].astype(int) for step in steps], axis=0))
        assert (changes.mean(axis=(1, 2, 3)) > 5).tolist() == [False, training, False]


def test_cameras_change_nothing_else_about_an_episode():
    seeing, blind = (gantry(vision).reset(seed=3)[0] for vision in (True, False))
    np.testing.assert_equal(seeing["desired_goal"], blind["desired_goal"])
    np.testing.assert_equal(seeing["achieved_goal"], blind["achieved_goal"])


def test_the_camera_is_out_of_place_only_as_far_as_it_is_asked_to():
    shifts = {}
    for name, vision in {"still": STILL, "usual": {}}.items():
        scene = gantry(vision, cameras={"above": ABOVE})
        shifts[name] = np.array([scene.reset(seed=n)[0]["image_points"][0] for n in range(8)])
    largest = np.abs(shifts["usual"] - shifts["still"]).max()
    # An angle of 0.055 and 2 cm from 1.2 m, where half of the image is 0.41 wide, and the zoom.
    assert 0.03 < largest < (0.055 + 0.02 / 1.2) / 0.41 + 0.05


def test_a_camera_of_the_model_and_one_on_the_wrist_are_both_observed(tmp_path):
    own = '<worldbody><camera name="side" pos="0.4 -0.9 0.6" xyaxes="1 0 0 0 0.55 0.83"/>'
    vision, wrist = {"cameras": ["side", "wrist"], "size": 48}, {"wrist": {"parent": "palm"}}
    file = changed(ARM, tmp_path, "<worldbody>", own)
    scene = make(file, task="pick", cameras=wrist, vision=vision, **EXACT)
    start, _ = scene.reset(seed=0)
    for _ in range(4):
        moved, *_ = scene.step(np.array([0, 1, 0, 0, 0]))
    assert moved["side"].shape == moved["wrist"].shape == (48, 48, 3)
    fixed, carried = np.linalg.norm(moved["image_points"] - start["image_points"], axis=2)
    assert fixed[0] > 0.05 > 10 * fixed[1]
    assert carried[1] > 0.05 > 10 * carried[0]


def test_the_fast_renderer_looks_like_the_full_one():
    frames = []
    for rendering in ("fast", "full"):
        scene = make(ARM, task="push", vision=STILL | {"rendering": rendering})
        frames.append([scene.reset(seed=seed)[0]["front"] for seed in range(6)])
    fast, full = np.array(frames, int)
    assert 0 < np.abs(fast - full).mean() < np.abs(fast[1:] - full[:-1]).mean() / 5


def test_culling_leaves_geoms_out_and_changes_no_image(tmp_path, monkeypatch):
    lamps = "".join(
        f'<geom size=".04" pos="{x} {y} 1" contype="0" conaffinity="0"/>'
        for x in np.linspace(-1, 1, 5)
        for y in np.linspace(-1, 1, 5)
    )
    file = changed(GANTRY, tmp_path, "</worldbody>", f"{lamps}</worldbody>")
    scene = make(file, move="puck", vision={"rendering": "full"})
    culled, cull = [], renderer.out_of_view

    def images(out_of_view):
        monkeypatch.setattr(renderer, "out_of_view", out_of_view)
        return [scene.reset(seed=seed)[0]["front"] for seed in range(20)]

    with_culling = images(lambda *arguments: culled.append(cull(*arguments)) or culled[-1])
    assert np.mean(culled) > 0.3
    np.testing.assert_equal(with_culling, images(lambda *_: np.zeros_like(culled[0])))
    without_shadows = images(lambda *arguments: cull(*arguments[:4], None, 0))
    assert not np.array_equal(with_culling, without_shadows)


def test_a_goal_picture_shows_the_object_at_its_goal():
    # From here, the palm hides neither place.
    cameras = {"front": {"position": [0.9, 0.22, 0.39]}}
    vision = PLAIN | {"goal_picture": True, "size": 128}
    scene = make(ARM, task="push", vision=vision, cameras=cameras)
    start, _ = scene.reset(seed=0)
    now, wanted = start["image_points"][:, 1]
    assert is_red(pixel_at(start["front_goal"], wanted))
    assert not is_red(pixel_at(start["front_goal"], now))
    assert "desired_goal" in scene.unwrapped.privileged_keys
    np.testing.assert_equal(scene.step(np.ones(2))[0]["front_goal"], start["front_goal"])


def test_a_video_frame_has_what_the_policy_sees_beside_it():
    scene = gantry({"size": 32}, render_mode="rgb_array")
    seen, frame = scene.reset(seed=0)[0]["front"], scene.render()
    shown = Image.fromarray(frame[:, -len(frame) :]).resize((32, 32), Image.Resampling.NEAREST)
    np.testing.assert_equal(np.asarray(shown), seen)
    scene.step(np.zeros(scene.action_space.shape))
    later = scene.render()
    assert later[:, : len(frame)].mean() == pytest.approx(frame[:, : len(frame)].mean(), rel=0.05)
    scene.close()


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a b.JPG", "RGB"), ("桌子/a.png", "RGBA"), ("a.png", "P"), ("a.jpg", "CMYK")],
)
def test_photographs_cover_the_floor(tmp_path, name, mode):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    Image.new("RGB", (300, 200), "lime").convert(mode).save(tmp_path / name)
    (tmp_path / "._a.jpg").write_text("no photograph")
    scene = gantry({"backgrounds": tmp_path})
    red, green, blue = np.median(scene.reset(seed=0)[0]["front"], axis=(0, 1))
    assert green > 3 * max(red, blue)


def test_photographs_are_read_as_phones_and_scanners_leave_them(tmp_path, monkeypatch):
    for name in ("photos/.thumbnails", "album"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "photos/linked").symlink_to(tmp_path / "album")
    gray = Image.new("RGB", (64, 48), (100,) * 3)
    for name in ("photos/.thumbnails/a.png", "album/a.jfif", "photos/a.webp"):
        gray.save(tmp_path / name)
    pillow_heif.from_pillow(gray).save(tmp_path / "photos/IMG_1.HEIC")
    Image.fromarray(np.full((48, 64), 100 * 257, np.uint16)).save(tmp_path / "photos/scan.png")
    # To Pillow, these are then as large as a phone's largest photographs.
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    photographs = read_photographs(str(tmp_path / "photos"))
    assert [np.mean(photograph) for photograph in photographs] == pytest.approx([100] * 4, abs=2)
    assert Image.MAX_IMAGE_PIXELS == 1000


def test_a_damaged_photograph_is_named(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(400, 400, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.png")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(SceneError, match=r"cannot read .*a\.png"):
        read_photographs(str(tmp_path))


@pytest.mark.parametrize(
    ("files", "cause"), [({}, "has 0 photographs"), ({"a.png": "text"}, "cannot read .*a.png")]
)
def test_a_folder_without_photographs_is_refused(tmp_path, files, cause):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(SceneError, match=cause):
        gantry({"backgrounds": tmp_path})


@pytest.mark.parametrize(
    ("camera", "cause"),
    [
        ({"position": [0, 0, 1], "look_at": [5, 0, 2]}, "outside the image"),
        ({"position": [0, -40, 10]}, "too small for scene.vision.size"),
        ({"position": [0, -0.3, -1]}, "hidden by 'world'"),
        ({"parent": "nobody"}, "unknown body 'nobody'"),
    ],
)
def test_a_camera_that_cannot_see_the_object_is_refused(tmp_path, camera, cause):
    slab = '<worldbody><geom type="box" size="2 2 0.01" pos="0 0 -0.5"/>'
    file = changed(GANTRY, tmp_path, "<worldbody>", slab)
    with pytest.raises(SceneError, match=cause):
        make(file, move="puck", vision=True, cameras={"webcam": camera})


@pytest.mark.parametrize(
    "settings",
    [
        {"task": "stack"},
        *(
            pytest.param(settings, marks=pytest.mark.slow)
            for settings in (
                {"task": "place"},
                {"task": ["reach", "push", "pick", "stack"]},
                {"task": "stack", "objects": {name: {} for name in "abc"}},
                {"task": "open", "move": "drawer"},
            )
        ),
    ],
    ids=str,
)
def test_every_kind_of_task_gets_a_camera_that_sees_its_objects(settings):
    scene = make(ARM, vision=True, **settings)
    assert scene.reset(seed=0)[0] in scene.observation_space
    assert scene.unwrapped.settings.vision.visibility >= 0.9


def test_a_stack_has_no_goal_to_picture():
    with pytest.raises(SceneError, match="needs no picture"):
        make(ARM, task="stack", vision={"goal_picture": True}).reset()


@pytest.mark.parametrize(("gpu", "backend"), [(True, "egl"), (False, "osmesa")])
def test_a_machine_without_a_display_draws_on_its_gpu_if_it_has_one(monkeypatch, gpu, backend):
    monkeypatch.setattr(opengl.os, "environ", {})
    monkeypatch.setattr(opengl, "find_library", lambda name: name)
    monkeypatch.setattr(opengl, "_has_gpu", lambda: gpu)
    assert opengl.select_opengl() == backend


@pytest.mark.slow
def test_only_cameras_need_opengl(tmp_path):
    command = [GOALRL, "train", GANTRY, "--set=scene.move=puck", "--steps=700"]
    command += ["--set=eval.episodes=1"]
    nowhere = {"MUJOCO_GL": "glfw", "DISPLAY": "", "cwd": tmp_path}
    refused = run(*command, "--set=scene.vision=true", **nowhere)
    assert (refused.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "needs OpenGL" in refused.stderr
    assert "libosmesa6" in refused.stderr
    assert run(*command, **nowhere).returncode == 0
