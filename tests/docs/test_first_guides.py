import sys

import pytest
from PIL import Image

from helpers import GOALRL, ROOT, run, run_python
from manual import DOCS, FILES, commands_in, examples


@pytest.mark.slow
def test_the_tutorial_ends_in_a_figure_and_a_policy_that_needs_no_torch(goalrl_command, tmp_path):
    smaller = {
        "train": ["--steps=800", "--set=eval.episodes=1", "--set=env.max_episode_steps=10"],
        "eval": ["--episodes=1"],
        "sweep": ["--seeds=0", "--steps=220", "--set=eval.episodes=1"],
    }
    blocks = (one.values[0] for one in examples("console") if one.id == "tutorial")
    for words in commands_in("".join(blocks)):
        # A process keeps its first way of rendering, and other tests choose others.
        if "--video" in words:
            done = run(GOALRL, *words, "--episodes=1", "--video-episodes=1", cwd=tmp_path)
            assert (done.returncode, done.stderr) == (0, "")
            continue
        code, _, errors = goalrl_command(*words, *smaller.get(words[0], []))
        assert code == 0, errors
    with Image.open(tmp_path / "reach.gif") as video, Image.open(tmp_path / "reach.png") as figure:
        assert (video.width, video.n_frames > 5, figure.width) == (240, True, 900)
    without = "import sys; sys.modules.update(torch=None, goalrl=None)\n"
    done = run_python(without + FILES["drive.py"], cwd=tmp_path)
    assert done.stdout == "success: True\n", done.stderr


@pytest.mark.slow
def test_the_own_robot_page_goes_from_the_model_file_to_onnx(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    page = (DOCS / "guides/own-robot.md").read_text(encoding="utf-8")
    assert (ROOT / "examples" / "push.toml").read_text() in page
    smaller = {"train": ["--steps=1500", "--set=eval.episodes=1"], "eval": ["--episodes=1"]}
    blocks = (one.values[0] for one in examples("console") if one.id == "guides/own-robot")
    for words in commands_in("".join(blocks)):
        done = run(GOALRL, *words, *smaller.get(words[0], []), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        if words[0] == "train":
            assert "\n".join(done.stderr.splitlines()[:3]) in page
    done = run(sys.executable, "examples/drive.py", "cube.controller.json", "2", cwd=tmp_path)
    assert done.stdout.splitlines()[-1].startswith("success rate"), done.stderr
