"""The frames of a LeRobot folder's cameras: how they are read, refused and learned from."""

import json
import shutil
import sys

import numpy as np
import onnxruntime
import pyarrow.parquet
import pytest
from gymnasium import spaces

import goalrl
from goalrl.core.errors import InputError
from goalrl.datasets.field_selection import FieldRequest
from goalrl.datasets.formats import lerobot_cameras, video_file
from goalrl.datasets.reader import checked_episodes, dataset_digest, open_dataset
from goalrl.datasets.summary import summarize_dataset
from goalrl.runs.formats.description import read_description, write_description
from recordings import (
    FRONT,
    WRIST,
    lamp_episodes,
    lamp_frame,
    number_in,
    numbered_episodes,
    record,
    write_table,
    write_video,
)

SMALL = {"learner.hidden_sizes": [32], "learner.image_channels": [4], "learner.batch_size": 32}
BC = SMALL | {"learner.name": "bc", "train.updates": 2, "demos.held_out": 0}
BC |= {"train.policy_averaging": 10}
V2_VIDEO = f"videos/chunk-000/{FRONT}/episode_000001.mp4"
V3_VIDEO = f"videos/{FRONT}/chunk-000/file-000.mp4"
V3_TABLE = "meta/episodes/chunk-000/file-000.parquet"


def read(folder, shape=(8, 8, 3), cameras=("front",)):
    images = dict.fromkeys(cameras, spaces.Box(0, 255, shape, np.uint8))
    with open_dataset(str(folder), FieldRequest(["observation", *images], {}, images)) as dataset:
        return [episode.observations for episode in checked_episodes(dataset)]


def cloning(folder, settings=()):
    return goalrl.load_config(None, BC | {"demos.dataset": str(folder)} | dict(settings))


def change_info(folder, change):
    change(info := json.loads((folder / "meta/info.json").read_text()))
    (folder / "meta/info.json").write_text(json.dumps(info))


def change_table(path, change):
    change(table := pyarrow.parquet.read_table(path).to_pydict())
    write_table(path, table)


@pytest.fixture
def numbered(tmp_path):
    return record(tmp_path / "numbered", numbered_episodes())


@pytest.fixture(scope="module")
def lamps(tmp_path_factory):
    return record(tmp_path_factory.mktemp("lamps"), lamp_episodes())


@pytest.fixture
def decoded(monkeypatch):
    """Lists every picture that is decoded and scaled."""
    pictures, fitted = [], lerobot_cameras.fitted

    def noting(picture, layout):
        pictures.append(picture)
        return fitted(picture, layout)

    monkeypatch.setattr(lerobot_cameras, "fitted", noting)
    return pictures


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("codec", "keyframes"), [("libsvtav1", 2), ("h264", 2), ("h264", 50), ("PNG", 0), ("JPEG", 0)]
)
def test_each_row_gets_its_own_frame(tmp_path, version, codec, keyframes):
    record(tmp_path, numbered_episodes(), version, codec, keyframes=keyframes)
    episodes = read(tmp_path, cameras=("front", "wrist"))
    assert [len(rows["front"]) for rows in episodes] == [5, 9, 4, 7]
    for rows in episodes:
        assert rows["front"].dtype == np.uint8
        assert number_in(rows["front"]) == rows["observation"][:, 0].tolist()
        assert number_in(rows["wrist"]) == (rows["observation"][:, 0] + 100).tolist()


@pytest.mark.parametrize("order", [(0, 2), (2, 0, 1)])
def test_episodes_may_skip_parts_of_a_video_or_go_back_in_it(tmp_path, order):
    record(tmp_path, numbered_episodes((5, 9, 4)), keyframes=4)
    table = pyarrow.parquet.read_table(path := tmp_path / "data/chunk-000/file-000.parquet")
    numbers = table["episode_index"].to_numpy()
    write_table(path, table.take(np.concatenate([np.flatnonzero(numbers == n) for n in order])))
    episodes = read(tmp_path)
    assert len(episodes) == len(order)
    for rows in episodes:
        assert number_in(rows["front"]) == rows["observation"][:, 0].tolist()


