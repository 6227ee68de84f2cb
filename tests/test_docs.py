import re
import shlex
from importlib import import_module
from typing import get_args

import pytest

import goalrl
from goalrl.core.settings import Settings
from goalrl.learners.registry import LEARNERS
from helpers import ROOT, metric_rows, small_config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    pattern = re.compile(f"```{language}\n(.*?)```", re.DOTALL)
    return [
        pytest.param(code, id=page.stem)
        for page in PAGES
        for code in pattern.findall(page.read_text(encoding="utf-8"))
    ]


def module_name(code):
    """An example whose first line names a file is a module for the page's commands."""
    named = re.match(r"# (\w+\.py)\n", code)
    return named and named[1]


MODULES = {module_name(one.values[0]): one.values[0] for one in examples("python")}


@pytest.mark.parametrize(
    "code", [one for one in examples("python") if not module_name(one.values[0])]
)
def test_python_examples_run(tmp_path, monkeypatch, code):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "__main__"})
    assert any(tmp_path.iterdir())


@pytest.mark.parametrize("commands", examples("console"))
def test_commands_with_the_examples_modules_run_and_learn(goalrl_command, tmp_path, commands):
    for name in filter(None, MODULES):
        (tmp_path / name).write_text(MODULES[name])
    for line in commands.replace("\\\n", "").splitlines():
        code, _, errors = goalrl_command(*shlex.split(line.removeprefix("$ goalrl")))
        assert code == 0, errors
    (folder,) = (tmp_path / "runs").iterdir()
    last = metric_rows(folder)[-1]
    assert last["updates"] > 0
    if "Cart" in commands:
        assert last["eval/success_rate"] >= 0.9


@pytest.mark.parametrize("text", examples("toml"))
def test_example_configs_train(tmp_path, text):
    (tmp_path / "example.toml").write_text(text)
    config = small_config(tmp_path / "example.toml", {"eval.episodes": 1, "eval.interval": 400})
    result = goalrl.train(config, tmp_path / "run")
    assert list(result.report.tasks) == goalrl.load_policy(result.folder).tasks


def config_keys(model, prefix=""):
    for name, field in model.model_fields.items():
        kinds = get_args(field.annotation) or [field.annotation]
        tables = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)]
        if not tables:
            yield prefix + name
        for table in tables:
            yield from config_keys(table, f"{prefix}{name}.{'NAME.' * (str in kinds)}")


def test_every_config_key_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    keys = set(config_keys(goalrl.Config))
    keys |= {key for one in LEARNERS.values() for key in config_keys(one.config_type, "learner.")}
    assert {"tasks.NAME.guide", "learner.temperature", "replay.relabel.future"} <= keys
    assert {key for key in keys if f"`{key}`" not in text} == set()


def test_the_tables_are_those_of_the_result_files(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    measured = [*import_module("summary").rows(), *import_module("experts").table_rows()]
    pages = (ROOT / "docs" / f"{name}.md" for name in ("benchmarks", "learners"))
    page = "".join(one.read_text(encoding="utf-8") for one in pages)
    assert measured
    assert sorted(re.findall(r"^\| `[\w-]+` \| -?\d.*", page, re.MULTILINE)) == sorted(measured)
