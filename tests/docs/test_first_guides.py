"""Runs the commands of the tutorial and the first guides, on smaller budgets."""

import sys

import onnxruntime
import pytest
from PIL import Image

from helpers import GOALRL, ROOT, metric_rows, run, run_python
from manual import FILES, page_commands, page_text

pytestmark = pytest.mark.slow

SHORT_TRAINING = ["--steps=800", "--set=eval.episodes=1", "--set=env.max_episode_steps=10"]


def test_the_tutorial_ends_in_a_figure_and_a_policy_that_needs_no_torch(follow, tmp_path):
    smaller = {
        "train": SHORT_TRAINING,
        "eval": ["--episodes=1"],
        "sweep": ["--seeds=0", "--steps=220", "--set=eval.episodes=1"],
    }
    follow("tutorial", smaller)
    with Image.open(tmp_path / "reach.gif") as video, Image.open(tmp_path / "reach.png") as figure:
        assert (video.width, video.n_frames > 5, figure.width) == (240, True, 900)
    without = "import sys; sys.modules.update(torch=None, goalrl=None)\n"
    done = run_python(without + FILES["drive.py"], cwd=tmp_path)
    assert done.stdout == "success: True\n", done.stderr


def test_the_gymnasium_guide_prints_what_it_shows_and_its_cart_learns(follow, tmp_path, caplog):
    smaller = {
        "train FetchPush-v4": ["--steps=640", "--set=eval.episodes=1"],
        "train Pendulum-v1": [*SHORT_TRAINING, "--set=train.warmup_steps=700"],
    }
    printed = follow("guides/gymnasium", smaller)
    page = page_text("guides/gymnasium")
    assert f"Cart-v0\n{printed['check-env cart:Cart-v0']}```" in page
    assert caplog.messages[0] in page
    assert metric_rows(tmp_path / "runs/cart")[-1]["eval/success_rate"] >= 0.9
    assert "success not reported" in printed["train Pendulum-v1"]
    assert (tmp_path / "push.png").exists()


def test_the_own_robot_guide_goes_from_the_model_file_to_onnx(follow, tmp_path, caplog):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    page = page_text("guides/own-robot")
    assert (ROOT / "examples" / "push.toml").read_text() in page
    smaller = {"train": ["--steps=1500", "--set=eval.episodes=1"], "eval": ["--episodes=1"]}
    checked = follow("guides/own-robot", smaller)["check-env examples/arm.xml"].splitlines()
    shown = [line for line in page.splitlines() if line.startswith("ok  ")]
    assert shown
    assert set(shown) <= set(checked)
    _, pushing = (line for line in caplog.messages if line.startswith("scene arm.xml"))
    assert pushing in page
    done = run(sys.executable, "examples/drive.py", "cube.controller.json", "2", cwd=tmp_path)
    assert done.stdout.splitlines()[-1].startswith("success rate"), done.stderr


def test_the_grasping_guide_trains_each_task_and_says_where_episodes_fail(follow, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    smaller = {"train": SHORT_TRAINING, "eval": ["--episodes=2"], "check-env": ["--steps=100"]}
    smaller["runs/shown"] = [*SHORT_TRAINING, "--set=demos.cloning_updates=10"]
    printed = follow("guides/grasping", smaller)
    assert "stays in place in" in printed["check-env examples/jaw_arm.xml"]
    assert "failed episodes: " in printed["eval runs/pick-cube"]


def test_the_camera_guide_ends_in_a_graph_that_takes_images_and_no_object(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    smaller = {
        "train": SHORT_TRAINING,
        "distill": ["--steps=80", "--set=eval.episodes=1"],
        "eval": ["--episodes=1"],
    }
    # A process keeps its first way of rendering, and other tests choose others.
    for words in page_commands("guides/camera"):
        done = run(GOALRL, *words, *smaller.get(words[0], []), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    inputs = onnxruntime.InferenceSession(tmp_path / "student.onnx").get_inputs()
    assert {entry.name for entry in inputs} == {"front", "observation", "desired_goal"}
    with Image.open(tmp_path / "student.gif") as video:
        assert video.width == 2 * video.height


def test_the_real_arm_guide_ends_in_a_graph_that_the_manuals_driver_runs(follow, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    smaller = {"train": SHORT_TRAINING, "deploy": ["--episodes=2"]}
    smaller["runs/again"] = [*SHORT_TRAINING, "--set=demos.cloning_updates=10"]
    printed = follow("guides/real-arm", smaller)
    assert printed["deploy runs/pick"].startswith("success rate ")
    arm = "from robots import StiffArm\nfrom whole_driver import run_episode\n"
    arm += "arm = StiffArm(dict.fromkeys('pan shoulder elbow pitch roll gripper'.split(), 30))\n"
    arm += "arm.connect()\n"
    arm += "run_episode(arm, lambda seen: ([0.2, 0, 0.01], [1, 0, 0, 0]), [0.2, 0, 0.08])\n"
    done = run_python(f"{arm}print(len(arm.sent))", cwd=tmp_path)
    assert done.stdout == "30\n", done.stderr


def test_the_tasks_guide_ends_in_a_policy_for_two_tasks(follow, tmp_path):
    printed = follow("guides/tasks", {"train": SHORT_TRAINING, "eval": ["--episodes=1"]})
    task_lines = printed["eval runs/two-tasks"].splitlines()[1:-1]
    assert [line.split()[0] for line in task_lines] == ["hover", "push"]
    assert (tmp_path / "two-tasks.png").exists()
    done = run_python(FILES["use_tasks.py"], cwd=tmp_path)
    actions = [line.strip("[]").split() for line in done.stdout.splitlines()]
    assert list(map(len, actions)) == [4, 4], done.stderr
    assert actions[0] != actions[1]


@pytest.mark.xdist_group("ranks")
def test_the_cluster_guide_trains_and_resumes_on_two_ranks(tmp_path):
    smaller = {
        "train": ["--steps=240", "--set=eval.episodes=2"],
        "resume": ["--steps=280"],
    }
    for words in page_commands("guides/cluster"):
        done = run(GOALRL, *words, *smaller.get(words[0], []), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    first, resumed = metric_rows(tmp_path / "runs/reach")
    assert (first["env_steps"], resumed["env_steps"]) == (240, 280)
    assert resumed["updates"] > first["updates"]
    assert (tmp_path / "cluster.png").exists()


def test_the_troubleshooting_guide_gets_the_diagnosis_that_it_shows(follow, tmp_path, caplog):
    smaller = {
        "train": [*SHORT_TRAINING, "--steps=1000"],
        "check-env": ["--steps=100"],
        "eval": ["--episodes=1"],
    }
    printed = follow("guides/troubleshooting", smaller)
    diagnosis = next(line for line in caplog.messages if line.startswith("not learning"))
    assert diagnosis[diagnosis.index("so HER") :] in page_text("guides/troubleshooting")
    assert "doing nothing" in printed["eval runs/no-relay"]
    assert (tmp_path / "no-relay.png").exists()