def test_frames_are_cropped_averaged_and_laid_out_as_the_space_says(tmp_path):
    (episode,) = numbered_episodes((2,))
    frames = np.random.default_rng(0).integers(256, size=(2, 24, 48, 3), dtype=np.uint8)
    record(tmp_path, [episode | {FRONT: frames}], codec="PNG")
    means = frames[:, :, 8:40].reshape(2, 6, 4, 8, 4, 3).mean(axis=(2, 4))
    gray = means @ [0.299, 0.587, 0.114]
    for expected in (means, means.transpose(0, 3, 1, 2), gray, gray[:, None]):
        found = read(tmp_path, expected.shape[1:])[0]["front"]
        np.testing.assert_allclose(found, expected, atol=1.5)


def test_a_run_decodes_each_needed_frame_once_and_a_check_none(numbered, tmp_path, decoded):
    summarize_dataset(str(numbered))
    config = cloning(numbered, {"demos.fields.hand": "wrist", "demos.image_size": 8})
    assert not decoded
    shutil.rmtree(numbered / "videos" / FRONT)
    policy = goalrl.train(config, tmp_path / "run").policy
    assert set(policy.env_spec.observation_space) == {"observation", "hand"}
    assert len(decoded) == 25


def test_a_shared_video_is_opened_once(numbered, monkeypatch):
    opened, original = [], video_file.VideoFile
    monkeypatch.setattr(video_file, "VideoFile", lambda path: opened.append(path) or original(path))
    read(numbered)
    assert [path.name for path in opened] == ["file-000.mp4", "file-001.mp4"]


def keep_bytes(path, count):
    path.write_bytes(path.read_bytes()[:count])


def film(path, count, **encoding):
    write_video(path, numbered_episodes((count,))[0][FRONT], **encoding)


def end_a_clip_early(table):
    table[f"videos/{FRONT}/to_timestamp"][1] -= 1 / 30


@pytest.mark.parametrize(
    ("version", "file", "damage", "message"),
    [
        (2, V2_VIDEO, lambda path: path.unlink(), f"episode 1: the video {V2_VIDEO}: it is miss"),
        (2, V2_VIDEO, lambda path: keep_bytes(path, 0), "episode 1: .*01.mp4: it is cut off"),
        (2, V2_VIDEO, lambda path: keep_bytes(path, 300), "episode 1: .*01.mp4: it is cut off"),
        (2, V2_VIDEO, lambda path: keep_bytes(path, -5), "episode 1: .*01.mp4: .*is cut off"),
        (2, V2_VIDEO, lambda path: film(path, 8), "episode 1: .*no frame for step 8 of 9"),
        (2, V2_VIDEO, lambda path: film(path, 9, fps=15), "episode 1: .*no frame for step 1 of"),
        (3, V3_VIDEO, lambda path: path.unlink(), f"episode 0: the video {V3_VIDEO}: it is miss"),
        (3, V3_VIDEO, lambda path: keep_bytes(path, -5), "episode 2: .*000.mp4: .*is cut off"),
        (3, V3_VIDEO, lambda path: film(path, 12), "episode 1: .*no frame for step 7 of 9"),
        (3, V3_TABLE, lambda path: path.unlink(), f"episode 0: meta/episodes lists no .*{FRONT}"),
        (3, V3_TABLE, lambda path: change_table(path, end_a_clip_early), "episode 1: .*8 for 9"),
    ],
)
def test_a_faulty_video_is_refused_without_decoding(
    tmp_path, decoded, version, file, damage, message
):
    damage(record(tmp_path, numbered_episodes(), version) / file)
    for check in (cloning, lambda folder: summarize_dataset(str(folder))):
        with pytest.raises(InputError, match=message):
            check(tmp_path)
    assert not decoded
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_damage_that_only_decoding_shows_is_refused(tmp_path):
    video = record(tmp_path / "video", numbered_episodes(), 2) / V2_VIDEO
    video.write_bytes(video.read_bytes()[:-200] + bytes(200))
    with pytest.raises(InputError, match=r"episode 1: .*01\.mp4: .*damaged"):
        read(tmp_path / "video")
    for number, cell in enumerate([{"bytes": b"\x89PNG\r\n\x1a\n"}, {"bytes": None}, None]):
        folder = record(tmp_path / str(number), numbered_episodes(), codec="PNG")
        table = folder / "data/chunk-000/file-000.parquet"
        change_table(table, lambda table, cell=cell: table[FRONT].__setitem__(7, cell))
        with pytest.raises(InputError, match=f"episode 1: '{FRONT}' at step 2: it is not a whole"):
            read(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"video_path": "../{video_key}.mp4"}, "does not say where in the folder"),
        ({"video_path": "videos/{unknown}.mp4"}, "does not say where in the folder"),
        ({"video_path": None}, "does not say where in the folder"),
        ({"fps": 0}, "needs a positive number as 'fps'"),
    ],
)
def test_faulty_declarations_are_refused(numbered, changes, message):
    change_info(numbered, lambda info: info.update(changes))
    with pytest.raises(InputError, match=message):
        cloning(numbered, {"demos.fields.front": "front"})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"demos.fields.observation": ["state", "front"]}, "is a camera, so it must be a field"),
        ({"demos.fields.front": "front[0:3]"}, "is a camera, so it must be a field"),
        ({"demos.fields.achieved_goal": "front"}, "a goal that is an image needs an environment"),
        ({"demos.fields.front": "frnot"}, "there is no field 'frnot'.*images.front"),
        ({"demos.image_size": 2}, "demos.image_size"),
        ({"demos.image_size": [8, 8, 3]}, "demos.image_size"),
        ({"learner.name": "iql", "train.offline": True}, "'achieved_goal' is missing.*name=bc"),
    ],
)
def test_bad_settings_are_refused(numbered, settings, message):
    with pytest.raises(InputError, match=message):
        cloning(numbered, settings)


