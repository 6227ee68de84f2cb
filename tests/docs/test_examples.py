import shutil
from types import SimpleNamespace

import pytest

import goalrl
from example_outcomes import OUTCOMES
from helpers import ROOT, small_config
from manual import examples, file_name, write_files

PROGRAMS = [example for example in examples("python") if not file_name(example.values[0])]


def test_every_python_example_has_a_check_of_its_own():
    assert sorted(example.id for example in PROGRAMS) == sorted(OUTCOMES)


@pytest.mark.parametrize(
    ("code", "page"),
    [pytest.param(*example.values, example.id, id=example.id) for example in PROGRAMS],
)
def test_python_examples_run(tmp_path, monkeypatch, capsys, code, page):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    exec(code, names := {"__name__": "__main__"})
    OUTCOMES[page](SimpleNamespace(**names), capsys.readouterr().out)


def test_every_block_of_commands_is_run_by_a_test():
    pages = {one.id for one in examples("console")}
    assert pages == {
        "tutorial",
        "reference/extending",
        "guides/gymnasium",
        "guides/own-robot",
        "guides/grasping",
        "guides/camera",
        "guides/real-arm",
        "guides/tasks",
        "guides/cluster",
        "guides/troubleshooting",
        "guides/imitation",
        "guides/recorded-data",
        "guides/own-method",
    }


@pytest.mark.parametrize("text", [one for one in examples("toml") if not file_name(one.values[0])])
def test_example_configs_train(tmp_path, monkeypatch, text):
    write_files(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    (tmp_path / "example.toml").write_text(text)
    config = small_config(tmp_path / "example.toml", {"eval.episodes": 1, "eval.interval": 400})
    result = goalrl.train(config, tmp_path / "run")
    assert list(result.report.tasks) == goalrl.load_policy(result.folder).tasks
