import gymnasium
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import goalrl
from goalrl.environments.make_env import make_gymnasium
from helpers import GOALRL, metric_rows, run, same_weights, small_config
from scene_models import GANTRY, success

PUCK = {"scene.move": "puck", "eval.episodes": 1}
BRIEF = {
    "train.steps": 400,
    "eval.episodes": 1,
    "scene.vision.size": 32,
    "learner.batch_size": 8,
    "learner.handover_updates": 10,
}
FLAT = ("observation", "achieved", "desired")
pytestmark = pytest.mark.xdist_group("distillation")


class Blanked(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation | {"front": np.full_like(observation["front"], 128)}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    config = small_config(GANTRY, PUCK, {"env.max_episode_steps": 10})
    return goalrl.train(config, tmp_path_factory.mktemp("teacher"))


@pytest.fixture(scope="module")
def student(teacher, tmp_path_factory):
    return goalrl.distill(teacher.folder, tmp_path_factory.mktemp("student"), BRIEF)


def start_of(policy, seed=0):
    return make_gymnasium(policy.env_config, training=False).reset(seed=seed)[0]


def test_a_student_acts_on_the_image_and_on_nothing_privileged(student):
    policy = goalrl.load_policy(student.folder)
    start, other = start_of(policy), start_of(policy, seed=1)
    real = {key: start[key] for key in ("observation", "front", "desired_goal")}
    np.testing.assert_equal(policy(other | real), policy(real))
    assert not np.array_equal(policy(real | {"front": other["front"]}), policy(real))


def test_given_the_true_state_a_student_acts_as_its_teacher(teacher, student):
    start, policy = start_of(student.policy), student.policy
    names = [
        make_gymnasium(result.policy.env_config, training=False).unwrapped.observation_names
        for result in (teacher, student)
    ]
    vector = np.append(start["observation"], start["privileged_state"])
    observed = np.concatenate([vector[names[1][name]] for name in names[0]])
    goals = {key: start[key] for key in ("achieved_goal", "desired_goal")}
    state = policy.env_spec.read(start)
    rows = {key: values[None] for key, values in state._asdict().items() if key in FLAT}
    state = state._replace(**rows, images={"front": start["front"][None]})
    features = policy.behavior.features(state, np.zeros(1, int))
    action = policy.actor.act_on(policy.actor.true_features(features))[0]
    np.testing.assert_allclose(action, teacher.policy({"observation": observed} | goals), atol=1e-4)


@pytest.mark.parametrize(
    ("frame", "cure"),
    [
        (np.zeros((480, 640, 3), np.uint8), "scale it to a height of 32 and a width of 32"),
        (np.zeros((3, 32, 32), np.uint8), r"transpose\(1, 2, 0\)"),
        (np.zeros((32, 32, 4), np.uint8), "3 color channels"),
        (np.zeros((32, 32, 3)), "convert it to uint8"),
    ],
)
def test_a_frame_of_another_form_is_refused_with_its_cure(student, frame, cure):
    with pytest.raises(goalrl.InputError, match=cure):
        student.policy(start_of(student.policy) | {"front": frame})


def test_a_resumed_student_is_the_one_that_never_stopped_and_needs_no_teacher(tmp_path):
    taught = goalrl.train(small_config(GANTRY, PUCK), tmp_path / "teacher").folder
    settings = BRIEF | {"learner.schedule_updates": 200}
    whole = goalrl.distill(taught, tmp_path / "whole", settings | {"train.steps": 800})
    goalrl.distill(taught, tmp_path / "halves", settings)
    taught.rename(tmp_path / "elsewhere")
    resumed = goalrl.resume(tmp_path / "halves", steps=800)
    assert same_weights(whole.policy.weights, resumed.policy.weights)


def test_a_goal_picture_takes_the_place_of_the_numbers(teacher, tmp_path):
    settings = BRIEF | {"scene.vision.goal_picture": True}
    policy = goalrl.distill(teacher.folder, tmp_path, settings).policy
    start, other = start_of(policy), start_of(policy, seed=1)
    real = {key: start[key] for key in ("observation", "front", "front_goal")}
    np.testing.assert_equal(policy(other | real), policy(real))
    assert not np.array_equal(policy(real | {"front_goal": other["front_goal"]}), policy(real))


def test_what_cannot_be_distilled_is_refused(goalrl_command, point_run, teacher, student):
    causes = {
        "needs a scene's policy": [point_run.folder],
        "already sees through cameras": [student.folder],
        "unknown camera 'webcam'": [teacher.folder, "--camera=webcam"],
        "there is no folder": [teacher.folder, "--backgrounds=photos"],
        "are the teacher's": [teacher.folder, "--set=learner.hidden_sizes=[8]"],
    }
    for cause, words in causes.items():
        code, _, errors = goalrl_command("distill", *words)
        assert (code, cause in " ".join(errors.split())) == (2, True), errors


@pytest.mark.slow
def test_the_exported_graph_takes_frames_and_acts_as_the_student(student, tmp_path):
    goalrl.export(student.policy, tmp_path / "student.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "student.onnx")
    start = start_of(student.policy)
    inputs = {name: np.float32([start[name]]) for name in ("observation", "desired_goal")}
    (actions,) = session.run(None, inputs | {"front": start["front"][None]})
    np.testing.assert_allclose(actions[0], student.policy(start), atol=1e-3)


@pytest.mark.slow
def test_a_student_is_exported_without_its_photographs(teacher, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    Image.new("RGB", (30, 20)).save(photos / "a.png")
    goalrl.distill(
        teacher.folder, tmp_path / "run", BRIEF | {"scene.vision.backgrounds": str(photos)}
    )
    photos.rename(tmp_path / "moved")
    assert run(GOALRL, "export", tmp_path / "run", "--out", tmp_path / "a.onnx").returncode == 0


def test_a_missing_camera_is_named(student):
    start = start_of(student.policy)
    with pytest.raises(goalrl.InputError, match="lacks 'front'"):
        student.policy({key: value for key, value in start.items() if key != "front"})


@pytest.mark.slow
def test_two_ranks_distill_a_run_that_plots_and_films(teacher, tmp_path):
    words = ["distill", teacher.folder, "--steps=480", "--set=eval.episodes=2", "--out=seeing"]
    done = run(GOALRL, *words, "--set=scene.vision.size=32", ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert metric_rows(tmp_path / "seeing")[-1]["updates"] > 0
    film = ["eval", "seeing", "--episodes=1", "--video=seen.gif", "--video-episodes=1"]
    for command in (film, ["plot", "seeing", "--out=curve.png"]):
        assert run(GOALRL, *command, cwd=tmp_path).returncode == 0
    with Image.open(tmp_path / "seen.gif") as video:
        assert video.width >= 2 * video.height


@pytest.mark.slow
def test_a_student_pushes_from_its_camera_and_fails_once_that_is_blank(tmp_path):
    config = goalrl.load_config(GANTRY, PUCK | {"train.steps": 15_000})
    taught = goalrl.train(config, tmp_path / "teacher").folder
    settings = {"train.steps": 16_000, "eval.episodes": 1, "scene.vision.size": 48}
    policy = goalrl.distill(taught, tmp_path / "student", settings).policy
    scene = make_gymnasium(policy.env_config, training=False)
    assert success(scene, policy, 40) >= 0.7
    assert success(Blanked(scene), policy, 40) <= 0.15