def test_frames_that_exceed_the_memory_are_refused(numbered, monkeypatch):
    settings = {"replay.capacity": 2, "learner.hidden_sizes": [1], "learner.batch_size": 2}
    big = record(numbered.parent / "big", numbered_episodes((150,)))
    monkeypatch.setattr("goalrl.config.limits.memory_limit", lambda: 10**8)
    cloning(numbered, settings | {"demos.image_size": 300})
    with pytest.raises(InputError, match=r"demos\.image_size = 300 for a dataset of 151 rows"):
        cloning(big, settings | {"demos.image_size": 300})


def test_only_videos_need_pyav(numbered, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    cloning(numbered, {"demos.fields.observation": "state"})
    with pytest.raises(InputError, match=r"videos needs an extra.*\[lerobot\].*pip install av$"):
        cloning(numbered)


def test_the_default_observation_has_the_stored_color_cameras(numbered):
    state = {"observation": ("observation.state",)}
    assert cloning(numbered).demos.fields == state | {"front": FRONT, "wrist": WRIST}
    for column in ("state", "front"):
        chosen = cloning(numbered, {"demos.fields.observation": column}).demos.fields
        assert chosen == {"observation": column}
    change_info(numbered, lambda info: info["features"][WRIST].update(info={"is_depth_map": True}))
    assert cloning(numbered).demos.fields == state | {"front": FRONT}
    shutil.rmtree(numbered / "videos")
    assert cloning(numbered).demos.fields == state


def test_show_lists_the_cameras(numbered, goalrl_command):
    shown = goalrl_command("demos", "show", numbered, "--set=demos.fields.eye=front")[1]
    rows = [" ".join(line.split()) for line in shown.splitlines()]
    assert f"{FRONT} video (64, 96, 3), observed as eye" in rows
    assert f"{WRIST} video (64, 96, 3)" in rows
    assert f"not used timestamp, {WRIST}" in rows


def test_the_digest_covers_the_videos_that_are_read(numbered):
    choices = {}, {"observation": "state"}, {"eye": "front"}, {"eye": "wrist"}
    before = [dataset_digest(numbered, sources) for sources in choices]
    assert before[0] == before[1]
    for damage, changed in (
        (lambda: film(numbered / V3_VIDEO, 20), [False, False, True, False]),
        (lambda: change_table(numbered / V3_TABLE, end_a_clip_early), [False, False, True, True]),
    ):
        damage()
        now = [dataset_digest(numbered, sources) for sources in choices]
        assert [old != new for old, new in zip(before, now, strict=True)] == changed


def test_a_run_resumes_only_with_the_same_videos(numbered, tmp_path):
    settings = {"demos.image_size": [8, 12], "demos.fields.achieved_goal": "state"}
    goalrl.train(cloning(numbered, settings), run := tmp_path / "run")
    goalrl.train(cloning(numbered, settings | {"train.updates": 3}), run, resume=True)
    goalrl.resume(run, updates=4)
    tuned = cloning(numbered, {"init.run": str(run)})
    assert tuned.demos.image_size == (8, 12)
    film(numbered / V3_VIDEO, 20)
    with pytest.raises(InputError, match="not known to be the same"):
        goalrl.resume(run, updates=5)


def test_a_run_that_ignored_the_videos_resumes_with_its_command(numbered, tmp_path):
    settings = {"demos.fields.achieved_goal": "state"}
    (numbered / "videos").rename(tmp_path / "aside")
    goalrl.train(cloning(numbered, settings), run := tmp_path / "run")
    (tmp_path / "aside").rename(numbered / "videos")
    # The migration of a run of 0.2.0 does this.
    write_description(run, read_description(run) | {"kept_tables": ["learner", "replay", "train"]})
    resumed = goalrl.train(cloning(numbered, settings | {"train.updates": 4}), run, resume=True)
    assert not resumed.policy.env_spec.images


def test_bc_learns_an_action_that_only_the_frames_show(lamps, tmp_path, goalrl_command):
    random, errors = np.random.default_rng(1), {}
    sides, states = np.float32([-1, 1] * 10), np.float32(random.uniform(-1, 1, (20, 2)))
    frames = np.array([lamp_frame(side, 12, 16) for side in sides])
    for name, fields in (("blind", {"demos.fields.observation": "state"}), ("seeing", {})):
        settings = fields | {"train.updates": 200, "demos.image_size": [12, 16]}
        goalrl.train(cloning(lamps, settings), tmp_path / name)
        policy = goalrl.load_policy(tmp_path / name)
        seen = {"observation": states} | ({} if fields else {"front": frames})
        actions = np.array([policy({key: seen[key][row] for key in seen}) for row in range(20)])
        errors[name] = np.abs(actions[:, 0] - 0.8 * sides).mean()
    assert errors["seeing"] < 0.1
    assert errors["blind"] > 0.6
    assert goalrl_command("export", "seeing", "--out=policy.onnx")[0] == 0
    (exported,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, seen)
    np.testing.assert_allclose(exported, actions, atol=1e-4)
    code, out, _ = goalrl_command("eval", "seeing", "--env=Lamp-v0", "--episodes=2", "--json")
    assert (code, json.loads(out)["mean_return"]) == (0, 20)
    code, _, error = goalrl_command("eval", "blind", "--env=Lamp-v0")
    assert (code, "other observations" in error) == (2, True)


@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        ({}, {"front": FRONT}),
        (
            {"env.kwargs": {"key": "rgb", "channels_first": True}, "demos.fields.rgb": "front"},
            {"rgb": "front"},
        ),
    ],
)
def test_demos_fill_an_environments_image(tmp_path, settings, fields):
    episodes = [rows | {"next.reward": np.ones(20)} for rows in lamp_episodes()]
    settings = settings | {"demos.dataset": str(record(tmp_path / "lamps", episodes))}
    settings |= {"demos.cloning_updates": 200, "train.steps": 100, "eval.episodes": 2}
    settings |= {"train.warmup_steps": 0, "train.environments": 1, "train.cores": 1}
    config = goalrl.load_config("Lamp-v0", SMALL | settings)
    assert config.demos.fields == fields
    goalrl.train(config, tmp_path / "run")
    assert goalrl.evaluate(goalrl.load_policy(tmp_path / "run"), episodes=2).mean_return == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "rgb"}, "'rgb' is missing.*demos.fields.rgb"),
        ({"dtype": "float32"}, "is a camera, and the environment's 'front' is Box"),
    ],
)
def test_an_environment_that_the_cameras_cannot_fill_is_refused(lamps, options, message):
    with pytest.raises(InputError, match=message):
        goalrl.load_config("Lamp-v0", BC | {"demos.dataset": str(lamps), "env.kwargs": options})


def test_a_column_of_numbers_in_place_of_an_image_is_told_to_name_a_camera(lamps):
    settings = {"demos.dataset": str(lamps), "demos.fields.front": "state"}
    with pytest.raises(InputError, match=r"set demos\.fields\.front to the camera's name"):
        goalrl.load_config("Lamp-v0", BC | settings)
